"""A dask cluster's workers: which are fit for tasks, each given one at a time."""

import logging
import pickle
import queue
import time
import uuid
from collections import Counter, deque
from collections.abc import Callable, Collection
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Any, Generic

from distributed import KilledWorker

from delemera.cluster.isolation import LEFT, leave_worker, run_on_worker
from delemera.cluster.tasks import (
    Failure,
    FailureStatus,
    Finished,
    Result,
    Task,
    UnusableGpus,
    WorkerPlan,
)
from delemera.core.errors import DelemeraError

logger = logging.getLogger(__name__)

_FAILURES_TO_BENCH = 3


class WorkerHealth:
    """Lasts as long as its cluster. Workers are known by their addresses.

    `expected` is how many were started, or 0 if somebody else started them. `has_gpus` says that
    their machines have some. `unusable` holds each such worker's name and fault.
    """

    def __init__(self, expected: int = 0, has_gpus: bool = False) -> None:
        self.expected = expected
        self._has_gpus = has_gpus
        self.unusable: dict[str, tuple[str, str]] = {}
        self._failures_in_a_row = Counter[str]()
        self._silent: set[str] = set()
        self._named: set[str] = set()

    def fit(self, present: Collection[str]) -> list[str]:
        """A benched or silent one is used only if there is no other, and an unusable one never."""
        usable = [address for address in present if address not in self.unusable]
        usable = [address for address in usable if address not in self._silent] or usable
        return [at for at in usable if self._failures_in_a_row[at] < _FAILURES_TO_BENCH] or usable

    def forgive_failures(self) -> None:
        """For a new kind of task: the last kind may have been to blame."""
        self._failures_in_a_row.clear()

    def note_device(self, address: str, worker: str, device: str | None) -> None:
        if device is None or address in self._named:
            return
        self._named.add(address)
        if device == "cpu" and self._has_gpus:
            logger.warning("Worker %s trains on its CPU: torch finds no GPU there.", worker)
        else:
            logger.info("Worker %s trains on: %s.", worker, device)

    def note_success(self, address: str) -> None:
        del self._failures_in_a_row[address]

    def note_failure(self, address: str, error: str) -> bool:
        """Whether this benches it. A sick node fails at once, and would use up every birth."""
        self._failures_in_a_row[address] += 1
        is_benched = self._failures_in_a_row[address] == _FAILURES_TO_BENCH
        if is_benched:
            logger.warning("Worker %s keeps failing: %s", address, error[-300:])
        return is_benched

    def note_silence(self, address: str) -> None:
        logger.warning("Worker %s does not answer, and gets no more tasks.", address)
        self._silent.add(address)

    def note_unusable(self, address: str, worker: str, fault: UnusableGpus, present: int) -> None:
        """One bad GPU among hundreds must not end a job. Half of them do."""
        self.unusable[address] = worker, fault.error
        if fault.is_everywhere or 2 * len(self.unusable) >= max(self.expected, present):
            raise DelemeraError(
                f"Worker {worker}: {fault.error}\nTo train on CPUs instead, set "
                "`cluster.gpus_per_node: 0`."
            )
        logger.warning("Worker %s gets no tasks: %s", worker, fault.error)


_POLL_SECONDS = 0.5
_FETCH_SECONDS = 20
# Listing the workers takes the scheduler longer the more there are, so it is asked less often.
_SECONDS_A_LISTED_WORKER = 5e-4
RETRIES = 5
SECONDS_TO_ANSWER = 20


@dataclass
class _Assignment:
    key: int
    task: Task
    losses: int = 0
    failed_on: str | None = None
    ticket: str = ""
    future: Any = None


