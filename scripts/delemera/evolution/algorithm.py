"""The paper's Algorithm 1: an asynchronous steady-state evolutionary algorithm."""

import heapq
import random
from collections.abc import Iterator, Sequence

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


class SteadyState:
    """The initial population begins with the `founders`, and the rest of it is random."""

    def __init__(
        self, space: Space, pool_size: int, initial_population: int, founders: Sequence[Genome] = ()
    ) -> None:
        self._space = space
        self._founders = founders
        self._pool_size = pool_size
        self._initial = initial_population
        self.pool: list[Individual] = []
        # A heap of fitness and place in the pool.
        self._weakest_first: list[tuple[float, int]] = []

    def observe(self, individual: Individual) -> None:
        if len(self.pool) < self._pool_size:
            heapq.heappush(self._weakest_first, (individual.fitness, len(self.pool)))
            self.pool.append(individual)
            return
        lowest, weakest = self._weakest_first[0]
        if individual.fitness > lowest:
            heapq.heapreplace(self._weakest_first, (individual.fitness, weakest))
            self.pool[weakest] = individual

    def propose(self, number: int, rng: random.Random) -> Birth:
        if number < len(self._founders):
            return Birth(number, None, self._founders[number])
        if number < self._initial or not self.pool:
            return Birth(number, None, self._space.sample(rng))
        tournament = rng.choice(self.pool), rng.choice(self.pool)
        parent = max(tournament, key=lambda individual: individual.fitness).birth
        return Birth(number, parent.number, self._space.mutate(parent.genome, rng))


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
