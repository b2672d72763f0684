"""The budget and the trainer of a champion's longer training."""

from delemera.core.files import Record
from delemera.network.genome import Genome

_HIGHEST_RATE = 0.005
_GROWING = ("steps_per_epoch", "max_gflops")


def longer_budget(budget: Record, factor: int) -> Record:
    return budget | {key: budget[key] and budget[key] * factor for key in _GROWING}


def continued_genome(genome: Genome, search: Record) -> Genome:
    """`search` is the config's section. What it sets in `genes` stands.

    Inheritance favours a trainer that barely disturbs its parent's weights, such as SGD at a low
    rate. That one gains little from a long training, and fails the verdict's controls.
    """
    if search["strategy"] != "evolution" or not search["inherit"]:
        return genome
    changes: Genome = {} if "schedule" in search["genes"] else {"schedule": "one_cycle"}
    if not {"optimizer", "learning_rate"} & search["genes"].keys():
        rate = min(genome["learning_rate"], _HIGHEST_RATE)
        changes |= {"optimizer": "adamw", "learning_rate": rate}
    return genome | changes
