"""The genes, and the two presets of their ranges. config/README.md explains each gene."""

from typing import Any

Ranges = dict[str, list[Any]]

# These genes list their options. Every other gives [lowest, highest].
CHOICES = ("first_kernel", "kernel", "optimizer", "schedule", "batch_size", "loss")
LOGARITHMIC = ("learning_rate", "weight_decay")

_ANY_TRAINER: Ranges = {
    "optimizer": ["adamw", "rmsprop", "sgd"],
    "schedule": ["constant", "cosine", "one_cycle"],
}
PRESETS: dict[str, Ranges] = {
    "laptop": {
        **_ANY_TRAINER,
        "depth": [1, 3],
        "blocks_per_level": [1, 2],
        "bottleneck_blocks": [1, 2],
        "layers_per_block": [1, 2],
        "growth": [4, 8],
        "first_filters": [8, 16],
        "first_kernel": [3, 5],
        "kernel": [3],
        "dropout": [0.0, 0.05],
        "learning_rate": [3e-3, 4e-2],
        "momentum": [0.8, 0.95],
        "weight_decay": [1e-6, 1e-3],
        "batch_size": [16, 32],
        # In metres, the few large errors drown the rest, and small errors are then ranked badly.
        "loss": ["l1_log", "l1_root"],
    },
    "paper": {
        **_ANY_TRAINER,
        "depth": [2, 6],
        "blocks_per_level": [1, 3],
        "bottleneck_blocks": [1, 4],
        "layers_per_block": [2, 8],
        "growth": [8, 24],
        "first_filters": [16, 64],
        "first_kernel": [3, 5, 7],
        "kernel": [3, 5],
        "dropout": [0.0, 0.5],
        "learning_rate": [1e-5, 1e-2],
        "momentum": [0.0, 0.99],
        "weight_decay": [1e-7, 1e-2],
        "batch_size": [6, 12, 24, 48],
        "loss": ["l1", "l1_log", "l1_root", "huber_log", "mse"],
    },
}


def gene_ranges(preset: str, overrides: Ranges) -> Ranges:
    return {**PRESETS[preset], **overrides}


def gene_problems(preset: str, overrides: Ranges) -> list[str]:
    return [
        f"`search.genes.{gene}` is {values}; write it as [lowest, highest]"
        for gene, values in gene_ranges(preset, overrides).items()
        if gene not in CHOICES and values[0] > values[1]
    ]
