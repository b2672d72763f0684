"""Each pixel's fused height, from several DSMs' heights and predicted errors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from rasterio.windows import Window

from delemera.dataset.derived import local_mean
from delemera.geodata.statistics import weighted_median
from delemera.prediction.coregistration import Piece

MOST_AT_A_PIXEL = 32
_FLOOR_METRES = 0.3
_SAME_SURFACE_METRES = 0.7
_FADE_PIXELS = 16
# Masked water has a height and no prediction. It counts only where nothing else does.
_UNRATED_METRES = 1e4
_CLOUD_METRES = 50.0
_CLOUD_PIXELS = 41


def fused_heights(heights: np.ndarray, errors: np.ndarray, fades: np.ndarray) -> np.ndarray:
    """From (DSM, y, x). A void's error is infinite.

    The weighted median chooses a surface. The heights near it are then averaged, each less towards
    its DSM's edge, so that no step shows where a DSM ends.
    """
    weights = (errors + _FLOOR_METRES) ** -2
    chosen = weighted_median(heights, weights)
    apart = np.nan_to_num(heights - chosen)
    weights = weights * fades * np.exp(-np.square(apart / _SAME_SURFACE_METRES) / 2)
    return np.asarray(chosen + (weights * apart).sum(0) / weights.sum(0).clip(min=1e-12))


def _heights_and_fade(piece: Piece, window: Window) -> tuple[np.ndarray, np.ndarray]:
    """The fade falls from 1 to nearly 0 at the edge of the DSM or of a void."""
    reach = _FADE_PIXELS
    sides = window.width + 2 * reach, window.height + 2 * reach
    heights = piece.read(Window(window.col_off - reach, window.row_off - reach, *sides))
    filled = local_mean(np.isfinite(heights).astype(np.float32), 2 * reach + 1)
    inside = np.s_[reach:-reach, reach:-reach]
    return heights[inside], (2 * filled[inside] - 1).clip(min=0.02)


def best_layers(pieces: Sequence[Piece], window: Window) -> tuple[np.ndarray, np.ndarray]:
    """The heights, errors and fades of each pixel's best DSMs, and how many DSMs it had."""
    depth = min(max(len(pieces), 1), MOST_AT_A_PIXEL)
    layers = np.zeros((3, depth, window.height, window.width), np.float32)
    heights, errors, _ = layers
    heights[:] = np.nan
    errors[:] = np.inf
    count = np.zeros((window.height, window.width), np.float32)
    for number, piece in enumerate(sorted(pieces, key=lambda piece: piece.is_derived)):
        height, fade = _heights_and_fade(piece, window)
        if piece.is_derived:
            height[count > 0] = np.nan
        if piece.copy_of:
            height[np.isfinite(piece.copy_of.read(window))] = np.nan
        error = np.nan_to_num(piece.read_errors(window), nan=_UNRATED_METRES)
        own = np.stack([height, np.where(np.isnan(height), np.inf, error), fade])
        count += np.isfinite(height)
        if number < depth:
            layers[:, number] = own
            continue
        is_better = own[1] < errors.max(axis=0)
        layers[:, errors.argmax(axis=0)[is_better], *np.nonzero(is_better)] = own[:, is_better]
    return layers, count


def made_by_cloud(heights: np.ndarray, fused: np.ndarray) -> np.ndarray:
    """Where one DSM alone has a height, at a level that the others outvote all around it.

    `heights` is (DSM, y, x), as they were given.
    """

    def around(values: np.ndarray, where: np.ndarray) -> np.ndarray:
        total = local_mean(np.where(where, values, 0).astype(np.float32), _CLOUD_PIXELS)
        return np.asarray(total / local_mean(where.astype(np.float32), _CLOUD_PIXELS).clip(1e-4))

    count = np.isfinite(heights).sum(axis=0)
    highest = np.fmax.reduce(heights)
    is_outvoted = (count > 1) & (highest - fused > _CLOUD_METRES)
    halfway = around((highest + fused) / 2, is_outvoted)
    is_under_cloud = around(is_outvoted, count > 1) > 0.25
    return np.asarray((count == 1) & is_under_cloud & (highest > halfway))


@dataclass(frozen=True)
class Merged:
    """Each is (y, x). `errors` is the weighted median of those predicted, and `count` the DSMs."""

    heights: np.ndarray
    count: np.ndarray
    errors: np.ndarray


def merged(pieces: Sequence[Piece], window: Window) -> Merged:
    (heights, errors, fades), count = best_layers(pieces, window)
    rated = np.where(errors < _UNRATED_METRES, errors, np.nan)
    doubt = weighted_median(rated, np.nan_to_num((rated + _FLOOR_METRES) ** -2))
    return Merged(fused_heights(heights, errors, fades), count, doubt)
