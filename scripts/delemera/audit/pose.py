"""A tilt or a turn that alignment measured and left in the error map, and a vertical offset."""

import math
from dataclasses import replace

import numpy as np

from delemera.audit.remedies import NORMALIZE_BY_SCENE, Patch
from delemera.audit.sightings import Fault, Sighting
from delemera.audit.survey import Survey
from delemera.geodata.records import SceneRecord

TILTED = Fault(
    kind="tilt",
    stage="align",
    harm=1.0,
    cause="the DSM rises over the truth by {tilt_east:+.1f} m/km eastwards and {tilt_north:+.1f} "
    "m/km northwards. That ramp is {ramp_m:.2f} m of the error, and no chip shows it",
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

_TILT_STANDARD_ERRORS, _TURN_STANDARD_ERRORS = 3.5, 2.5
# Root mean squares over the scene. A ramp must pass both limits.
_LEAST_RAMP_PIXELS, _LEAST_RAMP_OF_NMAD = 0.3, 0.15
# Fine pixels are forgiven more, up to these metres: stereo places no wall better.
_LEAST_TURN_PIXELS, _FORGIVEN_TURN_PIXELS, _FORGIVEN_TURN_METRES = 0.85, 2.0, 0.4
_CORRUPTING_RAMP_OF_NMAD, _CORRUPTING_TURN_PIXELS = 0.5, 2.0
_DATUM_SIZED_METRES = 5.0


def ramp_left(survey: Survey) -> np.ndarray:
    """The metres of each cell's error that a tilt explains."""
    return np.zeros_like(survey.error) if "tilt" in survey.scene.removed else ramp_of(survey)


def ramp_of(survey: Survey) -> np.ndarray:
    tilt_east = survey.scene.measured("tilt_east")
    tilt_north = survey.scene.measured("tilt_north")
    if tilt_east is None or tilt_north is None:
        return np.zeros_like(survey.error)
    east, north = survey.offsets
    return (tilt_east.value * east + tilt_north.value * north) / 1000


def _over_the_scene(values: np.ndarray, survey: Survey) -> float:
    known = np.isfinite(survey.error)
    return math.sqrt(np.square(values[known]).sum() / max(known.sum(), 1))


def _tilt(survey: Survey) -> Sighting | None:
    scene, ramp = survey.scene, _over_the_scene(ramp_left(survey), survey)
    east, north = scene.measured("tilt_east"), scene.measured("tilt_north")
    if east is None or north is None:
        return None
    if math.hypot(east.errors_from(0), north.errors_from(0)) < _TILT_STANDARD_ERRORS:
        return None
    if ramp < max(_LEAST_RAMP_PIXELS * scene.pixel, _LEAST_RAMP_OF_NMAD * scene.after.nmad):
        return None
    evidence = {"tilt_east": east.value, "tilt_north": north.value, "ramp_m": round(ramp, 3)}
    extent, is_mild = (
        ramp / max(scene.after.mae, ramp),
        ramp < _CORRUPTING_RAMP_OF_NMAD * scene.after.nmad,
    )
    return Sighting(TILTED, scene.id, evidence, extent, scene.trains, is_mild=is_mild)


def _turn(survey: Survey) -> Sighting | None:
    scene, rotation = survey.scene, survey.scene.measured("rotation")
    if rotation is None or "rotation" in scene.removed:
        return None
    moved = abs(math.radians(rotation.value)) * _over_the_scene(np.hypot(*survey.offsets), survey)
    pixels = moved / scene.pixel
    least = np.clip(_FORGIVEN_TURN_METRES / scene.pixel, _LEAST_TURN_PIXELS, _FORGIVEN_TURN_PIXELS)
    if pixels < least or rotation.errors_from(0) < _TURN_STANDARD_ERRORS:
        return None
    evidence = {"degrees": rotation.value, "displacement_m": round(moved, 3)}
    extent = min(1.0, pixels / (2 * _CORRUPTING_TURN_PIXELS))
    is_mild = pixels < _CORRUPTING_TURN_PIXELS
    return Sighting(TURNED, scene.id, evidence, extent, scene.trains, is_mild=is_mild)


def audit_pose(survey: Survey) -> list[Sighting]:
    """Both faults are mended in one cell, so each one's patch names all that the scene needs."""
    found = [sighting for sighting in (_tilt(survey), _turn(survey)) if sighting]
    remove = sorted({*survey.scene.removed, *(sighting.fault.kind for sighting in found)})
    patch = Patch(cells={survey.scene.id: {"align_remove": " ".join(remove)}})
    return [replace(sighting, patch=patch) for sighting in found]


def audit_offsets(scenes: list[SceneRecord]) -> list[Sighting]:
    """`scenes` are all the table's that are in place and to scale."""
    offsets = [scene.dz for scene in scenes]
    differ = bool(offsets) and max(offsets) - min(offsets) > _DATUM_SIZED_METRES
    patch = NORMALIZE_BY_SCENE if differ else None
    return [
        Sighting(OFFSET, scene.id, {"dz_m": scene.dz}, patch=patch)
        for scene in scenes
        if abs(scene.dz) > _DATUM_SIZED_METRES
    ]
