"""A fitted pose in the units of a scene's record."""

import math

from delemera.geodata.align.estimate import Estimate
from delemera.geodata.align.pose import Pose
from delemera.geodata.align.samples import DX, ROTATION, SCALE, TILT_EAST
from delemera.geodata.records import Uncertainty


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
