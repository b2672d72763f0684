"""Births as trainings: the strategy that proposes them, what they inherit, and which stop early."""

import heapq
import json
import math
from collections import defaultdict, deque
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import cast

from safetensors import SafetensorError, safe_open

from delemera.cluster.runner import Runner
from delemera.cluster.tasks import Failure, Finished, Progress, Task
from delemera.config.genes import CHOICES
from delemera.core.records import as_json, digest, parse
from delemera.evolution.algorithm import GridSearch, RandomSearch, SteadyState
from delemera.evolution.individuals import Birth, Individual, Outcome, Space, Strategy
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
        """Note a finished birth's fitness, and what it gained after each look."""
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
        """Give the skill that a birth needs at each look to go on."""
        return tuple(self._bar(self._gains[inherits, look]) for look in range(len(LOOKS)))


def saved_progress(path: Path) -> Progress | None:
    """Read how far a paused training is. None if its file is missing or damaged."""
    try:
        with safe_open(path, "numpy") as saved:
            return parse(Progress, json.loads((saved.metadata() or {})["progress"]))
    except (OSError, SafetensorError, ValueError, KeyError):
        return None


def saved_network(journal: Journal, number: int) -> SavedNetwork:
    """Say where a birth leaves its weights, in a search whose births inherit."""
    weights = journal.path.parent / "weights" / f"{number}.safetensors"
    return SavedNetwork(journal.born[number].genome, str(weights))


def inheriting(training: Training, birth: Birth, journal: Journal) -> Training:
    """Make a birth's training start from its parent's weights, and leave its own."""
    parent = None if birth.parent is None else saved_network(journal, birth.parent)
    return replace(training, parent=parent, leave=saved_network(journal, birth.number).weights)


@dataclass(kw_only=True)
class InheritingSteadyState(SteadyState):
    """Algorithm 1, which also keeps the weights on disk to about twice the pool's.

    A birth that was once the best keeps its weights, so lowering `search.births` finds them.
    """

    journal: Journal
    _best: float = -math.inf
    _kept: set[int] = field(default_factory=set)
    _since_tidying: int = 0

    def observe(self, individual: Individual) -> None:
        """Update the pool, and now and then delete the weights that no birth can inherit."""
        super().observe(individual)
        if individual.fitness <= self._best:
            self._kept.add(individual.birth.number)
        self._best = max(self._best, individual.fitness)
        self._since_tidying += 1
        if self._since_tidying >= len(self.pool):
            living = {member.birth.number for member in self.pool}
            awaited = {birth.parent for birth in self.journal.under_way()}
            for number in self._kept - living - awaited:
                Path(saved_network(self.journal, number).weights).unlink(missing_ok=True)
                self._kept.remove(number)
            self._since_tidying = 0


def make_strategy(
    method: Method, births: int, journal: Journal, exploration: Exploration | None = None
) -> tuple[Strategy, int]:
    """Build the method's strategy, and say how many of the `births` it can fill."""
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
        return InheritingSteadyState(space, *population, journal=journal), births
    return SteadyState(space, *population), births


def report_of(individual: Individual) -> TrainingReport:
    """Read a viable individual's training report from its journal entry."""
    return parse(TrainingReport, individual.outcome.details)


@dataclass
class Births:
    """Evolution's `Workers`: each birth is trained as a task, and resumed after each pause."""

    method: Method
    data: DataFiles
    exploration: Exploration | None
    journal: Journal
    runner: Runner
    clock: Clock
    timeout_seconds: float

    def __post_init__(self) -> None:
        self._under_way: dict[int, Birth] = {}
        # Resumed only at the next wait, so that a champion's task can take the worker first.
        self._to_resume: deque[Birth] = deque()
        self._earlier_seconds = {
            birth.number: progress.seconds
            for birth in self.journal.under_way()
            if (progress := saved_progress(self._paused(birth)))
        }
        self._early_stopping = None
        if self.method.pool and self.method.stop_hopeless:
            self._early_stopping = EarlyStopping(self.method.pool)
            for individual in self.journal.evaluated():
                if individual.is_viable:
                    self._early_stopping.observe(report_of(individual))

    @property
    def idle(self) -> int:
        return max(0, self.runner.idle - len(self._to_resume))

    @property
    def busy(self) -> int:
        return len(self._under_way)

    def _paused(self, birth: Birth) -> Path:
        return self.journal.path.parent / "paused" / f"{birth.number}.safetensors"

    def training(self, birth: Birth) -> Training:
        """Give a birth's training: its data, genome, budget, seed and inherited weights."""
        # Pipelines are compared on the same crops, and from the same start.
        seed = int(digest([self.method.seed, 0 if self.exploration else birth.number])[:8], 16)
        training = Training(self.data, birth.genome, self.method.training, seed)
        if self.exploration:
            data = self.exploration.data_files(self.data, birth.genome)
            return replace(training, data=data, yardstick=self.exploration.yardstick)
        return inheriting(training, birth, self.journal) if self.method.inherit else training

    def network_of(self, birth: Birth) -> SavedNetwork | None:
        """Give the network that a birth left. Only births that inherit leave one."""
        return saved_network(self.journal, birth.number) if self.method.inherit else None

    def start(self, birth: Birth) -> None:
        """Submit a birth's training, which goes on from its saved state if it has one."""
        checkpoints = Checkpoints(str(self._paused(birth)), self.clock.next_pause())
        training = replace(self.training(birth), checkpoints=checkpoints)
        if self._early_stopping:
            bars = self._early_stopping.bars(inherits=training.parent is not None)
            training = replace(training, bars=bars)
        left = max(0, self.timeout_seconds - self._earlier_seconds.get(birth.number, 0))
        task = Task(EVALUATE, training, min(left, self.clock.longest_silence))
        self._under_way[birth.number] = birth
        self.runner.submit(task, key=birth.number)

    def wait(self) -> Individual | None:
        """Give the next birth to finish. A pause, or a champion's task, gives None."""
        while self._to_resume:
            self.start(self._to_resume.popleft())
        ticket = self.runner.wait()
        if ticket is None or ticket.key not in self._under_way:
            return None
        birth = self._under_way.pop(ticket.key)
        done = cast(Finished[TrainingReport], ticket.finished)
        if not isinstance(done.result, Progress):
            return self._individual(birth, done)
        self._earlier_seconds[birth.number] = done.result.seconds
        if not self.clock.has_passed(self.clock.pause_at):
            self._under_way[birth.number] = birth
            self._to_resume.append(birth)
        return None

    def _individual(self, birth: Birth, done: Finished[TrainingReport]) -> Individual:
        self._paused(birth).unlink(missing_ok=True)
        result = done.result
        place = (done.worker, done.device, done.started, done.finished)
        if isinstance(result, Failure):
            outcome = Outcome(result.status, None, result.error, *place)
        else:
            outcome = Outcome("ok", result.validation.skill, None, *place, as_json(result))
            if self._early_stopping:
                self._early_stopping.observe(result)
        earlier = self._earlier_seconds.pop(birth.number, None)
        return Individual(birth, replace(outcome, earlier_seconds=earlier))
