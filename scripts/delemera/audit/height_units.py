"""Heights that are not to the truth's scale, and which side's unit is the likely cause."""

import math
from dataclasses import dataclass

import numpy as np

from delemera.audit.pose import ramp_of
from delemera.audit.remedies import Patch
from delemera.audit.sightings import Fault, Sighting
from delemera.audit.survey import Survey
from delemera.geodata.crs.reference import METRES
from delemera.geodata.records import SceneRecord, TruthRecord


def _scaled(caveat: str) -> Fault:
    return Fault(
        kind="height_scale",
        stage="reproject",
        harm=1.0,
        cause="the DSM's heights vary {scale:.2f} times as much as the truth's",
        caveat=caveat,
        corrupts_scores=True,
    )


DSM_UNIT = _scaled("")
TRUTH_UNIT = _scaled("If the truth's unit is right after all, set `dsm_z_unit` instead.")
STRETCHED = _scaled(
    "That is the metres in one stored unit. No usual unit fits, so check the raster's scale "
    "factor, and the cameras' base."
)

_STANDARD_ERRORS, _LEAST_FACTOR = 3.0, 1.06
# The audit's own estimate, for a scene that alignment could not fit, is pulled by blunders.
_LEAST_ROUGH_FACTOR = 1.6
_SAME_FACTOR = 1.12
_LEAST_CLOSE_SHARE = 0.2
_CORRUPTING_OF_NMAD = 0.5


@dataclass(frozen=True)
class WrongScale:
    """One that `is_mild` is small, and so is the error that it makes beside the DSM's own."""

    factor: float
    is_mild: bool = False


def _is_within(one: float, other: float, factor: float) -> bool:
    return other / factor < one < other * factor


def fits_at_scale(dsm: np.ndarray, truth: np.ndarray, scale: float, pixel: float) -> bool:
    """A DSM that is mostly noise also varies more than its truth, but fits it at no scale."""
    rest = dsm / scale - truth
    if not (rest := rest[np.isfinite(rest)]).size:
        return False
    return bool(np.mean(np.abs(rest - np.median(rest)) < max(1, 2 * pixel)) >= _LEAST_CLOSE_SHARE)


def wrong_scale(survey: Survey, rough: float | None) -> WrongScale | None:
    """The scale that is left in the error map, if it is surely not 1."""
    scene = survey.scene
    if "scale" in scene.removed and scene.trains:
        return None
    if (fitted := scene.measured("height_scale")) is not None and scene.trains and fitted.value > 0:
        if fitted.errors_from(1) < _STANDARD_ERRORS or _is_within(fitted.value, 1, _LEAST_FACTOR):
            return None
        level = survey.dsm - ramp_of(survey)
        if not fits_at_scale(level, survey.truth, fitted.value, scene.pixel):
            return None
        error = abs(fitted.value - 1) * float(np.nanstd(survey.truth))
        is_small = _is_within(fitted.value, 1, _SAME_FACTOR)
        return WrongScale(fitted.value, is_small and error < _CORRUPTING_OF_NMAD * scene.after.nmad)
    if rough is None or _is_within(rough, 1, _LEAST_ROUGH_FACTOR):
        return None
    return WrongScale(rough)


def _other_unit(metres: float, now: float) -> str | None:
    units = (unit for unit, length in METRES.items() if _is_within(metres, length, _SAME_FACTOR))
    return next((unit for unit in units if not _is_within(METRES[unit], now, 1.01)), None)


def _sighting(
    scene: SceneRecord, truth: TruthRecord, wrong: WrongScale, is_site_wide: bool
) -> Sighting:
    scale = wrong.factor
    dsm_metres = scene.dsm.metres_per_unit / scale
    dsm_unit = _other_unit(dsm_metres, scene.dsm.metres_per_unit)
    truth_unit = _other_unit(truth.metres_per_unit * scale, truth.metres_per_unit)
    # Where either side would explain it, a conversion that was made in error is the likelier.
    if is_site_wide and truth_unit and (truth_unit == "m" or not dsm_unit):
        fault, cells = TRUTH_UNIT, {"truth_z_unit": truth_unit}
    elif dsm_unit:
        fault, cells = DSM_UNIT, {"dsm_z_unit": dsm_unit}
    else:
        fault, cells = STRETCHED, {"dsm_z_unit": f"{dsm_metres:.4g}"}
    extent = min(1.0, 2 * abs(math.log(scale)))
    evidence, patch = {"scale": round(scale, 3)}, Patch(cells={scene.id: cells})
    return Sighting(fault, scene.id, evidence, extent, scene.trains, patch, wrong.is_mild)


def audit_height_units(
    scales: list[tuple[SceneRecord, WrongScale | None]], truth: TruthRecord
) -> list[Sighting]:
    """`scales` has each of a site's scenes that matches its truth, with its `wrong_scale`.

    The truth is blamed only if all its DSMs disagree with it alike.
    """
    wrong = [(scene, scale) for scene, scale in scales if scale is not None]
    if not wrong:
        return []
    factors = [scale.factor for _, scale in wrong]
    is_alike = _is_within(max(factors), min(factors), _SAME_FACTOR**2)
    is_site_wide = is_alike and len(wrong) == len(scales)
    return [_sighting(scene, truth, scale, is_site_wide) for scene, scale in wrong]
