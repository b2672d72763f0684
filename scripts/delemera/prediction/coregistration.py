"""DSMs read on one grid and registered to each other, with no LiDAR."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from rasterio.windows import Window

from delemera.core.errors import InputError
from delemera.dataset.companions import registered, windows_over
from delemera.dataset.copies import is_copy
from delemera.dataset.derived import known_median
from delemera.geodata.align.arrays import Offset
from delemera.geodata.align.resample import Resampler
from delemera.geodata.crs.ground import convert, metres_per_unit, near_in_longitude, pixel_metres
from delemera.geodata.crs.scene_grid import scene_grid
from delemera.geodata.raster.geotiff import open_raster
from delemera.geodata.raster.grid import Grid, apply, require_size_within_limits
from delemera.geodata.raster.warp import warp

_SAME_SIZE = 1.02
# In pixels: a footprint that ends on a pixel's edge must not gain a column by rounding.
_SLACK = 1e-3
_LEAST_FILLED_SHARE = 0.02


def box_on(grid: Grid, other: Grid) -> np.ndarray:
    """The left, top, right and bottom of `other`, in whole pixels of `grid`."""
    x, y = convert(other.crs, grid.crs, *near_in_longitude(other, grid).outline())
    with np.errstate(invalid="ignore"):
        places = np.array(apply(~grid.transform, x, y))
    return np.append(np.floor(places.min(axis=1) + _SLACK), np.ceil(places.max(axis=1) - _SLACK))


def fused_grid(table: Path, grids: Sequence[Grid]) -> Grid:
    """The finest DSM's pixels, carried on over them all. Of equals, it takes the first's."""
    sizes = [math.prod(pixel_metres(grid)) for grid in grids]
    finest = next(g for g, size in zip(grids, sizes, strict=True) if size < _SAME_SIZE * min(sizes))
    lattice = finest if finest.is_north_up else scene_grid(str(table), finest, None)
    boxes = np.array([box_on(lattice, grid) for grid in grids])
    corner = boxes[:, :2].min(axis=0)
    far_corner = boxes[:, 2:].max(axis=0)
    remedy = "List only the DSMs of one place, and check `dsm_crs`."
    if not np.isfinite(boxes).all() or (
        np.prod(boxes[:, 2:] - boxes[:, :2], axis=1).sum()
        < _LEAST_FILLED_SHARE * np.prod(far_corner - corner)
    ):
        raise InputError(table, "its DSMs lie far apart, and do not overlap", remedy)
    left, top, width, height = (int(number) for number in (*corner, *(far_corner - corner)))
    require_size_within_limits(table, width, height, remedy)
    return lattice.part(Window(left, top, width, height))


@dataclass(frozen=True)
class Piece:
    """One DSM. `offset` is where it lies from the fused DSM, and `box` where it lay as given.

    Its rasters are opened for each read, since there may be more DSMs than a process may open.
    """

    id: str
    heights: Path
    errors: Path
    grid: Grid
    box: np.ndarray
    offset: Offset
    copy_of: "Piece | None" = None

    def _ground(self, window: Window) -> Grid:
        east, north = metres_per_unit(self.grid.crs, *self.grid.centre)
        return self.grid.part(window).moved(self.offset.dx / east, self.offset.dy / north)

    @property
    def moved_box(self) -> np.ndarray:
        width, height = pixel_metres(self.grid)
        moved: np.ndarray = self.box + 2 * [-self.offset.dx / width, self.offset.dy / height]
        return moved

    def read(self, window: Window) -> np.ndarray:
        with open_raster(self.heights) as raster:
            heights = Resampler(raster).interpolated(self._ground(window))
        return heights - np.float32(self.offset.dz)

    def read_errors(self, window: Window) -> np.ndarray:
        with open_raster(self.errors) as raster:
            return warp(raster, self._ground(window))


def shared_areas(boxes: np.ndarray, box: np.ndarray) -> np.ndarray:
    sides = np.minimum(boxes[:, 2:], box[2:]) - np.maximum(boxes[:, :2], box[:2])
    areas: np.ndarray = np.prod(np.maximum(sides, 0), axis=1)
    return areas


def box_of(window: Window) -> np.ndarray:
    left = window.col_off
    top = window.row_off
    return np.array([left, top, left + window.width, top + window.height])


_REFERENCES = 5
_PROBES = 16
_COMPARED_SIDE = 128
_COMPARED_PIECES = 8


@dataclass(frozen=True)
class _Consensus:
    """The median of a few registered DSMs, which has fewer blunders than any of them."""

    pieces: list[Piece]
    boxes: np.ndarray
    grid: Grid

    def read(self, window: Window) -> np.ndarray:
        areas = shared_areas(self.boxes, box_of(window))
        # Those that cover much of the window, in the order in which they were placed.
        chosen = np.flatnonzero(areas >= areas.max() / 2)[:_REFERENCES]
        return known_median(np.stack([self.pieces[index].read(window) for index in chosen]))


def _offset(piece: Piece, group: list[Piece], boxes: np.ndarray) -> Offset | None:
    """Measured where it shares most ground with one of the group."""
    nearest = boxes[np.argmax(shared_areas(boxes, piece.box))]
    corners = np.maximum(nearest, piece.box)[:2], np.minimum(nearest, piece.box)[2:]
    columns, rows = np.meshgrid(*np.linspace(*corners, _PROBES).T)
    windows = windows_over(piece.grid, columns.ravel(), rows.ravel())
    companion = registered(piece.id, piece, _Consensus(group, boxes, piece.grid), windows)
    return companion.offset if companion else None


def _grown(waiting: list[Piece], advance: Callable[[], object]) -> list[Piece]:
    """The first that waits, and all that a chain of overlaps ties to it. They leave `waiting`."""
    group = [waiting.pop(0)]
    neighbours_tried = dict[str, int]()
    boxes = group[0].box[None]
    size = 0
    advance()
    while size < len(group):
        size = len(group)
        left = []
        for piece in waiting:
            neighbours = int(np.count_nonzero(shared_areas(boxes, piece.box)))
            offset = None
            if neighbours > neighbours_tried.get(piece.id, 0):
                neighbours_tried[piece.id] = neighbours
                offset = _offset(piece, group, boxes)
            if offset is None:
                left.append(piece)
                continue
            group.append(replace(piece, offset=offset))
            boxes = np.vstack([boxes, piece.box])
            advance()
        waiting[:] = left
    return group


def _middle(values: Sequence[float]) -> float:
    """The median. Of two it is the earlier one, since their mean may lie between two datums."""
    order = np.argsort(values, kind="stable")
    return values[min(order[(len(values) - 1) // 2], order[len(values) // 2])]


def _centred(group: list[Piece]) -> list[Piece]:
    """Each DSM's position has an error of its own, so their median is nearer the truth."""
    measured = [piece.offset for piece in group if piece.offset.determined]
    dx = _middle([offset.dx for offset in measured])
    dy = _middle([offset.dy for offset in measured])
    dz = _middle([piece.offset.dz for piece in group])

    def moved(old: Offset) -> Offset:
        return Offset(old.dx - dx, old.dy - dy, old.dz - dz, old.determined)

    return [replace(piece, offset=moved(piece.offset)) for piece in group]


