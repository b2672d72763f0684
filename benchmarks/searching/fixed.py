"""The dull rival: one untuned network from the middle of `laptop`'s ranges."""

from dataclasses import replace

from delemera.config.search import Budget
from delemera.network.genes import Genome

ENDLESS = 10**7
FIXED: Genome = {
    "encoder": [[2], [2]],
    "bottleneck": [2],
    "decoder": [[2], [2]],
    "growth": 6,
    "first_filters": 12,
    "first_kernel": 3,
    "kernel": 3,
    "dropout": 0.0,
    "optimizer": "adamw",
    "learning_rate": 0.01,
    "schedule": "one_cycle",
    "momentum": 0.9,
    "weight_decay": 1e-4,
    "batch_size": 16,
    "loss": "l1_root",
}


def costing(budget: Budget, gflops: float) -> Budget:
    """As many steps as that buys."""
    return replace(budget, steps_per_epoch=ENDLESS, max_gflops=gflops)
