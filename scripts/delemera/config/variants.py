"""A variant: one way to put the question to a network."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, cast, get_args

from delemera.config.section import FILE_AND_NAME, NETWORK, PLAIN_NAME, Section, setting
from delemera.targets.kinds import TARGETS

Normalization = Literal["clahe", "global", "centred", "local", "none"]
# `none` is a likely name for a variant with no steps, so that name chooses nothing.
NAMED_NORMALIZATIONS = tuple(name for name in get_args(Normalization) if name != "none")
Strategy = Literal["evolution", "random", "grid"]
Explorable = Literal["normalize", "steps", "inputs", "mask_water", "target", "network"]
FamilyName = Literal["tiramisu", "unet"]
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
class CodeChoice(Section):
    """The config calls `arguments` `with`, which Python cannot."""

    use: str = field(metadata={"pattern": FILE_AND_NAME})
    arguments: dict[str, Any] = field(default_factory=dict, metadata={"validation_alias": "with"})


@dataclass(frozen=True)
class EvolvingChoice(CodeChoice):
    """A step or a network. A gene is `[lowest, highest]`, other options, or `{options: [...]}`."""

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
class NetworkChoice(EvolvingChoice):
    """One of our families by its name, or the user's own code."""

    use: str = field(metadata={"pattern": NETWORK})

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.use in get_args(FamilyName) and (self.arguments or self.genes):
            raise ValueError(f"`{self.use}` takes no `with` or `genes`. Set `search.genes`")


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
    steps: tuple[EvolvingChoice, ...] = setting(
        (), "[Your own preprocessing](../docs/own_pipeline.md#steps), in order, before `normalize`"
    )
    network: NetworkChoice | None = setting(
        None,
        "`unet`, `tiramisu`, or [your own network](../docs/own_pipeline.md#networks)",
        shown="that of `start`; else `unet` for `surface`, and `tiramisu`",
    )
    start: str | None = setting(
        None,
        "[Weights to begin from](../docs/surface.md#starting-from-a-model): `base`, a model's "
        "folder, or a safetensors file for your own network",
    )

    loss: CodeChoice | None = setting(
        None, "[Your own loss](../docs/own_pipeline.md#your-training)", shown="the gene `loss`"
    )
    augment: CodeChoice | None = setting(
        None, "[Your own change to the training crops](../docs/own_pipeline.md#your-training)"
    )
    strategy: Strategy | None = setting(
        None, "This variant's own `search.strategy`", shown="`search.strategy`"
    )
    explore: tuple[Explorable, ...] = setting(
        (),
        "[The keys that the search may change](../docs/search.md#exploring): `normalize`, "
        "`steps`, `inputs`, `mask_water`, `target` and `network`",
    )

    def __post_init__(self) -> None:
        if "target" in self.explore and not TARGETS[self.target].is_height_error:
            raise ValueError(
                f"skills at `{self.target}` cannot be compared with another target's. Take "
                "`target` out of `explore`, or begin with `absolute` or `surface`"
            )
        if self.start and {"normalize", "target", "network"} & set(self.explore):
            raise ValueError(
                "the weights in `start` suit one `normalize`, one `target` and one `network`. Take "
                "those out of `explore`, or remove `start`"
            )
        if self.own_network and "network" in self.explore:
            raise ValueError(
                "`explore` chooses between `unet` and `tiramisu`, and this variant has a network "
                "of its own. Take `network` out of `explore`"
            )

    @property
    def own_network(self) -> NetworkChoice | None:
        """The user's own network, if it has one."""
        return None if self.network and self.network.use in get_args(FamilyName) else self.network

    @property
    def family(self) -> FamilyName:
        """Which of our networks it has, if it has no `start` and none of its own."""
        if self.network and not self.own_network:
            return cast(FamilyName, self.network.use)
        return cast(FamilyName, TARGETS[self.target].default_family)

    def has_code(self) -> bool:
        """Tell whether it runs any of the user's own code."""
        return bool(self.steps or self.own_network or self.loss or self.augment)

    @property
    def explores(self) -> bool:
        """Whether its search may change more than the network's and the trainer's genes."""
        return bool(self.explore) or any(step.genes for step in self.steps)

    @property
    def explored_context(self) -> list[str]:
        """The kinds of context that it reads, or that a pipeline of its search may."""
        may_be_local = bool({"normalize", "target"} & set(self.explore))
        return sorted({*self.context, *(["local"] if may_be_local else [])})

    @property
    def context(self) -> list[str]:
        """The kinds of context that it reads, beside the chips."""
        needs_ground = self.normalize == "local" or TARGETS[self.target].reads_candidates
        wanted = {"local": needs_ground, OTHERS: OTHERS in (self.inputs or ())}
        return [kind for kind, is_read in wanted.items() if is_read]
