"""The champion's tasks, run while the births go on."""

from collections.abc import Callable, Iterator

from delemera.execution.tasks import Failure, Task
from delemera.search.clock import Clock
from delemera.search.shared_workers import SharedWorkers
from delemera.search.watcher import SearchWatcher
from delemera.training.tasks import Progress

_SECONDS_BETWEEN_LINES = 30
_ENDED = object()
# Like a task whose workers were lost, it says nothing of the network, and a rerun goes on.
UNFINISHED = Failure("lost", "time ran out")


class Errands:
    """`evolution` is the search's loop, which gives births to the workers that are not needed."""

    def __init__(
        self,
        workers: SharedWorkers,
        evolution: Iterator[object],
        watcher: SearchWatcher,
        clock: Clock,
    ) -> None:
        self._workers, self._evolution = workers, evolution
        self._watcher, self._clock = watcher, clock

    @property
    def free_workers(self) -> int:
        return self._workers.idle

    def run(self, tasks: list[Task], describe: Callable[[int], str]) -> list[object]:
        """Each one's result, or `UNFINISHED`. `describe` gets the number that have ended."""
        clock, results = self._clock, self._workers.errand_results
        if clock.has_passed(clock.end):
            return [UNFINISHED] * len(tasks)
        keys, next_line = [self._workers.start_errand(task) for task in tasks], clock.now()
        while not clock.has_passed(clock.end):
            if (ended := sum(key in results for key in keys)) == len(keys):
                break
            if clock.has_passed(next_line):
                self._watcher.tell_of_champion(describe(ended))
                next_line = clock.now() + _SECONDS_BETWEEN_LINES
            if next(self._evolution, _ENDED) is _ENDED:
                self._workers.wait()
        found = [results.pop(key, UNFINISHED) for key in keys]
        return [UNFINISHED if isinstance(result, Progress) else result for result in found]
