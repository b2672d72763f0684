"""Settings for alignment."""

from dataclasses import dataclass
from typing import Literal

from delemera.config.section import Section, setting

Removable = Literal["tilt", "rotation", "scale"]
FARTHEST_SHIFT = 5000
_NOTHING: list[Removable] = []


@dataclass(frozen=True)
class AlignSettings(Section):
    max_shift: float = setting(20.0, "The largest dx or dy, in metres", gt=0, le=FARTHEST_SHIFT)
    remove: list[Removable] = setting(
        _NOTHING, "Which of `tilt`, `rotation` and `scale` to take out of the error maps"
    )
    resampling: Literal["interpolate", "nearest"] = setting(
        "interpolate",
        "How the moved truth is read: `interpolate`, but never across a wall or a void, "
        "or `nearest`",
    )
