"""One variant's search: evolve on dask, then train, score and save the champion."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import cache
from pathlib import Path

from delemera.core.errors import DelemeraError
from delemera.core.files import Record, read_record, write_record
from delemera.core.layout import Layout
from delemera.core.provenance import code_digest, digest
from delemera.evolution.algorithm import SteadyState, evolve
from delemera.evolution.baselines import GridSearch, RandomSearch
from delemera.evolution.individuals import Birth, Individual, Strategy
from delemera.evolution.journal import Journal
from delemera.execution.connect import Cluster, connect
from delemera.execution.dask_workers import DaskWorkers
from delemera.network.genome import GenomeSpace, stock_grid
from delemera.search.continuation import continued_genome, longer_budget
from delemera.search.fingerprint import CHAMPION_CODE, scoring_conditions
from delemera.search.folder import MODEL, RunFolder, locked
from delemera.search.lineage import InheritingSteadyState, Lineage
from delemera.search.summary import describe_summary, summarize
from delemera.search.watcher import NothingWorksError, SearchWatcher

logger = logging.getLogger(__name__)
# Named as text, so that the driver never imports torch: on Summit it shares a launch node.
EVALUATE = "delemera.training.evaluate:evaluate"
_FINISH_CHAMPION = "delemera.training.champion:finish_champion"
PRELOAD = ["delemera.training.champion", "torch._dynamo", "cv2"]
_CHAMPIONS_TRIED = 3
_REPORTED = ("validation", "curve", "stopped", "inherited", "steps", "gflops", "parameters")


def make_strategy(conditions: Record, births: int, lineage: Lineage) -> tuple[Strategy, int]:
    """The strategy, and how many births it can fill."""
    if conditions["strategy"] == "grid":
        genomes = stock_grid(conditions["grid"])
        return GridSearch(genomes, conditions["seed"]), min(births, len(genomes))
    space = GenomeSpace(conditions["genes"])
    if conditions["strategy"] == "random":
        return RandomSearch(space), births
    sizes = conditions["pool"], conditions["initial_population"]
    if conditions["inherit"]:
        return InheritingSteadyState(space, *sizes, lineage), births
    return SteadyState(space, *sizes), births


def birth_task(birth: Birth, conditions: Record, store: Path, normalization: Path) -> Record:
    return {
        "store": str(store),
        "normalization": str(normalization),
        "genome": birth.genome,
        "budget": conditions["training"],
        "seed": int(digest([conditions["seed"], birth.number])[:8], 16),
    }


class Search:
    def __init__(self, config: Record, variant: str, cluster: Callable[[], Cluster]) -> None:
        self._layout, self._search = Layout(Path(config["results"]).absolute()), config["search"]
        self._variant, self._cluster = variant, cluster
        fitted = read_record(self._layout.normalization(variant))
        self._conditions = scoring_conditions(config, fitted)
        self._run = RunFolder(
            self._layout.search(variant), digest(self._conditions), self._conditions
        )
        write_record(self._run.normalization, fitted)
        self._journal = Journal(self._run.journal)
        self._lineage, self._inherits = Lineage(self._journal), self._conditions.get("inherit")

    def _task(self, birth: Birth) -> Record:
        task = birth_task(birth, self._conditions, self._layout.chips(), self._run.normalization)
        return task | self._lineage.order(birth) if self._inherits else task

    def _champion_task(self, champion: Individual, folder: Path) -> Record:
        task, factor = self._task(champion.birth), self._search["champion_factor"]
        task["birth_budget"] = task["budget"]
        if self._inherits:
            task["parent"] = self._lineage.network_of(champion.birth.number)
            task["birth_report"] = {key: champion.outcome[key] for key in _REPORTED}
            task["continued_genome"] = continued_genome(task["genome"], self._search)
        return task | {
            "budget": longer_budget(task["budget"], factor),
            "model": str(folder / MODEL),
            "fitness": champion.fitness,
            "seconds": 60 * self._search["timeout"] * factor,
        }

    def _workers(self, longest_birth: float = math.inf) -> closing[DaskWorkers]:
        cluster, seconds = self._cluster(), min(60 * self._search["timeout"], longest_birth)
        workers = DaskWorkers(
            cluster.client,
            {**cluster.job, "preload": PRELOAD},
            lambda birth: (EVALUATE, self._task(birth) | {"seconds": seconds}),
            60 * self._search["worker_wait"],
            cluster.why_no_workers,
        )
        return closing(workers)

    def _train_champion(self, champion: Individual, folder: Path, end: float) -> Individual | None:
        birth = champion.birth
        logger.info("%s: training birth %d, the champion, longer.", self._variant, birth.number)
        with self._workers() as workers:
            workers.start_task(birth, _FINISH_CHAMPION, self._champion_task(champion, folder))
            while time.time() < end:
                if finished := workers.wait():
                    return finished
        return None

    def _crown(self, ranked: list[Individual], end: float) -> tuple[Individual | None, Path | None]:
        """The fittest that survives its longer training, and its folder unless time ran out."""
        recipe = digest([self._search["champion_factor"], code_digest(*CHAMPION_CODE)])[:8]
        failed = []
        for candidate in ranked[:_CHAMPIONS_TRIED]:
            folder = self._run.path / f"champion-{candidate.birth.number}-{recipe}"
            if (folder / "scores.json").exists() and (folder / MODEL).exists():
                return candidate, folder
            finished = self._train_champion(candidate, folder, end)
            if finished is None or finished.outcome["status"] == "lost":
                return candidate, None
            if finished.is_viable:
                write_record(folder / "scores.json", finished.outcome)
                return candidate, folder
            logger.warning("%s: %s", self._variant, finished.outcome["error"])
            failed.append(finished)
        if failed:
            raise DelemeraError(
                f"No champion survived its longer training. {NothingWorksError(failed)}\n"
                "The births are kept. Mend the cause, or lower `search.champion_factor`."
            )
        return None, None

    def run(self, deadline: float | None) -> Record:
        strategy, births = make_strategy(self._conditions, self._search["births"], self._lineage)
        journal = self._journal
        earlier = journal.evaluated(births)
        watcher = SearchWatcher(self._variant, earlier, births, self._search, deadline)
        if earlier:
            logger.info(
                "%s: %d of %d births are already done.", self._variant, len(earlier), births
            )
        try:
            if len(earlier) < births:
                with self._workers(watcher.longest_birth) as workers:
                    evolve(strategy, workers, journal, watcher, births, self._conditions["seed"])
            elif not any(individual.is_viable for individual in earlier):
                raise NothingWorksError(earlier)
        except NothingWorksError as error:
            if any(one.is_viable for one in journal.evaluated(len(journal.born))):
                raise
            # Once the cause is mended, these births deserve another try.
            raise DelemeraError(f"{error}\nThey are in {self._run.set_journal_aside()}.") from error

        individuals = journal.evaluated(births)
        viable = [individual for individual in individuals if individual.is_viable]
        ranked = sorted(viable, key=lambda one: (-one.fitness, one.birth.number))
        champion, folder = self._crown(ranked, watcher.end)
        scores = read_record(folder / "scores.json") if folder else None
        summary = {
            "variant": self._variant,
            "target": self._conditions["data"]["target"],
            "strategy": self._conditions["strategy"],
            "fingerprint": self._run.path.name,
            **summarize(individuals, births, champion, scores),
        }
        self._run.publish(summary, folder)
        logger.info("%s", describe_summary(summary))
        return summary


def run_search(
    config: Record, variant: str, site: str | None, cores: int | None, deadline: float | None
) -> Record:
    layout = Layout(Path(config["results"]))
    if not layout.normalization(variant).is_file():
        raise DelemeraError(
            f"{layout.normalization(variant)}: no such file. Check the variant's name and the "
            "working folder, or run the `normalize` target first."
        )
    with locked(folder := layout.search(variant)), ExitStack() as stack:
        # Started on first use: a search that is already finished needs no workers.
        cluster = cache(lambda: stack.enter_context(connect(folder, config, site, cores)))
        return Search(config, variant, cluster).run(deadline)
