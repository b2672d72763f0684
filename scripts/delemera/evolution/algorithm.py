"""The paper's Algorithm 1, an asynchronous steady-state evolution, and then its two baselines."""

import heapq
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from delemera.evolution.individuals import (
    Birth,
    Genome,
    Individual,
    Space,
    Strategy,
    Watcher,
    Workers,
)
from delemera.evolution.journal import Journal


@dataclass
class SteadyState:
    """The initial population begins with the `founders`, and the rest of it is random."""

    space: Space
    pool_size: int
    initial_population: int
    founders: Sequence[Genome] = ()
    pool: list[Individual] = field(default_factory=list)
    # A heap of fitness and place in the pool.
    _weakest_first: list[tuple[float, int]] = field(default_factory=list)

    def observe(self, individual: Individual) -> None:
        """Add an individual to the pool. Once that is full, it must beat the weakest."""
        if len(self.pool) < self.pool_size:
            heapq.heappush(self._weakest_first, (individual.fitness, len(self.pool)))
            self.pool.append(individual)
            return
        lowest, weakest = self._weakest_first[0]
        if individual.fitness > lowest:
            heapq.heapreplace(self._weakest_first, (individual.fitness, weakest))
            self.pool[weakest] = individual

    def propose(self, number: int, rng: random.Random) -> Birth:
        """Breed a birth: a mutated clone of the winner of a binary tournament in the pool."""
        if number < len(self.founders):
            return Birth(number, None, self.founders[number])
        if number < self.initial_population or not self.pool:
            return Birth(number, None, self.space.sample(rng))
        tournament = rng.choice(self.pool), rng.choice(self.pool)
        parent = max(tournament, key=lambda individual: individual.fitness).birth
        return Birth(number, parent.number, self.space.mutate(parent.genome, rng))


def evolve(
    strategy: Strategy, workers: Workers, journal: Journal, watcher: Watcher, births: int, seed: int
) -> Iterator[Individual | None]:
    """Give every free worker a birth until the budget or the time is spent, then drain.

    It yields what each wait brings, so that the caller can use the workers in between.
    """
    for individual in journal.evaluated(births):
        if individual.is_viable:
            strategy.observe(individual)
    waiting = journal.unevaluated(births)
    while not watcher.is_time_to_abandon():
        while waiting and workers.idle and not watcher.is_time_to_drain():
            number = waiting.popleft()
            # Each birth has its own random stream, so a resumed search goes on as it would have.
            if number not in journal.born:
                journal.add_birth(strategy.propose(number, random.Random(f"{seed}/{number}")))
            workers.start(journal.born[number])
        if not workers.busy and (not waiting or watcher.is_time_to_drain()):
            return
        finished = workers.wait()
        if finished:
            journal.add_individual(finished)
            if finished.is_viable:
                strategy.observe(finished)
            watcher.notice(finished)
        yield finished


@dataclass(frozen=True)
class RandomSearch(Strategy):
    """The paper's first baseline, which learns nothing from earlier births."""

    space: Space

    def propose(self, number: int, rng: random.Random) -> Birth:
        """Draw a genome at random."""
        return Birth(number, None, self.space.sample(rng))


class GridSearch(Strategy):
    """The paper's second baseline: each genome once, shuffled so a small budget spans the grid."""

    def __init__(self, genomes: list[Genome], seed: int) -> None:
        self._genomes = random.Random(seed).sample(genomes, len(genomes))

    def propose(self, number: int, rng: random.Random) -> Birth:
        """Take the grid's next genome."""
        return Birth(number, None, self._genomes[number])