class DaskWorkers(Generic[Result]):
    """A task is tied to its worker, so it never queues behind another while a worker is free.

    `why_no_workers` gives a reason to stop waiting when there is none, if it knows one.
    """

    def __init__(
        self,
        client: Any,
        plan: WorkerPlan,
        patience_seconds: float,
        why_no_workers: Callable[[], str | None] = lambda: None,
        health: WorkerHealth | None = None,
    ) -> None:
        self._client = client
        self._plan = plan
        self._patience = patience_seconds
        self._why_no_workers = why_no_workers
        self._topic = f"delemera-{uuid.uuid4().hex}"
        self._idle: deque[str] = deque()
        self._usable: set[str] = set()
        self._health = health or WorkerHealth()
        self._health.forgive_failures()
        self._present: set[str] = set()
        self._used: set[str] = set()
        self._running: dict[str, _Assignment] = {}
        self._orphans: deque[_Assignment] = deque()
        self._given_up: deque[Finished[Result]] = deque()
        # A worker's address, a ticket, and the pickled outcome if the worker announced it.
        self._done: queue.SimpleQueue[tuple[str, str, bytes | None]] = queue.SimpleQueue()
        self._last_seen = self._last_look = time.monotonic()
        client.subscribe_topic(self._topic, lambda event: self._done.put(event[1]))
        self._look_for_workers()

    @property
    def idle(self) -> int:
        return len(self._idle)

    @property
    def busy(self) -> int:
        return len(self._running) + len(self._orphans) + len(self._given_up)

    def start(self, key: int, task: Task) -> None:
        """Runs at once if a worker is free, and otherwise on the first to be."""
        self._orphans.append(_Assignment(key, task))
        self._assign()

    def _assign(self) -> None:
        passed_over = []
        while self._orphans and self._idle:
            assignment = self._orphans.popleft()
            avoided = assignment.failed_on if len(self._usable) > 1 else None
            address = next((at for at in self._idle if at != avoided), None)
            if address is None:
                passed_over.append(assignment)
            else:
                self._submit(assignment, address)
        self._orphans.extendleft(reversed(passed_over))

    def _submit(self, assignment: _Assignment, address: str) -> None:
        self._idle.remove(address)
        self._used.add(address)
        assignment.ticket = ticket = uuid.uuid4().hex
        order = pickle.dumps((self._plan, assignment.key, assignment.task))
        assignment.future = self._client.submit(
            run_on_worker,
            self._topic,
            ticket,
            order,
            key=f"task-{assignment.key}-{ticket}",
            workers=[address],
        )
        self._running[address] = assignment
        assignment.future.add_done_callback(lambda _: self._done.put((address, ticket, None)))

    def _lose(self, address: str) -> None:
        assignment = self._running.pop(address)
        assignment.future.cancel()
        assignment.losses += 1
        logger.warning("Worker %s was lost during task %d.", address, assignment.key)
        if assignment.losses <= RETRIES:
            self._orphans.append(assignment)
            return
        error = f"its worker was lost {assignment.losses} times"
        self._given_up.append(_failed(assignment.key, "lost", error, address))

    def _look_for_workers(self) -> None:
        present = self._client.nthreads()
        for address in self._running.keys() - present.keys():
            self._lose(address)
        fit = self._health.fit(present)
        self._present = set(present)
        self._usable = set(fit)
        self._idle = deque(at for at in fit if at not in self._running)
        self._last_look = time.monotonic()
        if fit:
            self._last_seen = self._last_look
        elif (
            reason := self._why_no_workers()
        ) or self._last_look - self._last_seen > self._patience:
            raise DelemeraError(
                f"There is no worker: {reason or f'none came in {self._patience:.0f} s'}. "
                "Finished trainings are kept, and the same command resumes."
            )

    def _collect(
        self, address: str, ticket: str, announced: bytes | None
    ) -> Finished[Result] | None:
        if address not in self._running or self._running[address].ticket != ticket:
            return None
        future = self._running[address].future
        outcome: Finished[Result]
        try:
            outcome = pickle.loads(announced) if announced else future.result(_FETCH_SECONDS)
        except (KilledWorker, CancelledError, TimeoutError):
            self._lose(address)
            return None
        except Exception as error:
            outcome = _failed(self._running[address].key, "error", repr(error), address)
        assignment = self._running.pop(address)
        self._idle.append(address)
        self._health.note_device(address, outcome.worker, outcome.device)
        failure = outcome.result
        if isinstance(failure, UnusableGpus):
            self._health.note_unusable(address, outcome.worker, failure, len(self._present))
            self._orphans.appendleft(assignment)
            self._look_for_workers()
            return None
        if isinstance(failure, Failure) and failure.status in ("error", "crashed"):
            has_others = len(self._usable) > 1
            if self._health.note_failure(address, failure.error):
                self._look_for_workers()
            if has_others and assignment.failed_on is None:
                assignment.failed_on = address
                self._orphans.append(assignment)
                return None
        else:
            self._health.note_success(address)
        return outcome

    def wait(self) -> Finished[Result] | None:
        try:
            finished = self._collect(*self._done.get(timeout=_POLL_SECONDS))
        except queue.Empty:
            finished = None
        interval = max(_POLL_SECONDS, _SECONDS_A_LISTED_WORKER * len(self._usable))
        if time.monotonic() - self._last_look >= interval:
            self._look_for_workers()
        self._assign()
        return finished or (self._given_up.popleft() if self._given_up else None)

    def close(self) -> None:
        """End the tasks that are still running, and every training process."""
        for assignment in self._running.values():
            assignment.future.cancel()
        if self._client.status != "running":
            return
        asked = self._used & self._client.nthreads().keys()
        try:
            self._client.run(
                leave_worker, self._topic, workers=list(asked), callback_timeout=SECONDS_TO_ANSWER
            )
        except (OSError, KeyError):
            # The others have left all the same, and the search has its champion still to train.
            while not self._done.empty():
                address, ticket, _ = self._done.get()
                if ticket == LEFT:
                    asked.discard(address)
            for address in asked:
                self._health.note_silence(address)
        self._client.unsubscribe_topic(self._topic)


def _failed(key: int, status: FailureStatus, error: str, worker: str) -> Finished[Result]:
    now = time.time()
    return Finished(key, Failure(status, error), worker, now, now)
