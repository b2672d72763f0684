"""Births as tasks on dask, and the strategy that proposes them."""

from collections.abc import Callable

from delemera.core.provenance import digest
from delemera.core.records import as_json
from delemera.evolution.algorithm import SteadyState
from delemera.evolution.baselines import GridSearch, RandomSearch
from delemera.evolution.individuals import Birth, Individual, Outcome, Space, Strategy
from delemera.execution.dask_workers import DaskWorkers
from delemera.execution.tasks import Failure, Finished, Task
from delemera.network.genes import own_network_space
from delemera.network.tiramisu.genome import TiramisuSpace, stock_grid
from delemera.search.fingerprint import Method
from delemera.search.inheritance import InheritingSteadyState, WeightsFolder
from delemera.training.tasks import DataFiles, Training, TrainingReport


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


def birth_training(birth: Birth, method: Method, data: DataFiles) -> Training:
    seed = int(digest([method.seed, birth.number])[:8], 16)
    return Training(data, birth.genome, method.training, seed)


def outcome_of(done: Finished[TrainingReport]) -> Outcome:
    result, place = done.result, (done.worker, done.device, done.started, done.finished)
    if isinstance(result, Failure):
        return Outcome(result.status, None, result.error, *place)
    return Outcome("ok", result.validation.skill, None, *place, as_json(result))


class BirthWorkers:
    """Workers as evolution sees them."""

    def __init__(
        self, workers: DaskWorkers[TrainingReport], task_of: Callable[[Birth], Task]
    ) -> None:
        self._workers, self._task_of = workers, task_of
        self._under_way: dict[int, Birth] = {}

    @property
    def idle(self) -> int:
        return self._workers.idle

    @property
    def busy(self) -> int:
        return self._workers.busy

    def start(self, birth: Birth) -> None:
        self._under_way[birth.number] = birth
        self._workers.start(birth.number, self._task_of(birth))

    def wait(self) -> Individual | None:
        if (done := self._workers.wait()) is None:
            return None
        return Individual(self._under_way.pop(done.key), outcome_of(done))
