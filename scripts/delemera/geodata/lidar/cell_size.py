"""A cloud's cells: the size that its density can fill, or the lattice that its points lie on."""

import math
from dataclasses import dataclass

import numpy as np

from delemera.geodata.lidar.spill import SQUARE_METRES, Bounds, Spill

_STEP_METRES = 0.05
_LADDER_METRES = (
    *(0.25, 0.3, 0.35, 0.4, 0.5, 0.6, 0.7, 0.75, 0.8, 1, 1.25, 1.5, 2, 2.5, 3, 4, 5, 6, 8),
    *(10, 15, 20, 25, 30, 40, 50, 75, 100),
)
_FILLED = 0.9
_SAMPLE_POINTS = 50_000
_SAMPLE_PLACES = 5
# Text rounds its coordinates, so a point this share of a step from a node is on it.
_NEAR_NODE = 0.1
_ON_LATTICE = 0.9


@dataclass(frozen=True)
class Axis:
    """Cells along x or y: `size` metres each, with an edge at `origin`."""

    size: float
    origin: float = 0.0

    def index(self, metres: np.ndarray) -> np.ndarray:
        """Give each coordinate's cell. One on an edge is in the cell that starts there."""
        cells = metres * (1 / self.size)
        cells += 1e-6 - self.origin / self.size
        index: np.ndarray = np.floor(cells, out=cells).astype(np.int64)
        return index

    def edge(self, index: int) -> float:
        """Give the coordinate, in metres, at which a cell starts."""
        return self.origin + index * self.size


Cells = tuple[Axis, Axis]


