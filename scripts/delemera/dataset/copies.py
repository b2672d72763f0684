"""Whether two DSMs are one. The audits, `others` and `fuse` all ask here."""

import math

import numpy as np

_LEAST_METRES = 1e-3
_MOST_METRES = 0.1
_SHARE_OF_NOISE = 0.2
_FEWEST_PIXELS = 100
_SAMPLED_PIXELS = 2000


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
