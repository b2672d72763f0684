"""The LiDAR that lies outside a DSM's raster. Completeness counts it, as it counts any void."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from rasterio.io import DatasetReader
from rasterio.windows import Window, subdivide

from delemera.geodata.align.resample import Resampler, block_means
from delemera.geodata.crs.ground import convert, near_in_longitude, pixel_metres
from delemera.geodata.masks import SceneMasks
from delemera.geodata.raster.geotiff import is_placeholder, open_raster, read_padded, write_raster
from delemera.geodata.raster.grid import BLOCK, Grid, apply
from delemera.geodata.raster.warp import layer_of, warp

_MOST_COUNTED_CELLS = 2**21


def _overview_of(grid: Grid, side: int = 512) -> tuple[Grid, int]:
    """Make a coarse grid that covers this one, and count the pixels across one of its cells."""
    step = math.ceil(max(grid.shape) / side)
    padded = grid.part(Window(0, 0, grid.width + step - 1, grid.height + step - 1))
    return padded.coarser(step), step


def write_cover(truth: Path, water: Path, cover: Path) -> float:
    """Write a small map of where a site has LiDAR, so that no scene need read all of it.

    Returns the share of the truth's cells that have a height.
    """
    valid = 0
    with open_raster(truth) as heights, open_raster(water) as classified:
        grid = Grid.of(heights)
        overview, step = _overview_of(grid)
        shares = np.zeros((2, *overview.shape), np.float32)
        for cells in overview.blocks(max(1, BLOCK // step)):
            window = Window(*(step * number for number in cells.flatten()))
            has_lidar = is_dry = np.isfinite(read_padded(heights, window))
            valid += int(has_lidar.sum())
            if not is_placeholder(classified):
                is_dry = has_lidar & (read_padded(classified, window) == 0)
            for band, marks in zip(shares, (has_lidar, is_dry), strict=True):
                band[cells.toslices()] = block_means(marks.astype(np.float32), step)
    bands = ["share_with_lidar", "share_with_dry_lidar"]
    write_raster(cover, overview, [(overview.whole, shares)], bands)
    return valid / (grid.width * grid.height)


def _lidar_window(ground: Grid, truth: Grid, farthest_metres: float = 50_000) -> Window:
    """Find the pixels of `ground`, inside it or not, that the truth spans near the scene."""
    outline = convert(truth.crs, ground.crs, *near_in_longitude(truth, ground).outline())
    margin = farthest_metres / min(pixel_metres(ground))
    with np.errstate(invalid="ignore"):
        places = apply(~ground.transform, *outline)
    spans = []
    for along, side in zip(places, (ground.width, ground.height), strict=True):
        low, high = (along.min(), along.max()) if np.isfinite(along).all() else (-np.inf, np.inf)
        low, high = np.clip([low, high], -margin, side + margin)
        spans.append((round(low), round(high)))
    return Window.from_slices(rows=spans[1], cols=spans[0], boundless=True)


def lidar_reach(ground: Grid, truth: Grid) -> float:
    """Measure how many metres the LiDAR runs past a scene's edges. Masks must be read that far."""
    (top, bottom), (left, right) = _lidar_window(ground, truth).toranges()
    pixels = max(0, -left, -top, right - ground.width, bottom - ground.height)
    return float(pixels * max(pixel_metres(ground)))


def _blocks_around(ground: Grid, span: Window) -> Iterator[Window]:
    """Yield all of `span` that is outside the grid, in blocks."""
    (top, bottom), (left, right) = span.toranges()
    upper, lower = np.clip([0, ground.height], top, bottom).tolist()
    west, east = np.clip([0, ground.width], left, right).tolist()
    for side in (
        Window(left, top, span.width, upper - top),
        Window(left, lower, span.width, bottom - lower),
        Window(left, upper, west - left, lower - upper),
        Window(east, upper, right - east, lower - upper),
    ):
        yield from subdivide(side, BLOCK, BLOCK)


