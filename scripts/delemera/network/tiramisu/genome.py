"""A Tiramisu's genome: its architecture, and its trainer's genes.

`encoder` and `decoder` hold a list for each level, outermost first. A level, and the `bottleneck`,
is a list of dense blocks, and a block is its number of layers.
"""

import copy
import itertools
import math
import random

from delemera.config.genes import Ranges
from delemera.network.genes import ANOTHER_MUTATION, Genome, PlainSpace, step_within

_STRUCTURAL = ("depth", "blocks_per_level", "bottleneck_blocks", "layers_per_block")


def stock_genome() -> Genome:
    """Describe FC-DenseNet57, the paper's baseline, with the trainer that it was published with."""
    return {
        "encoder": [[4] for _ in range(5)],
        "bottleneck": [4],
        "decoder": [[4] for _ in range(5)],
        "growth": 12,
        "first_filters": 48,
        "first_kernel": 3,
        "kernel": 3,
        "dropout": 0.2,
        "optimizer": "rmsprop",
        "learning_rate": 1e-3,
        "schedule": "constant",
        "momentum": 0.0,
        "weight_decay": 1e-4,
        "batch_size": 6,
        "loss": "l1",
    }


def stock_grid(axes: Ranges) -> list[Genome]:
    """List the stock network under every combination of these hyper-parameters."""
    names = sorted(axes)
    combinations = itertools.product(*(axes[name] for name in names))
    return [stock_genome() | dict(zip(names, values, strict=True)) for values in combinations]


class TiramisuSpace:
    """The Tiramisus that a search's gene ranges allow."""

    def __init__(self, ranges: Ranges) -> None:
        self._ranges = ranges
        self._plain = PlainSpace(
            {k: values for k, values in ranges.items() if k not in _STRUCTURAL}
        )

    def _count(self, gene: str, rng: random.Random) -> int:
        return rng.randint(*self._ranges[gene])

    def _blocks(self, gene: str, rng: random.Random) -> list[int]:
        return [self._count("layers_per_block", rng) for _ in range(self._count(gene, rng))]

    def middle(self) -> Genome:
        """Make the genome in the middle of the ranges, with the least dropout."""

        def blocks(gene: str) -> list[int]:
            layers = math.ceil(sum(self._ranges["layers_per_block"]) / 2)
            return [layers] * (sum(self._ranges[gene]) // 2)

        levels = range(sum(self._ranges["depth"]) // 2)
        return {
            "encoder": [blocks("blocks_per_level") for _ in levels],
            "bottleneck": blocks("bottleneck_blocks"),
            "decoder": [blocks("blocks_per_level") for _ in levels],
            **self._plain.middle(),
            "dropout": self._ranges["dropout"][0],
        }

    def sample(self, rng: random.Random) -> Genome:
        """Draw a genome at random."""
        depth = self._count("depth", rng)
        return {
            "encoder": [self._blocks("blocks_per_level", rng) for _ in range(depth)],
            "bottleneck": self._blocks("bottleneck_blocks", rng),
            "decoder": [self._blocks("blocks_per_level", rng) for _ in range(depth)],
            **self._plain.sample(rng),
        }

    def mutate(self, parent: Genome, rng: random.Random) -> Genome:
        """Copy a genome with one or more changes, unless the ranges allow none."""
        child = copy.deepcopy(parent)
        structural = [self._change_depth, self._change_blocks, self._change_layers]
        operators = structural + [self._plain.change_gene] * 5
        for _ in range(100):
            rng.choice(operators)(child, rng)
            if child != parent and rng.random() >= ANOTHER_MUTATION:
                break
        return child

    def _step(self, gene: str, value: int, rng: random.Random) -> int:
        low, high = self._ranges[gene]
        return step_within(low, high, value, rng)

    def _change_depth(self, genome: Genome, rng: random.Random) -> None:
        step = self._step("depth", len(genome["encoder"]), rng)
        for side in ("encoder", "decoder"):
            if step > 0:
                genome[side].append(self._blocks("blocks_per_level", rng))
            elif step < 0:
                genome[side].pop()

    @staticmethod
    def _any_level(genome: Genome, rng: random.Random) -> list[int]:
        level: list[int] = rng.choice(
            [*genome["encoder"], genome["bottleneck"], *genome["decoder"]]
        )
        return level

    def _change_blocks(self, genome: Genome, rng: random.Random) -> None:
        level = self._any_level(genome, rng)
        gene = "bottleneck_blocks" if level is genome["bottleneck"] else "blocks_per_level"
        step = self._step(gene, len(level), rng)
        if step > 0:
            level.insert(rng.randint(0, len(level)), self._count("layers_per_block", rng))
        elif step < 0:
            level.pop(rng.randrange(len(level)))

    def _change_layers(self, genome: Genome, rng: random.Random) -> None:
        level = self._any_level(genome, rng)
        block = rng.randrange(len(level))
        level[block] += self._step("layers_per_block", level[block], rng)
