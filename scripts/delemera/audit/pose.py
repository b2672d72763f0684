"""What alignment measured and left in the error map: a tilt, a turn, an offset or a wrong unit."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from delemera.audit.findings import NORMALIZE_BY_SCENE, Fault, Patch, Symptom
from delemera.audit.survey import Survey
from delemera.geodata.records import SceneRecord, TruthRecord
from delemera.inputs.units import METRES

TILTED = Fault(
    kind="tilt",
    stage="align",
    harm=1.0,
    cause="the DSM rises over the truth by {tilt_east:+.1f} m/km eastwards and {tilt_north:+.1f} "
    "m/km northwards. That ramp is {ramp_m:.2f} m of the error, and no chip shows it",
    is_measured=True,
    corrupts_scores=True,
)
TURNED = Fault(
    kind="rotation",
    stage="align",
    harm=0.5,
    cause="the DSM is turned by {degrees:+.2f} degrees anticlockwise, which moves its walls by "
    "{displacement_m:.2f} m",
    corrupts_scores=True,
)
OFFSET = Fault(
    kind="vertical_offset",
    stage="align",
    harm=0.15,
    cause="the DSM lies {dz_m:+.1f} m from the truth. The error map is corrected, but the network "
    "still sees the uncorrected heights",
    advice="Put both on one vertical datum (see `reproject.geoid`). All the scenes share the "
    "offset, so it matters only for DSMs on another datum.",
    caveat="Or put all the DSMs on one vertical datum.",
)

_CORRUPTING_TURN_PIXELS = 2.0


def ramp_left(survey: Survey) -> np.ndarray:
    """Give the metres of each cell's error that a tilt explains, unless it was removed."""
    return np.zeros_like(survey.error) if "tilt" in survey.scene.removed else _ramp(survey)


def _ramp(survey: Survey) -> np.ndarray:
    tilt_east = survey.scene.measured("tilt_east")
    tilt_north = survey.scene.measured("tilt_north")
    if tilt_east is None or tilt_north is None:
        return np.zeros_like(survey.error)
    east, north = survey.offsets
    return (tilt_east.value * east + tilt_north.value * north) / 1000


def _over_the_scene(values: np.ndarray, survey: Survey) -> float:
    """Give the root mean square of the values, over the cells that have an error."""
    known = np.isfinite(survey.error)
    return math.sqrt(np.square(values[known]).sum() / max(known.sum(), 1))


def _tilt(survey: Survey, standard_errors: float = 3.5) -> Symptom | None:
    scene = survey.scene
    ramp = _over_the_scene(ramp_left(survey), survey)
    east = scene.measured("tilt_east")
    north = scene.measured("tilt_north")
    if east is None or north is None:
        return None
    if math.hypot(east.errors_from(0), north.errors_from(0)) < standard_errors:
        return None
    if ramp < max(0.3 * scene.pixel, 0.15 * scene.after.nmad):
        return None
    evidence = {"tilt_east": east.value, "tilt_north": north.value, "ramp_m": round(ramp, 3)}
    extent = ramp / max(scene.after.mae, ramp)
    is_mild = ramp < 0.5 * scene.after.nmad
    return Symptom(TILTED, scene.id, evidence, extent, is_mild=is_mild, is_slight=is_mild)


def _turn(survey: Survey, standard_errors: float = 2.5) -> Symptom | None:
    scene = survey.scene
    rotation = survey.scene.measured("rotation")
    if rotation is None or "rotation" in scene.removed:
        return None
    moved = abs(math.radians(rotation.value)) * _over_the_scene(np.hypot(*survey.offsets), survey)
    pixels = moved / scene.pixel
    # In pixels. Stereo places no wall better than 0.4 m, so fine pixels are forgiven more.
    least = np.clip(0.4 / scene.pixel, 0.85, 2)
    if pixels < least or rotation.errors_from(0) < standard_errors:
        return None
    evidence = {"degrees": rotation.value, "displacement_m": round(moved, 3)}
    extent = min(1.0, pixels / (2 * _CORRUPTING_TURN_PIXELS))
    is_mild = pixels < _CORRUPTING_TURN_PIXELS
    is_slight = is_mild and pixels < 1.4 * least
    return Symptom(TURNED, scene.id, evidence, extent, is_mild=is_mild, is_slight=is_slight)


def audit_pose(survey: Survey) -> Iterator[Symptom]:
    """Find a tilt or a turn that is left in the error map of a scene that trains."""
    symptoms = [symptom for symptom in (_tilt(survey), _turn(survey)) if symptom]
    worth_it = {symptom.fault.kind for symptom in symptoms if not symptom.is_minor}
    for symptom in symptoms:
        # Both faults are mended in one cell, so each one's patch names all that the scene needs.
        remove = " ".join(sorted({*survey.scene.removed, *worth_it, symptom.fault.kind}))
        yield replace(symptom, patch=Patch(cells={survey.scene.id: {"align_remove": remove}}))


