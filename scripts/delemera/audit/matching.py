"""Where, within a wide reach, a DSM's relief matches the truth's, whatever their units."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, signal

_DETAIL_CELLS, _TREND_CELLS = 1.0, 8.0


@dataclass(frozen=True)
class Match:
    """The best place for the DSM's corner in the wide truth, its correlation, and a rival's."""

    row: int
    column: int
    correlation: float
    rival: float
    unmoved: float


def smoothed(values: np.ndarray, sigma: float) -> np.ndarray:
    known = np.isfinite(values)
    weights = ndimage.gaussian_filter(known.astype(np.float32), sigma)
    sums = ndimage.gaussian_filter(np.nan_to_num(values), sigma)
    return np.where(known, sums / np.maximum(weights, 1e-6), np.nan)


def _relief(heights: np.ndarray) -> np.ndarray:
    """Buildings and trees without the terrain. Ranks keep blunders from deciding."""
    known = np.sort(heights[np.isfinite(heights)])
    ranks = np.where(np.isfinite(heights), np.searchsorted(known, heights), np.nan)
    relief: np.ndarray = smoothed(ranks, _DETAIL_CELLS) - smoothed(ranks, _TREND_CELLS)
    return relief


def find_match(dsm: np.ndarray, wide_truth: np.ndarray) -> Match:
    """Masked normalised cross-correlation, discounted where less ground overlaps."""
    small, wide = _relief(dsm), _relief(wide_truth)
    in_small, in_wide = np.isfinite(small).astype(float), np.isfinite(wide).astype(float)
    small, wide = np.nan_to_num(small), np.nan_to_num(wide)
    product, small_energy, wide_energy, overlap = (
        signal.correlate(first, second, "valid", "fft").clip(low)
        for first, second, low in (
            (wide, small, -np.inf), (in_wide, small**2, 1), (wide**2, in_small, 1),
            (in_wide, in_small, 1),
        )
    )  # fmt: skip
    scores = product / np.sqrt(small_energy * wide_energy) * np.sqrt(overlap / overlap.max())
    row, column = divmod(int(scores.argmax()), scores.shape[1])
    rows, columns = np.indices(scores.shape)
    rival = scores[np.hypot(rows - row, columns - column) > _TREND_CELLS].max()
    unmoved = scores[len(scores) // 2, len(scores) // 2]
    return Match(row, column, float(scores[row, column]), float(rival), float(unmoved))
