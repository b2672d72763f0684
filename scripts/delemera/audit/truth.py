"""Faults of the truth: bare earth, coarse cells, its own trees, and ground that has changed."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
from scipy import ndimage

from delemera.audit.findings import Fault, Symptom
from delemera.audit.remedies import Patch
from delemera.audit.survey import Corner, Lattice, SceneLayers, Survey, cut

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
_TALLEST_METRES = 60.0
_WALL_METRES = 2.0
_LEAST_RAISED_SHARE = 0.04
_LEAST_LEAD = 3.0
_FEWEST_OBJECTS = 4
_LEAST_GROUND_SHARE = 0.12
_MOST_WALLS = 0.1
_COARSE_RATIO = 3.0
_CORRUPTING_RATIO = 6.0


def _ground_level(errors: np.ndarray) -> float:
    """The commonest of the lower errors. In a dense town the median is on the roofs."""
    ordered = np.sort(errors)
    lower = ordered[: len(ordered) // 2]
    counts = np.searchsorted(ordered, lower + 1.0) - np.arange(len(lower))
    start = int(counts.argmax())
    return float(np.median(ordered[start : start + counts[start]]))


def audit_bare_earth(survey: Survey, is_water: np.ndarray) -> list[Symptom]:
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
    return [Symptom(BARE_EARTH, survey.scene.id, evidence, trains=survey.scene.trains)]


def audit_coarseness(survey: Survey) -> list[Symptom]:
    scene = survey.scene
    ratio = scene.truth_coarseness
    if round(ratio, 2) < _COARSE_RATIO:
        return []
    evidence = {"cell_m": round(ratio * scene.pixel, 3), "ratio": round(ratio, 2)}
    extent = min(1.0, ratio / (2 * _CORRUPTING_RATIO))
    is_mild = ratio < _CORRUPTING_RATIO
    return [Symptom(COARSE, scene.id, evidence, extent, scene.trains, is_slight=is_mild)]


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
_WIDEST_CROWN_METRES = 25.0
_ROUGH_CROWN_METRES = 1.0
_LEAST_SHARE_IN_TREES = 0.05
_SHARE_IN_TREES_TO_MEND = 0.2


def audit_vegetation(survey: Survey) -> list[Symptom]:
    """A crown is raised and bends both ways throughout. A roof does so only at its corners."""
    truth = survey.truth
    known = np.isfinite(survey.error)
    if not known.any():
        return []
    filled = np.nan_to_num(truth, nan=float(np.nanmedian(truth)))
    ground = ndimage.grey_opening(filled, math.ceil(_WIDEST_CROWN_METRES / survey.step))
    bends = [np.abs(ndimage.convolve1d(filled, [1, -2, 1], axis)) for axis in (0, 1)]
    is_rough = ndimage.median_filter(np.minimum(*bends), 3) > _ROUGH_CROWN_METRES
    shows_ground = np.abs(truth + survey.error - ground) < _OBJECT_METRES
    is_missed = is_rough & shows_ground & (survey.error < -_OBJECT_METRES)
    sizes = np.abs(np.nan_to_num(survey.error))
    share = float(sizes[is_missed].sum() / max(sizes.sum(), 1e-9))
    if share < _LEAST_SHARE_IN_TREES:
        return []
    evidence = {"area_share": round(is_missed[known].mean(), 4), "error_share": round(share, 4)}
    scene = survey.scene
    is_slight = share < _SHARE_IN_TREES_TO_MEND
    return [Symptom(VEGETATION, scene.id, evidence, share, scene.trains, is_slight=is_slight)]


CHANGED = Fault(
    kind="ground_change",
    stage="grid",
    harm=1.0,
    cause="on {area_m2:,.0f} m2, independent DSMs agree with each other and not with the truth "
    "({difference_m:+.1f} m at {place}). That is {error_share:.1%} of the error, and the ground "
    "has probably changed",
    caveat="LiDAR from nearer the images' date would keep that ground.",
    is_measured=True,
)

_CHANGE_METRES = 2.5
_AGREE_METRES = 1.5
_MOST = 0.7
_NEARLY_ALL = 0.85
_ROUGH_METRES = 0.7
_WIDTH_METRES = 7.0
_NORMAL_MAD = 1.4826
_LEAST_OWN_ERROR = 0.4
# The least area that is off, and the least of it that is beyond the truth's neighbouring cells.
_LEAST_IF_THREE_AGREE = (80.0, 50.0)
_LEAST_IF_TWO_AGREE = (150.0, 100.0)
_LEAST_CELLS = 9
_WITNESSES = 16
_MARGIN_CELLS = 2


def beyond_the_truth(error: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Where a DSM is well above or below all the truth around it.

    Every matcher fattens buildings and closes gaps among trees, so agreeing on that proves nothing.
    """
    highest = ndimage.maximum_filter(np.nan_to_num(truth, nan=-np.inf), 3)
    lowest = ndimage.minimum_filter(np.nan_to_num(truth, nan=np.inf), 3)
    heights = truth + error
    beyond: np.ndarray = np.maximum(heights - highest, lowest - heights) > _CHANGE_METRES
    return beyond


