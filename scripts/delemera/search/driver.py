"""One variant's search: evolve on dask, then train, score and save the champion."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from delemera.config.settings import Settings
from delemera.core.errors import DelemeraError
from delemera.core.layout import Layout
from delemera.core.provenance import digest
from delemera.core.records import load, parse, save
from delemera.core.stages import CHAMPION_VERSION
from delemera.dataset.fitted import FittedVariant
from delemera.evolution.algorithm import evolve
from delemera.evolution.individuals import Birth, Individual
from delemera.evolution.journal import Journal
from delemera.execution.connect import Cluster, connect
from delemera.execution.dask_workers import DaskWorkers
from delemera.execution.tasks import Failure, Task
from delemera.search.births import BirthWorkers, birth_training, make_strategy
from delemera.search.fingerprint import Conditions, Method
from delemera.search.folder import MODEL, RunFolder, locked
from delemera.search.inheritance import WeightsFolder
from delemera.search.longer_training import longer_budget, longer_genome
from delemera.search.summary import Summary, describe_summary, summarize
from delemera.search.watcher import NothingWorksError, SearchWatcher
from delemera.training.tasks import (
    EVALUATE,
    FINISH_CHAMPION,
    PRELOAD,
    ChampionScores,
    ChampionTraining,
    DataFiles,
    Training,
    TrainingReport,
)

logger = logging.getLogger(__name__)
_CHAMPIONS_TRIED = 3
_SCORES = "scores.json"


class Search:
    def __init__(self, settings: Settings, variant: str, cluster: Callable[[], Cluster]) -> None:
        layout = Layout(Path(settings.results).absolute())
        self._search, self._variant, self._cluster = settings.search, variant, cluster
        self._method = Method.of(settings, variant)
        self._conditions = Conditions(
            self._method, load(FittedVariant, layout.normalization(variant))
        )
        self._run = RunFolder(layout.search(variant), self._conditions)
        self._data = DataFiles(str(layout.chips()), str(self._run.normalization))
        self._journal = Journal(self._run.journal)
        self._weights = WeightsFolder(self._journal)

    def _training(self, birth: Birth) -> Training:
        training = birth_training(birth, self._method, self._data)
        return self._weights.inheriting(training, birth) if self._method.inherit else training

    def _champion_task(self, champion: Individual, folder: Path) -> Task:
        born, factor = self._training(champion.birth), self._search.champion_factor
        as_born = self._weights.network_of(champion.birth.number) if self._method.inherit else None
        longer = replace(
            born,
            genome=longer_genome(born.genome, self._search),
            budget=longer_budget(born.budget, factor),
            parent=as_born,
        )
        report = parse(TrainingReport, champion.outcome.details)
        order = ChampionTraining(born, report, as_born, longer, str(folder / MODEL))
        return Task(FINISH_CHAMPION, order, 60 * self._search.timeout * factor)

    def _workers(self) -> closing[DaskWorkers[Any]]:
        return self._cluster().workers(PRELOAD, self._search.worker_wait)

    def _train_champion(
        self, champion: Individual, folder: Path, end: float
    ) -> ChampionScores | Failure | None:
        number = champion.birth.number
        logger.info("%s: training birth %d, the champion, longer.", self._variant, number)
        workers: DaskWorkers[ChampionScores]
        with self._workers() as workers:
            workers.start(number, self._champion_task(champion, folder))
            while time.time() < end:
                if finished := workers.wait():
                    return finished.result
        return None

    def _crown(self, ranked: list[Individual], end: float) -> tuple[Individual | None, Path | None]:
        """The fittest that survives its longer training, and its folder unless time ran out."""
        recipe = digest([self._search.champion_factor, CHAMPION_VERSION])[:8]
        failures = []
        for candidate in ranked[:_CHAMPIONS_TRIED]:
            folder = self._run.path / f"champion-{candidate.birth.number}-{recipe}"
            if (folder / _SCORES).exists() and (folder / MODEL).exists():
                return candidate, folder
            result = self._train_champion(candidate, folder, end)
            if isinstance(result, ChampionScores):
                save(folder / _SCORES, result)
                return candidate, folder
            if result is None or result.status == "lost":
                return candidate, None
            logger.warning("%s: %s", self._variant, result.error)
            number, error = candidate.birth.number, result.error.strip()
            failures.append(f"Birth {number} ended with `{result.status}`:\n{error}")
        if failures:
            raise DelemeraError(
                f"No champion survived its longer training. {failures[0]}\n"
                "The births are kept. Mend the cause, or lower `search.champion_factor`."
            )
        return None, None

    def _evolve(self, deadline: float | None) -> SearchWatcher:
        strategy, births = make_strategy(self._method, self._search.births, self._weights)
        earlier = self._journal.evaluated(births)
        watcher = SearchWatcher(
            self._variant, earlier, births, self._search, deadline, self._run.status
        )
        seconds = min(60 * self._search.timeout, watcher.longest_birth)
        if earlier:
            logger.info(
                "%s: %d of %d births are already done.", self._variant, len(earlier), births
            )
        if len(earlier) < births:
            with self._workers() as dask_workers:
                watcher.announce(self._cluster().dashboard)
                workers = BirthWorkers(
                    dask_workers, lambda birth: Task(EVALUATE, self._training(birth), seconds)
                )
                evolve(strategy, workers, self._journal, watcher, births, self._method.seed)
        elif not any(individual.is_viable for individual in earlier):
            raise NothingWorksError(earlier)
        return watcher

    def run(self, deadline: float | None) -> Summary:
        try:
            watcher = self._evolve(deadline)
        except NothingWorksError as error:
            if any(one.is_viable for one in self._journal.evaluated()):
                raise
            # Once the cause is mended, these births deserve another try.
            raise DelemeraError(f"{error}\nThey are in {self._run.set_journal_aside()}.") from error

        individuals = self._journal.evaluated(watcher.births)
        viable = [individual for individual in individuals if individual.is_viable]
        ranked = sorted(viable, key=lambda one: (-one.fitness, one.birth.number))
        champion, folder = self._crown(ranked, watcher.end)
        scores = load(ChampionScores, folder / _SCORES) if folder else None
        summary = summarize(self._conditions, individuals, watcher.births, champion, scores)
        summary = replace(summary, why_new=self._run.why_new)
        self._run.publish(summary, folder)
        logger.info("%s", describe_summary(summary))
        return summary


def run_search(
    settings: Settings, variant: str, site: str | None, cores: int | None, deadline: float | None
) -> Summary:
    layout = Layout(Path(settings.results))
    if not layout.normalization(variant).is_file():
        raise DelemeraError(
            f"{layout.normalization(variant)}: no such file. Check the variant's name and the "
            "working folder, or run the `normalize` target first."
        )
    with locked(folder := layout.search(variant)), ExitStack() as stack:
        # Started on first use: a search that is already finished needs no workers.
        cluster = cache(lambda: stack.enter_context(connect(folder, settings, site, cores)))
        return Search(settings, variant, cluster).run(deadline)
