"""Other DSMs of a scene's ground: chosen, registered to it without LiDAR, and read on its grid."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field

import numpy as np
from rasterio import DatasetReader
from rasterio.windows import Window

from delemera.core.records import digest
from delemera.dataset.bands import Bands
from delemera.dataset.copies import is_copy
from delemera.dataset.others import summary
from delemera.geodata.align.arrays import Offset, register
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
_REGISTERED_SIDE = 640
_REGISTERED_PLACES = 3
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
    """A DSM that may be a companion. It is opened only if it is tried."""

    name: str
    grid: Grid
    open: Callable[[], AbstractContextManager[Layer]]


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
    """`offset` is where it lies from the scene, in metres along the scene's `grid`."""

    name: str
    layer: Layer
    grid: Grid
    pixel: tuple[float, float]
    offset: Offset

    def read(self, window: Window) -> np.ndarray:
        """Its heights on a window of the scene, at the scene's level."""
        columns, rows = np.meshgrid(
            np.arange(window.width) + (window.col_off + 0.5 + self.offset.dx / self.pixel[0]),
            np.arange(window.height) + (window.row_off + 0.5 - self.offset.dy / self.pixel[1]),
        )
        return _nearest_heights(self.layer, self.grid, columns, rows) - np.float32(self.offset.dz)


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


def windows_over(grid: Grid, columns: np.ndarray, rows: np.ndarray) -> Iterator[Window]:
    """One in the middle of these places, and on a large scene a few elsewhere among them."""
    width = min(grid.width, _REGISTERED_SIDE)
    height = min(grid.height, _REGISTERED_SIDE)
    drawn = np.random.default_rng(0).integers(len(rows), size=_REGISTERED_PLACES - 1)
    centres = [(columns.mean(), rows.mean()), *zip(columns[drawn], rows[drawn], strict=True)]
    is_large = max(grid.width, grid.height) > 2 * _REGISTERED_SIDE
    for column, row in centres if is_large else centres[:1]:
        left = int(np.clip(column - width / 2, 0, grid.width - width))
        yield Window(left, int(np.clip(row - height / 2, 0, grid.height - height)), width, height)


def registered(
    name: str, layer: Layer, scene: Layer, windows: Iterable[Window]
) -> Companion | None:
    pixel = pixel_metres(scene.grid)
    companion = None
    as_it_lies = Companion(name, layer, scene.grid, pixel, Offset(0, 0, 0, False))
    for window in windows:
        offset = register(as_it_lies.read(window), scene.read(window), pixel, _REACH_METRES)
        if offset and (companion is None or offset.determined):
            companion = Companion(name, layer, scene.grid, pixel, offset)
        if offset and offset.determined:
            break
    return companion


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
    tried = 0
    with ExitStack() as stack:
        for candidate in _shuffled(candidates):
            covers = _places_on(candidate.grid, grid, columns, rows)[2]
            if not covers.any():
                companions.apart.append(candidate.name)
                continue
            if np.mean(depth[covers] < ENOUGH) < _LEAST_NEW_SHARE:
                continue
            tried = tried + 1
            layer = stack.enter_context(candidate.open())
            windows = list(windows_over(grid, columns[covers], rows[covers]))
            companion = registered(candidate.name, layer, scene, windows)
            if companion is None:
                companions.apart.append(candidate.name)
            elif _repeats(companion, scene, companions.kept, windows[0]):
                companions.copies.append(candidate.name)
            else:
                companions.kept.append(companion)
                depth += covers
            if depth.min() >= ENOUGH or len(companions.kept) == MOST_KEPT or tried == _MOST_TRIED:
                break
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


def _repeats(companion: Companion, scene: Layer, kept: list[Companion], window: Window) -> bool:
    """A DSM that vouched for itself would be rated as flawless."""
    heights = companion.read(window)
    alike = [one for one in kept if one.offset == companion.offset]
    readers = [scene.read, *(companion.read for companion in alike)]
    return any(is_copy(heights, read(window)) for read in readers)
