"""A variant: one way to put the question to a network."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, get_args

from delemera.config.section import FILE_AND_NAME, PLAIN_NAME, Section, setting
from delemera.targets.kinds import TARGETS

Normalization = Literal["clahe", "global", "centred", "local", "none"]
# `none` is a likely name for a variant with no steps, so that name chooses nothing.
NAMED_NORMALIZATIONS = tuple(name for name in get_args(Normalization) if name != "none")
Gene = bool | int | float | str | None
OTHERS = "others"
if TYPE_CHECKING:
    TargetName = str
else:
    TargetName = Literal[tuple(TARGETS)]


@dataclass(frozen=True)
class ClaheSettings(Section):
    clip_limit: float = setting(2.0, "OpenCV's contrast limit", gt=0)
    tiles: int = setting(8, "The tiles along a chip's side", ge=1, le=64)


@dataclass(frozen=True)
class StepChoice(Section):
    """The config calls `arguments` `with`, which Python cannot."""

    use: str = field(metadata={"pattern": FILE_AND_NAME})
    arguments: dict[str, Any] = field(default_factory=dict, metadata={"validation_alias": "with"})


@dataclass(frozen=True)
class NetworkChoice(StepChoice):
    """A gene is `[lowest, highest]`, any other list of options, or `{options: [...]}`."""

    genes: dict[str, list[Gene] | dict[Literal["options"], list[Gene]]] = field(
        default_factory=dict
    )

    def __post_init__(self) -> None:
        for name, values in self.genes.items():
            if not (values.get("options") if isinstance(values, dict) else values):
                raise ValueError(f"the gene `{name}` has no values")
            if name in self.arguments:
                raise ValueError(f"`{name}` is in both `with` and `genes`; keep one")


@dataclass(frozen=True)
class Variant(Section):
    name: str = field(metadata={"description": "The variant's folder", "pattern": PLAIN_NAME})
    normalize: Normalization = setting(
        "global",
        "`clahe`, `global`, `centred`, [`local`](../docs/new_sites.md#local), or `none` to scale "
        "no band",
        shown="`name` if it is one of these but `none`; else `local` for `surface`, and `global`",
    )
    mask_water: bool = setting(False, "Make water void in the inputs and the target")
    derived_inputs: bool = setting(
        True,
        "Add [channels made from the normalised bands](../docs/stages.md#normalize). The paper "
        "has none",
    )
    target: TargetName = setting(
        "absolute",
        "[`surface`](../docs/surface.md), `absolute` (metres), "
        "`gradient` (the error's slope, m/m) or `class` (error above "
        "`threshold`)",
    )
    threshold: float = setting(1.0, "What counts as a large error, for `class` and for IoU", gt=0)
    inputs: tuple[str, ...] | None = setting(
        None,
        "The [bands](../docs/own_pipeline.md#bands) that it reads, such as `[dsm, left, cost]`. "
        "[`others`](../docs/new_sites.md#others) is the other DSMs of the same ground",
        shown="the DSM and any orthos",
        min_length=1,
    )
    steps: tuple[StepChoice, ...] = setting(
        (), "[Your own preprocessing](../docs/own_pipeline.md#steps), in order, before `normalize`"
    )
    network: NetworkChoice | None = setting(
        None, "[Your own network](../docs/own_pipeline.md#networks)", shown="the Tiramisu"
    )
    start: str | None = setting(
        None,
        "[Weights to begin from](../docs/surface.md#starting-from-a-model): `base`, a model's "
        "folder, or a safetensors file for your own network",
    )

    def has_code(self) -> bool:
        return bool(self.steps or self.network)

    @property
    def context(self) -> list[str]:
        """The kinds of context that it reads, beside the chips."""
        needs_ground = self.normalize == "local" or TARGETS[self.target].is_surface
        wanted = {"local": needs_ground, OTHERS: OTHERS in (self.inputs or ())}
        return [kind for kind, is_read in wanted.items() if is_read]
