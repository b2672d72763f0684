"""One set of workers for the births and for the champion's tasks."""

from collections import deque
from collections.abc import Callable
from typing import Any, Protocol

from delemera.evolution.individuals import Birth, Individual
from delemera.execution.tasks import Finished, Task
from delemera.search.births import Births
from delemera.search.clock import Clock
from delemera.training.tasks import Progress


class TaskWorkers(Protocol):
    """What a search needs of `DaskWorkers`."""

    @property
    def idle(self) -> int: ...

    def start(self, key: int, task: Task) -> None: ...

    def wait(self) -> Finished[Any] | None: ...


class SharedWorkers:
    """Evolution sees only its births. An errand goes before any birth that has not started.

    `workers` is first called when there is work.
    """

    def __init__(self, workers: Callable[[], TaskWorkers], births: Births, clock: Clock) -> None:
        self._workers, self._births, self._clock = workers, births, clock
        self._under_way: dict[int, Birth] = {}
        self._to_resume: deque[Birth] = deque()
        self._last_errand = 0
        self.errand_results: dict[int, object] = {}

    @property
    def idle(self) -> int:
        return max(0, self._workers().idle - len(self._to_resume))

    @property
    def busy(self) -> int:
        return len(self._under_way)

    def start(self, birth: Birth) -> None:
        self._under_way[birth.number] = birth
        self._workers().start(birth.number, self._births.task(birth))

    def start_errand(self, task: Task) -> int:
        """Returns its key in `errand_results`."""
        self._last_errand -= 1
        self._workers().start(self._last_errand, task)
        return self._last_errand

    def wait(self) -> Individual | None:
        while self._to_resume:
            self.start(self._to_resume.popleft())
        if (done := self._workers().wait()) is None:
            return None
        if done.key < 0:
            self.errand_results[done.key] = done.result
            return None
        birth = self._under_way[done.key]
        if not isinstance(done.result, Progress):
            del self._under_way[done.key]
            return self._births.individual(birth, done)
        self._births.note_pause(birth, done.result)
        if self._clock.has_passed(self._clock.pause_at):
            del self._under_way[done.key]
        else:
            self._to_resume.append(birth)
        return None
