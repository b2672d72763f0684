"""Children start from their parents' weights: where those lie, and when they are deleted."""

from dataclasses import replace
from pathlib import Path

from delemera.evolution.algorithm import SteadyState
from delemera.evolution.individuals import Birth, Individual, Space
from delemera.evolution.journal import Journal
from delemera.training.tasks import SavedNetwork, Training


class WeightsFolder:
    def __init__(self, journal: Journal) -> None:
        self._journal, self._folder = journal, journal.path.parent / "weights"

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
        self, space: Space, pool: int, initial_population: int, weights: WeightsFolder
    ) -> None:
        super().__init__(space, pool, initial_population)
        self._weights, self._best = weights, -float("inf")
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
