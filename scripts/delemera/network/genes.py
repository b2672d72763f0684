"""Genomes are plain JSON values. Every family of networks shares the trainer's genes."""

import copy
import math
import random
from collections.abc import Collection
from dataclasses import dataclass, fields
from typing import Any, Self

from delemera.config.genes import CHOICES, LOGARITHMIC, UNET_GENES, Ranges
from delemera.config.variants import EvolvingChoice, FamilyName

# Each family has its own genes, and a user's network may have any.
Genome = dict[str, Any]
# Keeps the genes that a user declares apart from the trainer's.
OWN_GENE = "network."
_STEP_SHARE = 0.25
ANOTHER_MUTATION = 0.5
_SAFE = {"optimizer": "adamw", "schedule": "one_cycle", "loss": "l1_root"}
# In a search that explores `network`, a genome has the genes of both, and this one chooses.
FAMILY_GENE = "data.network"
_SHAPE_GENES = {
    "tiramisu": ("encoder", "bottleneck", "decoder", "growth", "first_filters", "kernel"),
    "unet": UNET_GENES,
}


def family_name(genome: Genome) -> FamilyName:
    """Tell which of our two networks a genome describes."""
    name: FamilyName = genome.get(FAMILY_GENE, "unet" if UNET_GENES[0] in genome else "tiramisu")
    return name


def shape_of(genome: Genome) -> Genome:
    """Pick the genes that two networks must share, for one to take all the other's weights."""
    return {gene: genome[gene] for gene in (*_SHAPE_GENES[family_name(genome)], "first_kernel")}


@dataclass(frozen=True)
class TrainerGenes:
    """The genes that say how a network is trained, whatever its shape."""

    optimizer: str
    learning_rate: float
    schedule: str
    momentum: float
    weight_decay: float
    batch_size: int
    loss: str

    @classmethod
    def of(cls, genome: Genome) -> Self:
        """Pick them out of a genome."""
        return cls(**{name: genome[name] for name in TRAINER_GENES})


TRAINER_GENES = tuple(gene.name for gene in fields(TrainerGenes))


class PlainSpace:
    """Genes that each hold one value: one of their options, or a number in their range."""

    def __init__(self, ranges: Ranges, choices: Collection[str] = CHOICES) -> None:
        self._ranges = ranges
        self._choices = choices
        self._genes = sorted(ranges)

    def _is_whole(self, gene: str) -> bool:
        return all(isinstance(bound, int) for bound in self._ranges[gene])

    def _value_at(self, gene: str, share: float) -> float:
        low, high = self._ranges[gene]
        value = low * (high / low) ** share if gene in LOGARITHMIC else low + (high - low) * share
        return float(min(max(float(f"{value:.3g}"), low), high))

    def _draw(self, gene: str, rng: random.Random) -> object:
        if gene in self._choices:
            return rng.choice(self._ranges[gene])
        if self._is_whole(gene):
            return rng.randint(*self._ranges[gene])
        return self._value_at(gene, rng.random())

    def middle(self) -> Genome:
        """Make the genome of each range's midpoint and each choice's first option.

        The optimiser, schedule and loss are ones that rarely diverge, if the ranges allow them.
        """

        def value(gene: str) -> object:
            allowed = self._ranges[gene]
            if gene in _SAFE and _SAFE[gene] in allowed:
                return _SAFE[gene]
            if gene in self._choices:
                return allowed[0]
            return sum(allowed) // 2 if self._is_whole(gene) else self._value_at(gene, 0.5)

        return {gene: value(gene) for gene in self._genes}

    def sample(self, rng: random.Random) -> Genome:
        """Draw a genome at random."""
        return {gene: self._draw(gene, rng) for gene in self._genes}

    def change_gene(self, genome: Genome, rng: random.Random) -> None:
        """Change one gene in place: a choice is drawn again, and a number takes a step."""
        gene = rng.choice(self._genes)
        if gene in self._choices:
            genome[gene] = self._draw(gene, rng)
            return
        low, high = self._ranges[gene]
        value = genome[gene]
        if self._is_whole(gene):
            size = rng.randint(1, max(1, round(_STEP_SHARE * (high - low))))
            genome[gene] += step_within(low, high, value, rng, size)
        elif high > low:
            scale = math.log if gene in LOGARITHMIC else float
            share = (scale(value) - scale(low)) / (scale(high) - scale(low))
            genome[gene] = self._value_at(gene, share + rng.gauss(0, _STEP_SHARE))

    def mutate(self, parent: Genome, rng: random.Random) -> Genome:
        """Copy a genome with one or more changes, unless the ranges allow none."""
        child = copy.deepcopy(parent)
        for _ in range(100):
            self.change_gene(child, rng)
            if child != parent and rng.random() >= ANOTHER_MUTATION:
                break
        return child


def step_within(low: int, high: int, value: int, rng: random.Random, size: int = 1) -> int:
    """Draw a step up or down that stays in range, or 0 if there is no room."""
    steps = [step for step in (-min(size, value - low), min(size, high - value)) if step]
    return rng.choice(steps) if steps else 0


def declared_genes(choice: EvolvingChoice, prefix: str) -> tuple[Ranges, list[str]]:
    """Give the ranges of a user's genes under this prefix, and name those that list options."""
    genes = {}
    choices = []
    for name, declared in choice.genes.items():
        values: list[Any] = declared["options"] if isinstance(declared, dict) else declared
        is_pair = isinstance(declared, list) and len(values) == 2
        if is_pair and all(type(value) in (int, float) for value in values):
            values = sorted(values)
        else:
            choices.append(prefix + name)
        genes[prefix + name] = values
    return genes, choices


def middle_arguments(step: EvolvingChoice) -> Genome:
    """Give the arguments that a step is called with outside a search."""
    return step.arguments | PlainSpace(*declared_genes(step, "")).middle()


def own_network_space(network: EvolvingChoice, ranges: Ranges) -> PlainSpace:
    """Join the trainer's genes in `ranges` with those that the user's network declares."""
    trainer = {name: ranges[name] for name in TRAINER_GENES if name in ranges}
    genes, choices = declared_genes(network, OWN_GENE)
    return PlainSpace(trainer | genes, [*CHOICES, *choices])
