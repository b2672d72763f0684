"""Ground where independent DSMs agree with each other, and not with the truth."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
from scipy import ndimage

from delemera.audit.scene_layers import SceneLayers
from delemera.audit.sightings import Fault, Sighting
from delemera.audit.survey import Lattice

CHANGED = Fault(
    "ground_change", "grid", 1.0,
    "on {area_m2:,.0f} m2, independent DSMs agree with each other and not with the truth "
    "({difference_m:+.1f} m at {place}). That is {error_share:.0%} of the error, and the ground "
    "has probably changed",
    "Use LiDAR from nearer the images' date, or cut that ground out of the truth.",
)  # fmt: skip


_CHANGE_METRES, _AGREE_METRES = 2.5, 1.5
_MOST, _NEARLY_ALL = 0.7, 0.85
_LEAST_WIDTH_METRES, _LEAST_SQUARE_METRES = 7.0, 150.0
_LEAST_CELLS, _WITNESSES = 9, 16


@dataclass(frozen=True)
class Patch:
    """`cells` is a mask whose top left is at `corner`, and `errors` one scene's errors in it."""

    corner: tuple[int, int]
    cells: np.ndarray
    errors: np.ndarray

    def agreement(self, layers: SceneLayers) -> float:
        """The share of the patch where that scene agrees, or NaN if it sees too little of it."""
        theirs = layers.cut(layers.error, self.corner, self.cells.shape)[self.cells]
        gaps = np.abs(theirs - self.errors)
        if (gaps := gaps[np.isfinite(gaps)]).size < self.errors.size / 4:
            return math.nan
        return float(np.mean(gaps < _AGREE_METRES))


def _patches(layers: SceneLayers, step: float) -> Iterator[Patch]:
    """Wide patches that are all too high or all too low. Walls and blunders are narrow."""
    width = max(3, 2 * math.ceil((_LEAST_WIDTH_METRES / step - 1) / 2) + 1)
    for sign in (1, -1):
        is_off, is_on = sign * layers.error > _CHANGE_METRES, sign * layers.error <= _CHANGE_METRES
        off, on = (ndimage.uniform_filter(c.astype(np.float32), width) for c in (is_off, is_on))
        labels, _ = ndimage.label(ndimage.maximum_filter((off > 0.4) & (on < 0.1 * off), width))
        for label, window in enumerate(ndimage.find_objects(labels), start=1):
            cells = (labels[window] == label) & ~is_on[window]
            if cells.sum() >= max(_LEAST_CELLS, _LEAST_SQUARE_METRES / step**2):
                corner = layers.corner[0] + window[0].start, layers.corner[1] + window[1].start
                yield Patch(corner, cells, layers.error[window][cells])


def _is_witnessed(patch: Patch, others: Iterator[SceneLayers]) -> bool:
    """Two other DSMs must agree on most of it, or one on nearly all."""
    shares = np.array(list(islice(filter(math.isfinite, map(patch.agreement, others)), _WITNESSES)))
    return bool((shares >= _MOST).sum() >= 2 or (shares >= _NEARLY_ALL).any())


def _sighting(layers: SceneLayers, changed: np.ndarray, lattice: Lattice) -> Sighting:
    labels, count = ndimage.label(changed)
    sizes = np.abs(np.nan_to_num(layers.error))
    largest = labels == 1 + np.bincount(labels.ravel(), sizes.ravel())[1:].argmax()
    south, east = (np.argwhere(largest).mean(axis=0) + layers.corner + 0.5) * lattice.step
    share = float(sizes[changed].sum() / sizes.sum())
    evidence = {
        "patches": count,
        "area_m2": round(changed.sum() * lattice.step**2),
        "difference_m": round(float(np.nanmedian(layers.error[largest])), 2),
        "place": f"{east:.0f} E, {-south:.0f} N in {lattice.zone.to_string()}",
        "error_share": round(share, 3),
    }
    return Sighting(CHANGED, layers.scene, evidence, share, layers.trains)


def find_changes(layered: list[SceneLayers], copies: set[str], lattice: Lattice) -> list[Sighting]:
    """Names every scene that shows a witnessed patch. Copies do not witness for each other."""
    changed = {layers.scene: np.zeros(layers.error.shape, bool) for layers in layered}
    aligned = [layers for layers in layered if layers.trains]
    for layers in aligned:
        unfit = copies if layers.scene in copies else {layers.scene}
        for patch in _patches(layers, lattice.step):
            known = layers.cut(changed[layers.scene], patch.corner, patch.cells.shape)[patch.cells]
            others = (other for other in aligned if other.scene not in unfit)
            if known.mean() < 0.5 and _is_witnessed(patch, others):
                for other in (one for one in layered if patch.agreement(one) >= _MOST):
                    cells = np.argwhere(patch.cells) + patch.corner - other.corner
                    inside = ((cells >= 0) & (cells < other.error.shape)).all(axis=1)
                    changed[other.scene][tuple(cells[inside].T)] = True
    return [_sighting(s, changed[s.scene], lattice) for s in layered if changed[s.scene].any()]
