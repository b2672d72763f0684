"""Other DSMs of a scene's ground: chosen, registered to it without LiDAR, and read on its grid."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice, pairwise, product
from typing import Protocol

import numpy as np
from rasterio import DatasetReader
from rasterio.windows import Window

from delemera.core.records import digest
from delemera.dataset.bands import Bands
from delemera.dataset.copies import is_derived, is_resampled_copy
from delemera.dataset.others import summary
from delemera.geodata.align.arrays import Offset, register
from delemera.geodata.align.levels import Ties, plane_of
from delemera.geodata.align.resample import block_means
from delemera.geodata.crs.ground import convert, near_in_longitude, pixel_metres
from delemera.geodata.raster.geotiff import read_padded
from delemera.geodata.raster.grid import Grid, apply
from delemera.geodata.raster.warp import Layer

# Enough for one place; the most that are kept where they cover different parts; the most tried.
ENOUGH = 16
MOST_KEPT = 32
_MOST_TRIED = 48
_PROBES = 32
_LEAST_NEW_SHARE = 0.25
_TILE_SIDE = 768
# Of an overlap's tiles: the most that are read, that give ties, and that are searched for a shift.
_TILES_READ = 32
_TILES_TIED = 6
_TILES_SEARCHED = 3
_TIE_SIDE = 24
_FEWEST_SHARED_PIXELS = 48
# With no relief in common, only ground this quiet shows that a level is no cloud's.
_QUIET_METRES = 0.3
_COMPARED_SIDE = 128
_REACH_METRES = 30.0
_MOST_PIXELS_READ = 2**22
_STRIP_PIXELS = 2**18


@dataclass(frozen=True)
class StoredHeights:
    """The heights of a raster that a stage wrote."""

    raster: DatasetReader
    grid: Grid

    def read(self, window: Window) -> np.ndarray:
        return read_padded(self.raster, window)


@dataclass(frozen=True)
class Candidate:
    """A DSM that may be a companion. It is opened only if it is tried.

    `file` is the user's own, which may be one that delemera derived from the others.
    """

    name: str
    grid: Grid
    open: Callable[[], AbstractContextManager[Layer]]
    file: str = ""


def _places_on(
    other: Grid, grid: Grid, columns: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The columns and rows of `other` at these places on `grid`, and whether they lie inside."""
    x, y = apply(grid.transform, columns, rows)
    if other.crs != grid.crs:
        x, y = convert(grid.crs, other.crs, x, y)
    with np.errstate(invalid="ignore"):
        columns, rows = np.floor(apply(~near_in_longitude(other, grid).transform, x, y))
    inside = (columns >= 0) & (columns < other.width) & (rows >= 0) & (rows < other.height)
    return columns, rows, inside


