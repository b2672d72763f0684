"""The weights that births leave to their children, in the run's folder."""

from pathlib import Path

from delemera.core.files import Record
from delemera.evolution.algorithm import SteadyState
from delemera.evolution.individuals import Birth, Individual, Space
from delemera.evolution.journal import Journal


class Lineage:
    def __init__(self, journal: Journal) -> None:
        self._journal, self._folder = journal, journal.path.parent / "weights"

    def _path(self, number: int) -> Path:
        return self._folder / f"{number}.safetensors"

    def network_of(self, number: int) -> Record:
        return {"genome": self._journal.born[number].genome, "weights": str(self._path(number))}

    def order(self, birth: Birth) -> Record:
        """What a birth's task needs in order to inherit weights and to leave its own."""
        parent = None if birth.parent is None else self.network_of(birth.parent)
        return {"parent": parent, "leave": str(self._path(birth.number))}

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

    def __init__(self, space: Space, pool: int, initial_population: int, lineage: Lineage) -> None:
        super().__init__(space, pool, initial_population)
        self._lineage, self._best = lineage, -float("inf")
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
            self._kept = living | self._lineage.forget(self._kept - living)
            self._since_tidying = 0
