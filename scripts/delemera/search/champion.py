"""The fittest birth is trained longer, and then calibrated, saved and scored on test ground."""

import logging
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

from delemera.cluster.runner import UNFINISHED, ResultFile, Ticket
from delemera.cluster.tasks import Failure, Task
from delemera.config.search import SearchSettings
from delemera.core.errors import DelemeraError
from delemera.core.records import digest, load, save
from delemera.core.stamps import CHAMPION_VERSION
from delemera.evolution.individuals import Birth, Individual
from delemera.scoring.chips import GroundScores
from delemera.scoring.scores import CONSTANT, NETWORK
from delemera.search.births import Births, report_of, saved_progress
from delemera.search.fingerprint import longer_budget, longer_genome
from delemera.search.folder import MODEL, SCORES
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


@dataclass(frozen=True)
class Champions:
    """Takes births to models. What each has finished is kept in `run`, for the next job."""

    run: Path
    search: SearchSettings
    births: Births
    evolution: Iterator[object]
    tell: Callable[[str], None]

    def train_best(self, individuals: list[Individual]) -> ChampionResult | None:
        """Make a model of the fittest that survives longer training. None if none is viable."""
        viable = [individual for individual in individuals if individual.is_viable]
        viable.sort(key=lambda individual: (-individual.fitness, individual.birth.number))
        recipe = digest([self.search.champion_factor, CHAMPION_VERSION])[:8]
        paused = self.run / "paused" / "champions"
        failures = []
        for individual in viable[:_CHAMPIONS_TRIED]:
            number = individual.birth.number
            folder = self.run / f"champion-{number}-{recipe}"
            if (folder / SCORES).exists() and (folder / MODEL).exists():
                return ChampionResult(individual, folder, load(ChampionScores, folder / SCORES))
            result = self._best_training(individual, paused / folder.name)
            if isinstance(result, _Trained):
                scores = self._save_and_score(individual.birth, result, folder / MODEL)
                if isinstance(scores, ChampionScores):
                    save(folder / SCORES, scores)
                    shutil.rmtree(paused, ignore_errors=True)
                    return ChampionResult(individual, folder, scores)
                result = scores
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

    def _submit(self, name: str, order: object, kept: ResultFile[Any] | None = None) -> Ticket[Any]:
        seconds = self.births.timeout_seconds * self.search.champion_factor
        return self.births.runner.submit(Task(name, order, seconds), kept)

    def _finish(self, tickets: Sequence[Ticket[Any]], describe: Callable[[], str]) -> None:
        """Wait for these. Meanwhile evolution gives births to the workers that are not needed."""
        clock = self.births.clock
        next_line = clock.now()

        def wait() -> None:
            nonlocal next_line
            if clock.has_passed(next_line):
                self.tell(describe())
                next_line = clock.now() + _SECONDS_BETWEEN_LINES
            if next(self.evolution, _ENDED) is _ENDED:
                self.births.wait()

        self.births.runner.finish(tickets, wait)

    def _train(self, birth: Birth, trainings: dict[Path, Training]) -> list[_Trained | Failure]:
        """Each training's files are named after its key."""
        tickets = {}
        for stem, training in trainings.items():
            checkpoints = Checkpoints(f"{stem}.paused", self.births.clock.pause_at)
            order = replace(training, leave=f"{stem}.weights", checkpoints=checkpoints)
            kept = ResultFile(stem.with_suffix(".json"), TrainingReport)
            tickets[stem] = self._submit(EVALUATE, order, kept)
        due = [stem for stem, ticket in tickets.items() if ticket.result is None]

        def describe() -> str:
            saved = [saved_progress(stem.with_suffix(".paused")) for stem in due]
            share = min(progress.step / progress.steps if progress else 0 for progress in saved)
            attempts = f", in {len(due)} attempts" if len(due) > 1 else ""
            return f"training birth {birth.number}, the champion, longer{attempts}: {share:.0%}"

        self._finish(list(tickets.values()), describe)
        ends: list[_Trained | Failure] = []
        for stem, ticket in tickets.items():
            if isinstance(ticket.result, TrainingReport):
                ends.append(_Trained(f"{stem}.weights", ticket.result))
            else:
                ends.append(ticket.result or UNFINISHED)
        return ends

    def _attempts(self, birth: Birth, work: Path) -> dict[Path, Training]:
        """One for each free worker. A later job goes on with as many as the first began."""
        begun = [int(path.stem.split("-")[1]) for path in work.glob("longer-*")]
        count = max(begun) + 1 if begun else min(max(1, self.births.idle), _MOST_ATTEMPTS)
        born = self.births.training(birth)
        return {
            work / f"longer-{attempt}": replace(
                born,
                genome=longer_genome(born.genome, self.search, attempt),
                budget=longer_budget(born.budget, self.search.champion_factor),
                seed=born.seed + attempt,
                parent=self.births.network_of(birth),
            )
            for attempt in range(count)
        }

    def _best_training(self, individual: Individual, work: Path) -> _Trained | Failure:
        """A rate that suits a short training can ruin a long one. Then the birth's stands."""
        birth = individual.birth
        ends = self._train(birth, self._attempts(birth, work))
        trained = [end for end in ends if isinstance(end, _Trained)]
        failures = [end for end in ends if isinstance(end, Failure) and end.status != "diverged"]
        if UNFINISHED in failures:
            return UNFINISHED
        if failures and not trained:
            return failures[0]
        if all(candidate.skill < individual.fitness for candidate in trained):
            as_born = self.births.network_of(birth)
            if as_born and Path(as_born.weights).exists():
                return _Trained(as_born.weights, report_of(individual))
            # Without its ancestors' weights, the birth trained again can be far worse than it was.
            (again,) = self._train(birth, {work / "again": self.births.training(birth)})
            if isinstance(again, _Trained):
                trained.append(again)
            elif again == UNFINISHED or not trained:
                return again
        return max(trained, key=lambda candidate: candidate.skill)

    def _save_and_score(
        self, birth: Birth, best: _Trained, model: Path
    ) -> ChampionScores | Failure:
        data = self.births.training(birth).data
        network = SavedNetwork(birth.genome, best.weights)
        parts = min(_PARTS_A_WORKER * max(1, self.births.idle), _MOST_PARTS)
        tickets = [self._submit(SAVE_CHAMPION, ChampionSaving(data, network, str(model)))]
        for part in range(parts):
            order = ChampionScoring(data, network, part, parts)
            tickets.append(self._submit(SCORE_CHAMPION, order))

        def describe() -> str:
            share = sum(ticket.finished is not None for ticket in tickets) / len(tickets)
            return f"calibrating and scoring birth {birth.number}, the champion: {share:.0%}"

        self._finish(tickets, describe)
        results = [ticket.result for ticket in tickets]
        failures = [result for result in results if isinstance(result, Failure)]
        if failures:
            return failures[0]
        scores, *others = cast(list[GroundScores], results[1:])
        for other in others:
            scores.merge(other)
        return ChampionScores(
            training=best.report,
            test=scores.by_block.record(NETWORK),
            baselines={name: scores.by_block.record(name) for name in (CONSTANT, "height_lookup")},
            tested=scores.tested().get(NETWORK),
            breakdown=scores.breakdown(),
        )