@dataclass(frozen=True)
class Place:
    """`cells` is a mask whose top left is at `corner`, and `errors` one scene's errors in it."""

    corner: Corner
    cells: np.ndarray
    errors: np.ndarray
    is_small: bool
    is_missing_canopy: bool

    def agreement(self, layers: SceneLayers) -> float:
        """The share of the place where that scene agrees, or NaN if it sees too little of it."""
        gaps = np.abs(layers.error_in(self.corner, self.cells.shape)[self.cells] - self.errors)
        gaps = gaps[np.isfinite(gaps)]
        if gaps.size < self.errors.size / 4:
            return math.nan
        return float(np.mean(gaps < _AGREE_METRES))

    def is_confirmed(self, witnesses: list[SceneLayers]) -> bool:
        """Two DSMs may share a small blunder, and many miss a bare tree that is still there."""
        shares = np.array([self.agreement(witness) for witness in witnesses])
        agreed = int((shares >= _MOST).sum())
        seen = int(np.isfinite(shares).sum())
        if self.is_missing_canopy:
            return agreed >= max(2, _NEARLY_ALL * seen)
        return agreed >= 2 or not self.is_small


def _is_missing_canopy(heights: np.ndarray, errors: np.ndarray, cells: np.ndarray) -> bool:
    truth = np.where(cells, heights - errors, np.nan)
    steps = np.concatenate([np.abs(np.diff(truth, axis=axis)).ravel() for axis in (0, 1)])
    steps = steps[np.isfinite(steps)]
    return bool(np.median(errors[cells]) < 0 and steps.size and np.median(steps) > _ROUGH_METRES)


def _mostly(yes: np.ndarray, no: np.ndarray, width: int) -> np.ndarray:
    """The squares of this width that are nearly all `yes`, where a void is neither."""
    agreed, denied = (ndimage.uniform_filter(mask.astype(np.float32), width) for mask in (yes, no))
    squares: np.ndarray = ndimage.maximum_filter((agreed > 0.5) & (denied < 0.15 * agreed), width)
    return squares & ~no


def _are_near_copies(gaps: np.ndarray, sizes: np.ndarray) -> bool:
    """Two DSMs that share most of their error, such as two fusions of one set, share blunders."""
    both = np.isfinite(gaps)
    return not both.any() or bool(np.median(gaps[both]) < _LEAST_OWN_ERROR * np.median(sizes[both]))


