"""Inputs that spare a small network from learning its own filters.

They are made from the normalised bands, so they cannot bring back what a normalisation destroyed.
The height lookup is not among them: given it, networks take real towers for blunders.
"""

from collections.abc import Iterable

import numpy as np

HEIGHT_CHANNELS = ("relief", "roughness", "prominence", "valid_nearby")
PAIR_CHANNELS = ("correlation", "contrast")
_NEAR = 5
_AROUND = 15
_WIDE = 31


def _box(values: np.ndarray, size: int) -> np.ndarray:
    import cv2

    summed: np.ndarray = cv2.blur(values, (size, size), borderType=cv2.BORDER_CONSTANT)
    return summed


def local_mean(values: np.ndarray, size: int) -> np.ndarray:
    """Of the known values in a square around each pixel, or 0 if there are none."""
    known = np.isfinite(values)
    weights = _box(known.astype(values.dtype), size)
    means: np.ndarray = _box(np.where(known, values, 0), size) / np.maximum(weights, 1e-6)
    return means


def roughness(heights: np.ndarray) -> np.ndarray:
    return local_mean(np.abs(heights - local_mean(heights, 3)), _NEAR)


def typical_roughness(chips: Iterable[np.ndarray]) -> float | None:
    """The median over these chips' heights, apart from ground that is dead flat."""
    rough = np.concatenate([roughness(heights)[np.isfinite(heights)] for heights in chips])
    return float(np.median(rough[rough > 1e-5])) if (rough > 1e-5).any() else None


def height_channels(heights: np.ndarray, unit: float) -> dict[str, np.ndarray]:
    """`unit` is the training ground's median roughness."""
    channels = (
        np.arcsinh((heights - local_mean(heights, _NEAR)) / unit),
        np.log1p(2 * roughness(heights) / unit),
        np.arcsinh((heights - local_mean(heights, _WIDE)) / (3 * unit)),
        4 * local_mean(np.isfinite(heights).astype(np.float32), _AROUND) - 3,
    )
    return dict(zip(HEIGHT_CHANNELS, channels, strict=True))


def pair_channels(left: np.ndarray, right: np.ndarray) -> dict[str, np.ndarray]:
    """Where the DSM is right the orthos agree, and matching needs contrast."""
    left = left - local_mean(left, _NEAR)
    right = right - local_mean(right, _NEAR)
    first, second, both = (local_mean(v, _NEAR) for v in (left**2, right**2, left * right))
    channels = (
        2 * both / np.sqrt(np.abs(first * second) + 1e-5) - 1,
        np.log(np.abs(first + second) + 1e-3) / 2 + 1,
    )
    return dict(zip(PAIR_CHANNELS, channels, strict=True))
