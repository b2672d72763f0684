"""Each pixel's height, from several DSMs' heights and predicted errors."""

from collections.abc import Sequence

import numpy as np
from rasterio.windows import Window

from delemera.prediction.fusion.pieces import Piece

BANDS = {"height_m": "m", "DSMs with a height": "1", "predicted error of the inputs (m)": "m"}
MOST_AT_A_PIXEL = 32
_FLOOR_METRES = 0.3
# Masked water has a height and no prediction. It counts only where nothing else does.
_UNRATED_METRES = 1e4


def weighted_median(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Along the first axis. A void has no weight. Two values that tie give their mean."""
    order = np.argsort(values, axis=0)
    ranked, below = np.take_along_axis(values, order, 0), np.take_along_axis(weights, order, 0)
    below = below.cumsum(axis=0, dtype=np.float64)
    half = below[-1] / 2
    low, high = (
        np.take_along_axis(ranked, reached.argmax(axis=0)[None], 0)[0]
        for reached in (below >= half, below > half)
    )
    return np.asarray((low + high) / 2)


def fused_heights(heights: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """From (DSM, y, x). A void's error is infinite."""
    return weighted_median(heights, (errors + _FLOOR_METRES) ** -2)


def best_layers(pieces: Sequence[Piece], window: Window) -> tuple[np.ndarray, ...]:
    """Heights and errors of each pixel's best DSMs, as (DSM, y, x), and how many there were."""
    shape = min(max(len(pieces), 1), MOST_AT_A_PIXEL), window.height, window.width
    heights, errors = np.full(shape, np.nan, np.float32), np.full(shape, np.inf, np.float32)
    count = np.zeros(shape[1:], np.float32)
    for number, piece in enumerate(pieces):
        height, error = piece.read(window), piece.read_errors(window)
        if piece.copy_of:
            # It has no vote of its own, and only adds the ground that its original lacks.
            height[np.isfinite(piece.copy_of.read(window))] = np.nan
        error = np.where(np.isnan(height), np.inf, np.nan_to_num(error, nan=_UNRATED_METRES))
        count += np.isfinite(height)
        if number < MOST_AT_A_PIXEL:
            heights[number], errors[number] = height, error
            continue
        is_better = error < errors.max(axis=0)
        worst = errors.argmax(axis=0)[is_better], *np.nonzero(is_better)
        heights[worst], errors[worst] = height[is_better], error[is_better]
    return heights, errors, count


def merged(pieces: Sequence[Piece], window: Window) -> np.ndarray:
    """The fused DSM's `BANDS`."""
    heights, errors, count = best_layers(pieces, window)
    rated = np.where(errors < _UNRATED_METRES, errors, np.nan)
    doubt = weighted_median(rated, np.nan_to_num((rated + _FLOOR_METRES) ** -2))
    return np.stack([fused_heights(heights, errors), count, doubt])
