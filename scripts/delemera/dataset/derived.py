"""Inputs that spare a small network from learning its own filters.

They are made from the normalised bands, so they cannot bring back what a normalisation destroyed.
The height lookup is not among them: given it, networks take real towers for blunders.
"""

from collections.abc import Iterable
from functools import partial

import numpy as np

HEIGHT_CHANNELS = ("relief", "roughness", "prominence", "valid_nearby")
PAIR_CHANNELS = ("correlation", "contrast")
_NEAR = 5


def local_mean(values: np.ndarray, size: int) -> np.ndarray:
    """Average the known values in a square around each pixel, or give 0 if there are none."""
    import cv2

    known = np.isfinite(values)
    box = partial(cv2.blur, ksize=(size, size), borderType=cv2.BORDER_CONSTANT)
    weights = box(known.astype(values.dtype))
    return np.asarray(box(np.where(known, values, 0)) / np.maximum(weights, 1e-6))


def roughness(heights: np.ndarray) -> np.ndarray:
    """Measure how far the heights near each pixel lie from their 3 x 3 means, on average."""
    return local_mean(np.abs(heights - local_mean(heights, 3)), _NEAR)


def typical_roughness(chips: Iterable[np.ndarray]) -> float | None:
    """Give the median roughness of these chips' heights, apart from ground that is dead flat."""
    rough = np.concatenate([roughness(heights)[np.isfinite(heights)] for heights in chips])
    return float(np.median(rough[rough > 1e-5])) if (rough > 1e-5).any() else None


def height_channels(heights: np.ndarray, unit: float) -> dict[str, np.ndarray]:
    """Derive the `HEIGHT_CHANNELS`. `unit` is the training ground's median roughness."""
    channels = (
        np.arcsinh((heights - local_mean(heights, _NEAR)) / unit),
        np.log1p(2 * roughness(heights) / unit),
        np.arcsinh((heights - local_mean(heights, 31)) / (3 * unit)),
        4 * local_mean(np.isfinite(heights).astype(np.float32), 15) - 3,
    )
    return dict(zip(HEIGHT_CHANNELS, channels, strict=True))


def pair_channels(left: np.ndarray, right: np.ndarray) -> dict[str, np.ndarray]:
    """Derive the `PAIR_CHANNELS`. Orthos agree where the DSM is right; matching needs contrast."""
    left = left - local_mean(left, _NEAR)
    right = right - local_mean(right, _NEAR)
    first, second, both = (local_mean(v, _NEAR) for v in (left**2, right**2, left * right))
    channels = (
        2 * both / np.sqrt(np.abs(first * second) + 1e-5) - 1,
        np.log(np.abs(first + second) + 1e-3) / 2 + 1,
    )
    return dict(zip(PAIR_CHANNELS, channels, strict=True))
