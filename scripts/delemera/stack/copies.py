"""Whether two DSMs are one. The stack, `init` and the audits all ask here."""

import math

import numpy as np

from delemera.geodata.align.resample import smooth

_EXACT_METRES = 1e-3
_FEWEST_PIXELS = 100
_SAMPLED_PIXELS = 2000


def spread(values: np.ndarray) -> float:
    """Find how near their median nine tenths of the values lie. Infinite if few are known."""
    known = values[np.isfinite(values)]
    known = known[:: max(1, known.size // _SAMPLED_PIXELS)]
    if known.size < _FEWEST_PIXELS:
        return math.inf
    return float(np.quantile(np.abs(known - np.median(known)), 0.9))


def detail_of(heights: np.ndarray) -> np.ndarray:
    """Keep the bumps that are a few pixels wide. Resampling leaves those nearly as they are."""
    known = np.isfinite(heights)
    centred = heights - (heights[known][0] if known.any() else 0)
    return np.where(known, smooth(centred, 1) - smooth(centred, 2), np.float32(np.nan))


def _rounding_step(heights: np.ndarray) -> float:
    """The step between stored heights, which is nearly 0 if they were not rounded."""
    gaps = np.diff(np.unique(heights))
    return float(np.quantile(gaps, 0.1)) if len(gaps) > 1 else 0.0


def _is_rounded_copy(heights: np.ndarray, other: np.ndarray) -> bool:
    low, high = np.quantile(heights - other, [0.01, 0.99])
    return bool(high - low <= max(map(_rounding_step, (heights, other))) + 2 * _EXACT_METRES)


def _is_resampled_copy(
    heights: np.ndarray, other: np.ndarray, most_share: float = 0.5, least_growth: float = 0.7
) -> bool:
    """Resampling changes a small share of the detail, so the change grows with the detail.

    Two stereo DSMs differ by more than all of their detail. Two exact DSMs of a forest share most
    of theirs, but differ by the same noise on smooth ground as on rough.
    """
    ours, theirs = detail_of(heights), detail_of(other)
    sizes = [smooth(np.abs(values), 3) for values in ((ours + theirs) / 2, ours - theirs)]
    varies = np.isfinite(ours + theirs) & (sizes[0] > _EXACT_METRES)
    if varies.sum() < _SAMPLED_PIXELS:
        return False
    detail, change = (np.log(size[varies] + _EXACT_METRES / 10) for size in sizes)
    if np.median(change) < math.log(_EXACT_METRES):
        return True
    is_quiet = detail <= np.quantile(detail, 0.2)
    share = math.exp((change - detail)[is_quiet].mean())
    return share < most_share and bool(np.polyfit(detail, change, 1)[0] > least_growth)


def is_copy(heights: np.ndarray, other: np.ndarray) -> bool:
    """Tell whether one of two DSMs on the same pixels is the other, raised, rounded or resampled.

    Flat ground is alike in any two DSMs, and proves nothing.
    """
    shared = np.isfinite(heights - other)
    if shared.sum() < _FEWEST_PIXELS or np.ptp(heights[shared]) < _EXACT_METRES:
        return False
    if _is_rounded_copy(heights[shared], other[shared]):
        return True
    return _is_resampled_copy(*np.where(shared, [heights, other], np.float32(np.nan)))
