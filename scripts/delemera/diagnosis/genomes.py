"""The small fixed genomes that every variant trains. No search has seen them."""

from itertools import cycle, islice
from typing import Any

from delemera.config.genes import CHOICES, Ranges
from delemera.config.variants import NetworkChoice
from delemera.network.genes import Genome, own_network_space
from delemera.network.tiramisu.genome import stock_genome

_TRAINER = {
    "optimizer": "adamw",
    "learning_rate": 0.02,
    "schedule": "one_cycle",
    "momentum": 0.9,
    "weight_decay": 1e-4,
    "batch_size": 16,
    "loss": "l1_log",
}
# A user's network may have no normalisation layers, and diverge at the Tiramisu's rate.
_OWN_NETWORK_RATE = 0.005
_SHAPES = (
    {"encoder": [[1]], "bottleneck": [1], "decoder": [[1]]},
    {"encoder": [[1]], "bottleneck": [2], "decoder": [[1]]},
    {"encoder": [[1], [1]], "bottleneck": [1], "decoder": [[1], [1]]},
)


def _nearest_allowed(gene: str, value: Any, allowed: list[Any]) -> Any:
    if gene in CHOICES:
        return value if value in allowed else allowed[0]
    return sorted([*allowed, value])[1]


def _obeying(genome: Genome, genes: Ranges) -> Genome:
    return {
        gene: _nearest_allowed(gene, value, genes[gene]) if gene in genes else value
        for gene, value in genome.items()
    }


def fixed_genomes(count: int, genes: Ranges, network: NetworkChoice | None = None) -> list[Genome]:
    """They obey the trainer's genes in `search.genes`, so that a bad setting there shows."""
    if network is not None:
        trainer = _obeying(_TRAINER | {"learning_rate": _OWN_NETWORK_RATE}, genes)
        return [trainer | own_network_space(network, {}).middle() for _ in range(count)]
    trainer = _obeying(_TRAINER | {"dropout": 0.0}, genes)
    base = stock_genome() | trainer | {"first_filters": 8, "growth": 8}
    return [base | shape for shape in islice(cycle(_SHAPES), count)]