def audit_offsets(scenes: list[SceneRecord], datum_metres: float = 5.0) -> list[Symptom]:
    """Find offsets as large as a datum's. `scenes` are all that are in place and to scale."""
    offsets = [scene.dz for scene in scenes]
    differ = bool(offsets) and max(offsets) - min(offsets) > datum_metres
    patch = NORMALIZE_BY_SCENE if differ else None
    return [
        Symptom(OFFSET, scene.id, {"dz_m": scene.dz}, patch=patch, is_slight=not differ)
        for scene in scenes
        if abs(scene.dz) > datum_metres
    ]


DSM_UNIT = Fault(
    kind="height_scale",
    stage="reproject",
    harm=1.0,
    cause="the DSM's heights vary {scale:.2f} times as much as the truth's",
    is_measured=True,
    corrupts_scores=True,
)
TRUTH_UNIT = replace(
    DSM_UNIT, caveat="If the truth's unit is right after all, set `dsm_z_unit` instead."
)
STRETCHED = replace(
    DSM_UNIT,
    caveat="That is the metres in one stored unit. No usual unit fits, so check the raster's scale "
    "factor, and the cameras' base.",
)
_SAME_FACTOR = 1.12


@dataclass(frozen=True)
class WrongScale:
    """A DSM's relief over the truth's. If it `is_mild`, it and the error that it makes are small.

    Stereo is that far out of scale by itself, so such an error belongs in the labels.
    """

    factor: float
    is_mild: bool = False
    share_of_error: float = 1.0


def _is_within(one: float, other: float, factor: float) -> bool:
    return other / factor < one < other * factor


def fits_at_scale(dsm: np.ndarray, truth: np.ndarray, scale: float, pixel: float) -> bool:
    """Tell whether a fifth of the DSM lies close to the truth, once it is divided by `scale`.

    A DSM that is mostly noise also varies more than its truth, but fits it at no scale.
    """
    rest = dsm / scale - truth
    rest = rest[np.isfinite(rest)]
    return bool(rest.size and np.mean(np.abs(rest - np.median(rest)) < max(1, 2 * pixel)) >= 0.2)


def wrong_scale(survey: Survey, rough: float | None, least: float = 1.06) -> WrongScale | None:
    """Find the scale that is left in the error map, if it is surely off by `least` or more."""
    scene = survey.scene
    if "scale" in scene.removed and scene.trains:
        return None
    fitted = scene.measured("height_scale")
    if fitted is not None and scene.trains and fitted.value > 0:
        if fitted.errors_from(1) < 3 or _is_within(fitted.value, 1, least):
            return None
        level = survey.dsm - _ramp(survey)
        if not fits_at_scale(level, survey.truth, fitted.value, scene.pixel):
            return None
        error = abs(fitted.value - 1) * float(np.nanstd(survey.truth))
        is_small = _is_within(fitted.value, 1, _SAME_FACTOR)
        share = error / max(scene.after.mae, error)
        return WrongScale(fitted.value, is_small and share < 0.4, share)
    # The audit's own estimate, for a scene that alignment could not fit, is pulled by blunders.
    return None if rough is None or _is_within(rough, 1, 1.6) else WrongScale(rough)


def _other_unit(metres: float, now: float) -> str | None:
    units = (unit for unit, length in METRES.items() if _is_within(metres, length, _SAME_FACTOR))
    return next((unit for unit in units if not _is_within(METRES[unit], now, 1.01)), None)


def _symptom(
    scene: SceneRecord, truth: TruthRecord, wrong: WrongScale, is_site_wide: bool
) -> Symptom:
    scale = wrong.factor
    dsm_metres = scene.dsm.metres_per_unit / scale
    dsm_unit = _other_unit(dsm_metres, scene.dsm.metres_per_unit)
    truth_unit = _other_unit(truth.metres_per_unit * scale, truth.metres_per_unit)
    # Where either side would explain it, a conversion that was made in error is the likelier.
    if is_site_wide and truth_unit and (truth_unit == "m" or not dsm_unit):
        fault = TRUTH_UNIT
        cells = {"truth_z_unit": truth_unit}
    elif dsm_unit:
        fault = DSM_UNIT
        cells = {"dsm_z_unit": dsm_unit}
    else:
        fault = STRETCHED
        cells = {"dsm_z_unit": f"{dsm_metres:.4g}"}
    evidence = {"scale": round(scale, 3)}
    patch = Patch(cells={scene.id: cells})
    extent = wrong.share_of_error
    return Symptom(fault, scene.id, evidence, extent, scene.trains, patch, is_slight=wrong.is_mild)


def audit_height_units(
    scales: list[tuple[SceneRecord, WrongScale | None]], truth: TruthRecord
) -> list[Symptom]:
    """Name the unit that mends each wrong scale. The truth is blamed only if all are wrong alike.

    `scales` has each of a site's scenes that matches its truth, with its `wrong_scale`.
    """
    wrong = [(scene, scale) for scene, scale in scales if scale is not None]
    if not wrong:
        return []
    factors = [scale.factor for _, scale in wrong]
    is_alike = _is_within(max(factors), min(factors), _SAME_FACTOR**2)
    is_site_wide = is_alike and len(wrong) == len(scales)
    return [_symptom(scene, truth, scale, is_site_wide) for scene, scale in wrong]
