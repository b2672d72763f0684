"""A variant's `explore`: the choices of its pipeline as genes, beside the network's."""

import heapq
import random
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from delemera.config.genes import Ranges
from delemera.config.variants import (
    NAMED_NORMALIZATIONS,
    OTHERS,
    ClaheSettings,
    NetworkChoice,
    Variant,
)
from delemera.core.records import digest
from delemera.dataset.bands import HEIGHTS, column_of
from delemera.dataset.fitted import FittedVariant
from delemera.dataset.variant_code import VariantCode
from delemera.evolution.individuals import Individual, Space
from delemera.network.genes import FAMILY_GENE, Genome, PlainSpace, declared_genes
from delemera.targets.kinds import TARGETS
from delemera.training.tasks import DataFiles, Pipeline, Yardstick

DATA_GENE = "data."
_NORMALIZE = "data.normalize"
_MASK_WATER = "data.mask_water"
_TARGET = "data.target"
# Small networks all do about equally well, so most mutations go to the pipeline.
_SHARE_OF_THE_PIPELINE = 0.8
_MOST_DRAWS = 20


def _step_gene(place: int) -> str:
    return f"data.step.{place + 1}"


def _input_gene(column: str) -> str:
    return f"data.input.{column}"


@dataclass(frozen=True)
class Explored:
    """What the champion's pipeline lacks of the user's own, and has that theirs lacks."""

    went: list[str]
    came: list[str]

    def in_words(self) -> str:
        """Finish the sentence "The search ..." with what it changed."""
        parts = (("dropped", self.went), ("took up", self.came))
        changes = [f"{verb} {', '.join(choices)}" for verb, choices in parts if choices]
        return ", and ".join(changes) or "kept your own pipeline"


@dataclass(frozen=True)
class Exploration:
    """The pipelines that a variant's `explore` allows. `fitted` is the user's own."""

    variant: Variant
    clahe: ClaheSettings
    fitted: FittedVariant

    @property
    def _inputs(self) -> list[str]:
        columns = list(dict.fromkeys(map(column_of, self.fitted.bands)))
        return [*columns, OTHERS] if self.fitted.reads_others else columns

    @property
    def options(self) -> Ranges:
        """The genes that switch something. Each one's first option is the user's own."""
        variant = self.variant
        comparable = [name for name, target in TARGETS.items() if target.is_height_error]
        by_key: dict[str, Ranges] = {
            "normalize": {_NORMALIZE: [variant.normalize, *NAMED_NORMALIZATIONS]},
            "steps": {_step_gene(place): [True, False] for place in range(len(variant.steps))},
            "inputs": {
                _input_gene(name): [True, False] for name in self._inputs if name != HEIGHTS
            },
            "mask_water": {_MASK_WATER: [variant.mask_water, not variant.mask_water]},
            "target": {_TARGET: [variant.target, *comparable]},
            "network": {FAMILY_GENE: [variant.family, "tiramisu", "unet"]},
        }
        if not self.fitted.water_pixels:
            by_key["mask_water"] = {}
        if HEIGHTS not in self._inputs:
            by_key["inputs"].pop(_input_gene(self._inputs[0]))
        return {
            gene: list(dict.fromkeys(values))
            for key in variant.explore
            for gene, values in by_key[key].items()
        }

    def space(self) -> PlainSpace:
        """Give the space of pipelines, whose middle is the user's own."""
        ranges = self.options
        choices = list(ranges)
        for place, step in enumerate(self.variant.steps):
            genes, listed = declared_genes(step, f"{_step_gene(place)}.")
            ranges |= genes
            choices += listed
        return PlainSpace(ranges, choices)

    def plainest(self) -> Genome:
        """Give the pipeline with no steps, and with a normalisation that loses nothing."""
        plain: Genome = {_step_gene(place): False for place in range(len(self.variant.steps))}
        if self.variant.normalize in ("clahe", "none"):
            plain[_NORMALIZE] = "global"
        own = self.space().middle()
        return {gene: plain.get(gene, value) for gene, value in own.items()}

    def pipeline(self, genome: Genome) -> Pipeline:
        """Build the pipeline that a genome chooses."""
        own = self.variant
        steps = []
        codes = []
        for place, (step, fitted) in enumerate(zip(own.steps, self.fitted.steps, strict=True)):
            if genome.get(_step_gene(place), True):
                evolved = {name: genome[f"{_step_gene(place)}.{name}"] for name in step.genes}
                steps.append(replace(step, arguments=step.arguments | evolved, genes={}))
                codes.append(replace(fitted.code, arguments=fitted.code.arguments | evolved))
        inputs = tuple(name for name in self._inputs if genome.get(_input_gene(name), True))
        variant = replace(
            own,
            normalize=genome.get(_NORMALIZE, own.normalize),
            mask_water=genome.get(_MASK_WATER, own.mask_water),
            target=genome.get(_TARGET, own.target),
            network=NetworkChoice(genome[FAMILY_GENE]) if FAMILY_GENE in genome else own.network,
            inputs=own.inputs if list(inputs) == self._inputs else inputs,
            steps=tuple(steps),
            explore=(),
        )
        code = VariantCode.in_use(self.fitted, codes)
        return Pipeline(variant, self.clahe, code, self.fitted.split)

    def data_files(self, own: DataFiles, genome: Genome) -> DataFiles:
        """Name a genome's data. Each pipeline is fitted once, and kept beside the user's own."""
        pipeline = self.pipeline(genome)
        if pipeline == self.pipeline(self.space().middle()):
            return own
        path = Path(own.fitted).with_name("pipelines") / f"{digest(repr(pipeline.variant))}.json"
        return DataFiles(own.store, str(path), pipeline)

    @property
    def yardstick(self) -> Yardstick:
        """The baseline and the pixels on which every pipeline is scored."""
        return Yardstick(self.fitted.baselines.constant, _MASK_WATER in self.options)

    def choices(self, genome: Genome) -> list[str]:
        """List in words all that a genome has switched on or set."""
        names = {_input_gene(name): f"the input `{name}`" for name in self._inputs}
        names[_MASK_WATER] = "`mask_water: true`"
        steps = self.variant.steps
        for place, step in enumerate(steps):
            names[_step_gene(place)] = f"step {place + 1} (`{step.use}`)"
        words = []
        for gene in self.options:
            if gene in (_NORMALIZE, _TARGET, FAMILY_GENE):
                words.append(f"`{gene.removeprefix(DATA_GENE)}: {genome[gene]}`")
            elif genome[gene]:
                words.append(names[gene])
        return words

    def _arguments(self, genome: Genome) -> list[str]:
        return [
            f"`{name}: {genome[f'{_step_gene(place)}.{name}']}` in step {place + 1}"
            for place, step in enumerate(self.variant.steps)
            if genome.get(_step_gene(place), True)
            for name in step.genes
        ]

    def explored(self, genome: Genome) -> Explored:
        """Compare a genome's choices with the user's own."""
        own = self.space().middle()
        before = self.choices(own)
        after = self.choices(genome)
        went = [choice for choice in before if choice not in after]
        known = before + self._arguments(own)
        return Explored(went, [c for c in after + self._arguments(genome) if c not in known])


