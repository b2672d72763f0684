"""A batch job on a simulated clock: the search's own job, with workers that only count time."""

import heapq
import random
import re
import tempfile
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from delemera.cluster.tasks import Failure, Finished, Progress, Task
from delemera.config.settings import Settings
from delemera.evolution.individuals import Birth, Individual
from delemera.evolution.journal import Journal
from delemera.scoring.chips import GroundScores
from delemera.search.clock import Clock
from delemera.search.driver import SearchJob
from delemera.search.fingerprint import Method
from delemera.targets.kinds import make_target
from delemera.training.tasks import DataFiles, Training, TrainingReport, ValidationScores

_POLL_SECONDS = 5


@dataclass(frozen=True)
class Costs:
    """In seconds. `birth` gives the training time of the birth with that number.

    The driver serves one task at a time. A worker takes `loading` to begin or resume a training,
    and spends `saving_share` of the rest on checkpoints.
    """

    birth: Callable[[int], float]
    driver: float
    starting_workers: float = 120
    loading: float = 10
    saving_share: float = 0.01
    scoring: float = 60


class SimulatedWorkers:
    def __init__(self, count: int, costs: Costs, champion_factor: int, timeout: float) -> None:
        self._count = count
        self._costs = costs
        self._factor = champion_factor
        self._timeout = timeout
        self._rng = random.Random(0)
        self.now = 0.0
        self._waiting: deque[tuple[int, Task]] = deque()
        self._running: list[tuple[float, int, Finished[object]]] = []
        # By checkpoint, the training's seconds so far.
        self._trained: defaultdict[str, float] = defaultdict(float)
        self.kept = self.timed_out = 0.0

    @property
    def idle(self) -> int:
        return max(0, self._count - len(self._running) - len(self._waiting))

    def start(self, key: int, task: Task) -> None:
        self._waiting.append((key, task))
        self._assign()

    def _assign(self) -> None:
        while self._waiting and len(self._running) < self._count:
            self.now = max(self.now, self._costs.starting_workers) + self._costs.driver
            key, task = self._waiting.popleft()
            seconds, result = self._outcome(key, task)
            done = Finished(key, result, "simulated", self.now, self.now + seconds)
            heapq.heappush(self._running, (done.finished, key, done))

    def _outcome(self, key: int, task: Task) -> tuple[float, object]:
        """A birth that is too slow for its timeout is lost whole, saved parts too."""
        costs = self._costs
        order = task.argument
        if not isinstance(order, Training):
            return costs.scoring, GroundScores(make_target("absolute", 1))
        assert order.checkpoints and task.seconds is not None
        path = order.checkpoints.path
        champion = re.search(r"champion-(\d+)", order.checkpoints.path)
        birth = costs.birth(int(champion[1]) if champion else key) / (1 - costs.saving_share)
        left = birth * (self._factor if champion else 1) - self._trained[path]
        until_pause = max(0, order.checkpoints.pause_at - self.now - costs.loading)
        seconds = max(0, min(left, until_pause, task.seconds - costs.loading))
        self._trained[path] += seconds
        times_out = seconds < min(left, until_pause)
        if times_out or birth + costs.loading > self._timeout:
            self.timed_out += seconds
        else:
            self.kept += seconds * (1 - costs.saving_share)
        result: object = Progress(0, 1, self._trained[path])
        if times_out:
            result = Failure("timeout", "")
        elif seconds == left:
            skill = ValidationScores(self._rng.random() + bool(champion))
            result = TrainingReport(skill, [], "epoch_budget", False, 0, 0, 0)
        return costs.loading + seconds, result

    def wait(self) -> Finished[object] | None:
        if not self._running or self._running[0][0] > self.now + _POLL_SECONDS:
            self.now += _POLL_SECONDS
            return None
        end, _, done = heapq.heappop(self._running)
        self.now = max(self.now, end)
        self._assign()
        return done


class _UnwrittenJournal(Journal):
    """Writing is part of the driver's measured time."""

    def add_birth(self, birth: Birth) -> None:
        self.born[birth.number] = birth

    def add_individual(self, individual: Individual) -> None:
        self._evaluated[individual.birth.number] = individual


@dataclass(frozen=True)
class SimulatedJob:
    """Shares are of every worker's time, from the job's start to its end or its deadline."""

    births_scored: int
    births_paused: int
    has_model: bool
    hours: float
    share_kept: float
    share_timed_out: float


def simulate(count: int, costs: Costs, settings: Settings, hours: float | None) -> SimulatedJob:
    """Without `hours`, the job lasts until its search ends."""
    search = settings.search
    deadline = None if hours is None else 3600 * hours
    workers = SimulatedWorkers(count, costs, search.champion_factor, 60 * search.timeout)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        method = Method.of(settings, "global")
        journal = _UnwrittenJournal(folder / "journal.jsonl")
        clock = Clock(search, deadline, lambda: workers.now)
        job = SearchJob("a", method, search, DataFiles("", ""), journal, clock, folder / "status")
        result = job.run(lambda: workers)
    seconds = workers.now if result.is_final or deadline is None else deadline
    return SimulatedJob(
        births_scored=sum(one.is_viable for one in result.individuals),
        births_paused=len(journal.under_way()),
        has_model=bool(result.champion and result.champion.scores),
        hours=seconds / 3600,
        share_kept=workers.kept / (count * seconds),
        share_timed_out=workers.timed_out / (count * seconds),
    )
