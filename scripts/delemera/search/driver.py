"""One job of a variant's search: births until the budget or the time is spent, then a champion."""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator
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
from delemera.core.progress import Status, describe_duration
from delemera.core.records import load, save
from delemera.dataset.fitted import FittedVariant
from delemera.evolution.algorithm import evolve
from delemera.evolution.individuals import Individual
from delemera.evolution.journal import Journal
from delemera.search.births import Births, make_strategy
from delemera.search.champion import ChampionResult, Champions
from delemera.search.clock import Clock
from delemera.search.exploring import Exploration, pool_shares
from delemera.search.fingerprint import Conditions, Method
from delemera.search.folder import Champion, RunFolder, Summary, describe_summary, locked
from delemera.training.tasks import PRELOAD, DataFiles

logger = logging.getLogger(__name__)
_ENDLESS_BIRTHS = 2_000_000
# An error in the code or the data repeats for every genome. Bad genomes can be a run of bad luck.
_MOST_ERRORS = 4
_MOST_FAILURES = 16
_SECONDS_BETWEEN_STATUSES = 5


class NothingWorksError(DelemeraError):
    def __init__(self, failed: list[Individual]) -> None:
        errors = (individual for individual in failed if individual.outcome.status == "error")
        first = next(errors, failed[0])
        super().__init__(
            f"All {len(failed)} evaluations failed. Birth {first.birth.number} ended with "
            f"`{first.outcome.status}`:\n{(first.outcome.error or '').strip()}"
        )


class SearchWatcher:
    """Logs each birth, keeps the status file, and stops a search in which nothing works."""

    def __init__(
        self, name: str, earlier: list[Individual], births: int, clock: Clock, status_file: Path
    ) -> None:
        self._name = name
        self.births = births
        self._clock = clock
        self._status_file = status_file
        self._last_status = -math.inf
        self._status = Status(births)
        self._errors_in_a_row = 0
        self._best: Individual | None = None
        self._failed: list[Individual] = []
        self._count = 0
        self._count_at_start = len(earlier)
        for individual in earlier:
            self._take(individual)

    def _take(self, individual: Individual) -> None:
        self._count += 1
        if not individual.is_viable:
            self._failed.append(individual)
        elif self._best is None or individual.fitness > self._best.fitness:
            self._best = individual
            self._clock.reserve_for(individual.seconds)

    def is_time_to_drain(self) -> bool:
        """Tell whether it is too late to start births."""
        return self._clock.has_passed(min(self._clock.last_birth, self._clock.pause_at))

    def is_time_to_abandon(self) -> bool:
        """Tell whether it is too late to wait for any task."""
        return self._clock.has_passed(self._clock.end)

    def _publish(self, status: Status) -> None:
        self._status = status
        save(self._status_file, status)

    def announce(self, dashboard: str | None) -> None:
        """Put the dashboard's address in the status file."""
        self._publish(replace(self._status, dashboard=dashboard))

    def tell(self, news: str) -> None:
        """Log the champion's progress, and put it in the status file."""
        logger.info("%s: %s", self._name, news)
        self._publish(replace(self._status, news=news))

    def notice(self, individual: Individual) -> None:
        """Report a finished birth, and raise if too many have failed."""
        self._take(individual)
        # A search that fills its job goes past its budget.
        self.births = max(self.births, self._count)
        clock = self._clock
        now = clock.now()
        pace = (now - clock.start) / (self._count - self._count_at_start)
        left = min(pace * (self.births - self._count), min(clock.last_birth, clock.end) - now)
        if time.monotonic() - self._last_status >= _SECONDS_BETWEEN_STATUSES:
            self._last_status = time.monotonic()
            ends = min(now + left + clock.champion_seconds, clock.end)
            self._publish(replace(self._status, total=self.births, ends=ends, done=self._count))
        outcome = individual.outcome
        logger.info(
            "%s: %d/%d births, best skill %s, about %s left (birth %d: %s)",
            self._name,
            self._count,
            self.births,
            f"{self._best.fitness:.3f}" if self._best else "none",
            describe_duration(left),
            individual.birth.number,
            f"{individual.fitness:.3f}" if individual.is_viable else outcome.status,
        )
        self._errors_in_a_row = self._errors_in_a_row + 1 if outcome.status == "error" else 0
        if self._best is None:
            self._stop_if_the_first_births_failed()
        elif self._errors_in_a_row >= 2 * _MOST_ERRORS:
            raise DelemeraError(
                f"The last {self._errors_in_a_row} evaluations failed, the latest with:\n"
                f"{outcome.error}\nMend the cause, and the same command resumes."
            )

    def _stop_if_the_first_births_failed(self) -> None:
        """By number, not by order of finishing: a failure returns long before a success."""
        status = {individual.birth.number: individual.outcome.status for individual in self._failed}
        if all(status.get(number) in ("error", "unfit") for number in range(_MOST_ERRORS)) or all(
            number in status for number in range(min(_MOST_FAILURES, self.births))
        ):
            raise NothingWorksError(self._failed)


