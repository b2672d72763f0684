"""The genes, and the two presets of their ranges. config/README.md explains each gene."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar, cast

from annotated_types import Ge, Gt, Interval, Len
from pydantic import BeforeValidator
from typing_extensions import TypedDict

from delemera.config.section import Section, setting

# By gene. A user's own network may declare genes of any type.
Ranges = dict[str, list[Any]]
Preset = Literal["laptop", "paper"]
Optimizer = Literal["adamw", "rmsprop", "sgd"]
Schedule = Literal["constant", "cosine", "one_cycle"]
Loss = Literal["l1", "l1_log", "l1_root", "huber_log", "mse"]

T = TypeVar("T")
Range = Annotated[list[T], Len(2, 2)]
Options = Annotated[list[T], Len(1)]
Count = Annotated[int, Ge(1)]
Rate = Annotated[float, Gt(0)]
Share = Annotated[float, Interval(ge=0, lt=1)]
# `--config` gives numbers as text.
Kernel = Annotated[
    Literal[1, 3, 5, 7, 9],
    BeforeValidator(lambda size: int(size) if size in list("13579") else size),
]


class GeneOverrides(TypedDict, total=False):
    depth: Range[Annotated[int, Interval(ge=1, le=8)]]
    blocks_per_level: Range[Count]
    bottleneck_blocks: Range[Count]
    layers_per_block: Range[Count]
    growth: Range[Count]
    first_filters: Range[Count]
    first_kernel: Options[Kernel]
    kernel: Options[Kernel]
    dropout: Range[Share]
    levels: Range[Annotated[int, Interval(ge=1, le=8)]]
    filters: Range[Count]
    convolutions: Range[Count]
    optimizer: Options[Optimizer]
    learning_rate: Range[Rate]
    schedule: Options[Schedule]
    momentum: Range[Share]
    weight_decay: Range[Rate]
    batch_size: Options[Count]
    loss: Options[Loss]


@dataclass(frozen=True)
class GridAxes(Section):
    learning_rate: Options[Rate] = setting([0.0001, 0.001, 0.01], "For `grid`: the rates to try")
    schedule: Options[Schedule] = setting(["constant", "cosine"], "The schedules")
    batch_size: Options[Count] = setting([6, 12], "The batch sizes")
    momentum: Options[Share] = setting([0.0, 0.9], "The momenta")
    weight_decay: Options[Annotated[float, Ge(0)]] = setting([0.0, 0.0001], "The weight decays")


# These genes list their options. Every other gives [lowest, highest].
CHOICES = ("first_kernel", "kernel", "optimizer", "schedule", "batch_size", "loss")
UNET_GENES = ("levels", "filters", "convolutions")
_TIRAMISU_GENES = (
    *("depth", "blocks_per_level", "bottleneck_blocks", "layers_per_block"),
    *("growth", "first_filters", "kernel", "dropout"),
)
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
        "levels": [1, 3],
        "filters": [8, 16],
        "convolutions": [1, 2],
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
        "levels": [3, 5],
        "filters": [16, 64],
        "convolutions": [1, 4],
        "learning_rate": [1e-5, 1e-2],
        "momentum": [0.0, 0.99],
        "weight_decay": [1e-7, 1e-2],
        "batch_size": [6, 12, 24, 48],
        "loss": ["l1", "l1_log", "l1_root", "huber_log", "mse"],
    },
}


def gene_ranges(
    preset: str, overrides: Mapping[str, object], families: Collection[str] = ("tiramisu",)
) -> Ranges:
    """Give the ranges of the trainer's genes, and of these families of networks."""
    own = {"tiramisu": _TIRAMISU_GENES, "unet": UNET_GENES}
    unused = [gene for name, genes in own.items() if name not in families for gene in genes]
    ranges = {**PRESETS[preset], **cast(Ranges, overrides)}
    return {gene: values for gene, values in ranges.items() if gene not in unused}


def gene_problems(preset: str, overrides: Mapping[str, object]) -> list[str]:
    """Describe each range whose lowest value is above its highest."""
    return [
        f"`search.genes.{gene}` is {values}; write it as [lowest, highest]"
        for gene, values in gene_ranges(preset, overrides, ("tiramisu", "unet")).items()
        if gene not in CHOICES and values[0] > values[1]
    ]
