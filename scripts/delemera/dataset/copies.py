"""Whether two DSMs are one. The audits, `others` and `fuse` all ask here."""

import math
from pathlib import Path

import numpy as np

from delemera.dataset.derived import local_mean
from delemera.geodata.raster.geotiff import has_tag

_LEAST_METRES = 1e-3
_MOST_METRES = 0.1
_SHARE_OF_NOISE = 0.2
_FEWEST_PIXELS = 100
_SAMPLED_PIXELS = 2000
# The detail between two windows' sides, and the most of it in which copies differ. Two real pairs
# of San Fernando or Explorer differ by at least 1.8 and 1.5.
_MOST_OWN_DETAIL = {(3, 9): 1.2, (5, 15): 0.6}
_QUIET_SHARE = 0.25
_MOST_OF_NOISE = 0.5
_EXACT_METRES = 0.05


def spread(values: np.ndarray) -> float:
    """Nine tenths of the known values lie this near their median. Infinite if few are known."""
    known = values[np.isfinite(values)]
    known = known[:: max(1, known.size // _SAMPLED_PIXELS)]
    if known.size < _FEWEST_PIXELS:
        return math.inf
    return float(np.quantile(np.abs(known - np.median(known)), 0.9))


def _noise_of(heights: np.ndarray) -> float:
    """The spread of white noise that would bend the surface as much. Walls do not count."""
    bends = np.abs(np.diff(heights, 2, axis=-1))
    known = bends[np.isfinite(bends)]
    return float(np.median(known)) if known.size else 0.0


def is_copy(heights: np.ndarray, other: np.ndarray, noise: float | None = None) -> bool:
    """Two DSMs on the same pixels, one of which may be raised or finely rounded.

    Independent DSMs differ by about their noise, and a copy by far less. `noise` is the spread of
    the first one's error, if LiDAR tells it. Flat ground is alike in any two DSMs.
    """
    differences = heights - other
    shared = np.where(np.isfinite(differences), heights, np.nan)
    difference = spread(differences)
    if difference > _MOST_METRES or np.nanmax(shared) - np.nanmin(shared) < _LEAST_METRES:
        return False
    if noise is None:
        noise = _noise_of(shared)
    return difference <= max(_LEAST_METRES, _SHARE_OF_NOISE * noise)


def _detail(values: np.ndarray, sides: tuple[int, int]) -> np.ndarray:
    return np.abs(local_mean(values, sides[0]) - local_mean(values, sides[1]))


def is_resampled_copy(heights: np.ndarray, other: np.ndarray) -> bool:
    """As `is_copy`, for neighbouring pixels of one grid. It also sees through resampling.

    On the quietest ground a DSM's detail is its own noise, which only a copy shares.
    """
    if is_copy(heights, other):
        return True
    known = np.isfinite(heights - other)
    if known.sum() < _SAMPLED_PIXELS:
        return False
    differences = heights - other - np.median((heights - other)[known])
    both = (heights + other) / 2 - np.median(heights[known])
    for sides, most in _MOST_OWN_DETAIL.items():
        detail = _detail(both, sides)
        busy = local_mean(np.where(known, detail, np.float32(np.nan)), sides[1])
        varies = known & (busy > _LEAST_METRES)
        if varies.sum() < _FEWEST_PIXELS:
            return False
        quiet = varies & (busy <= np.quantile(busy[varies], _QUIET_SHARE))
        if _detail(differences, sides)[quiet].mean() > most * detail[quiet].mean():
            return False
    # Two very exact DSMs share their ground's detail too, but differ by all of their noise.
    noise = max(_noise_of(np.where(quiet, values, np.nan)) for values in (heights, other))
    is_exact = noise < _EXACT_METRES
    return not is_exact or bool(np.median(np.abs(differences[quiet])) < _MOST_OF_NOISE * noise)


# The tags of what `fuse` and `correct` write.
FUSED_TAG = "DELEMERA_FUSION_FORMAT"
CORRECTED_TAG = "DELEMERA_CORRECTION_FORMAT"


def is_derived(path: str) -> bool:
    """Made by delemera from other DSMs, which it would vouch for, and they for it."""
    return has_tag(Path(path), FUSED_TAG, CORRECTED_TAG)
