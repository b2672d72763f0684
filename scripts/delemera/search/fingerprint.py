"""What decides a birth's score and a champion's training. Births, workers and time do not."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Self

from delemera.config.genes import GridAxes, Ranges, gene_ranges
from delemera.config.search import Budget, SearchSettings
from delemera.config.settings import Settings
from delemera.config.variants import EvolvingChoice, Variant
from delemera.core.records import as_json, digest
from delemera.core.stamps import BIRTHS_VERSION
from delemera.dataset.fitted import FittedVariant
from delemera.dataset.variant_code import start_architecture
from delemera.network.genes import Genome, PlainSpace, family_name, shape_of


@dataclass(frozen=True)
class Method:
    """The settings that the chosen strategy uses. The others are None."""

    strategy: str
    seed: int
    training: Budget
    network: EvolvingChoice | None = None
    grid: GridAxes | None = None
    genes: Ranges | None = None
    pool: int | None = None
    initial_population: int | None = None
    inherit: bool | None = None
    stop_hopeless: bool | None = None
    architecture: Genome | None = None
    begin_in_middle: bool | None = None
    explores: str | None = None

    @classmethod
    def of(cls, settings: Settings, variant: str) -> Self:
        """Gather the settings that decide this variant's births."""
        # A driver that is run alone may be given a config that does not list its variant.
        chosen = next((v for v in settings.variants if v.name == variant), Variant(variant))
        search = settings.search_of(chosen)
        architecture = start_architecture(chosen)
        families = [family_name(architecture) if architecture else chosen.family]
        families = ["tiramisu", "unet"] if "network" in chosen.explore else families
        if search.strategy == "grid" and families == ["unet"] and not chosen.own_network:
            middle = PlainSpace(gene_ranges(search.preset, search.genes, families)).middle()
            architecture = architecture or shape_of(middle)
        method = cls(
            search.strategy,
            settings.search_seed,
            settings.training,
            chosen.own_network,
            architecture=architecture,
            explores=digest([as_json(chosen), as_json(settings.clahe)])
            if chosen.explores
            else None,
        )
        if search.strategy == "grid":
            return replace(method, grid=search.grid)
        method = replace(method, genes=gene_ranges(search.preset, search.genes, families))
        if search.strategy == "random":
            return method
        return replace(
            method,
            pool=search.pool,
            initial_population=search.random_births,
            inherit=search.inherit,
            begin_in_middle=search.begin_in_middle,
            stop_hopeless=search.stop_hopeless,
        )


@dataclass(frozen=True)
class Conditions:
    """All that must stay the same for a search to continue."""

    method: Method
    data: FittedVariant

    def as_json(self) -> dict[str, object]:
        """Give the content of a run's settings.json."""
        used = {key: value for key, value in as_json(self.method).items() if value is not None}
        torch = ".".join(version("torch").split(".")[:2])
        return used | {"data": as_json(self.data), "code": BIRTHS_VERSION, "torch": torch}

    @property
    def fingerprint(self) -> str:
        """The name of the run's folder."""
        return digest(self.as_json())


def _changed_settings(name: str, old: object, new: object) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in sorted(old.keys() & new.keys()):
            yield from _changed_settings(f"{name}.{key}", old[key], new[key])
    elif old != new:
        yield f"`{name}` was {old} and is {new}"


def differences(old: dict[str, object], new: dict[str, object]) -> list[str]:
    """List in words how two settings.json differ."""
    in_words = {
        "code": "this release of delemera trains differently",
        "torch": f"torch was {old.get('torch')} and is {new['torch']}",
        "explores": "what the variant explores changed",
        "data": "the chips, the variant or its code changed",
    }
    reasons: list[str] = []
    for key in [key for key in new if key in old and old[key] != new[key]]:
        if key in in_words:
            reasons.append(in_words[key])
        else:
            reasons += _changed_settings(key, old[key], new[key])
    return reasons


_HIGHEST_RATE = 0.005
_RATE_FACTORS = (1, 2, 0.5, 4)


def longer_budget(budget: Budget, factor: int) -> Budget:
    """Multiply a budget's steps and FLOPs by `factor`."""
    gflops = None if budget.max_gflops is None else budget.max_gflops * factor
    return replace(budget, steps_per_epoch=budget.steps_per_epoch * factor, max_gflops=gflops)


def longer_genome(genome: Genome, search: SearchSettings, attempt: int = 0) -> Genome:
    """Choose the trainer for one attempt at the champion's longer training.

    Inheritance favours a trainer that barely disturbs its parent's weights, such as SGD at a low
    rate. That one gains little from a long training, and fails the verdict's controls. So each
    attempt takes AdamW at its own rate, but what the user set in `search.genes` stands.
    """
    if search.strategy != "evolution" or not search.inherit:
        return genome
    changes: Genome = {} if "schedule" in search.genes else {"schedule": "one_cycle"}
    if not {"optimizer", "learning_rate"} & search.genes.keys():
        rate = min(genome["learning_rate"], _HIGHEST_RATE)
        rate *= _RATE_FACTORS[attempt % len(_RATE_FACTORS)]
        changes |= {"optimizer": "adamw", "learning_rate": rate}
    return genome | changes
