"""Progress, the clock, and an early stop when nothing works."""

import logging
import math
import time
from dataclasses import dataclass
from pathlib import Path

from delemera.config.search import SearchSettings
from delemera.core.errors import DelemeraError
from delemera.core.progress import describe_duration
from delemera.core.records import save
from delemera.evolution.individuals import Individual

logger = logging.getLogger(__name__)
# An error in the code or the data repeats for every genome. Bad genomes can be a run of bad luck.
_MOST_ERRORS, _MOST_FAILURES = 4, 16
_SLACK, _MOST_RESERVED_SHARE = 1.3, 0.4
_SECONDS_BETWEEN_STATUSES = 5


class NothingWorksError(DelemeraError):
    def __init__(self, failed: list[Individual]) -> None:
        first = next((one for one in failed if one.outcome.status == "error"), failed[0])
        super().__init__(
            f"All {len(failed)} evaluations failed. Birth {first.birth.number} ended with "
            f"`{first.outcome.status}`:\n{(first.outcome.error or '').strip()}"
        )


@dataclass(frozen=True)
class Status:
    """What a running driver knows and its journal does not. `ends` is in Unix time."""

    budget: int
    dashboard: str | None = None
    ends: float | None = None


class SearchWatcher:
    """`deadline` is when the job will be killed, in seconds since the epoch, or None."""

    def __init__(
        self,
        name: str,
        earlier: list[Individual],
        births: int,
        search: SearchSettings,
        deadline: float | None,
        status_file: Path,
    ) -> None:
        self._name, self.births, self._factor = name, births, search.champion_factor
        self._status_file, self._last_status = status_file, -math.inf
        self._dashboard: str | None = None
        self._start = time.time()
        limit = search.time_limit
        self._last_birth = math.inf if limit is None else self._start + 60 * limit
        # What is left after this is for writing results and stopping the workers.
        self.end = (
            math.inf if deadline is None else deadline - min(120, 0.15 * (deadline - self._start))
        )
        # A birth that no job of this length could finish must time out, not be abandoned for ever.
        self.longest_birth = max(1, (self.end - self._start) / 2)
        self._errors_in_a_row = 0
        self._best: Individual | None = None
        self._failed: list[Individual] = []
        self._count, self._count_at_start, self._longest = 0, len(earlier), 0.0
        for individual in earlier:
            self._take(individual)

    def _take(self, individual: Individual) -> None:
        self._count += 1
        if not individual.is_viable:
            self._failed.append(individual)
            return
        self._longest = max(self._longest, individual.seconds)
        if self._best is None or individual.fitness > self._best.fitness:
            self._best = individual

    def _champion_start(self) -> float:
        needed = _SLACK * (self._factor + 1) * self._best.seconds if self._best else 0
        return self.end - min(needed, _MOST_RESERVED_SHARE * (self.end - self._start))

    def is_time_to_drain(self) -> bool:
        now = time.time()
        # A job that starts no birth would never finish the search, however often it is rerun.
        expected = min(_SLACK * self._longest, 0.3 * (self.end - self._start))
        return now >= self._last_birth or now + expected >= self._champion_start()

    def is_time_to_abandon(self) -> bool:
        return time.time() >= self._champion_start()

    def announce(self, dashboard: str | None) -> None:
        self._dashboard = dashboard
        save(self._status_file, Status(self.births, dashboard))

    def notice(self, individual: Individual) -> None:
        self._take(individual)
        now = time.time()
        pace = (now - self._start) / (self._count - self._count_at_start)
        left = min(pace * (self.births - self._count), min(self._last_birth, self.end) - now)
        if now - self._last_status >= _SECONDS_BETWEEN_STATUSES:
            self._last_status = now
            save(self._status_file, Status(self.births, self._dashboard, now + left))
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
        status = {one.birth.number: one.outcome.status for one in self._failed}
        if all(status.get(number) == "error" for number in range(_MOST_ERRORS)) or all(
            number in status for number in range(min(_MOST_FAILURES, self.births))
        ):
            raise NothingWorksError(self._failed)