def _sample_bounds(spill: Spill) -> list[Bounds]:
    """Choose a few patches of ground, in a way that does not depend on the points' order."""
    if spill.count <= _SAMPLE_POINTS * _SAMPLE_PLACES:
        west, south, east, north = spill.bounds
        return [(west - 1, south - 1, east + 1, north + 1)]
    corners, counts, _ = spill.squares()
    shares = (np.arange(_SAMPLE_PLACES) + 0.5) / _SAMPLE_PLACES
    patches = []
    for square in np.unique(np.searchsorted(np.cumsum(counts), shares * counts.sum())):
        squares = math.ceil(math.sqrt(_SAMPLE_POINTS / counts[square]))
        west, south = corners[square] - SQUARE_METRES * (squares // 2) - 1e-4
        side = SQUARE_METRES * squares
        patches.append((west, south, west + side, south + side))
    return patches


def _occupied_steps(spill: Spill) -> tuple[np.ndarray, np.ndarray]:
    """Find the 5 cm squares that hold a sampled point. This bounds memory at any density."""
    origin = np.array(spill.bounds[:2]) // _STEP_METRES - 1
    steps = Axis(_STEP_METRES)
    keys = np.empty(0, np.int64)
    for bounds in _sample_bounds(spill):
        for points in spill.near(bounds):
            column = steps.index(points.x) - int(origin[0])
            row = steps.index(points.y) - int(origin[1])
            keys = _distinct(np.concatenate([keys, column * 2**32 + row]))
    return (keys >> 32) + int(origin[0]), (keys & (2**32 - 1)) + int(origin[1])


def _distinct(keys: np.ndarray) -> np.ndarray:
    """Sort the keys and drop repeats, ten times faster than `np.unique`."""
    keys = np.sort(keys)
    return keys[np.concatenate([[True], keys[1:] != keys[:-1]])]


def _occupied(along: np.ndarray, across: np.ndarray) -> np.ndarray:
    return _distinct((across - across.min()) * 2**32 + (along - along.min()))


def _share_with_neighbour(column: np.ndarray, row: np.ndarray) -> float:
    """Give the share of filled cells whose next cell is filled, in the worse direction."""
    both_ways = (_occupied(column, row), _occupied(row, column))
    return min(float(np.count_nonzero(np.diff(keys) == 1) / len(keys)) for keys in both_ways)


def is_dense(x: np.ndarray, y: np.ndarray, spacing: float) -> bool:
    """Tell whether points, in metres, cover their ground at under this spacing.

    Then most of a filled cell's neighbours are filled too, at some size of cell. Along a laser
    track only two of the eight are, and around a check point none.
    """
    around = [across * 2**32 + along for across in (-1, 0, 1) for along in (-1, 0, 1)]
    for cell in 0.8 * spacing / 2.0 ** np.arange(6):
        keys = _occupied(Axis(cell).index(x), Axis(cell).index(y))
        sample = keys[:: max(1, len(keys) // 2000)]
        nearby = sample[:, None] + np.array(around)
        if (keys.take(keys.searchsorted(nearby), mode="clip") == nearby).mean() > 0.6:
            return True
    return False


def _size_by_density(spill: Spill) -> float:
    """Find the smallest size at which nine in ten filled cells have a filled neighbour each way.

    Counting cells, and not points, ignores lakes, gaps and several returns of one pulse.
    """
    x_steps, y_steps = _occupied_steps(spill)
    filled = []
    for cell in _LADDER_METRES:
        steps = round(cell / _STEP_METRES)
        filled.append(_share_with_neighbour(x_steps // steps, y_steps // steps))
        if filled[-1] >= _FILLED:
            return float(cell)
    # In a small cloud, the cells at the edge keep every size below the mark.
    return float(_LADDER_METRES[int(np.argmax(np.array(filled) >= 0.95 * max(filled)))])


def _nodes(values: np.ndarray, node: float, step: float) -> tuple[np.ndarray, np.ndarray]:
    """Give each value's nearest node, and whether it lies on it."""
    steps = (values - node) / step
    return np.round(steps), np.abs(steps - np.round(steps)) < _NEAR_NODE


def _lattice_axis(patch: np.ndarray, site: np.ndarray, finest_metres: float = 0.02) -> Axis | None:
    """Fit cells to evenly spaced values. The patch gives the step, and the site refines it."""
    distinct, counts = np.unique(patch.round(4), return_counts=True)
    common = distinct[counts >= np.median(counts) / 2]
    if len(common) < 3 or (step := float(np.median(np.diff(common)))) < finest_metres:
        return None
    node = float(common[len(common) // 2])
    values = np.union1d(common, site)
    reach = 2 * step
    while reach < 4 * np.ptp(values):
        numbers, is_on = _nodes(values, node, step)
        near = is_on & (np.abs(values - node) <= reach)
        if near.any() and np.ptp(numbers[near]):
            step, offset = np.polyfit(numbers[near], values[near] - node, 1)
            node += offset
        reach *= 2
    if abs(round(step, 3) - step) * np.ptp(values) < 0.01 * step**2:
        step = round(step, 3)
    if min(_nodes(sample, node, step)[1].mean() for sample in (patch, site)) < _ON_LATTICE:
        return None
    return Axis(float(step), round(float(node - step / 2) % step, 5))


def find_lattice(x: np.ndarray, y: np.ndarray, site: tuple[np.ndarray, np.ndarray]) -> Cells | None:
    """Find the cells that points, in metres, are the centres of, if they were once a raster."""
    across = _lattice_axis(x, site[0])
    down = _lattice_axis(y, site[1]) if across else None
    if not (across and down):
        return None
    column = across.index(x)
    row = down.index(y)
    # Any cloud lies on the lattice of its own rounding, but leaves it sparse or crowds its nodes.
    is_one_a_node = len(_occupied(column, row)) > 0.9 * len(x)
    is_full = _share_with_neighbour(column, row) >= (0.5 if is_one_a_node else _FILLED)
    return (across, down) if is_full else None


def choose_cells(spill: Spill, size: float | None) -> Cells:
    """Choose a site's cells: those of its points' lattice, or by `size` or else by density.

    Without a lattice, cells lie on multiples of their size, so tiling cannot move them.
    """
    patches = _sample_bounds(spill)
    sample = max(spill.near(patches[len(patches) // 2]), key=len)
    lattice = find_lattice(sample.x, sample.y, (spill.edges("x"), spill.edges("y")))
    if lattice:
        across, down = lattice
        return (Axis(size, across.origin), Axis(size, down.origin)) if size else lattice
    axis = Axis(size or _size_by_density(spill))
    return axis, axis
