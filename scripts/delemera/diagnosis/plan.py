"""Which trainings the diagnosis needs: their genomes and their budgets."""

from dataclasses import dataclass, replace
from itertools import cycle, islice
from typing import Any, Self, cast

from delemera.config.genes import CHOICES, Ranges
from delemera.config.search import Budget
from delemera.config.settings import Settings
from delemera.config.variants import Variant
from delemera.core.records import digest
from delemera.dataset.variant_code import start_architecture
from delemera.diagnosis.records import Trial
from delemera.network.genes import Genome, own_network_space
from delemera.network.tiramisu.genome import stock_genome
from delemera.scoring.scores import TestScores
from delemera.search.fingerprint import longer_budget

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
# The usual rate would undo what a saved model has learned.
_START_RATE = 0.003
_OWN_START_RATE = 0.001
_SHAPES = (
    {"encoder": [[1]], "bottleneck": [1], "decoder": [[1]]},
    {"encoder": [[1]], "bottleneck": [2], "decoder": [[1]]},
    {"encoder": [[1], [1]], "bottleneck": [1], "decoder": [[1], [1]]},
)
_UNET_SHAPES = [
    {"levels": levels, "filters": filters, "convolutions": 1, "first_kernel": 3}
    for levels, filters in ((1, 12), (2, 8), (2, 12))
]


def _nearest_allowed(gene: str, value: Any, allowed: list[Any]) -> Any:
    if gene in CHOICES:
        return value if value in allowed else allowed[0]
    return sorted([*allowed, value])[1]


def _obeying(genome: Genome, genes: Ranges) -> Genome:
    return {
        gene: _nearest_allowed(gene, value, genes[gene]) if gene in genes else value
        for gene, value in genome.items()
    }


def fixed_genomes(count: int, genes: Ranges, variant: Variant) -> list[Genome]:
    """Make `count` small genomes. They obey `search.genes`, so that a bad setting there shows."""
    network = variant.own_network
    architecture = start_architecture(variant)
    if network is not None:
        rate = _OWN_START_RATE if variant.start else _OWN_NETWORK_RATE
        trainer = _obeying(_TRAINER | {"learning_rate": rate}, genes)
        return [trainer | own_network_space(network, {}).middle() for _ in range(count)]
    if architecture is not None:
        trainer = _obeying(_TRAINER | {"learning_rate": _START_RATE, "dropout": 0.0}, genes)
        return [trainer | architecture for _ in range(count)]
    trainer = _obeying(_TRAINER | {"dropout": 0.0}, genes)
    if variant.family == "unet":
        return [trainer | shape for shape in islice(cycle(_UNET_SHAPES), count)]
    base = stock_genome() | trainer | {"first_filters": 8, "growth": 8}
    return [base | shape for shape in islice(cycle(_SHAPES), count)]


SHUFFLED_CONTROL = "no_skill_when_shuffled"
CONTROL_NAMES = ("fits_one_batch", "learns_planted_target", SHUFFLED_CONTROL)
_QUICK_CROP = 32
_QUICK_STEPS = 150
_QUICK_FACTOR = 4
_FOLD_SHAPES = 3
# The stock network pads anything smaller to this.
_STOCK_CROP = 64
_CURVE_RUNS = 2
# With fewer, the stock network has barely left its start, and is not trained at all.
FEWEST_STOCK_STEPS = 300
# A user's network or a `start` may be far larger than ours, and is not judged on a few steps.
_GIVEN_NETWORK_FLOPS = 10


def chains_of(count: int) -> list[tuple[int, ...]]:
    """List the chains to try, by their steps' places: all, all but one, and each prefix."""
    whole = tuple(range(count))
    without = [whole[:place] + whole[place + 1 :] for place in whole]
    prefixes = [whole[:place] for place in whole]
    return list(dict.fromkeys([whole, *without, *prefixes])) if count else []


