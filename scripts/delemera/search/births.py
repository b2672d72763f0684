"""Births as trainings, and the strategy that proposes them."""

from dataclasses import replace

from delemera.core.provenance import digest
from delemera.core.records import as_json, parse
from delemera.evolution.algorithm import SteadyState
from delemera.evolution.baselines import GridSearch, RandomSearch
from delemera.evolution.individuals import Birth, Individual, Outcome, Space, Strategy
from delemera.evolution.journal import Journal
from delemera.execution.tasks import Failure, Finished, Progress, Task
from delemera.network.genes import own_network_space
from delemera.network.tiramisu.genome import TiramisuSpace, stock_grid
from delemera.search.clock import Clock
from delemera.search.fingerprint import Method
from delemera.search.hopeless import Hopes
from delemera.search.inheritance import InheritingSteadyState, WeightsFolder
from delemera.search.paused import PausedFolder, saved_progress
from delemera.training.tasks import (
    EVALUATE,
    Checkpoints,
    DataFiles,
    SavedNetwork,
    Training,
    TrainingReport,
)


def make_strategy(method: Method, births: int, weights: WeightsFolder) -> tuple[Strategy, int]:
    """The strategy, and how many births it can fill."""
    if method.grid is not None:
        own = own_network_space(method.network, {}).middle() if method.network else {}
        genomes = [genome | own for genome in stock_grid(as_json(method.grid))]
        return GridSearch(genomes, method.seed), min(births, len(genomes))
    assert method.genes is not None
    space: Space = TiramisuSpace(method.genes)
    if method.network:
        space = own_network_space(method.network, method.genes)
    if method.pool is None or method.initial_population is None:
        return RandomSearch(space), births
    if method.inherit:
        return InheritingSteadyState(space, method.pool, method.initial_population, weights), births
    return SteadyState(space, method.pool, method.initial_population), births


def outcome_of(done: Finished[TrainingReport]) -> Outcome:
    result, place = done.result, (done.worker, done.device, done.started, done.finished)
    if isinstance(result, Failure):
        return Outcome(result.status, None, result.error, *place)
    return Outcome("ok", result.validation.skill, None, *place, as_json(result))


def report_of(individual: Individual) -> TrainingReport:
    return parse(TrainingReport, individual.outcome.details)


class Births:
    """Turns a birth into a task, and a finished task into an individual."""

    def __init__(
        self, method: Method, data: DataFiles, journal: Journal, clock: Clock, timeout: float
    ) -> None:
        self._method, self._data, self._clock, self.timeout = method, data, clock, timeout
        self.weights, self.paused = WeightsFolder(journal), PausedFolder(journal.path.parent)
        self._earlier_seconds = {
            birth.number: progress.seconds
            for birth in journal.under_way()
            if (progress := saved_progress(self.paused.birth(birth.number)))
        }
        self._hopes = Hopes(method.pool) if method.pool and method.stop_hopeless else None
        for individual in journal.evaluated():
            if self._hopes and individual.is_viable:
                self._hopes.observe(report_of(individual))

    def training(self, birth: Birth) -> Training:
        seed = int(digest([self._method.seed, birth.number])[:8], 16)
        training = Training(self._data, birth.genome, self._method.training, seed)
        return self.weights.inheriting(training, birth) if self._method.inherit else training

    def network_of(self, birth: Birth) -> SavedNetwork | None:
        """Only births that inherit leave their weights."""
        return self.weights.network_of(birth.number) if self._method.inherit else None

    def task(self, birth: Birth) -> Task:
        training, clock = self.training(birth), self._clock
        training = replace(
            training,
            checkpoints=Checkpoints(str(self.paused.birth(birth.number)), clock.next_pause()),
            bars=self._hopes.bars(inherits=training.parent is not None) if self._hopes else (),
        )
        left = max(0, self.timeout - self._earlier_seconds.get(birth.number, 0))
        return Task(EVALUATE, training, min(left, clock.longest_silence))

    def note_pause(self, birth: Birth, progress: Progress) -> None:
        self._earlier_seconds[birth.number] = progress.seconds

    def individual(self, birth: Birth, done: Finished[TrainingReport]) -> Individual:
        self.paused.birth(birth.number).unlink(missing_ok=True)
        if self._hopes and isinstance(done.result, TrainingReport):
            self._hopes.observe(done.result)
        earlier = self._earlier_seconds.pop(birth.number, None)
        return Individual(birth, replace(outcome_of(done), earlier_seconds=earlier))
