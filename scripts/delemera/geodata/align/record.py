"""What `aligned/{id}.json` says of a scene's pose. docs/alignment.md explains each field."""

import math
from dataclasses import dataclass

from delemera.geodata.align.estimate import Estimate
from delemera.geodata.align.pose import Pose
from delemera.geodata.align.samples import DX, ROTATION, SCALE, TILT_EAST


@dataclass(frozen=True)
class Uncertainty:
    """One standard error of each measure, in its unit. None for what was not measured."""

    shift: float | None = None
    dx: float | None = None
    dy: float | None = None
    tilt_east: float | None = None
    tilt_north: float | None = None
    rotation: float | None = None
    height_scale: float | None = None
    labels: float | None = None


@dataclass(frozen=True)
class Alignment:
    status: str
    reason: str
    trains: bool
    dx: float
    dy: float
    dz: float
    shift_source: str | None
    far_shift: tuple[float, float] | None
    tilt_east: float | None
    tilt_north: float | None
    rotation: float | None
    height_scale: float | None
    uncertainty: Uncertainty
    removed: list[str]
    centre: tuple[float, float]
    cost_ratio: float | None
    truth_coarseness: float
    excluded_share: float
    water_inverted: bool


def measures(pose: Pose | None, free: list[int]) -> dict[str, float | None]:
    """A pose, or its errors, in the record's units. None for what was not fitted."""
    pose = pose or Pose(*[math.nan] * 7)
    values = {
        "tilt_east": (TILT_EAST, 1000 * pose.tilt_east),
        "tilt_north": (TILT_EAST, 1000 * pose.tilt_north),
        "rotation": (ROTATION, math.degrees(pose.rotation)),
        "height_scale": (SCALE, pose.scale),
    }
    return {
        name: round(value, 5) if unknown in free and math.isfinite(value) else None
        for name, (unknown, value) in values.items()
    }


def uncertainty_of(estimate: Estimate) -> Uncertainty:
    fit = estimate.fit
    if fit is None or fit.errors is None:
        return Uncertainty()
    shift: dict[str, float | None] = {}
    if DX in fit.free:
        east, north = fit.weakest
        widest = math.hypot(east, north)
        shift = {
            "shift": round(widest, 4),
            "dx": round(max(min(fit.errors.dx, widest), abs(east)), 4),
            "dy": round(max(min(fit.errors.dy, widest), abs(north)), 4),
            "labels": None if estimate.label_doubt is None else round(estimate.label_doubt, 4),
        }
    return Uncertainty(**shift, **measures(fit.errors, fit.free))
