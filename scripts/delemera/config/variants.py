"""A variant: one way to put the question to a network."""

from dataclasses import dataclass, field
from typing import Literal

from delemera.config.section import PLAIN_NAME, Section, setting

Normalization = Literal["clahe", "global", "centred"]
TargetName = Literal["absolute", "gradient", "class"]


@dataclass(frozen=True)
class ClaheSettings(Section):
    clip_limit: float = setting(2.0, "OpenCV's contrast limit", gt=0)
    tiles: int = setting(8, "The tiles along a chip's side", ge=1, le=64)


@dataclass(frozen=True)
class Variant(Section):
    name: str = field(metadata={"description": "The variant's folder", "pattern": PLAIN_NAME})
    normalize: Normalization = setting(
        "global",
        "`clahe`, `global` or `centred`",
        shown="`name` if it is one of these, else `global`",
    )
    mask_water: bool = setting(False, "Make water void in the inputs and the target")
    derived_inputs: bool = setting(
        True,
        "Add [channels made from the normalised bands](../docs/stages.md#normalize). The paper "
        "has none",
    )
    target: TargetName = setting(
        "absolute",
        "`absolute` (metres), `gradient` (the error's slope, m/m) or `class` (error above "
        "`threshold`)",
    )
    threshold: float = setting(1.0, "What counts as a large error, for `class` and for IoU", gt=0)