def _repeats(piece: Piece, other: Piece) -> bool:
    corner = np.maximum(piece.moved_box, other.moved_box)[:2]
    far_corner = np.minimum(piece.moved_box, other.moved_box)[2:]
    width, height = np.minimum(far_corner - corner, _COMPARED_SIDE).astype(int).tolist()
    if min(width, height) <= 0:
        return False
    left, top = ((corner + far_corner - [width, height]) // 2).astype(int).tolist()
    window = Window(left, top, width, height)
    return is_copy(piece.read(window), other.read(window))


def _with_copies_marked(group: list[Piece]) -> list[Piece]:
    """A copy is rated as its original is, so only those just before it in rank are compared."""
    marked: list[Piece] = []
    for piece in group:
        originals = [other for other in marked if other.copy_of is None][-_COMPARED_PIECES:]
        original = next((other for other in originals if _repeats(piece, other)), None)
        marked.append(replace(piece, copy_of=original))
    return marked


def register_pieces(pieces: list[Piece], advance: Callable[[], object]) -> list[list[Piece]]:
    """Takes them unmoved and the best first. Returns groups that share no ground."""
    waiting = list(pieces)
    groups = []
    while waiting:
        groups.append(_with_copies_marked(_centred(_grown(waiting, advance))))
    return groups