def _shared_places(one: SceneLayers, others: list[SceneLayers], step: float) -> Iterator[Place]:
    """Wide places where this DSM is off by more than its own noise, and another is off alike."""
    width = max(3, 2 * math.ceil((_WIDTH_METRES / step - 1) / 2) + 1)
    sizes = np.abs(one.error)
    if not np.isfinite(sizes).any():
        return
    least = max(_CHANGE_METRES, _NORMAL_MAD * float(np.nanmedian(sizes)))
    is_off = _mostly(sizes > least, sizes <= least, 3)
    if not (is_off & one.is_beyond).any():
        return
    for other in others:
        gaps = np.abs(other.error_in(one.corner, sizes.shape) - one.error)
        if _are_near_copies(gaps, sizes):
            continue
        is_shared = is_off & _mostly(gaps < _AGREE_METRES, gaps >= _AGREE_METRES, width)
        labels, _ = ndimage.label(is_shared)
        for label, window in enumerate(ndimage.find_objects(labels), start=1):
            cells = (labels[window] == label) & np.isfinite(sizes[window])
            areas = np.array([cells.sum(), (cells & one.is_beyond[window]).sum()]) * step**2
            if cells.sum() >= _LEAST_CELLS and (areas >= _LEAST_IF_THREE_AGREE).all():
                corner = one.corner[0] + window[0].start, one.corner[1] + window[1].start
                is_small = bool((areas < _LEAST_IF_TWO_AGREE).any())
                is_canopy = _is_missing_canopy(one.dsm[window], one.error[window], cells)
                yield Place(corner, cells, one.error[window][cells], is_small, is_canopy)


def _witnesses(index: int, scenes: list[SceneLayers], copies: set[str]) -> list[SceneLayers]:
    """Neighbours in the table, whose dates are likely near. Copies do not witness each other."""
    layers = scenes[index]
    unfit = copies if layers.scene in copies else {layers.scene}
    nearest = (scenes[n] for n in sorted(range(len(scenes)), key=lambda n: abs(n - index)))
    fit = (other for other in nearest if other.scene not in unfit and other.overlaps(layers))
    return list(islice(fit, _WITNESSES))


def _symptom(layers: SceneLayers, changed: np.ndarray, lattice: Lattice) -> Symptom:
    labels, count = ndimage.label(changed)
    sizes = np.abs(np.nan_to_num(layers.error))
    largest = labels == 1 + np.bincount(labels.ravel(), sizes.ravel())[1:].argmax()
    south, east = (np.argwhere(largest).mean(axis=0) + layers.corner + 0.5) * lattice.step
    share = float(sizes[changed].sum() / sizes.sum())
    evidence: dict[str, str | float] = {
        "patches": count,
        "area_m2": round(changed.sum() * lattice.step**2),
        "difference_m": round(float(np.nanmedian(layers.error[largest])), 2),
        "place": f"{east:.0f} E, {-south:.0f} N in {lattice.zone.to_string()}",
        "error_share": round(share, 4),
    }
    # The cells at a change's rim fail the tests of width, and are changed all the same.
    with_rim = ndimage.maximum_filter(changed, 2 * _MARGIN_CELLS + 1)
    patch = Patch(exclude={layers.scene: lattice.outlines(with_rim, layers.corner)})
    return Symptom(CHANGED, layers.scene, evidence, share, layers.trains, patch)


def find_changes(scenes: list[SceneLayers], copies: set[str], lattice: Lattice) -> list[Symptom]:
    """Names every scene that shows a change. One DSM alone cannot tell a change from a blunder."""
    aligned = [layers for layers in scenes if layers.trains]
    changed = {layers.scene: np.zeros(layers.error.shape, bool) for layers in aligned}
    for index, layers in enumerate(aligned):
        witnesses = _witnesses(index, aligned, copies)
        for place in _shared_places(layers, witnesses, lattice.step):
            known = cut(changed[layers.scene], layers.corner, place.corner, place.cells.shape)
            if known[place.cells].mean() > 0.9 or not place.is_confirmed(witnesses):
                continue
            for other in aligned:
                if other.overlaps(layers) and place.agreement(other) >= _MOST:
                    cells = cut(place.cells, place.corner, other.corner, other.error.shape)
                    changed[other.scene] |= cells == 1
    return [
        _symptom(layers, changed[layers.scene], lattice)
        for layers in aligned
        if changed[layers.scene].any()
    ]
