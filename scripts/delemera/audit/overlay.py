"""What only overlaying a site's DSMs shows: copies, and ground that has changed."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
from rasterio.windows import Window
from scipy import ndimage

from delemera.audit.findings import Evidence, Fault, Patch, Symptom
from delemera.audit.survey import Cells, Lattice, shared_cells
from delemera.geodata.raster.grid import cut
from delemera.geodata.statistics import NORMAL_MAD
from delemera.stack.copies import is_copy, spread


@dataclass(frozen=True)
class SceneLayers:
    """A scene's heights and dry errors on the site's lattice.

    `is_beyond` marks errors that no neighbouring cell of the truth comes near explaining.
    """

    scene: str
    trains: bool
    cells: Cells
    dsm: np.ndarray
    error: np.ndarray
    is_beyond: np.ndarray


def _seen_from(to: Cells, values: np.ndarray, cells: Cells) -> np.ndarray:
    """Copy a layer that lies on `cells` into another window of the lattice, with NaN outside."""
    top = to[0].start - cells[0].start
    left = to[1].start - cells[1].start
    return cut(values, Window(left, top, len(to[1]), len(to[0])))


DUPLICATE = Fault(
    kind="duplicate_scene",
    stage="chips",
    harm=0.1,
    cause="the DSM repeats {same_as} (nine tenths of it within {difference_m:.3f} m), so its "
    "ground counts twice",
)
_COPY_CANDIDATES = 40


def _twins(scenes: list[SceneLayers], areas: dict[str, int]) -> dict[str, dict[str, float]]:
    """Each copied scene's copies, with how much they differ from it."""
    spreads = {layers.scene: spread(layers.error) for layers in scenes}
    # Copies have like errors, so in this order only neighbours need comparing.
    ordered = sorted(scenes, key=lambda layers: spreads[layers.scene])
    twins: dict[str, dict[str, float]] = {}
    for index, layers in enumerate(ordered):
        for other in ordered[index + 1 : index + 1 + _COPY_CANDIDATES]:
            theirs = _seen_from(layers.cells, other.dsm, other.cells)
            differences = layers.dsm - theirs
            # Neighbouring tiles of one DSM share only a strip.
            if 2 * np.isfinite(differences).sum() <= min(areas[layers.scene], areas[other.scene]):
                continue
            difference = spread(differences)
            # The LiDAR rules most pairs out quickly: they differ by as much as their errors.
            if difference <= max(spreads[layers.scene], 0.01) / 2 and is_copy(layers.dsm, theirs):
                twins.setdefault(layers.scene, {})[other.scene] = difference
                twins.setdefault(other.scene, {})[layers.scene] = difference
    return twins


def find_copies(scenes: list[SceneLayers]) -> dict[str, Symptom]:
    """Name both scenes of each pair of copies. A copy may be moved, raised, cropped or rounded.

    The patch keeps the larger of a pair, and of two that are about as large the earlier.
    """
    areas = {layers.scene: int(np.isfinite(layers.dsm).sum()) for layers in scenes}
    twins = _twins(scenes, areas)
    kept: set[str] = set()
    copies = {}
    for scene in (layers.scene for layers in scenes if layers.scene in twins):
        is_spare = any(twin in kept or areas[twin] > 1.1 * areas[scene] for twin in twins[scene])
        if not is_spare:
            kept.add(scene)
        twin, difference = next(iter(twins[scene].items()))
        evidence: Evidence = {"same_as": twin, "difference_m": round(difference, 4)}
        patch = Patch(drop_rows=(scene,)) if is_spare else Patch()
        copies[scene] = Symptom(DUPLICATE, scene, evidence, patch=patch)
    return copies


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
# The least area that is off, and the least of it that is beyond the truth's neighbouring cells.
_LEAST_IF_THREE_AGREE = (80.0, 50.0)
_LEAST_IF_TWO_AGREE = (150.0, 100.0)
_LEAST_CELLS = 9
_WITNESSES = 16


