"""Points sorted into squares of ground on disk, so that a cloud is decoded only once."""

import os
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from delemera.geodata.lidar.points import CHUNK, POINT

SQUARE_METRES = 64.0
_STRAY_METRES = 2000.0
_STRAY_MOST_POINTS, _STRAY_MOST_SHARE = 1000, 0.02
_RUN = np.dtype(
    [("start", "i8"), ("count", "i8")] + [(edge, "f8") for edge in ("x0", "y0", "x1", "y1")]
)

Bounds = tuple[float, float, float, float]


def _square_keys(x: np.ndarray, y: np.ndarray, side: float) -> np.ndarray:
    """One sortable number for each square. Doubles hold it exactly for any place on Earth."""
    keys: np.ndarray = np.floor(x / side) * 2**24 + np.floor(y / side)
    return keys


def _sorting_order(keys: np.ndarray) -> np.ndarray:
    """Points come in long runs within one square, so sorting the runs is far less work."""
    starts = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1]]))
    runs = np.argsort(keys[starts])
    lengths = np.diff(starts, append=len(keys))[runs]
    moves = starts[runs] - (np.cumsum(lengths) - lengths)
    order: np.ndarray = np.repeat(moves, lengths) + np.arange(len(keys))
    return order


class Spill:
    """POINT arrays in metres. Memory holds only an index of the runs in the file."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._written = file, 0
        self._parts = [np.empty(0, _RUN)]

    def add(self, points: np.ndarray) -> None:
        if len(points) == 0:
            return
        keys = _square_keys(points["x"], points["y"], SQUARE_METRES)
        order = _sorting_order(keys)
        points, keys = points.take(order), keys[order]
        starts = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1]]))
        runs = np.empty(len(starts), _RUN)
        runs["start"], runs["count"] = self._written + starts, np.diff(starts, append=len(points))
        for axis in "xy":
            runs[f"{axis}0"] = np.minimum.reduceat(points[axis], starts)
            runs[f"{axis}1"] = np.maximum.reduceat(points[axis], starts)
        self._file.write(points.data)
        self._file.flush()
        self._written += len(points)
        self._parts.append(runs)

    @property
    def _runs(self) -> np.ndarray:
        if len(self._parts) > 1:
            self._parts = [np.concatenate(self._parts)]
        return self._parts[0]

    @property
    def count(self) -> int:
        return int(self._runs["count"].sum())

    @property
    def bounds(self) -> Bounds:
        runs = self._runs
        return runs["x0"].min(), runs["y0"].min(), runs["x1"].max(), runs["y1"].max()

    def squares(self, side: float = SQUARE_METRES) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The occupied squares' corners (n, 2), their point counts, and each run's square."""
        runs = self._runs
        keys = _square_keys(runs["x0"], runs["y0"], side)
        _, first, square_of_run = np.unique(keys, return_index=True, return_inverse=True)
        corners = np.floor(np.column_stack([runs["x0"], runs["y0"]])[first] / side) * side
        return corners, np.bincount(square_of_run, runs["count"]), square_of_run

    def drop_strays(self) -> int:
        """Forget small groups of points that lie kilometres from the rest, and count them."""
        corners, counts, square_of_run = self.squares(8 * SQUARE_METRES)
        pairs = KDTree(corners).query_pairs(_STRAY_METRES, output_type="ndarray")
        links = coo_array((np.ones(len(pairs)), pairs.T), shape=(len(corners),) * 2)
        _, group = connected_components(links, directed=False)
        sizes = np.bincount(group, counts)
        is_stray = sizes <= min(_STRAY_MOST_POINTS, _STRAY_MOST_SHARE * sizes.max())
        self._parts = [self._runs[~is_stray[group[square_of_run]]]]
        return int(sizes[is_stray].sum())

    def near(self, bounds: Bounds) -> Iterator[np.ndarray]:
        """Chunks that hold every point within `bounds`, and some outside. Threads may share it."""
        runs, (west, south, east, north) = self._runs, bounds
        across = (runs["x1"] >= west) & (runs["x0"] <= east)
        runs = runs[across & (runs["y1"] >= south) & (runs["y0"] <= north)]
        pieces, held = [], 0
        for start, count in zip(runs["start"].tolist(), runs["count"].tolist(), strict=True):
            size, offset = count * POINT.itemsize, start * POINT.itemsize
            pieces.append(os.pread(self._file.fileno(), size, offset))
            held += count
            if held >= CHUNK:
                yield np.frombuffer(b"".join(pieces), POINT)
                pieces, held = [], 0
        if pieces:
            yield np.frombuffer(b"".join(pieces), POINT)
