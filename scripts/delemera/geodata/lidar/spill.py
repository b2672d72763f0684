"""Points sorted into squares of ground on disk, so that a cloud is decoded only once.

A point takes nine bytes: its place in its square in millimetres, its height and its class.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from delemera.geodata.lidar.points import Points

SQUARE_METRES = 2**16 / 1000
_STRAY_METRES = 2000.0
_STRAY_MOST_POINTS = 1000
_STRAY_MOST_SHARE = 0.02
_STORED = np.dtype([("x", "u2"), ("y", "u2"), ("z", "f4")])
# The points of one chunk in one square: where they are stored, and their bounds in millimetres.
RUN = np.dtype(
    [("file", "i4"), ("count", "i4")]
    + [(name, "i8") for name in ("start", "classes_start", "x0", "y0", "x1", "y1")]
)

Bounds = tuple[float, float, float, float]


def _millimetres(metres: np.ndarray) -> np.ndarray:
    """Round down, so that no point changes its cell. The small margin absorbs float error."""
    scaled = metres * 1000
    scaled += 1e-3
    whole: np.ndarray = np.floor(scaled, out=scaled).astype(np.int64)
    return whole


def _square_keys(x: np.ndarray, y: np.ndarray, bits: int = 16) -> np.ndarray:
    """Give each square of 2**bits millimetres one sortable number."""
    keys: np.ndarray = x >> bits
    keys <<= 24
    keys += y >> bits
    return keys


def _starts(keys: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1]]))


def _sorted_by_square(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the order that sorts the keys, and where each square starts in it.

    Points come in long stretches within one square, so sorting the stretches is far less work.
    """
    starts = _starts(keys)
    stretches = np.argsort(keys[starts])
    lengths = np.diff(starts, append=len(keys))[stretches]
    sorted_starts = np.cumsum(lengths) - lengths
    order = np.repeat(starts[stretches] - sorted_starts, lengths)
    order += np.arange(len(keys))
    return order, sorted_starts[_starts(keys[starts[stretches]])]


def spill_points(points: Points, folder: Path) -> np.ndarray:
    """Append points in metres to this process's own file, and return their runs."""
    x = _millimetres(points.x)
    y = _millimetres(points.y)
    order, starts = _sorted_by_square(_square_keys(x, y))
    stored = np.empty(len(points), _STORED)
    stored["x"] = x
    stored["y"] = y
    stored["z"] = points.z
    stored = stored.view(np.uint64).take(order).view(_STORED)
    runs = np.empty(len(starts), RUN)
    runs["file"] = os.getpid()
    runs["count"] = np.diff(starts, append=len(points))
    for axis, whole in (("x", x), ("y", y)):
        corners = whole[order[starts]] >> 16 << 16
        within = stored[axis].copy()
        runs[f"{axis}0"] = corners + np.minimum.reduceat(within, starts)
        runs[f"{axis}1"] = corners + np.maximum.reduceat(within, starts)
    with (folder / f"{os.getpid()}.points").open("ab") as file:
        runs["start"] = file.tell() + starts * _STORED.itemsize
        file.write(stored.data)
        runs["classes_start"] = file.tell() + starts
        file.write(points.classes.take(order).data)
    return runs


class Spill:
    """A site's spilled points. Memory holds only an index of the runs in the files."""

    def __init__(self, runs: np.ndarray, descriptors: dict[int, int]) -> None:
        self._runs = runs
        self._descriptors = descriptors

    @property
    def count(self) -> int:
        return int(self._runs["count"].sum(dtype=np.int64))

    def edges(self, axis: str) -> np.ndarray:
        """Give each run's extremes along `x` or `y`, in metres: a sample that spans the site."""
        return np.concatenate([self._runs[f"{axis}0"], self._runs[f"{axis}1"]]) / 1000

    @property
    def bounds(self) -> Bounds:
        """West, south, east and north, in metres."""
        x = self.edges("x")
        y = self.edges("y")
        return x.min(), y.min(), x.max(), y.max()

    def squares(self, doublings: int = 0) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Give the occupied squares' corners (n, 2), their point counts, and each run's square."""
        runs = self._runs
        bits = 16 + doublings
        keys = _square_keys(runs["x0"], runs["y0"], bits)
        _, first, square_of_run = np.unique(keys, return_index=True, return_inverse=True)
        corners = np.column_stack([runs["x0"], runs["y0"]])[first] >> bits << bits
        return corners / 1000, np.bincount(square_of_run, runs["count"]), square_of_run

    def drop_strays(self) -> int:
        """Forget small groups of points that lie kilometres from the rest, and count them."""
        corners, counts, square_of_run = self.squares(doublings=3)
        if counts.min() > _STRAY_MOST_POINTS or np.hypot(*np.ptp(corners, axis=0)) < _STRAY_METRES:
            return 0
        # These take longer to import than a small site takes to grid.
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components
        from scipy.spatial import KDTree

        pairs = KDTree(corners).query_pairs(_STRAY_METRES, output_type="ndarray")
        links = coo_array((np.ones(len(pairs)), pairs.T), shape=(len(corners),) * 2)
        _, group = connected_components(links, directed=False)
        sizes = np.bincount(group, counts)
        is_stray = sizes <= min(_STRAY_MOST_POINTS, _STRAY_MOST_SHARE * sizes.max())
        self._runs = self._runs[~is_stray[group[square_of_run]]]
        return int(sizes[is_stray].sum())

    def _read(self, runs: np.ndarray) -> Points:
        places = []
        classes = []
        for file, count, start, classes_start, *_ in runs.tolist():
            places.append(os.pread(self._descriptors[file], count * _STORED.itemsize, start))
            classes.append(os.pread(self._descriptors[file], count, classes_start))
        stored = np.frombuffer(b"".join(places), _STORED)
        x, y = (np.repeat((runs[edge] >> 16 << 16) / 1000, runs["count"]) for edge in ("x0", "y0"))
        x += stored["x"] * 0.001
        y += stored["y"] * 0.001
        return Points(x, y, stored["z"], np.frombuffer(b"".join(classes), np.uint8))

    def near(self, bounds: Bounds, batch_points: int = 100_000) -> Iterator[Points]:
        """Yield batches of all points within `bounds`, and some more. Threads may share this."""
        runs = self._runs
        west, south, east, north = np.multiply(bounds, 1000)
        across = (runs["x1"] >= west) & (runs["x0"] <= east)
        runs = runs[across & (runs["y1"] >= south) & (runs["y0"] <= north)]
        if len(runs):
            batches = np.cumsum(runs["count"], dtype=np.int64) // batch_points
            yield from map(self._read, np.split(runs, _starts(batches)[1:]))


@contextmanager
def open_spill(runs: np.ndarray, folder: Path) -> Iterator[Spill]:
    """Open the files in `folder` that these runs lie in."""
    with ExitStack() as stack:
        files = {
            number: stack.enter_context((folder / f"{number}.points").open("rb")).fileno()
            for number in np.unique(runs["file"]).tolist()
        }
        yield Spill(runs, files)