def beyond_the_truth(error: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Mark where a DSM is well above or below all the truth around it.

    Every matcher fattens buildings and closes gaps among trees, so agreeing on that proves nothing.
    """
    highest = ndimage.maximum_filter(np.nan_to_num(truth, nan=-np.inf), 3)
    lowest = ndimage.minimum_filter(np.nan_to_num(truth, nan=np.inf), 3)
    heights = truth + error
    beyond: np.ndarray = np.maximum(heights - highest, lowest - heights) > _CHANGE_METRES
    return beyond


@dataclass(frozen=True)
class Place:
    """Ground that may have changed: a `mask` on `cells`, and one scene's `errors` in it."""

    cells: Cells
    mask: np.ndarray
    errors: np.ndarray
    is_small: bool
    is_missing_canopy: bool

    def agreement(self, layers: SceneLayers) -> float:
        """Measure the share of the place where a scene agrees, or NaN if it sees too little."""
        gaps = np.abs(_seen_from(self.cells, layers.error, layers.cells)[self.mask] - self.errors)
        gaps = gaps[np.isfinite(gaps)]
        if gaps.size < self.errors.size / 4:
            return math.nan
        return float(np.mean(gaps < _AGREE_METRES))

    def is_confirmed(self, witnesses: list[SceneLayers], nearly_all: float = 0.85) -> bool:
        """Tell whether enough scenes agree on it.

        Two DSMs may share a small blunder, and many miss a bare tree that is still there.
        """
        shares = np.array([self.agreement(witness) for witness in witnesses])
        agreed = int((shares >= _MOST).sum())
        seen = int(np.isfinite(shares).sum())
        if self.is_missing_canopy:
            return agreed >= max(2, nearly_all * seen)
        return agreed >= 2 or not self.is_small


def _is_missing_canopy(heights: np.ndarray, errors: np.ndarray, mask: np.ndarray) -> bool:
    """Tell whether the DSM lies below a truth that is rough, with steps of over 0.7 m."""
    truth = np.where(mask, heights - errors, np.nan)
    steps = np.concatenate([np.abs(np.diff(truth, axis=axis)).ravel() for axis in (0, 1)])
    steps = steps[np.isfinite(steps)]
    return bool(np.median(errors[mask]) < 0 and steps.size and np.median(steps) > 0.7)


def _mostly(yes: np.ndarray, no: np.ndarray, width: int) -> np.ndarray:
    """The squares of this width that are nearly all `yes`, where a void is neither."""
    agreed, denied = (ndimage.uniform_filter(mask.astype(np.float32), width) for mask in (yes, no))
    squares: np.ndarray = ndimage.maximum_filter((agreed > 0.5) & (denied < 0.15 * agreed), width)
    return squares & ~no


def _are_near_copies(gaps: np.ndarray, sizes: np.ndarray, least_own: float = 0.4) -> bool:
    """Tell whether two DSMs share most of their error, blunders too, as two fusions may."""
    both = np.isfinite(gaps)
    return not both.any() or bool(np.median(gaps[both]) < least_own * np.median(sizes[both]))


def _shared_places(one: SceneLayers, others: list[SceneLayers], step: float) -> Iterator[Place]:
    """Find places at least 7 m wide where this DSM is off beyond its noise, and another agrees."""
    width = max(3, 2 * math.ceil((7 / step - 1) / 2) + 1)
    sizes = np.abs(one.error)
    if not np.isfinite(sizes).any():
        return
    least = max(_CHANGE_METRES, NORMAL_MAD * float(np.nanmedian(sizes)))
    is_off = _mostly(sizes > least, sizes <= least, 3)
    if not (is_off & one.is_beyond).any():
        return
    for other in others:
        gaps = np.abs(_seen_from(one.cells, other.error, other.cells) - one.error)
        if _are_near_copies(gaps, sizes):
            continue
        is_shared = is_off & _mostly(gaps < _AGREE_METRES, gaps >= _AGREE_METRES, width)
        labels, _ = ndimage.label(is_shared)
        for label, window in enumerate(ndimage.find_objects(labels), start=1):
            mask = (labels[window] == label) & np.isfinite(sizes[window])
            areas = np.array([mask.sum(), (mask & one.is_beyond[window]).sum()]) * step**2
            if mask.sum() >= _LEAST_CELLS and (areas >= _LEAST_IF_THREE_AGREE).all():
                cells = one.cells[0][window[0]], one.cells[1][window[1]]
                is_small = bool((areas < _LEAST_IF_TWO_AGREE).any())
                is_canopy = _is_missing_canopy(one.dsm[window], one.error[window], mask)
                yield Place(cells, mask, one.error[window][mask], is_small, is_canopy)


def _witnesses(index: int, scenes: list[SceneLayers], copies: set[str]) -> list[SceneLayers]:
    """Choose neighbours in the table, whose dates are likely near. No copy witnesses another."""
    layers = scenes[index]
    unfit = copies if layers.scene in copies else {layers.scene}
    nearest = (scenes[n] for n in sorted(range(len(scenes)), key=lambda n: abs(n - index)))
    overlapping = (other for other in nearest if shared_cells(other.cells, layers.cells))
    return list(islice((other for other in overlapping if other.scene not in unfit), _WITNESSES))


def _symptom(layers: SceneLayers, changed: np.ndarray, lattice: Lattice) -> Symptom:
    labels, count = ndimage.label(changed)
    sizes = np.abs(np.nan_to_num(layers.error))
    largest = labels == 1 + np.bincount(labels.ravel(), sizes.ravel())[1:].argmax()
    corner = [axis.start for axis in layers.cells]
    south, east = (np.argwhere(largest).mean(axis=0) + corner + 0.5) * lattice.step
    share = float(sizes[changed].sum() / sizes.sum())
    evidence: Evidence = {
        "patches": count,
        "area_m2": round(changed.sum() * lattice.step**2),
        "difference_m": round(float(np.nanmedian(layers.error[largest])), 2),
        "place": f"{east:.0f} E, {-south:.0f} N in {lattice.zone.to_string()}",
        "error_share": round(share, 4),
    }
    # The two cells at a change's rim fail the tests of width, and are changed all the same.
    with_rim = ndimage.maximum_filter(changed, size=5)
    patch = Patch(exclude={layers.scene: lattice.outlines(with_rim, layers.cells)})
    return Symptom(CHANGED, layers.scene, evidence, share, layers.trains, patch)


def find_changes(scenes: list[SceneLayers], copies: set[str], lattice: Lattice) -> list[Symptom]:
    """Name every scene that shows a change. One DSM alone cannot tell a change from a blunder."""
    aligned = [layers for layers in scenes if layers.trains]
    changed = {layers.scene: np.zeros(layers.error.shape, bool) for layers in aligned}
    for index, layers in enumerate(aligned):
        witnesses = _witnesses(index, aligned, copies)
        for place in _shared_places(layers, witnesses, lattice.step):
            known = _seen_from(place.cells, changed[layers.scene], layers.cells)
            if known[place.mask].mean() > 0.9 or not place.is_confirmed(witnesses):
                continue
            for other in aligned:
                if shared_cells(other.cells, layers.cells) and place.agreement(other) >= _MOST:
                    changed[other.scene] |= _seen_from(other.cells, place.mask, place.cells) == 1
    return [
        _symptom(layers, changed[layers.scene], lattice)
        for layers in aligned
        if changed[layers.scene].any()
    ]
