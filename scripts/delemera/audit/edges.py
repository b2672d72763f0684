"""How far apart two pictures of one ground lie, by the directions of their edges.

A roof is brighter or darker than its street, and always higher. Only the direction of its edge is
the same in an ortho and in a DSM, so directions are compared, and neither sign nor strength.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage, signal

_BLUR_CELLS = 0.7
_STEEP_SLOPE = 0.5


@dataclass(frozen=True)
class Offset:
    """Cells that one picture lies east and north of the other.

    `strength` is the best correlation, in standard deviations of those at all shifts.
    `strength_in_place` is the same for no shift.
    """

    east: float
    north: float
    strength: float
    strength_in_place: float

    @property
    def cells(self) -> float:
        return math.hypot(self.east, self.north)


def _gradients(values: np.ndarray) -> np.ndarray:
    known = np.isfinite(values)
    weights = ndimage.gaussian_filter(known.astype(np.float32), _BLUR_CELLS)
    sums = ndimage.gaussian_filter(np.where(known, values, 0).astype(np.float64), _BLUR_CELLS)
    south, east = np.gradient(sums / np.where(weights > 0.3, weights, np.nan))
    gradients: np.ndarray = east + 1j * south
    return gradients


def _directions(gradients: np.ndarray, strong: float) -> np.ndarray:
    """Squaring doubles the angle, so that opposite gradients agree. Voids become 0."""
    known = np.isfinite(gradients)
    directions = np.zeros(gradients.shape, np.complex64)
    if known.any() and strong > 0:
        found = gradients[known] ** 2 / (np.abs(gradients[known]) ** 2 + strong**2)
        directions[known] = found - found.mean()
    return directions


def height_edges(heights: np.ndarray, step: float) -> np.ndarray:
    return _directions(_gradients(heights), _STEEP_SLOPE * step)


def image_edges(grey: np.ndarray) -> np.ndarray:
    gradients = _gradients(grey)
    sizes = np.abs(gradients[np.isfinite(gradients)])
    return _directions(gradients, float(np.median(sizes[sizes > 0])) if sizes.any() else 0.0)


def _fraction(before: float, peak: float, after: float) -> float:
    """Where the parabola through three values is highest."""
    bend = before - 2 * peak + after
    return 0.5 * (before - after) / bend if bend < 0 else 0.0


def find_offset(edges: np.ndarray, reference: np.ndarray, reach: int) -> Offset:
    scores = signal.correlate(np.pad(edges, reach), reference, "valid", "fft").real
    deviation = 1.4826 * float(np.median(np.abs(scores - np.median(scores))))
    if not deviation > 0:
        return Offset(0.0, 0.0, 0.0, 0.0)
    scores = np.pad((scores - np.median(scores)) / deviation, 1, mode="edge")
    inner = scores[1:-1, 1:-1]
    row, column = (int(n) + 1 for n in np.unravel_index(inner.argmax(), inner.shape))
    south = row - 1 - reach + _fraction(*scores[row - 1 : row + 2, column])
    east = column - 1 - reach + _fraction(*scores[row, column - 1 : column + 2])
    return Offset(float(east), float(-south), float(inner.max()), float(inner[reach, reach]))
