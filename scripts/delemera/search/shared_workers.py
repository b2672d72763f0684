"""The workers as Algorithm 1 sees them: only its births, although a champion's tasks share them."""

from collections import deque
from typing import cast

from delemera.evolution.individuals import Birth, Individual
from delemera.execution.runner import Runner
from delemera.execution.tasks import Finished, Progress
from delemera.search.births import Births
from delemera.search.clock import Clock
from delemera.training.tasks import TrainingReport


class BirthWorkers:
    def __init__(self, runner: Runner, births: Births, clock: Clock) -> None:
        self._runner = runner
        self._births = births
        self._clock = clock
        self._under_way: dict[int, Birth] = {}
        # Resumed only at the next wait, so that a champion's task can take the worker first.
        self._to_resume: deque[Birth] = deque()

    @property
    def idle(self) -> int:
        return max(0, self._runner.idle - len(self._to_resume))

    @property
    def busy(self) -> int:
        return len(self._under_way)

    def start(self, birth: Birth) -> None:
        self._under_way[birth.number] = birth
        self._runner.submit(self._births.task(birth), key=birth.number)

    def wait(self) -> Individual | None:
        while self._to_resume:
            self.start(self._to_resume.popleft())
        ticket = self._runner.wait()
        if ticket is None or ticket.key not in self._under_way:
            return None
        birth = self._under_way[ticket.key]
        finished = cast(Finished[TrainingReport], ticket.finished)
        if not isinstance(finished.result, Progress):
            del self._under_way[birth.number]
            return self._births.individual(birth, finished)
        self._births.note_pause(birth, finished.result)
        if self._clock.has_passed(self._clock.pause_at):
            del self._under_way[birth.number]
        else:
            self._to_resume.append(birth)
        return None