@dataclass(frozen=True)
class JobResult:
    """What one job achieved. It is final when every birth has ended, and the best has a model."""

    individuals: list[Individual]
    budget: int
    champion: ChampionResult | None
    is_final: bool


@dataclass
class SearchJob:
    """The part of a search that one batch job, or one run of the driver, has time for."""

    name: str
    method: Method
    search: SearchSettings
    data: DataFiles
    journal: Journal
    clock: Clock
    status_file: Path
    exploration: Exploration | None = None

    def __post_init__(self) -> None:
        most = self.search.births
        self._fills = self.search.fill and math.isfinite(self.clock.end)
        if self.search.fill:
            most = _ENDLESS_BIRTHS if self._fills else max(most, len(self.journal.born))
        self.strategy, self._budget = make_strategy(
            self.method, most, self.journal, self.exploration
        )
        # So many make it whole.
        self._least = min(self.search.births, self._budget)
        earlier = self._evaluated()
        self.watcher = SearchWatcher(self.name, earlier, self._least, self.clock, self.status_file)

    def _evaluated(self) -> list[Individual]:
        return self.journal.evaluated(self._budget)

    def run(self, task_workers: Callable[[], TaskWorkers]) -> JobResult:
        """Evolve, and train the champion. `task_workers` is first called when there is work."""
        earlier = self._evaluated()
        if earlier:
            logger.info(
                "%s: %d of %d births are already done.", self.name, len(earlier), self._least
            )
        if len(earlier) == self._budget and not any(individual.is_viable for individual in earlier):
            raise NothingWorksError(earlier)
        journal = self.journal
        method = self.method
        runner = Runner(task_workers, self.watcher.is_time_to_abandon)
        timeout = 60 * self.search.timeout
        births = Births(method, self.data, self.exploration, journal, runner, self.clock, timeout)
        evolution = evolve(self.strategy, births, journal, self.watcher, self._budget, method.seed)
        search = replace(self.search, inherit=bool(method.inherit))
        champions = Champions(journal.path.parent, search, births, evolution, self.watcher.tell)
        return self._complete(evolution, champions)

    def _complete(self, evolution: Iterator[object], champions: Champions) -> JobResult:
        budget = self._budget
        for _ in evolution:
            if self.clock.has_passed(self.clock.champion_start):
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


def _summarize(conditions: Conditions, result: JobResult, why_new: str | None) -> Summary:
    outcomes = [individual.outcome for individual in result.individuals]
    champion = scores = None
    if result.champion:
        best = result.champion.individual
        scores = result.champion.scores
        training = scores.training if scores else None
        champion = Champion(best.birth.number, best.fitness, best.birth.genome, training)
    return Summary(
        variant=conditions.data.name,
        target=conditions.data.target,
        strategy=conditions.method.strategy,
        fingerprint=conditions.fingerprint,
        births=len(outcomes),
        budget=result.budget,
        short_of_budget=not result.is_final,
        statuses=dict(Counter(outcome.status for outcome in outcomes)),
        champion=champion,
        test=scores.test if scores else None,
        baselines=scores.baselines if scores else {},
        devices=dict(Counter(outcome.device for outcome in outcomes if outcome.device)),
        why_new=why_new,
    )


def search_variant(
    layout: Layout,
    settings: Settings,
    variant: str,
    cluster: Callable[[], Cluster],
    deadline: float | None,
) -> Summary:
    """Run or continue a variant's search, and publish its results.

    The caller holds the lock on the variant's folder. `layout` is absolute, for the workers.
    """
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
        summary = _summarize(conditions, result, run.why_new)
        winner = None
        if exploration and summary.champion:
            genome = summary.champion.genome
            winner = exploration.pipeline(genome).variant
            shares = pool_shares(result.individuals, method.pool or 1, exploration)
            summary = replace(summary, explored=exploration.explored(genome), pool_shares=shares)
        run.publish(summary, result.champion.folder if result.champion else None, winner)
    logger.info("%s", describe_summary(summary))
    return summary


def run_search(
    variant: str, settings: Settings, site: str | None, cores: int | None, deadline: float | None
) -> Summary:
    """Lock the variant's folder, and search it on the workers that the settings or `site` give."""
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
