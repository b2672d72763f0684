"""Births as trainings: the strategy that proposes them, what they inherit, and which stop early."""

import heapq
import json
import math
import shutil
from collections import defaultdict, deque
from dataclasses import replace
from pathlib import Path
from typing import cast

from safetensors import SafetensorError, safe_open

from delemera.cluster.runner import Runner
from delemera.cluster.tasks import Failure, Finished, Progress, Task
from delemera.config.genes import CHOICES
from delemera.core.records import as_json, digest, parse
from delemera.evolution.algorithm import SteadyState
from delemera.evolution.baselines import GridSearch, RandomSearch
from delemera.evolution.individuals import Birth, Genome, Individual, Outcome, Space, Strategy
from delemera.evolution.journal import Journal
from delemera.network.genes import TRAINER_GENES, PlainSpace, own_network_space
from delemera.network.tiramisu.genome import TiramisuSpace, stock_grid
from delemera.search.clock import Clock
from delemera.search.exploring import Exploration, ExploringSpace
from delemera.search.fingerprint import Method
from delemera.training.tasks import (
    EVALUATE,
    LOOKS,
    Checkpoints,
    DataFiles,
    SavedNetwork,
    Training,
    TrainingReport,
)

_FEWEST_CURVES = 4
_RECENT_CURVES = 12


class EarlyStopping:
    """A birth is hopeless if the largest recent gain from the same point leaves it out of the pool.

    Gains, and not skills, are compared: a bold trainer looks poor halfway and may end best.
    """

    def __init__(self, pool: int) -> None:
        self._pool = pool
        self._fittest: list[float] = []
        # By whether the birth inherited, and by look.
        self._gains: dict[tuple[bool, int], deque[float]] = defaultdict(
            lambda: deque(maxlen=_RECENT_CURVES)
        )

    def observe(self, report: TrainingReport) -> None:
        fitness = report.validation.skill
        heapq.heappush(self._fittest, fitness)
        if len(self._fittest) > self._pool:
            heapq.heappop(self._fittest)
        if report.stopped != "hopeless":
            for look, skill in enumerate(report.looks):
                self._gains[report.inherited, look].append(fitness - skill)

    def _bar(self, gains: deque[float]) -> float:
        if len(self._fittest) < self._pool or len(gains) < _FEWEST_CURVES:
            return -math.inf
        return self._fittest[0] - max(gains)

    def bars(self, inherits: bool) -> tuple[float, ...]:
        return tuple(self._bar(self._gains[inherits, look]) for look in range(len(LOOKS)))


def saved_progress(path: Path) -> Progress | None:
    try:
        with safe_open(path, "numpy") as saved:
            return parse(Progress, json.loads((saved.metadata() or {})["progress"]))
    except (OSError, SafetensorError, ValueError, KeyError):
        return None


class PausedFolder:
    def __init__(self, run: Path) -> None:
        self._folder = run / "paused"

    def birth(self, number: int) -> Path:
        return self._folder / f"{number}.safetensors"

    def champion(self, name: str) -> Path:
        """A folder, for what one champion's trainings leave."""
        return self._folder / "champions" / name

    def forget_champions(self) -> None:
        shutil.rmtree(self._folder / "champions", ignore_errors=True)


class WeightsFolder:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._folder = journal.path.parent / "weights"

    def _path(self, number: int) -> Path:
        return self._folder / f"{number}.safetensors"

    def network_of(self, number: int) -> SavedNetwork:
        return SavedNetwork(self._journal.born[number].genome, str(self._path(number)))

    def inheriting(self, training: Training, birth: Birth) -> Training:
        parent = None if birth.parent is None else self.network_of(birth.parent)
        return replace(training, parent=parent, leave=str(self._path(birth.number)))

    def forget(self, numbers: set[int]) -> set[int]:
        """Delete these births' weights, apart from those still awaited, which are returned."""
        awaited = numbers & {birth.parent for birth in self._journal.under_way()}
        for number in numbers - awaited:
            self._path(number).unlink(missing_ok=True)
        return awaited


class InheritingSteadyState(SteadyState):
    """Algorithm 1, which also keeps the weights on disk to about twice the pool's.

    A birth that was once the best keeps its weights, so lowering `search.births` finds them.
    """

    def __init__(
        self,
        space: Space,
        pool: int,
        initial_population: int,
        founders: list[Genome],
        weights: WeightsFolder,
    ) -> None:
        super().__init__(space, pool, initial_population, founders)
        self._weights = weights
        self._best = -float("inf")
        self._kept: set[int] = set()
        self._since_tidying = 0

    def observe(self, individual: Individual) -> None:
        super().observe(individual)
        if individual.fitness <= self._best:
            self._kept.add(individual.birth.number)
        self._best = max(self._best, individual.fitness)
        self._since_tidying += 1
        if self._since_tidying >= len(self.pool):
            living = self._kept & {member.birth.number for member in self.pool}
            self._kept = living | self._weights.forget(self._kept - living)
            self._since_tidying = 0


