"""The cell size that a cloud's density can fill."""

import math

import numpy as np

from delemera.geodata.lidar.spill import SQUARE_METRES, Bounds, Spill

_STEP_METRES = 0.05
_LADDER_METRES = (
    0.25, 0.3, 0.35, 0.4, 0.5, 0.6, 0.7, 0.75, 0.8, 1, 1.25, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10, 15,
    20, 25, 30, 40, 50, 75, 100,
)  # fmt: skip
_FILLED = 0.9
_SAMPLE_POINTS, _SAMPLE_PLACES = 50_000, 5


def cell_index(metres: np.ndarray | float, cell: float) -> np.ndarray:
    """A point on a cell's edge belongs to the cell that starts there, despite rounding."""
    return np.floor(np.divide(metres, cell) + 1e-6).astype(np.int64)


def _sample_bounds(spill: Spill) -> list[Bounds]:
    """A few patches of ground, which do not depend on the order of the points."""
    if spill.count <= _SAMPLE_POINTS * _SAMPLE_PLACES:
        return [spill.bounds]
    corners, counts, _ = spill.squares()
    shares = (np.arange(_SAMPLE_PLACES) + 0.5) / _SAMPLE_PLACES
    patches = []
    for square in np.unique(np.searchsorted(np.cumsum(counts), shares * counts.sum())):
        side = SQUARE_METRES * math.ceil(math.sqrt(_SAMPLE_POINTS / counts[square]))
        west, south = corners[square] - SQUARE_METRES * (side // SQUARE_METRES // 2)
        patches.append((west, south, west + side - 1e-6, south + side - 1e-6))
    return patches


def _occupied_steps(spill: Spill) -> tuple[np.ndarray, np.ndarray]:
    """The 5 cm squares that hold a sampled point, which bounds memory at any density."""
    origin = np.array(spill.bounds[:2]) // _STEP_METRES - 1
    keys = np.empty(0, np.int64)
    for bounds in _sample_bounds(spill):
        for points in spill.near(bounds):
            column = cell_index(points["x"], _STEP_METRES) - int(origin[0])
            row = cell_index(points["y"], _STEP_METRES) - int(origin[1])
            keys = _distinct(np.concatenate([keys, column * 2**32 + row]))
    return (keys >> 32) + int(origin[0]), (keys & (2**32 - 1)) + int(origin[1])


def _distinct(keys: np.ndarray) -> np.ndarray:
    keys = np.sort(keys)
    return keys[np.concatenate([[True], keys[1:] != keys[:-1]])]


def _share_with_neighbour(along: np.ndarray, across: np.ndarray) -> float:
    keys = _distinct((across - across.min()) * 2**32 + (along - along.min()))
    return float(np.count_nonzero(np.diff(keys) == 1) / len(keys))


def choose_cell_size(spill: Spill) -> float:
    """The smallest size at which nine in ten filled cells have a filled neighbour each way.

    Counting cells, and not points, ignores lakes, gaps and several returns of one pulse.
    """
    x_steps, y_steps = _occupied_steps(spill)
    filled = []
    for cell in _LADDER_METRES:
        steps = round(cell / _STEP_METRES)
        column, row = x_steps // steps, y_steps // steps
        filled.append(min(_share_with_neighbour(column, row), _share_with_neighbour(row, column)))
        if filled[-1] >= _FILLED:
            return float(cell)
    # In a small cloud, the cells at the edge keep every size below the mark.
    return float(_LADDER_METRES[int(np.argmax(np.array(filled) >= 0.95 * max(filled)))])
