"""What alignment warns of, each with a remedy. The audit judges tilts, turns and scales."""

import math
from dataclasses import dataclass

from delemera.geodata.align.estimate import Estimate
from delemera.geodata.align.height_scale import WRONG_UNIT_SCALE
from delemera.geodata.records import SceneRecord

COARSE_TRUTH = 3.0
_DATUM_SIZED_METRES = 5.0


@dataclass(frozen=True)
class HeightUnit:
    """The unit that an input's heights were read in, and what said so."""

    name: str
    source: str

    @property
    def is_metres(self) -> bool:
        return self.name == "m"


def _undetermined(estimate: Estimate) -> list[str]:
    if not estimate.doubt:
        return []
    if estimate.trains:
        outcome = "Its surfaces agree, so it still trains."
    elif estimate.far:
        outcome = (
            "It is left out of the chips. Raise `align.max_shift` to "
            f"{math.ceil(1.1 * estimate.far.reach + 1)}, or give `align_dx` and `align_dy`."
        )
    else:
        outcome = (
            "It is left out of the chips. Check that it is not mostly noise, and that `truth` is "
            "of this ground. If you know its shift, give `align_dx` and `align_dy`."
        )
    return [f"its shift is undetermined, because {estimate.doubt}. {outcome}"]


def _wrong_unit(scale: float | None, dsm: HeightUnit, truth: HeightUnit) -> list[str]:
    """A side that was converted from feet is the likelier to be wrong."""
    if scale is None or not (scale > WRONG_UNIT_SCALE or 0.25 < scale < 0.36):
        return []
    sides = [("dsm", dsm), ("truth", truth)]
    (larger, large_unit), (smaller, small_unit) = sides if scale > 1 else sides[::-1]
    if not small_unit.is_metres:
        remedy = (
            f"The {smaller} was read as {small_unit.name}, by its {small_unit.source}. If it is in "
            f"metres, set `{smaller}_z_unit` to m."
        )
    elif large_unit.is_metres:
        remedy = f"If the {larger} is in feet, set `{larger}_z_unit`."
    else:
        remedy = "Check both files' height units and scales."
    return [f"its heights vary {scale:.2f} times as much as the truth's. {remedy}"]


def warnings_for(scene: SceneRecord, estimate: Estimate) -> list[str]:
    dsm = HeightUnit(scene.dsm.z_unit, scene.dsm.z_unit_source)
    truth = HeightUnit(scene.truth_z_unit, scene.truth_z_unit_source)
    units = _wrong_unit(scene.height_scale, dsm, truth)
    warnings = _undetermined(estimate) + units
    if not units and abs(scene.dz) > _DATUM_SIZED_METRES:
        warnings.append(
            f"lies {abs(scene.dz):.1f} m {'above' if scene.dz > 0 else 'below'} the truth, which "
            "was removed as dz. A different vertical datum (ellipsoid and geoid) is the likely "
            "cause."
        )
    if scene.truth_coarseness >= COARSE_TRUTH:
        warnings.append(
            f"its truth is coarse, with cells {scene.truth_coarseness:.1f} times as wide as its "
            "pixels, so real detail that is smaller counts as error. Use a finer truth, or "
            "coarsen the DSM with `gdalwarp -r average -tr`."
        )
    return [f"{scene.dsm.path}: {warning}" for warning in warnings]


def inverted_water(path: str) -> str:
    return (
        f"{path}: marks the land and not the water, since the truth is uneven under it, and low "
        "and level elsewhere. It was inverted. Prediction has no truth to tell by, so give "
        '`water` a mask that is nonzero on water: `gdal_calc -A FILE --calc="A==0" --hideNoData`.'
    )
