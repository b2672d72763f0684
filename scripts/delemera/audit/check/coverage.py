"""Roughly where an input has heights, which tells beforehand which chips will be kept."""

from dataclasses import dataclass, field

import numpy as np
from rasterio.windows import Window

from delemera.geodata.crs.ground import convert, near_in_longitude
from delemera.geodata.raster.grid import Grid, apply
from delemera.geodata.raster.heights import HeightRaster

_SAMPLES, _CHIP_SAMPLES = 256, 8


def _spread(extent: int, most: int) -> np.ndarray:
    """Evenly spaced places along a side, in pixels."""
    count = min(extent, most)
    return (np.arange(count) + 0.5) * extent / count


@dataclass(frozen=True)
class Coverage:
    """`is_filled` samples the grid evenly. Without samples, all of it counts as filled."""

    grid: Grid
    is_filled: np.ndarray = field(default_factory=lambda: np.ones((1, 1), bool))

    def at(self, column: np.ndarray, row: np.ndarray) -> np.ndarray:
        across, down = column / self.grid.width, row / self.grid.height
        inside = (across >= 0) & (across < 1) & (down >= 0) & (down < 1)
        rows, columns = self.is_filled.shape
        found = np.zeros(inside.shape, bool)
        found[inside] = self.is_filled[
            (down[inside] * rows).astype(int), (across[inside] * columns).astype(int)
        ]
        return found

    def share_of(self, window: Window) -> float:
        columns = window.col_off + _spread(window.width, _CHIP_SAMPLES)
        rows = window.row_off + _spread(window.height, _CHIP_SAMPLES)
        return float(self.at(*np.meshgrid(columns, rows)).mean())


def coverage_of(raster: HeightRaster) -> Coverage:
    grid = raster.grid
    if raster.is_sampled:
        return Coverage(grid)
    is_filled = np.empty((grid.height, grid.width), bool)
    for window in grid.blocks():
        is_filled[window.toslices()] = np.isfinite(raster.read(window))
    rows, columns = (_spread(side, _SAMPLES).astype(int) for side in is_filled.shape)
    return Coverage(grid, is_filled[np.ix_(rows, columns)])


def _covered(grid: Grid, parts: list[Coverage]) -> np.ndarray:
    pixels = np.meshgrid(_spread(grid.width, _SAMPLES), _spread(grid.height, _SAMPLES))
    x, y = apply(grid.transform, *pixels)
    places = {crs: np.array(convert(grid.crs, crs, x, y)) for crs in {p.grid.crs for p in parts}}
    covered = np.zeros(x.shape, bool)
    for part in parts:
        to_pixels, points = ~near_in_longitude(part.grid, grid).transform, places[part.grid.crs]
        with np.errstate(invalid="ignore"):
            # A site may have thousands of tiles, and the scene's corners rule most of them out.
            column, row = apply(to_pixels, *points[:, [0, 0, -1, -1], [0, -1, 0, -1]])
            is_apart = column.max() < 0 or column.min() > part.grid.width
            if not (is_apart or row.max() < 0 or row.min() > part.grid.height):
                covered |= part.at(*apply(to_pixels, *points))
    return covered


def known_error(grid: Grid, dsm: Coverage, truth: list[Coverage]) -> Coverage:
    """Where both have heights, on the scene's grid. A truth of unknown extent covers all."""
    in_dsm = _covered(grid, [dsm])
    return Coverage(grid, in_dsm & _covered(grid, truth) if truth else in_dsm)
