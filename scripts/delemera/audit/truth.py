"""Error that is not the DSM's fault: a bare or coarse truth, the truth's own trees, and water."""

import math
from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from delemera.audit.findings import Fault, Patch, Symptom, VariantChange
from delemera.audit.survey import Survey
from delemera.geodata.records import SceneRecord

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

_OBJECT_METRES = 2.5


def _ground_level(errors: np.ndarray) -> float:
    """The commonest of the lower errors. In a dense town the median is on the roofs."""
    ordered = np.sort(errors)
    lower = ordered[: len(ordered) // 2]
    counts = np.searchsorted(ordered, lower + 1.0) - np.arange(len(lower))
    start = int(counts.argmax())
    return float(np.median(ordered[start : start + counts[start]]))


def audit_bare_earth(survey: Survey, tallest_metres: float = 60.0) -> Symptom | None:
    """Find a truth of bare earth: it has no walls, while many objects stand in the DSM."""
    known = np.isfinite(survey.error) & ~survey.water
    if known.sum() < 400:
        return None
    above = np.where(known, survey.error - _ground_level(survey.error[known]), np.nan)
    is_raised = (above > _OBJECT_METRES) & (above < tallest_metres)
    raised_share = float(is_raised[known].mean())
    sunken_share = float((above[known] < -_OBJECT_METRES).mean())
    ground_share = float((np.abs(above[known]) < 1).mean())
    if raised_share < max(0.04, 3 * sunken_share) or ground_share < 0.12:
        return None
    # Slopes and hilltops bend little from one cell to the next. A wall or a crown bends by 2 m.
    truth = survey.truth
    bends = np.abs(truth[:-2, 1:-1] + truth[2:, 1:-1] - 2 * truth[1:-1, 1:-1])
    bends = np.fmax(bends, np.abs(truth[1:-1, :-2] + truth[1:-1, 2:] - 2 * truth[1:-1, 1:-1]))
    wall_share = float((bends > 2)[known[1:-1, 1:-1]].mean())
    _, objects = ndimage.label(ndimage.binary_opening(is_raised, np.ones((2, 2))))
    if wall_share > 0.1 * raised_share or (objects < 4 and raised_share < 0.4):
        return None
    evidence = {
        "raised_share": round(raised_share, 3),
        "sunken_share": round(sunken_share, 3),
        "height_m": round(float(np.median(above[is_raised])), 1),
    }
    return survey.shows(BARE_EARTH, evidence)


def audit_coarseness(scene: SceneRecord, least: float = 3, serious: float = 6) -> Iterator[Symptom]:
    """Find a truth at least `least` times as coarse as the DSM. Below `serious`, it is minor."""
    ratio = scene.truth_coarseness
    if round(ratio, 2) >= least:
        evidence = {"cell_m": round(ratio * scene.pixel, 3), "ratio": round(ratio, 2)}
        extent = min(1.0, ratio / (2 * serious))
        yield Symptom(COARSE, scene.id, evidence, extent, scene.trains, is_slight=ratio < serious)


VEGETATION = Fault(
    kind="vegetation",
    stage="grid",
    harm=1.0,
    cause="trees stand in the truth where the DSM shows the ground, on {area_share:.1%} of it. "
    "Bare branches and felled trees leave no sign in a DSM, so no network can predict that error",
    advice="Use LiDAR of the images' season. Or, if crowns do not matter to you, name their "
    "outlines in the column `exclude`.",
    is_measured=True,
)


def audit_vegetation(survey: Survey, widest_crown_metres: float = 25.0) -> Iterator[Symptom]:
    """Find trees that only the truth has, if they hold 5% of the error. Under 20% is minor."""
    scene = survey.scene
    truth = survey.truth
    known = np.isfinite(survey.error)
    if not known.any():
        return
    filled = np.nan_to_num(truth, nan=float(np.nanmedian(truth)))
    ground = ndimage.grey_opening(filled, math.ceil(widest_crown_metres / survey.step))
    # A crown bends by a metre both ways throughout. A roof does so only at its corners.
    bends = [np.abs(ndimage.convolve1d(filled, [1, -2, 1], axis)) for axis in (0, 1)]
    is_rough = ndimage.median_filter(np.minimum(*bends), 3) > 1
    shows_ground = np.abs(truth + survey.error - ground) < _OBJECT_METRES
    is_missed = is_rough & shows_ground & (survey.error < -_OBJECT_METRES)
    sizes = np.abs(np.nan_to_num(survey.error))
    share = float(sizes[is_missed].sum() / max(sizes.sum(), 1e-9))
    if share >= 0.05:
        evidence = {"area_share": round(is_missed[known].mean(), 4), "error_share": round(share, 4)}
        yield Symptom(VEGETATION, scene.id, evidence, share, scene.trains, is_slight=share < 0.2)


# On water, stereo matching has nothing to hold, and the error is noise.
_SHARES = "is {pixel_share:.0%} of the pixels and holds {error_share:.0%} of the error"
UNMASKED = Fault(
    kind="water", stage="normalize", harm=1.0, cause=f"water {_SHARES}", is_measured=True
)
UNKNOWN = Fault(
    kind="water",
    stage="align",
    harm=1.0,
    cause=f"low, level ground that looks like water and is in no mask {_SHARES}",
    advice="If it is water, name a mask in the `water` column, and use `mask_water: true`.",
    is_measured=True,
)
_MASK_IT = Patch(variants=(VariantChange(None, {"mask_water": True}),))


def likely_water(survey: Survey, level_metres: float = 0.15, least_m2: float = 400) -> np.ndarray:
    """Mark wide, level patches in no mask that lie no higher than their banks, unlike a roof."""
    truth = np.where(survey.water, np.nan, survey.truth)
    highest = ndimage.maximum_filter(np.nan_to_num(truth, nan=np.inf), 3)
    lowest = ndimage.minimum_filter(np.nan_to_num(truth, nan=-np.inf), 3)
    patches, _ = ndimage.label(highest - lowest < level_metres)
    water = np.zeros(truth.shape, bool)
    sizes = np.bincount(patches.ravel())
    for label in np.flatnonzero(sizes[1:] * survey.step**2 >= least_m2) + 1:
        patch = ndimage.binary_dilation(patches == label, np.ones((3, 3)))
        banks = truth[ndimage.binary_dilation(patch, iterations=2) & ~patch]
        low, level, high = np.quantile(truth[patch], [0.05, 0.5, 0.95])
        if high - low < 2 * level_metres and (banks < level - 0.5).sum() <= 0.1 * banks.size:
            water |= patch
    return water


def audit_water(survey: Survey, likely: np.ndarray, always_masks: bool) -> Iterator[Symptom]:
    """Find water that holds a fifth of the error or more, and errs twice as much as the land."""
    scene = survey.scene
    sizes = np.abs(survey.error)
    known = np.isfinite(sizes)
    total = max(float(np.nansum(sizes)), 1e-9)
    suspects = {UNKNOWN: likely} if always_masks else {UNKNOWN: likely, UNMASKED: survey.water}
    for fault, water in suspects.items():
        pixels = float((water & known).sum() / max(known.sum(), 1))
        error = float(np.nansum(sizes[water]) / total)
        if error >= 0.2 and error * (1 - pixels) > 2 * pixels * (1 - error):
            evidence = {"pixel_share": round(pixels, 3), "error_share": round(error, 3)}
            patch = _MASK_IT if fault is UNMASKED else None
            yield Symptom(fault, scene.id, evidence, error, scene.trains, patch)
