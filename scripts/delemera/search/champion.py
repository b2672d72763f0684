"""The fittest birth is trained longer, and then calibrated, saved and scored on test ground."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

from delemera.cluster.runner import UNFINISHED, ResultFile, Runner, Ticket
from delemera.cluster.tasks import Failure, Task
from delemera.config.search import SearchSettings
from delemera.core.errors import DelemeraError
from delemera.core.records import digest, load, save
from delemera.core.stamps import CHAMPION_VERSION
from delemera.evolution.individuals import Individual
from delemera.scoring.chips import GroundScores
from delemera.scoring.scores import CONSTANT, NETWORK
from delemera.search.births import Births, BirthWorkers, report_of, saved_progress
from delemera.search.clock import Clock
from delemera.search.fingerprint import longer_budget, longer_genome
from delemera.search.folder import MODEL, SCORES
from delemera.search.watcher import SearchWatcher
from delemera.training.tasks import (
    EVALUATE,
    SAVE_CHAMPION,
    SCORE_CHAMPION,
    ChampionSaving,
    ChampionScores,
    ChampionScoring,
    Checkpoints,
    SavedNetwork,
    Training,
    TrainingReport,
)

logger = logging.getLogger(__name__)
_CHAMPIONS_TRIED = 3
_SECONDS_BETWEEN_LINES = 30
_ENDED = object()
# More attempts would choose by the noise of the validation sample.
_MOST_ATTEMPTS = 8
_PARTS_A_WORKER = 4
_MOST_PARTS = 64


@dataclass(frozen=True)
class ChampionResult:
    """`folder` holds the model. It and `scores` are None if time ran out."""

    individual: Individual
    folder: Path | None = None
    scores: ChampionScores | None = None


@dataclass(frozen=True)
class _Trained:
    weights: str
    report: TrainingReport

    @property
    def skill(self) -> float:
        return self.report.validation.skill


class _Candidate:
    """One birth on its way to a model. What it has finished is kept for the next job."""

    def __init__(self, champions: "Champions", individual: Individual, name: str) -> None:
        self._champions = champions
        self._search = champions.search
        self._pause_at = champions.clock.pause_at
        self._individual = individual
        self._work = champions.births.paused.champion(name)
        self._born = champions.births.training(individual.birth)
        self._as_born = champions.births.network_of(individual.birth)
        self._seconds = champions.births.timeout * self._search.champion_factor
        self._title = f"birth {individual.birth.number}, the champion"

    def _task(self, name: str, training: Training) -> Task:
        checkpoints = Checkpoints(str(self._work / f"{name}.paused"), self._pause_at)
        order = replace(
            training, leave=str(self._work / f"{name}.weights"), checkpoints=checkpoints
        )
        return Task(EVALUATE, order, self._seconds)

    def _train(self, trainings: dict[str, Training]) -> list[_Trained | Failure]:
        tickets = {
            name: self._champions.runner.submit(
                self._task(name, training), ResultFile(self._work / f"{name}.json", TrainingReport)
            )
            for name, training in trainings.items()
        }
        due = [name for name, ticket in tickets.items() if ticket.result is None]

        def describe() -> str:
            saved = [saved_progress(self._work / f"{name}.paused") for name in due]
            share = min(progress.step / progress.steps if progress else 0 for progress in saved)
            attempts = f", in {len(due)} attempts" if len(due) > 1 else ""
            return f"training {self._title}, longer{attempts}: {share:.0%}"

        self._champions.finish(list(tickets.values()), describe)
        ends: list[_Trained | Failure] = []
        for name, ticket in tickets.items():
            if isinstance(ticket.result, TrainingReport):
                ends.append(_Trained(str(self._work / f"{name}.weights"), ticket.result))
            else:
                ends.append(ticket.result or UNFINISHED)
        return ends

    def _longer(self, attempt: int) -> Training:
        return replace(
            self._born,
            genome=longer_genome(self._born.genome, self._search, attempt),
            budget=longer_budget(self._born.budget, self._search.champion_factor),
            seed=self._born.seed + attempt,
            parent=self._as_born,
        )

    def _attempts(self) -> int:
        """One for each free worker. A later job goes on with as many as the first began."""
        begun = [int(path.stem.split("-")[1]) for path in self._work.glob("longer-*")]
        if begun:
            return max(begun) + 1
        return min(max(1, self._champions.workers.idle), _MOST_ATTEMPTS)

    def _best_training(self) -> _Trained | Failure:
        """A rate that suits a short training can ruin a long one. Then the birth's stands."""
        ends = self._train({f"longer-{n}": self._longer(n) for n in range(self._attempts())})
        trained = [end for end in ends if isinstance(end, _Trained)]
        failures = [end for end in ends if isinstance(end, Failure) and end.status != "diverged"]
        if UNFINISHED in failures:
            return UNFINISHED
        if failures and not trained:
            return failures[0]
        if all(candidate.skill < self._individual.fitness for candidate in trained):
            if self._as_born and Path(self._as_born.weights).exists():
                return _Trained(self._as_born.weights, report_of(self._individual))
            # Without its ancestors' weights, the birth trained again can be far worse than it was.
            (again,) = self._train({"again": self._born})
            if isinstance(again, _Trained):
                trained.append(again)
            elif again == UNFINISHED or not trained:
                return again
        return max(trained, key=lambda candidate: candidate.skill)

    def finish(self, model: Path) -> ChampionScores | Failure:
        trained = self._best_training()
        if isinstance(trained, Failure):
            return trained
        data = self._born.data
        network = SavedNetwork(self._born.genome, trained.weights)
        parts = min(_PARTS_A_WORKER * max(1, self._champions.workers.idle), _MOST_PARTS)
        tasks = [Task(SAVE_CHAMPION, ChampionSaving(data, network, str(model)), self._seconds)]
        for part in range(parts):
            order = ChampionScoring(data, network, part, parts)
            tasks.append(Task(SCORE_CHAMPION, order, self._seconds))
        tickets: list[Ticket[GroundScores]] = [
            self._champions.runner.submit(task) for task in tasks
        ]

        def describe() -> str:
            ended = sum(ticket.finished is not None for ticket in tickets)
            return f"calibrating and scoring {self._title}: {ended / len(tickets):.0%}"

        self._champions.finish(tickets, describe)
        results = [ticket.result for ticket in tickets]
        failures = [result for result in results if isinstance(result, Failure)]
        if failures:
            return failures[0]
        scores, *others = cast(list[GroundScores], results[1:])
        for other in others:
            scores.merge(other)
        return ChampionScores(
            training=trained.report,
            test=scores.by_block.record(NETWORK),
            baselines={name: scores.by_block.record(name) for name in (CONSTANT, "height_lookup")},
            tested=scores.tested().get(NETWORK),
            breakdown=scores.breakdown(),
        )


