"""The runner of independent tasks: a champion's, the diagnosis's, the preflight's and `fix`'s.

Evolution's births pass through it too, so that they can share the workers with a champion.
"""

import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

from delemera.cluster.tasks import Failure, Finished, Progress, Task
from delemera.core.records import load, save

R = TypeVar("R")
# Like a task whose workers were lost, it says nothing of the network, and a rerun goes on.
UNFINISHED = Failure("lost", "time ran out")


class TaskWorkers(Protocol):
    """What the runner needs of `DaskWorkers`."""

    @property
    def idle(self) -> int: ...

    def start(self, key: int, task: Task) -> None: ...

    def wait(self) -> Finished[Any] | None: ...


@dataclass(frozen=True)
class ResultFile(Generic[R]):
    """Where a task's result is kept for later runs, and its class."""

    path: Path
    kind: type[R]


@dataclass
class Ticket(Generic[R]):
    """`result` is None until the task ends, and `UNFINISHED` if it only paused."""

    key: int
    kept: ResultFile[R] | None = None
    result: R | Failure | None = None
    started: float | None = None
    finished: Finished[R | Progress] | None = None


class Runner:
    """Starts tasks in the order given. `workers` is first called when there is work.

    `is_time_up` says when to wait no longer. `on_end` sees each task that ran.
    """

    def __init__(
        self,
        workers: Callable[[], TaskWorkers],
        is_time_up: Callable[[], bool] = lambda: False,
        on_end: Callable[[Ticket[Any]], object] = lambda _: None,
    ) -> None:
        self._workers = workers
        self._is_time_up = is_time_up
        self._on_end = on_end
        self._waiting: deque[tuple[Ticket[Any], Task]] = deque()
        self._running: dict[int, Ticket[Any]] = {}
        self._last_key = 0

    @property
    def idle(self) -> int:
        return max(0, self._workers().idle - len(self._waiting))

    def submit(
        self, task: Task, kept: ResultFile[R] | None = None, key: int | None = None
    ) -> Ticket[R]:
        """A result that is kept already is not made again. `key` is a birth's number."""
        if key is None:
            self._last_key -= 1
            key = self._last_key
        ticket = Ticket(key, kept)
        if kept and kept.path.exists():
            ticket.result = load(kept.kind, kept.path, remedy="Delete it, and run again.")
        elif self._is_time_up():
            ticket.result = UNFINISHED
        else:
            self._waiting.append((ticket, task))
            self._start_waiting()
        return ticket

    def _start_waiting(self) -> None:
        while self._waiting and self._workers().idle:
            ticket, task = self._waiting.popleft()
            ticket.started = time.time()
            self._running[ticket.key] = ticket
            self._workers().start(ticket.key, task)

    def wait(self) -> Ticket[Any] | None:
        """The next task to end, or None after a short while without one."""
        finished = self._workers().wait()
        ticket = None
        if finished is not None:
            ticket = self._running.pop(finished.key)
            ticket.finished = finished
            is_paused = isinstance(finished.result, Progress)
            ticket.result = UNFINISHED if is_paused else finished.result
            # A failure may be the machine's, so the next run tries again.
            if ticket.kept and isinstance(ticket.result, ticket.kept.kind):
                save(ticket.kept.path, ticket.result)
            self._on_end(ticket)
        self._start_waiting()
        return ticket

    def finish(
        self, tickets: Sequence[Ticket[Any]], wait: Callable[[], object] | None = None
    ) -> None:
        """Until these have ended, or time is up. `wait` takes the place of the runner's own."""
        unended = deque(tickets)
        while unended and not self._is_time_up():
            if unended[0].finished or unended[0].result:
                unended.popleft()
            else:
                (wait or self.wait)()
        for ticket in unended:
            if not (ticket.finished or ticket.result):
                ticket.result = UNFINISHED

    def drain(self) -> None:
        """Start nothing more, and let what runs end or pause."""
        self._waiting.clear()
        self.finish(list(self._running.values()))
