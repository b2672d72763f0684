"""A truth that cannot show what the DSM shows: bare earth, or cells far larger than its pixels."""

import numpy as np
from scipy import ndimage

from delemera.audit.sightings import Fault, Sighting
from delemera.audit.survey import Survey

BARE_EARTH = Fault(
    kind="bare_earth_truth",
    stage="grid",
    harm=1.0,
    cause="the truth looks like bare earth. {raised_share:.0%} of the DSM stands a median "
    "{height_m:.1f} m above it and {sunken_share:.0%} lies below, so buildings and trees count as "
    "error",
    advice="Give `truth` a surface model, or a point cloud with all its returns.",
    corrupts_scores=True,
)
COARSE = Fault(
    kind="coarse_truth",
    stage="grid",
    harm=0.5,
    cause="the truth's cells of {cell_m:.2g} m are {ratio:.1f} times the DSM's pixels, so whatever "
    "is finer counts as the DSM's error",
    advice="Give `truth` finer LiDAR, or resample the DSM to the truth's cell size.",
    corrupts_scores=True,
)

_OBJECT_METRES, _TALLEST_METRES, _WALL_METRES = 2.5, 60.0, 2.0
_LEAST_RAISED_SHARE, _LEAST_LEAD, _FEWEST_OBJECTS = 0.04, 3.0, 4
_LEAST_GROUND_SHARE, _MOST_WALLS = 0.12, 0.1
_COARSE_RATIO, _CORRUPTING_RATIO = 3.0, 6.0


def _ground_level(errors: np.ndarray) -> float:
    """The commonest of the lower errors. In a dense town the median is on the roofs."""
    ordered = np.sort(errors)
    lower = ordered[: len(ordered) // 2]
    counts = np.searchsorted(ordered, lower + 1.0) - np.arange(len(lower))
    start = int(counts.argmax())
    return float(np.median(ordered[start : start + counts[start]]))


def audit_bare_earth(survey: Survey, is_water: np.ndarray) -> list[Sighting]:
    """Many objects stand on the DSM's ground, and the truth has no walls at all."""
    known = np.isfinite(survey.error) & ~is_water
    if known.sum() < 400:
        return []
    above = np.where(known, survey.error - _ground_level(survey.error[known]), np.nan)
    is_raised = (above > _OBJECT_METRES) & (above < _TALLEST_METRES)
    raised, sunken, ground = (
        float(mask[known].mean())
        for mask in (is_raised, above < -_OBJECT_METRES, np.abs(above) < 1)
    )
    if raised < max(_LEAST_RAISED_SHARE, _LEAST_LEAD * sunken) or ground < _LEAST_GROUND_SHARE:
        return []
    # Slopes and hilltops bend little from one cell to the next. A wall or a crown does.
    truth = survey.truth
    bends = np.abs(truth[:-2, 1:-1] + truth[2:, 1:-1] - 2 * truth[1:-1, 1:-1])
    bends = np.fmax(bends, np.abs(truth[1:-1, :-2] + truth[1:-1, 2:] - 2 * truth[1:-1, 1:-1]))
    walls = float((bends > _WALL_METRES)[known[1:-1, 1:-1]].mean())
    _, objects = ndimage.label(ndimage.binary_opening(is_raised, np.ones((2, 2))))
    if walls > _MOST_WALLS * raised or (objects < _FEWEST_OBJECTS and raised < 0.4):
        return []
    evidence = {
        "raised_share": round(raised, 3),
        "sunken_share": round(sunken, 3),
        "height_m": round(float(np.median(above[is_raised])), 1),
    }
    return [Sighting(BARE_EARTH, survey.scene.id, evidence, trains=survey.scene.trains)]


def audit_coarseness(survey: Survey) -> list[Sighting]:
    scene = survey.scene
    ratio = scene.truth_coarseness
    if round(ratio, 2) < _COARSE_RATIO:
        return []
    evidence = {"cell_m": round(ratio * scene.pixel, 3), "ratio": round(ratio, 2)}
    extent = min(1.0, ratio / (2 * _CORRUPTING_RATIO))
    is_mild = ratio < _CORRUPTING_RATIO
    return [Sighting(COARSE, scene.id, evidence, extent, scene.trains, is_mild=is_mild)]