class _Overview:
    """The site's dry LiDAR under a scene's masks, in coarse cells of the scene's own grid."""

    def __init__(self, ground: Grid, span: Window, cover: DatasetReader, masks: SceneMasks) -> None:
        self._ground = ground
        self._span = span
        cells, self._step = _overview_of(ground.part(span))
        # The second band has already lost the water that the LiDAR's own classes mark.
        band = 2 if masks.is_water_classified else 1
        lidar = np.nan_to_num(warp(cover, cells, "bilinear", band))
        self._shares = lidar.copy()
        for mask in filter(None, [masks.exclude] if masks.is_water_classified else masks.present):
            self._shares *= 1 - mask.share(cells, min(pixel_metres(cells)))
        area = cover.read(band).sum(dtype=float) * math.prod(pixel_metres(Grid.of(cover)))
        unmasked = self._shares.sum(dtype=float) / (lidar.sum(dtype=float) or 1)
        self.pixels = float(unmasked * area / math.prod(pixel_metres(ground)))

    def bounds(self) -> Window:
        """Give a window around the dry LiDAR and the scene, where a sliver under a cell may be."""
        spans = []
        rows, columns = np.nonzero(self._shares > 1e-6)
        for cells, first, side in (
            (columns, self._span.col_off, self._ground.width),
            (rows, self._span.row_off, self._ground.height),
        ):
            places = [0, side, *(first + self._step * cells).tolist()]
            spans.append((min(places) - 2 * self._step, max(places) + 3 * self._step))
        return Window.from_slices(rows=spans[1], cols=spans[0], boundless=True)

    def squares(self, side: int, count: int) -> list[Window]:
        """Spread windows over the dry LiDAR outside the scene, in proportion to its area."""
        rows, columns = (np.indices(self._shares.shape).reshape(2, -1) + 0.5) * self._step
        rows += self._span.row_off
        columns += self._span.col_off
        is_inside = (rows >= 0) & (rows < self._ground.height)
        is_inside &= (columns >= 0) & (columns < self._ground.width)
        summed = np.cumsum(self._shares.ravel() * ~is_inside, dtype=float)
        drawn = np.searchsorted(summed, (np.arange(count) + 0.5) / count * summed[-1])
        return [
            Window(round(columns[cell] - side / 2), round(rows[cell] - side / 2), side, side)
            for cell in drawn
        ]


class Unreached:
    """The dry LiDAR outside `ground`, which is a scene's grid where it really is.

    It is counted pixel by pixel if it spans few cells, or under four times the scene's area. More
    of it is measured on the `cover` that `write_cover` wrote.
    """

    def __init__(
        self, ground: Grid, truth: DatasetReader, cover: DatasetReader, masks: SceneMasks
    ) -> None:
        self._ground = ground
        self._truth = Resampler(layer_of(truth))
        self._masks = masks
        self._pixel = min(pixel_metres(ground))
        self._pixels_a_cell = min(1, max(self._truth.cell) / self._pixel)
        most = max(_MOST_COUNTED_CELLS * self._pixels_a_cell**2, 4 * ground.width * ground.height)
        self._span = _lidar_window(ground, Grid.of(truth))
        self._overview = None
        if self._span.width * self._span.height > most:
            overview = _Overview(ground, self._span, cover, masks)
            self._span = overview.bounds()
            if self._span.width * self._span.height > most:
                self._overview = overview

    def _is_dry_lidar(self, window: Window) -> np.ndarray:
        part = self._ground.part(window)
        is_dry = np.isfinite(self._truth.interpolated(part))
        if is_dry.any():
            for mask in self._masks.present:
                # Between two CRSs, `share` is faster than `covers`.
                is_dry &= mask.share(part, self._pixel) <= 0.5
        return is_dry

    def pixels(self, reached: int) -> float:
        """Count the scene's pixels that it would fill. `reached` counts the dry LiDAR inside."""
        if self._overview:
            return max(0, self._overview.pixels - reached)
        return sum(float(is_dry.sum()) for _, is_dry in self.tiles(reached))

    def tiles(
        self, reached: int, side: int = 256, count: int = 32
    ) -> Iterator[tuple[Window, np.ndarray]]:
        """Yield windows outside the scene, with the pixels of dry LiDAR that each pixel stands for.

        Where there is too much to count, they are a sample of `count` squares of `side` cells.
        """
        if self._overview is None:
            for window in _blocks_around(self._ground, self._span):
                yield window, self._is_dry_lidar(window)
            return
        windows = self._overview.squares(math.ceil(side * self._pixels_a_cell), count)
        squares = np.array(list(map(self._is_dry_lidar, windows)))
        weights = squares * self.pixels(reached) / max(squares.sum(), 1)
        yield from zip(windows, weights, strict=True)
