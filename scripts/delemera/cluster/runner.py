"""The runner of independent tasks: a champion's, the diagnosis's, the preflight's and `fix`'s.

Evolution's births pass through it too, so that they can share the workers with a champion.
"""

import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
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
    def idle(self) -> int:
        """The number of free workers."""

    def start(self, key: int, task: Task) -> None:
        """Give a task to a free worker."""

    def wait(self) -> Finished[Any] | None:
        """Give the next task to end, or None after a short while without one."""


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


@dataclass
class Runner:
    """Starts tasks in the order given. `workers` is first called when there is work.

    `is_time_up` says when to wait no longer. `on_end` sees each task that ran.
    """

    workers: Callable[[], TaskWorkers]
    is_time_up: Callable[[], bool] = lambda: False
    on_end: Callable[[Ticket[Any]], object] = lambda _: None
    _waiting: deque[tuple[Ticket[Any], Task]] = field(default_factory=deque)
    _running: dict[int, Ticket[Any]] = field(default_factory=dict)
    _last_key: int = 0

    @property
    def idle(self) -> int:
        """The number of free workers, less the tasks that wait for one."""
        return max(0, self.workers().idle - len(self._waiting))

    def submit(
        self, task: Task, kept: ResultFile[R] | None = None, key: int | None = None
    ) -> Ticket[R]:
        """Queue a task, unless its result is `kept` already. `key` is a birth's number."""
        if key is None:
            self._last_key -= 1
            key = self._last_key
        ticket = Ticket(key, kept)
        if kept and kept.path.exists():
            ticket.result = load(kept.kind, kept.path, remedy="Delete it, and run again.")
        elif self.is_time_up():
            ticket.result = UNFINISHED
        else:
            self._waiting.append((ticket, task))
            self._start_waiting()
        return ticket

    def _start_waiting(self) -> None:
        while self._waiting and self.workers().idle:
            ticket, task = self._waiting.popleft()
            ticket.started = time.time()
            self._running[ticket.key] = ticket
            self.workers().start(ticket.key, task)

    def wait(self) -> Ticket[Any] | None:
        """Give the ticket of the next task to end, or None after a short while without one."""
        finished = self.workers().wait()
        ticket = None
        if finished is not None:
            ticket = self._running.pop(finished.key)
            ticket.finished = finished
            ticket.result = UNFINISHED if isinstance(finished.result, Progress) else finished.result
            # A failure may be the machine's, so the next run tries again.
            if ticket.kept and isinstance(ticket.result, ticket.kept.kind):
                save(ticket.kept.path, ticket.result)
            self.on_end(ticket)
        self._start_waiting()
        return ticket

    def finish(
        self, tickets: Sequence[Ticket[Any]], wait: Callable[[], object] | None = None
    ) -> None:
        """Wait until these tasks end or time is up. `wait` takes the place of the runner's own."""
        unended = deque(tickets)
        while unended and not self.is_time_up():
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