def make_strategy(
    method: Method, births: int, journal: Journal, exploration: Exploration | None = None
) -> tuple[Strategy, int]:
    """The strategy, and how many births it can fill."""
    if method.grid is not None:
        own = own_network_space(method.network, {}).middle() if method.network else {}
        genomes = [
            genome | own | (method.architecture or {})
            for genome in stock_grid(as_json(method.grid))
        ]
        return GridSearch(genomes, method.seed), min(births, len(genomes))
    assert method.genes is not None
    space: Space = (TiramisuSpace if "depth" in method.genes else PlainSpace)(method.genes)
    if method.network:
        space = own_network_space(method.network, method.genes)
    if method.architecture:
        ranges = {g: span for g, span in method.genes.items() if g in (*TRAINER_GENES, "dropout")}
        shape = {gene: [value] for gene, value in method.architecture.items()}
        space = PlainSpace(ranges | shape, [*CHOICES, *shape])
    founders = [space.middle()]
    if exploration:
        space = ExploringSpace(exploration, space, (b.genome for b in journal.born.values()))
        founders = space.founders()
    if method.pool is None or method.initial_population is None:
        return RandomSearch(space), births
    population = method.pool, method.initial_population, founders if method.begin_in_middle else []
    if method.inherit:
        return InheritingSteadyState(space, *population, WeightsFolder(journal)), births
    return SteadyState(space, *population), births


def outcome_of(done: Finished[TrainingReport]) -> Outcome:
    result = done.result
    place = (done.worker, done.device, done.started, done.finished)
    if isinstance(result, Failure):
        return Outcome(result.status, None, result.error, *place)
    return Outcome("ok", result.validation.skill, None, *place, as_json(result))


def report_of(individual: Individual) -> TrainingReport:
    return parse(TrainingReport, individual.outcome.details)


class Births:
    """Turns a birth into a task, and a finished task into an individual."""

    def __init__(
        self,
        method: Method,
        data: DataFiles,
        journal: Journal,
        clock: Clock,
        timeout: float,
        exploration: Exploration | None = None,
    ) -> None:
        self._exploration = exploration
        self._method = method
        self._data = data
        self._clock = clock
        self.timeout = timeout
        self.weights = WeightsFolder(journal)
        self.paused = PausedFolder(journal.path.parent)
        self._earlier_seconds = {
            birth.number: progress.seconds
            for birth in journal.under_way()
            if (progress := saved_progress(self.paused.birth(birth.number)))
        }
        self._early_stopping = (
            EarlyStopping(method.pool) if method.pool and method.stop_hopeless else None
        )
        for individual in journal.evaluated():
            if self._early_stopping and individual.is_viable:
                self._early_stopping.observe(report_of(individual))

    def training(self, birth: Birth) -> Training:
        exploration = self._exploration
        # Pipelines are compared on the same crops, and from the same start.
        seed = int(digest([self._method.seed, 0 if exploration else birth.number])[:8], 16)
        training = Training(self._data, birth.genome, self._method.training, seed)
        if exploration:
            data = exploration.data_files(self._data, birth.genome)
            return replace(training, data=data, yardstick=exploration.yardstick)
        return self.weights.inheriting(training, birth) if self._method.inherit else training

    def network_of(self, birth: Birth) -> SavedNetwork | None:
        """Only births that inherit leave their weights."""
        return self.weights.network_of(birth.number) if self._method.inherit else None

    def task(self, birth: Birth) -> Task:
        training = self.training(birth)
        clock = self._clock
        training = replace(
            training,
            checkpoints=Checkpoints(str(self.paused.birth(birth.number)), clock.next_pause()),
            bars=self._early_stopping.bars(inherits=training.parent is not None)
            if self._early_stopping
            else (),
        )
        left = max(0, self.timeout - self._earlier_seconds.get(birth.number, 0))
        return Task(EVALUATE, training, min(left, clock.longest_silence))

    def note_pause(self, birth: Birth, progress: Progress) -> None:
        self._earlier_seconds[birth.number] = progress.seconds

    def individual(self, birth: Birth, done: Finished[TrainingReport]) -> Individual:
        self.paused.birth(birth.number).unlink(missing_ok=True)
        if self._early_stopping and isinstance(done.result, TrainingReport):
            self._early_stopping.observe(done.result)
        earlier = self._earlier_seconds.pop(birth.number, None)
        return Individual(birth, replace(outcome_of(done), earlier_seconds=earlier))


class BirthWorkers:
    def __init__(self, runner: Runner, births: Births, clock: Clock) -> None:
        self._runner = runner
        self._births = births
        self._clock = clock
        self._under_way: dict[int, Birth] = {}
        # Resumed only at the next wait, so that a champion's task can take the worker first.
        self._to_resume: deque[Birth] = deque()

    @property
    def idle(self) -> int:
        return max(0, self._runner.idle - len(self._to_resume))

    @property
    def busy(self) -> int:
        return len(self._under_way)

    def start(self, birth: Birth) -> None:
        self._under_way[birth.number] = birth
        self._runner.submit(self._births.task(birth), key=birth.number)

    def wait(self) -> Individual | None:
        while self._to_resume:
            self.start(self._to_resume.popleft())
        ticket = self._runner.wait()
        if ticket is None or ticket.key not in self._under_way:
            return None
        birth = self._under_way[ticket.key]
        finished = cast(Finished[TrainingReport], ticket.finished)
        if not isinstance(finished.result, Progress):
            del self._under_way[birth.number]
            return self._births.individual(birth, finished)
        self._births.note_pause(birth, finished.result)
        if self._clock.has_passed(self._clock.pause_at):
            del self._under_way[birth.number]
        else:
            self._to_resume.append(birth)
        return None