@dataclass(frozen=True)
class Plan:
    """What makes the trials out of date. The margin and the confidence only judge them."""

    quick: bool
    stock_steps: int
    most_chips: int | None
    seed: int
    budget: Budget
    genomes: dict[str, list[Genome]]
    champion_factor: int
    curves: bool

    @classmethod
    def of(cls, settings: Settings) -> Self:
        """Take the plan from a config. Quick mode gets smaller crops and fewer steps."""
        section = settings.diagnose
        training = settings.training
        # With one epoch, validation ground chooses nothing, and so is held out like test ground.
        steps = training.epochs * training.steps_per_epoch
        # The verdict's thresholds were set without frozen statistics.
        budget = replace(training, epochs=1, steps_per_epoch=steps, frozen_share=0)
        if section.quick:
            crop = min(budget.crop, _QUICK_CROP)
            budget = replace(budget, crop=crop, steps_per_epoch=min(steps, _QUICK_STEPS))
        genes = cast(Ranges, settings.search.genes)
        return cls(
            quick=section.quick,
            stock_steps=section.stock_steps if section.stock_steps >= FEWEST_STOCK_STEPS else 0,
            most_chips=section.most_chips,
            seed=settings.search_seed,
            budget=budget,
            genomes={v.name: fixed_genomes(section.runs, genes, v) for v in settings.variants},
            champion_factor=min(settings.search.champion_factor, _QUICK_FACTOR),
            curves=section.curves,
        )

    def for_variant(self, variant: Variant) -> Self:
        """Allow more FLOPs if the size of the variant's network is not ours to choose."""
        if not (variant.own_network or variant.start):
            return self
        gflops = self.budget.max_gflops and _GIVEN_NETWORK_FLOPS * self.budget.max_gflops
        return replace(self, budget=replace(self.budget, max_gflops=gflops))

    def _trial(self, role: str, genome: Genome, budget: Budget, run: int = 0) -> Trial:
        seed = int(digest([self.seed, role, run])[:8], 16)
        is_whole = role in ("champion", "stock", "curve") and not self.quick
        return Trial(role, genome, budget, seed, None if is_whole else self.most_chips)

    def paired(self, variant: str) -> list[Trial]:
        """List the small trainings that variants are compared by."""
        genomes = enumerate(self.genomes[variant])
        return [self._trial("paired", genome, self.budget, run) for run, genome in genomes]

    def quick_champion(self, genome: Genome) -> Trial:
        """Give the longer training that stands in for a search in quick mode."""
        return self._trial("champion", genome, longer_budget(self.budget, self.champion_factor))

    def searched_champion(
        self, genome: Genome, model: str, scores: TestScores, steps: int
    ) -> Trial:
        """Give the trial that scores a search's saved `model`, and trains nothing."""
        budget = replace(self.budget, steps_per_epoch=steps)
        return replace(self._trial("champion", genome, budget), model=model, scores=scores)

    def controls(self, genome: Genome) -> list[Trial]:
        """List the three trainings that test the trainer itself."""
        return [self._trial(name, genome, self.budget) for name in CONTROL_NAMES]

    def _curve_point(self, genome: Genome, factor: int, share: float = 1) -> list[Trial]:
        budget = longer_budget(self.budget, factor)
        runs = range(_CURVE_RUNS)
        return [replace(self._trial("curve", genome, budget, run), share=share) for run in runs]

    def steps_curve(self, genome: Genome) -> list[list[Trial]]:
        """List the runs at each point of the curve over steps."""
        factors = sorted({1, self.champion_factor}) if self.curves else []
        points = [self._curve_point(genome, factor) for factor in factors]
        # A quick champion is one of the longest runs.
        if self.quick and points:
            points[-1].pop()
        return points

    def ground_curve(self, genome: Genome) -> list[list[Trial]]:
        """List the runs on half of the ground. Those on all of it end the curve over steps."""
        return [self._curve_point(genome, self.champion_factor, share=0.5)] if self.curves else []

    def fold(self, variant: str) -> Trial:
        """Give a fold's trial: the largest fixed network, for as long as a quick champion."""
        budget = longer_budget(self.budget, self.champion_factor)
        return self._trial("fold", self.genomes[variant][:_FOLD_SHAPES][-1], budget)

    def stock(self) -> Trial:
        """Give the training of the paper's 57-layer network."""
        budget = replace(
            self.budget,
            steps_per_epoch=self.stock_steps,
            crop=max(self.budget.crop, _STOCK_CROP),
            max_gflops=None,
            validation_chips=1,
        )
        return self._trial("stock", stock_genome(), budget)


def trial_count(settings: Settings) -> int:
    """Count the most trainings that can run at once."""
    runs = settings.diagnose.runs
    later = len(CONTROL_NAMES) + 2
    return sum(max(runs * len(chains_of(len(v.steps))), runs, later) for v in settings.variants)
