"""What shows only when a site's DSMs are laid over each other: copies, and changed ground."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
from scipy import ndimage

from delemera.audit.findings import Fault, Sighting

DUPLICATE = Fault(
    "duplicate_scene", "chips", 0.1,
    "the DSM repeats {same_as} (nine tenths of it within {difference_m:.3f} m), so its ground "
    "counts twice",
    "Keep one row of each set of copies.",
)  # fmt: skip
CHANGED = Fault(
    "ground_change", "grid", 1.0,
    "on {area_m2:,.0f} m2, independent DSMs agree with each other and not with the truth "
    "({difference_m:+.1f} m at {place}). That is {error_share:.0%} of the error, and the ground "
    "has probably changed",
    "Use LiDAR from nearer the images' date, or cut that ground out of the truth.",
)  # fmt: skip

_COPY_METRES, _COPY_SHARE_OF_ERROR, _COPY_CANDIDATES = 0.1, 0.2, 40
_CHANGE_METRES, _AGREE_METRES = 2.5, 1.5
_LEAST_WIDTH_METRES, _LEAST_SQUARE_METRES = 7.0, 150.0
_MOST_WITNESSES, _FEWEST_CELLS = 16, 100


@dataclass(frozen=True)
class Sheet:
    """A scene's heights and dry errors on the site's lattice."""

    scene: str
    corner: tuple[int, int]
    dsm: np.ndarray
    error: np.ndarray

    def cut(self, values: np.ndarray, corner: tuple[int, int], shape: tuple) -> np.ndarray:
        """One of this sheet's layers in another window of the lattice."""
        found = np.full(shape, np.nan, np.float32)
        top, left = corner[0] - self.corner[0], corner[1] - self.corner[1]
        part = values[max(top, 0) : max(top + shape[0], 0), max(left, 0) : max(left + shape[1], 0)]
        found[max(-top, 0) :, max(-left, 0) :][: part.shape[0], : part.shape[1]] = part
        return found


def _spread(values: np.ndarray) -> float:
    known = values[np.isfinite(values)]
    known = known[:: max(1, known.size // 2000)]
    if known.size < _FEWEST_CELLS:
        return math.inf
    return float(np.quantile(np.abs(known - np.median(known)), 0.9))


def find_copies(sheets: list[Sheet]) -> dict[str, Sighting]:
    """Both scenes of each pair. A copy may be moved, raised, cropped or rounded."""
    spreads = {sheet.scene: _spread(sheet.error) for sheet in sheets}
    # Copies have like errors, so in this order only neighbours need comparing.
    ordered, found = sorted(sheets, key=lambda sheet: spreads[sheet.scene]), dict[str, Sighting]()
    for index, one in enumerate(ordered):
        limit = min(_COPY_METRES, _COPY_SHARE_OF_ERROR * spreads[one.scene])
        for other in ordered[index + 1 : index + 1 + _COPY_CANDIDATES]:
            differences = one.dsm - other.cut(other.dsm, one.corner, one.dsm.shape)
            smaller = min(np.isfinite(sheet.dsm).sum() for sheet in (one, other))
            # Neighbouring tiles of one DSM share only a strip.
            if 2 * np.isfinite(differences).sum() > smaller and _spread(differences) <= limit:
                for scene, twin in ((one.scene, other.scene), (other.scene, one.scene)):
                    evidence = {"same_as": twin, "difference_m": round(_spread(differences), 4)}
                    found.setdefault(scene, Sighting(DUPLICATE, scene, evidence))
    return found


def _patches(error: np.ndarray, step: float) -> Iterator[tuple[tuple[slice, slice], np.ndarray]]:
    """Wide patches that are all too high or all too low. Walls and blunders are narrow."""
    width = max(2, math.ceil(_LEAST_WIDTH_METRES / step))
    for sign in (1, -1):
        off, on = (
            ndimage.uniform_filter(cells.astype(np.float32), width)
            for cells in (sign * error > _CHANGE_METRES, sign * error <= _CHANGE_METRES)
        )
        cores = (off > 0.4) & (on < 0.1 * off)
        wide = ndimage.maximum_filter(cores, width) & ~(sign * error <= _CHANGE_METRES)
        patches, _ = ndimage.label(wide)
        for label, window in enumerate(ndimage.find_objects(patches), start=1):
            if (patch := patches[window] == label).sum() * step**2 >= _LEAST_SQUARE_METRES:
                yield window, patch


def _is_witnessed(errors: np.ndarray, testimonies: Iterator[np.ndarray]) -> bool:
    """Two other DSMs must agree, or the only one that sees the place."""
    differences = (np.abs(errors - other) for other in testimonies)
    known = (values[np.isfinite(values)] for values in differences)
    seen = list(islice((v for v in known if v.size >= errors.size / 4), _MOST_WITNESSES))
    agreeing = sum(np.mean(values < _AGREE_METRES) >= 0.7 for values in seen)
    return bool(agreeing >= 2 or agreeing == len(seen) == 1)


def find_change(sheet: Sheet, others: list[Sheet], step: float, zone: str) -> list[Sighting]:
    changes = []
    for window, patch in _patches(sheet.error, step):
        corner = sheet.corner[0] + window[0].start, sheet.corner[1] + window[1].start
        errors = sheet.error[window][patch]
        if _is_witnessed(errors, (o.cut(o.error, corner, patch.shape)[patch] for o in others)):
            south, east = (np.argwhere(patch).mean(axis=0) + corner + 0.5) * step
            changes.append((errors, f"{east:.0f} E, {-south:.0f} N in {zone}"))
    if not changes:
        return []
    largest, place = max(changes, key=lambda change: np.nansum(np.abs(change[0])))
    changed = np.concatenate([errors for errors, _ in changes])
    share = float(np.nansum(np.abs(changed)) / np.nansum(np.abs(sheet.error)))
    evidence = {
        "patches": len(changes),
        "area_m2": round(changed.size * step**2),
        "difference_m": round(float(np.nanmedian(largest)), 2),
        "place": place,
        "error_share": round(share, 3),
    }
    return [Sighting(CHANGED, sheet.scene, evidence, share)]
