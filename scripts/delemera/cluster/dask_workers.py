"""A dask cluster's workers: which are fit for tasks, each given one at a time."""

import logging
import pickle
import queue
import time
import uuid
from collections import Counter, deque
from collections.abc import Callable, Collection
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from typing import Any

from distributed import KilledWorker

from delemera.cluster.isolation import LEFT, leave_worker, run_on_worker
from delemera.cluster.tasks import (
    Failure,
    FailureStatus,
    Finished,
    Task,
    UnusableGpus,
    WorkerPlan,
)
from delemera.core.errors import DelemeraError

logger = logging.getLogger(__name__)

_FAILURES_TO_BENCH = 3
_POLL_SECONDS = 0.5
_FETCH_SECONDS = 20
# Listing the workers takes the scheduler longer the more there are, so it is asked less often.
_SECONDS_A_LISTED_WORKER = 5e-4
RETRIES = 5
SECONDS_TO_ANSWER = 20


@dataclass
class WorkerHealth:
    """What is known of a cluster's workers, by their addresses, for as long as it lasts.

    `expected` is how many were started, or 0 if somebody else started them. `has_gpus` says that
    their machines have some. `why_no_workers` gives a reason to stop waiting for one, if it knows
    any. `unusable` holds the name and the fault of each worker whose GPU does not work.
    """

    expected: int = 0
    has_gpus: bool = False
    why_no_workers: Callable[[], str | None] = lambda: None
    unusable: dict[str, tuple[str, str]] = field(default_factory=dict)
    failures_in_a_row: Counter[str] = field(default_factory=Counter)
    silent: set[str] = field(default_factory=set)
    _named: set[str] = field(default_factory=set)

    def fit(self, present: Collection[str]) -> list[str]:
        """Choose the workers to use. A benched or silent one serves only if there is no other."""
        usable = [address for address in present if address not in self.unusable]
        usable = [address for address in usable if address not in self.silent] or usable
        return [at for at in usable if self.failures_in_a_row[at] < _FAILURES_TO_BENCH] or usable

    def note_device(self, address: str, worker: str, device: str | None) -> None:
        """Log what a worker trains on, once."""
        if device is None or address in self._named:
            return
        self._named.add(address)
        if device == "cpu" and self.has_gpus:
            logger.warning("Worker %s trains on its CPU: torch finds no GPU there.", worker)
        else:
            logger.info("Worker %s trains on: %s.", worker, device)

    def note_failure(self, address: str, error: str) -> bool:
        """Count a failure, and tell whether it benches the worker.

        A sick node fails at once, and would use up every birth.
        """
        self.failures_in_a_row[address] += 1
        is_benched = self.failures_in_a_row[address] == _FAILURES_TO_BENCH
        if is_benched:
            logger.warning("Worker %s keeps failing: %s", address, error[-300:])
        return is_benched

    def note_unusable(self, address: str, worker: str, fault: UnusableGpus, present: int) -> None:
        """Leave out a worker whose GPU does not work. Raise if that is true of half of them."""
        self.unusable[address] = worker, fault.error
        if fault.is_everywhere or 2 * len(self.unusable) >= max(self.expected, present):
            raise DelemeraError(
                f"Worker {worker}: {fault.error}\nTo train on CPUs instead, set "
                "`cluster.gpus_per_node: 0`."
            )
        logger.warning("Worker %s gets no tasks: %s", worker, fault.error)


@dataclass
class _Assignment:
    key: int
    task: Task
    losses: int = 0
    failed_on: str | None = None
    ticket: str = ""
    future: Any = None


class DaskWorkers:
    """A task is tied to its worker, so it never queues behind another while a worker is free."""

    def __init__(
        self, client: Any, plan: WorkerPlan, patience_seconds: float, health: WorkerHealth
    ) -> None:
        self._client = client
        self._plan = plan
        self._patience = patience_seconds
        self._topic = f"delemera-{uuid.uuid4().hex}"
        self._idle: deque[str] = deque()
        self._usable: set[str] = set()
        self._health = health
        health.failures_in_a_row.clear()  # The last kind of task may have been to blame.
        self._present = 0
        self._used: set[str] = set()
        self._running: dict[str, _Assignment] = {}
        self._orphans: deque[_Assignment] = deque()
        self._given_up: deque[Finished[Any]] = deque()
        # A worker's address, a ticket, and the pickled outcome if the worker announced it.
        self._done: queue.SimpleQueue[tuple[str, str, bytes | None]] = queue.SimpleQueue()
        self._last_seen = self._last_look = time.monotonic()
        client.subscribe_topic(self._topic, lambda event: self._done.put(event[1]))
        self._look_for_workers()

    @property
    def idle(self) -> int:
        """The number of workers that are fit and free."""
        return len(self._idle)

    def start(self, key: int, task: Task) -> None:
        """Run a task at once if a worker is free, and otherwise on the first to be."""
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
        self._present = len(present)
        self._usable = set(fit)
        self._idle = deque(at for at in fit if at not in self._running)
        self._last_look = time.monotonic()
        if fit:
            self._last_seen = self._last_look
            return
        reason = self._health.why_no_workers()
        if reason or self._last_look - self._last_seen > self._patience:
            raise DelemeraError(
                f"There is no worker: {reason or f'none came in {self._patience:.0f} s'}. "
                "Finished trainings are kept, and the same command resumes."
            )

    def _collect(self, address: str, ticket: str, announced: bytes | None) -> Finished[Any] | None:
        assignment = self._running.get(address)
        if assignment is None or assignment.ticket != ticket:
            return None
        future = assignment.future
        try:
            outcome = pickle.loads(announced) if announced else future.result(_FETCH_SECONDS)
        except (KilledWorker, CancelledError, TimeoutError):
            self._lose(address)
            return None
        except Exception as error:
            outcome = _failed(assignment.key, "error", repr(error), address)
        del self._running[address]
        self._idle.append(address)
        self._health.note_device(address, outcome.worker, outcome.device)
        failure = outcome.result
        if isinstance(failure, UnusableGpus):
            self._health.note_unusable(address, outcome.worker, failure, self._present)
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
            del self._health.failures_in_a_row[address]
        return outcome

    def wait(self) -> Finished[Any] | None:
        """Give the next task to end, or None after a short while without one."""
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
                logger.warning("Worker %s does not answer, and gets no more tasks.", address)
            self._health.silent |= asked
        self._client.unsubscribe_topic(self._topic)


def _failed(key: int, status: FailureStatus, error: str, worker: str) -> Finished[Any]:
    now = time.time()
    return Finished(key, Failure(status, error), worker, now, now)
