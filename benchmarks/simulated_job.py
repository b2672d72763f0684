"""A batch job on a simulated clock: the real search loop, strategy and watcher, and no workers."""

import heapq
import math
import random
import tempfile
from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

from benchmarks.utilisation import utilisation
from delemera.config.genes import PRESETS
from delemera.config.search import SearchSettings
from delemera.core.files import Record
from delemera.evolution.algorithm import SteadyState, evolve
from delemera.evolution.individuals import Birth, Individual, Outcome
from delemera.evolution.journal import Journal
from delemera.network.tiramisu.genome import TiramisuSpace
from delemera.search import watcher as watcher_module

_POLL_SECONDS = 0.5


class SimulatedWorkers:
    """The driver serves one birth at a time, and takes `driver_seconds` over each."""

    def __init__(
        self, count: int, driver_seconds: float, duration: Callable[[random.Random], float]
    ) -> None:
        self._count, self._driver_seconds, self._duration = count, driver_seconds, duration
        self._rng, self._now, self.timeout = random.Random(0), 0.0, math.inf
        self._running: list[tuple[float, int, Individual]] = []
        self.spans: list[tuple[float, float]] = []

    def time(self) -> float:
        return self._now

    @property
    def busy(self) -> int:
        return len(self._running)

    @property
    def idle(self) -> int:
        return self._count - self.busy

    def start(self, birth: Birth) -> None:
        self._now += self._driver_seconds
        seconds = self._duration(self._rng)
        end = self._now + min(seconds, self.timeout)
        is_done = seconds <= self.timeout
        status, fitness = ("ok", self._rng.random()) if is_done else ("timeout", None)
        outcome = Outcome(status, fitness, started=self._now, finished=end)
        heapq.heappush(self._running, (end, birth.number, Individual(birth, outcome)))
        self.spans.append((self._now, end))

    def wait(self) -> Individual | None:
        if not self._running or self._running[0][0] > self._now + _POLL_SECONDS:
            self._now += _POLL_SECONDS
            return None
        end, _, individual = heapq.heappop(self._running)
        self._now = max(self._now, end)
        return individual


class _UnwrittenJournal(Journal):
    """Writing is part of the driver's measured time."""

    def _write(self, data: bytes, sync: bool = True) -> None:
        pass


def simulate(
    count: int,
    driver_seconds: float,
    duration: Callable[[random.Random], float],
    search: SearchSettings,
    hours: float | None,
) -> Record:
    """Without `hours`, the job lasts until its births end."""
    workers, births = SimulatedWorkers(count, driver_seconds, duration), search.births
    space = TiramisuSpace(PRESETS[search.preset])
    strategy = SteadyState(space, search.pool, search.random_births)
    with tempfile.TemporaryDirectory() as folder, patch.object(watcher_module, "time", workers):
        deadline = None if hours is None else 3600 * hours
        watcher = watcher_module.SearchWatcher(
            "simulated", [], births, search, deadline, Path(folder) / "status"
        )
        workers.timeout = min(60 * search.timeout, watcher.longest_birth)
        journal = _UnwrittenJournal(Path(folder) / "journal.jsonl")
        evolve(strategy, workers, journal, watcher, births, seed=0)
    viable = [one for one in journal.evaluated(births) if one.is_viable]
    return {
        "births_started": len(workers.spans),
        "births_scored": len(viable),
        "drain_at_hours": workers.spans[-1][0] / 3600,
        "search_hours": workers.time() / 3600,
        "utilisation_before_drain": utilisation(0, workers.spans, count),
        "share_of_search_in_scored_births": sum(one.seconds for one in viable)
        / (count * workers.time()),
    }
