"""The paper's baseline strategies, which learn nothing from earlier births."""

import random

from delemera.evolution.individuals import Birth, Genome, Individual, Space


class RandomSearch:
    def __init__(self, space: Space) -> None:
        self._space = space

    def propose(self, number: int, rng: random.Random) -> Birth:
        return Birth(number, None, self._space.sample(rng))

    def observe(self, individual: Individual) -> None:
        pass


class GridSearch:
    """Each genome once, shuffled so that a budget smaller than the grid still samples all of it."""

    def __init__(self, genomes: list[Genome], seed: int) -> None:
        self._genomes = random.Random(seed).sample(genomes, len(genomes))

    def propose(self, number: int, rng: random.Random) -> Birth:
        return Birth(number, None, self._genomes[number])

    def observe(self, individual: Individual) -> None:
        pass
