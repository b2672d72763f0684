"""One job of a variant's search: births until the budget or the time is spent, then a champion."""

import logging
import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from delemera.cluster.connect import Cluster, connect
from delemera.cluster.runner import Runner, TaskWorkers
from delemera.config.search import SearchSettings
from delemera.config.settings import Settings
from delemera.core.errors import DelemeraError
from delemera.core.layout import Layout
from delemera.core.records import load
from delemera.dataset.fitted import FittedVariant
from delemera.evolution.algorithm import evolve
from delemera.evolution.individuals import Individual, Strategy
from delemera.evolution.journal import Journal
from delemera.search.births import Births, BirthWorkers, make_strategy
from delemera.search.champion import ChampionResult, Champions
from delemera.search.clock import Clock
from delemera.search.exploring import Exploration, pool_shares
from delemera.search.fingerprint import Conditions, Method
from delemera.search.folder import RunFolder, locked
from delemera.search.summary import Summary, describe_summary, summarize
from delemera.search.watcher import NothingWorksError, SearchWatcher
from delemera.training.tasks import PRELOAD, DataFiles

logger = logging.getLogger(__name__)
_ENDLESS_BIRTHS = 2_000_000


@dataclass(frozen=True)
class JobResult:
    """It is final when every birth has ended, and the fittest of them all has its model."""

    individuals: list[Individual]
    budget: int
    champion: ChampionResult | None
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
        exploration: Exploration | None = None,
    ) -> None:
        self._name = name
        self._seed = method.seed
        self._search = replace(search, inherit=bool(method.inherit))
        self._journal = journal
        self._clock = clock
        self._births = Births(method, data, journal, clock, 60 * search.timeout, exploration)
        self.strategy: Strategy
        most = search.births
        self._fills = search.fill and math.isfinite(clock.end)
        if search.fill:
            most = _ENDLESS_BIRTHS if self._fills else max(most, len(journal.born))
        self.strategy, self._budget = make_strategy(method, most, journal, exploration)
        # So many make it whole.
        self._least = min(search.births, self._budget)
        self.watcher = SearchWatcher(name, self._evaluated(), self._least, clock, status_file)

    def _evaluated(self) -> list[Individual]:
        return self._journal.evaluated(self._budget)

    def run(self, task_workers: Callable[[], TaskWorkers]) -> JobResult:
        clock = self._clock
        budget = self._budget
        earlier = self._evaluated()
        if earlier:
            logger.info(
                "%s: %d of %d births are already done.", self._name, len(earlier), self._least
            )
        if len(earlier) == budget and not any(individual.is_viable for individual in earlier):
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
        # Near a deadline, the fittest so far trains longer while other workers go on with births.
        candidates = self._evaluated()
        champion = champions.train_best(candidates)
        for _ in evolution:
            pass
        individuals = self._evaluated()
        if self._fills and self._least <= len(candidates) < budget:
            has_model = champion is not None and champion.scores is not None
            return JobResult(individuals, len(individuals), champion, has_model)
        is_final = len(individuals) == budget
        if is_final and len(candidates) < budget and (last := champions.train_best(individuals)):
            is_final = last.scores is not None
            champion = last if is_final or champion is None else champion
        is_final = is_final and champion is not None and champion.scores is not None
        return JobResult(individuals, max(self._least, len(individuals)), champion, is_final)


def search_variant(
    layout: Layout,
    settings: Settings,
    variant: str,
    cluster: Callable[[], Cluster],
    deadline: float | None,
) -> Summary:
    """The caller holds the lock on the variant's folder. `layout` is absolute, for the workers."""
    search = settings.search
    method = Method.of(settings, variant)
    conditions = Conditions(method, load(FittedVariant, layout.normalization(variant)))
    run = RunFolder(layout.search(variant), conditions)
    data = DataFiles(str(layout.chips()), str(run.normalization))
    journal = Journal(run.journal)
    exploration = None
    if method.explores:
        exploration = Exploration(settings.variant(variant), settings.clahe, conditions.data)
    clock = Clock(search, deadline)
    job = SearchJob(variant, method, search, data, journal, clock, run.status, exploration)
    with ExitStack() as stack:

        @cache
        def workers() -> TaskWorkers:
            job.watcher.announce((started := cluster()).dashboard)
            return stack.enter_context(started.workers(PRELOAD, search.worker_wait))

        try:
            result = job.run(workers)
        except NothingWorksError as error:
            if any(individual.is_viable for individual in journal.evaluated()):
                raise
            # Once the cause is mended, these births deserve another try.
            raise DelemeraError(f"{error}\nThey are in {run.set_journal_aside()}.") from error
        champion = result.champion
        best, scores = (champion.individual, champion.scores) if champion else (None, None)
        summary = summarize(
            conditions, result.individuals, result.budget, best, scores, result.is_final
        )
        summary = replace(summary, why_new=run.why_new)
        winner = None
        if exploration and best:
            winner = exploration.pipeline(best.birth.genome).variant
            summary = replace(summary, explored=exploration.explored(best.birth.genome))
            shares = pool_shares(result.individuals, method.pool or 1, exploration)
            summary = replace(summary, pool_shares=shares)
        run.publish(summary, champion.folder if champion else None, winner)
    logger.info("%s", describe_summary(summary))
    return summary


def run_search(
    variant: str, settings: Settings, site: str | None, cores: int | None, deadline: float | None
) -> Summary:
    layout = Layout(Path(settings.results))
    if not layout.normalization(variant).is_file():
        raise DelemeraError(
            f"{layout.normalization(variant)}: no such file. Check the variant's name and the "
            "working folder, or run the `normalize` target first."
        )
    with locked(folder := layout.search(variant)), ExitStack() as stack:
        # Started on first use: a search that is already finished needs no workers.
        return search_variant(
            Layout(layout.root.absolute()),
            settings,
            variant,
            lambda: stack.enter_context(connect(folder, settings, site, cores)),
            deadline,
        )