@dataclass(frozen=True)
class Champions:
    run: Path
    search: SearchSettings
    births: Births
    clock: Clock
    runner: Runner
    workers: BirthWorkers
    evolution: Iterator[object]
    watcher: SearchWatcher

    def finish(self, tickets: Sequence[Ticket[Any]], describe: Callable[[], str]) -> None:
        """Meanwhile evolution gives births to the workers that are not needed."""
        next_line = self.clock.now()

        def wait() -> None:
            nonlocal next_line
            if self.clock.has_passed(next_line):
                self.watcher.tell_of_champion(describe())
                next_line = self.clock.now() + _SECONDS_BETWEEN_LINES
            if next(self.evolution, _ENDED) is _ENDED:
                self.workers.wait()

        self.runner.finish(tickets, wait)

    def train_best(self, individuals: list[Individual]) -> ChampionResult | None:
        """The fittest that survives its longer training. None if no birth is viable."""
        viable = [individual for individual in individuals if individual.is_viable]
        ranked = sorted(
            viable, key=lambda individual: (-individual.fitness, individual.birth.number)
        )
        recipe = digest([self.search.champion_factor, CHAMPION_VERSION])[:8]
        failures = []
        for individual in ranked[:_CHAMPIONS_TRIED]:
            number = individual.birth.number
            folder = self.run / f"champion-{number}-{recipe}"
            if (folder / SCORES).exists() and (folder / MODEL).exists():
                return ChampionResult(individual, folder, load(ChampionScores, folder / SCORES))
            result = _Candidate(self, individual, folder.name).finish(folder / MODEL)
            if isinstance(result, ChampionScores):
                save(folder / SCORES, result)
                self.births.paused.forget_champions()
                return ChampionResult(individual, folder, result)
            if result.status == "lost":
                return ChampionResult(individual)
            logger.warning("Birth %d, the champion, failed: %s", number, result.error)
            failures.append(f"Birth {number} ended with `{result.status}`:\n{result.error.strip()}")
        if failures:
            raise DelemeraError(
                f"No champion survived its longer training. {failures[0]}\n"
                "The births are kept. Mend the cause, or lower `search.champion_factor`."
            )
        return None
