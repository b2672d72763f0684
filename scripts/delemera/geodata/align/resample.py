"""Reading a raster on any grid: by averages for fitting, and with sharp walls for labels."""

import math
from functools import lru_cache

import numpy as np
import rasterio.warp
from rasterio.io import DatasetReader
from rasterio.windows import Window

from delemera.geodata.align.cells import bilinear, block_means, interpolate
from delemera.geodata.crs.ground import pixel_metres
from delemera.geodata.raster.geotiff import read_padded
from delemera.geodata.raster.grid import Grid, apply

_KNOT_PIXELS = 32
_MOST_CELLS = 4_000_000


def read_means(dataset: DatasetReader, window: Window, factor: int) -> np.ndarray:
    """Means of `factor` x `factor` pixels. The window counts those, and may reach outside."""
    means = np.full((window.height, window.width), np.nan, np.float32)
    top, left = max(window.row_off, 0), max(window.col_off, 0)
    bottom = min(window.row_off + window.height, math.ceil(dataset.height / factor))
    right = min(window.col_off + window.width, math.ceil(dataset.width / factor))
    side = max(1, math.isqrt(_MOST_CELLS) // factor)
    for row in range(top, bottom, side):
        for column in range(left, right, side):
            size = min(side, right - column), min(side, bottom - row)
            pixels = read_padded(dataset, Window(*(factor * n for n in (column, row, *size))))
            part = Window(column - window.col_off, row - window.row_off, *size)
            means[part.toslices()] = block_means(pixels, factor)
    return means


@lru_cache(maxsize=16)
def _knot_weights(pixels: int) -> tuple[np.ndarray, np.ndarray]:
    """Where the knots lie along one side, and each pixel's linear weights for them."""
    count = math.ceil(pixels / _KNOT_PIXELS) + 1
    place = (np.arange(pixels) + 0.5) / pixels * (count - 1)
    weights = np.maximum(0, 1 - np.abs(place[:, None] - np.arange(count)))
    return np.linspace(0, pixels, count), weights


def _window_around(knots: np.ndarray) -> Window:
    left, top = (math.floor(axis.min()) - 3 for axis in knots)
    right, bottom = (math.ceil(axis.max()) + 3 for axis in knots)
    return Window(left, top, right - left, bottom - top)


def _places(knots: np.ndarray, window: Window, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's column and row in the window, whose first centre is at 0."""
    across, down = _knot_weights(grid.width)[1], _knot_weights(grid.height)[1]
    column, row = (
        (down @ (axis - start - 0.5)).astype(np.float32) @ across.T.astype(np.float32)
        for axis, start in zip(knots, (window.col_off, window.row_off), strict=True)
    )
    return column, row


class Resampler:
    """Band 1 of an open raster, at the pixel centres of any grid."""

    def __init__(self, dataset: DatasetReader) -> None:
        self._dataset, self._grid = dataset, Grid.of(dataset)
        self.cell = pixel_metres(self._grid)

    def _knots(self, grid: Grid) -> np.ndarray:
        """The raster's (column, row) at a lattice of the grid's points."""
        columns, rows = _knot_weights(grid.width)[0], _knot_weights(grid.height)[0]
        x, y = apply(grid.transform, *np.meshgrid(columns, rows))
        if grid.crs != self._grid.crs:
            # GDAL's choice of datum shift, as in the other stages, and not pyproj's.
            placed = rasterio.warp.transform(grid.crs.srs, self._dataset.crs, x.ravel(), y.ravel())
            x, y = np.reshape(placed, (2, *x.shape))
        if self._grid.crs.is_geographic:
            x = x - 360 * np.round((x - self._grid.centre[0]) / 360)
        return np.stack(apply(~self._grid.transform, x, y))

    def averaged(self, grid: Grid, pixel: float) -> np.ndarray:
        """Bilinear, from means of as many cells as fit in `pixel` metres. Voids weigh nothing."""
        factor = max(1, min(int(pixel / max(self.cell) + 0.01), *self._dataset.shape))
        knots = self._knots(grid) / factor
        if not np.isfinite(knots).all():
            return np.full((grid.height, grid.width), np.nan, np.float32)
        window = _window_around(knots)
        values, places = read_means(self._dataset, window, factor), _places(knots, window, grid)
        known = np.isfinite(values)
        if known.all():
            return bilinear(values, *places)
        weight = bilinear(known.astype(np.float32), *places)
        weight[weight < 0.4] = np.nan
        heights: np.ndarray = bilinear(np.where(known, values, 0), *places) / weight
        return heights

    def interpolated(self, grid: Grid) -> np.ndarray:
        """Never across a wall or a void."""
        knots = self._knots(grid)
        window = _window_around(knots)
        if window.width * window.height > _MOST_CELLS and grid.width * grid.height > 1:
            heights = np.empty((grid.height, grid.width), np.float32)
            for part in grid.blocks(math.ceil(max(grid.width, grid.height) / 2)):
                heights[part.toslices()] = self.interpolated(grid.part(part))
            return heights
        values = read_padded(self._dataset, window)
        return interpolate(values, self.cell, *_places(knots, window, grid))
