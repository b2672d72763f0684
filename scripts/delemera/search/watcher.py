"""Progress, and an early stop when nothing works."""

import logging
import math
import time
from dataclasses import replace
from pathlib import Path

from delemera.core.errors import DelemeraError
from delemera.core.progress import Status, describe_duration
from delemera.core.records import save
from delemera.evolution.individuals import Individual
from delemera.search.clock import Clock

logger = logging.getLogger(__name__)
# An error in the code or the data repeats for every genome. Bad genomes can be a run of bad luck.
_MOST_ERRORS = 4
_MOST_FAILURES = 16
_SECONDS_BETWEEN_STATUSES = 5


class NothingWorksError(DelemeraError):
    def __init__(self, failed: list[Individual]) -> None:
        first = next(
            (individual for individual in failed if individual.outcome.status == "error"), failed[0]
        )
        super().__init__(
            f"All {len(failed)} evaluations failed. Birth {first.birth.number} ended with "
            f"`{first.outcome.status}`:\n{(first.outcome.error or '').strip()}"
        )


class SearchWatcher:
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
        return self._clock.has_passed(min(self._clock.last_birth, self._clock.pause_at))

    def is_time_to_abandon(self) -> bool:
        return self._clock.has_passed(self._clock.end)

    def _publish(self, status: Status) -> None:
        self._status = status
        save(self._status_file, status)

    def announce(self, dashboard: str | None) -> None:
        self._publish(replace(self._status, dashboard=dashboard))

    def tell_of_champion(self, news: str) -> None:
        logger.info("%s: %s", self._name, news)
        self._publish(replace(self._status, news=news))

    def notice(self, individual: Individual) -> None:
        self._take(individual)
        # A search that fills its job goes past its budget.
        self.births = max(self.births, self._count)
        clock = self._clock
        now = self._clock.now()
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
