"""The budget and the trainer of a champion's longer training."""

from dataclasses import replace

from delemera.config.search import Budget, SearchSettings
from delemera.network.genes import Genome

_HIGHEST_RATE = 0.005
_RATE_FACTORS = (1, 2, 0.5, 4)


def longer_budget(budget: Budget, factor: int) -> Budget:
    gflops = None if budget.max_gflops is None else budget.max_gflops * factor
    return replace(budget, steps_per_epoch=budget.steps_per_epoch * factor, max_gflops=gflops)


def longer_genome(genome: Genome, search: SearchSettings, attempt: int = 0) -> Genome:
    """What the user set in `search.genes` stands. Otherwise each attempt has its own rate.

    Inheritance favours a trainer that barely disturbs its parent's weights, such as SGD at a low
    rate. That one gains little from a long training, and fails the verdict's controls.
    """
    if search.strategy != "evolution" or not search.inherit:
        return genome
    changes: Genome = {} if "schedule" in search.genes else {"schedule": "one_cycle"}
    if not {"optimizer", "learning_rate"} & search.genes.keys():
        rate = min(genome["learning_rate"], _HIGHEST_RATE)
        rate *= _RATE_FACTORS[attempt % len(_RATE_FACTORS)]
        changes |= {"optimizer": "adamw", "learning_rate": rate}
    return genome | changes
