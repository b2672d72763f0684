"""What one job does for a search: births until the budget or the time is spent, and a champion."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from delemera.config.search import SearchSettings
from delemera.evolution.algorithm import evolve
from delemera.evolution.individuals import Individual, Strategy
from delemera.evolution.journal import Journal
from delemera.execution.runner import Runner, TaskWorkers
from delemera.search.births import Births, make_strategy
from delemera.search.champion import Champions, Crowned
from delemera.search.clock import Clock
from delemera.search.fingerprint import Method
from delemera.search.shared_workers import BirthWorkers
from delemera.search.watcher import NothingWorksError, SearchWatcher
from delemera.training.tasks import DataFiles

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class JobResult:
    """It is final when every birth has ended, and the fittest of them all has its model."""

    individuals: list[Individual]
    budget: int
    crowned: Crowned | None
    is_final: bool


class SearchJob:
    def __init__(
        self,
        name: str,
        method: Method,
        search: SearchSettings,
        data: DataFiles,
        journal: Journal,
        clock: Clock,
        status_file: Path,
    ) -> None:
        self._name, self._seed, self._search = name, method.seed, search
        self._journal, self._clock = journal, clock
        self._births = Births(method, data, journal, clock, 60 * search.timeout)
        self.strategy: Strategy
        self.strategy, self._budget = make_strategy(method, search.births, self._births.weights)
        self.watcher = SearchWatcher(name, self._evaluated(), self._budget, clock, status_file)

    def _evaluated(self) -> list[Individual]:
        return self._journal.evaluated(self._budget)

    def run(self, task_workers: Callable[[], TaskWorkers]) -> JobResult:
        clock, budget, earlier = self._clock, self._budget, self._evaluated()
        if earlier:
            logger.info("%s: %d of %d births are already done.", self._name, len(earlier), budget)
        if len(earlier) == budget and not any(one.is_viable for one in earlier):
            raise NothingWorksError(earlier)
        runner = Runner(task_workers, self.watcher.is_time_to_abandon)
        workers = BirthWorkers(runner, self._births, clock)
        evolution = evolve(self.strategy, workers, self._journal, self.watcher, budget, self._seed)
        run = self._journal.path.parent
        champions = Champions(
            run, self._search, self._births, clock, runner, workers, evolution, self.watcher
        )

        for _ in evolution:
            if clock.has_passed(clock.champion_start):
                break
        # Near a deadline, the fittest so far is crowned while the other workers go on with births.
        candidates = self._evaluated()
        crowned = champions.crown(candidates)
        for _ in evolution:
            pass
        individuals = self._evaluated()
        is_final = len(individuals) == budget
        if is_final and len(candidates) < budget and (last := champions.crown(individuals)):
            is_final = last.scores is not None
            crowned = last if is_final or crowned is None else crowned
        is_final = is_final and crowned is not None and crowned.scores is not None
        return JobResult(individuals, budget, crowned, is_final)