def _nearest_heights(layer: Layer, grid: Grid, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The nearest pixel keeps walls sharp, and voids their size."""
    heights = np.full(columns.shape, np.nan, np.float32)
    at_columns, at_rows, inside = _places_on(layer.grid, grid, columns, rows)
    if not inside.any():
        return heights
    at_columns = at_columns[inside].astype(int)
    at_rows = at_rows[inside].astype(int)
    left = int(at_columns.min())
    top = int(at_rows.min())
    window = Window(left, top, int(at_columns.max()) + 1 - left, int(at_rows.max()) + 1 - top)
    if window.width * window.height > _MOST_PIXELS_READ:
        axis = int(np.argmax(columns.shape))
        halves = zip(np.array_split(columns, 2, axis), np.array_split(rows, 2, axis), strict=True)
        return np.concatenate([_nearest_heights(layer, grid, *half) for half in halves], axis)
    heights[inside] = layer.read(window)[at_rows - top, at_columns - left]
    return heights


@dataclass(frozen=True)
class Companion:
    """`offset` is where it lies from the scene, along the scene's `grid` and about its centre."""

    name: str
    layer: Layer
    grid: Grid
    pixel: tuple[float, float]
    offset: Offset

    def read(self, window: Window) -> np.ndarray:
        """Its heights on a window of the scene, at the scene's level."""
        width, height = self.pixel
        across = np.arange(window.width) + window.col_off + 0.5
        down = np.arange(window.height) + window.row_off + 0.5
        columns, rows = np.meshgrid(across + self.offset.dx / width, down - self.offset.dy / height)
        east = (across - self.grid.width / 2) * width
        north = (self.grid.height / 2 - down[:, None]) * height
        rise = self.offset.rise(east, north)
        return np.asarray(_nearest_heights(self.layer, self.grid, columns, rows) - rise)


@dataclass
class Companions:
    """`copies` are the scene itself or repeat a companion, and `apart` share no heights with it."""

    kept: list[Companion] = field(default_factory=list)
    copies: list[str] = field(default_factory=list)
    apart: list[str] = field(default_factory=list)

    def read(self, window: Window) -> np.ndarray:
        """(companion, y, x)."""
        heights = np.empty((len(self.kept), window.height, window.width), np.float32)
        for number, companion in enumerate(self.kept):
            heights[number] = companion.read(window)
        return heights

    def summary_of(self, heights: np.ndarray, window: Window) -> Bands:
        """Strip by strip, since the companions of a large window would not all fit in memory."""
        step = max(1, _STRIP_PIXELS // window.width)
        parts = []
        for top in range(0, window.height, step):
            strip = heights[top : top + step]
            place = Window(window.col_off, window.row_off + top, window.width, len(strip))
            parts.append(summary(strip, self.read(place)))
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


@dataclass(frozen=True)
class Link:
    """How a DSM lies against a scene. Without `ties`, nothing tells its level.

    Places are metres from the centre of the scene's grid. They share most of the window `fullest`.
    """

    dx: float
    dy: float
    determined: bool
    ties: Ties
    fullest: Window

    @property
    def offset(self) -> Offset:
        dz, tilt_east, tilt_north = plane_of(self.ties).tolist()
        return Offset(self.dx, self.dy, dz, self.determined, tilt_east, tilt_north)


def _tiles(grid: Grid, box: np.ndarray) -> list[Window]:
    """Equal parts of a box of left, top, right and bottom, in an order that spreads them."""
    extents = np.array([grid.width, grid.height])
    reach = _REACH_METRES / np.array(pixel_metres(grid))
    corners = np.clip([box[:2] - reach, box[2:] + reach], 0, extents)
    columns, rows = (
        np.linspace(low, high, 1 + math.ceil((high - low) / _TILE_SIDE)).astype(int).tolist()
        for low, high in corners.T
    )
    tiles = [Window.from_slices(*sides) for sides in product(pairwise(rows), pairwise(columns))]
    return [tiles[index] for index in np.random.default_rng(0).permutation(len(tiles))]


def _fullest(tile: Window, shared: np.ndarray) -> Window:
    """On a fixed lattice, so that many DSMs are compared on few windows."""
    side = _COMPARED_SIDE
    padded = np.pad(shared, ((tile.row_off % side, side), (tile.col_off % side, side)))
    counts = block_means(padded.astype(np.float32), side)
    row, column = np.unravel_index(np.nanargmax(counts), counts.shape)
    left = int(tile.col_off // side + column) * side
    top = int(tile.row_off // side + row) * side
    return Window(left, top, side, side).intersection(tile)


def link_between(layer: Layer, scene: Layer, box: np.ndarray) -> Link | None:
    """Measured where both have heights, within a box on the scene's grid. None if nowhere."""
    grid = scene.grid
    pixel = pixel_metres(grid)
    unmoved = Companion("", layer, grid, pixel, Offset(0, 0, 0, False))
    read = (
        (tile, unmoved.read(tile), scene.read(tile)) for tile in _tiles(grid, box)[:_TILES_READ]
    )
    shared = (
        part for part in read if np.isfinite(part[1] - part[2]).sum() >= _FEWEST_SHARED_PIXELS
    )
    parts = sorted(islice(shared, _TILES_TIED), key=lambda part: np.isnan(part[1] - part[2]).mean())
    if not parts:
        return None
    shifts = (register(theirs, ours, pixel, _REACH_METRES) for _, theirs, ours in parts)
    clear = (shift for shift in islice(shifts, _TILES_SEARCHED) if shift and shift.determined)
    shift = replace(next(clear, unmoved.offset), dz=0)
    moved = replace(unmoved, offset=shift)
    each = []
    for tile, _, ours in parts:
        west = (tile.col_off - grid.width / 2) * pixel[0]
        north = (grid.height / 2 - tile.row_off) * pixel[1]
        each.append(Ties.of(moved.read(tile) - ours, pixel, _TIE_SIDE, (west, north)))
    ties = Ties.joined(each).agreeing()
    if ties and not shift.determined and np.median(ties.noise) > _QUIET_METRES:
        ties = ties.chosen(slice(0))
    tile, theirs, ours = parts[0]
    fullest = _fullest(tile, np.isfinite(theirs - ours))
    return Link(shift.dx, shift.dy, shift.determined, ties, fullest)


class Readable(Protocol):
    def read(self, window: Window) -> np.ndarray: ...


class Repeats:
    """Tells which registered DSMs repeat an earlier one, and would vouch or vote for it."""

    def __init__(self, *first: Readable) -> None:
        self._originals = list(first)
        self._heights: dict[tuple[int, Window], np.ndarray] = {}

    def original_of(self, dsm: Readable, window: Window) -> int | None:
        """Its number among the originals. A DSM that repeats none becomes one."""
        heights = dsm.read(window)
        for number, original in enumerate(self._originals):
            if (number, window) not in self._heights:
                self._heights[number, window] = original.read(window)
            if is_resampled_copy(heights, self._heights[number, window]):
                return number
        self._originals.append(dsm)
        return None


def _shuffled(candidates: Iterable[Candidate]) -> list[Candidate]:
    """By a hash of their names, so that neither the table's order nor one more row moves many."""
    return sorted(candidates, key=lambda candidate: digest(candidate.name))


@contextmanager
def open_companions(scene: Layer, candidates: Iterable[Candidate]) -> Iterator[Companions]:
    """Takes candidates at random, until every part of the scene has enough.

    So a scene's time and memory do not grow with the number of DSMs of its place.
    """
    grid = scene.grid
    along = (np.arange(_PROBES) + 0.5) / _PROBES
    columns, rows = np.meshgrid(along * grid.width, along * grid.height)
    depth = np.zeros(rows.shape, int)
    companions = Companions()
    repeats = Repeats(scene)
    tried = 0
    with ExitStack() as stack:
        for candidate in _shuffled(candidates):
            if depth.min() >= ENOUGH or len(companions.kept) == MOST_KEPT or tried == _MOST_TRIED:
                break
            covers = _places_on(candidate.grid, grid, columns, rows)[2]
            if not covers.any():
                companions.apart.append(candidate.name)
                continue
            if np.mean(depth[covers] < ENOUGH) < _LEAST_NEW_SHARE:
                continue
            if is_derived(candidate.file):
                companions.copies.append(candidate.name)
                continue
            tried += 1
            layer = stack.enter_context(candidate.open())
            places = np.array([columns[covers], rows[covers]])
            gap = np.array([grid.width, grid.height]) / _PROBES
            link = link_between(layer, scene, np.append(places.min(1) - gap, places.max(1) + gap))
            if link is None:
                companions.apart.append(candidate.name)
                continue
            companion = Companion(candidate.name, layer, grid, pixel_metres(grid), link.offset)
            if repeats.original_of(companion, link.fullest) is not None:
                companions.copies.append(candidate.name)
            else:
                companions.kept.append(companion)
                depth += covers
        yield companions


@contextmanager
def reopen_companions(grid: Grid, chosen: list[tuple[Candidate, Offset]]) -> Iterator[Companions]:
    """Those that `open_companions` chose and registered for the scene on `grid`."""
    pixel = pixel_metres(grid)
    with ExitStack() as stack:
        layers = [
            (companion.name, stack.enter_context(companion.open()), at) for companion, at in chosen
        ]
        yield Companions([Companion(name, layer, grid, pixel, at) for name, layer, at in layers])