class ExploringSpace:
    """Random births have the middle network, so that they differ by their pipelines alone."""

    def __init__(self, exploration: Exploration, networks: Space, born: Iterable[Genome]) -> None:
        self._exploration = exploration
        self._pipelines = exploration.space()
        self._networks = networks
        self._tried = set(map(self._identity, [*born, *self.founders()]))

    def _identity(self, genome: Genome) -> str:
        """The arguments of a step that is off make no difference."""
        network = {k: v for k, v in genome.items() if not k.startswith(DATA_GENE)}
        return digest([network, repr(self._exploration.pipeline(genome).variant)])

    def _first_untried(self, draw: Callable[[], Genome]) -> Genome | None:
        for _ in range(_MOST_DRAWS):
            genome = draw()
            if self._identity(genome) not in self._tried:
                self._tried.add(self._identity(genome))
                return genome
        return None

    def middle(self) -> Genome:
        """Give the middle network with the user's own pipeline."""
        return self._networks.middle() | self._pipelines.middle()

    def founders(self) -> list[Genome]:
        """Give the first births: the user's own pipeline, and the plainest if that differs."""
        plainest = self._networks.middle() | self._exploration.plainest()
        return [self.middle()] if plainest == self.middle() else [self.middle(), plainest]

    def sample(self, rng: random.Random) -> Genome:
        """Draw an untried pipeline. If none is found, draw the network too."""
        new = self._first_untried(lambda: self._networks.middle() | self._pipelines.sample(rng))
        return new or self._networks.sample(rng) | self._pipelines.sample(rng)

    def mutate(self, parent: Genome, rng: random.Random) -> Genome:
        """Change the pipeline to an untried one, or less often change the network."""
        new = None
        if rng.random() < _SHARE_OF_THE_PIPELINE and self._pipelines.middle():
            new = self._first_untried(lambda: self._pipelines.mutate(parent, rng))
        return new or self._networks.mutate(parent, rng)


def pool_shares(
    individuals: list[Individual], pool: int, exploration: Exploration
) -> dict[str, list[float]]:
    """Give each choice's share of the pool after each birth."""
    members: list[tuple[float, list[str]]] = []
    counts = []
    for individual in individuals:
        if individual.is_viable:
            members.append((individual.fitness, exploration.choices(individual.birth.genome)))
            members = heapq.nlargest(pool, members, key=lambda member: member[0])
        count = Counter(choice for _, choices in members for choice in choices)
        counts.append({choice: round(n / len(members), 3) for choice, n in count.items()})
    names = dict.fromkeys(choice for count in counts for choice in count)
    return {name: [count.get(name, 0.0) for count in counts] for name in names}
