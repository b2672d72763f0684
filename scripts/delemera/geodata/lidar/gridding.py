"""Points to a surface: the highest return in each cell, block by block."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from affine import Affine
from pyproj import CRS
from rasterio.windows import Window

from delemera.geodata.lidar.cell_size import cell_index
from delemera.geodata.lidar.isolated import COLUMN_CELLS, Voxels
from delemera.geodata.lidar.spill import Spill
from delemera.geodata.raster.grid import Grid

_HALO = 4 * COLUMN_CELLS
_NEIGHBOURS = [
    (down, across) for down in (0, 1, 2) for across in (0, 1, 2) if (down, across) != (1, 1)
]
_PINHOLE_NEIGHBOURS = 5


@dataclass
class Block:
    heights: np.ndarray
    water: np.ndarray
    isolated: int


def fill_pinholes(block: Block) -> None:
    """Give an empty cell with five or more filled neighbours the median one's return."""
    row, column = np.nonzero(np.isnan(block.heights))
    padded, padded_water = np.pad(block.heights, 1, constant_values=np.nan), np.pad(block.water, 1)
    around = np.stack([padded[row + down, column + across] for down, across in _NEIGHBOURS])
    filled = np.isfinite(around).sum(axis=0)
    is_pinhole = filled >= _PINHOLE_NEIGHBOURS
    row, column, filled = row[is_pinhole], column[is_pinhole], filled[is_pinhole]
    ranked = np.sort(around[:, is_pinhole], axis=0)
    block.heights[row, column] = ranked[(filled - 1) // 2, np.arange(len(row))]
    wet = np.sum(
        [padded_water[row + down, column + across] for down, across in _NEIGHBOURS], axis=0
    )
    block.water[row, column] = 2 * wet > filled


class Gridder:
    """Cells lie on multiples of their size, so tiling and header bounds cannot move them."""

    def __init__(self, spill: Spill, crs: CRS, cell: float, gap: float | None, fill: bool) -> None:
        self._spill, self._cell, self._gap, self._fill = spill, cell, gap, fill
        self._west, south, east, self._north = cell_index(np.array(spill.bounds), cell).tolist()
        size = cell / crs.axis_info[0].unit_conversion_factor
        transform = Affine(size, 0, self._west * size, 0, -size, (self._north + 1) * size)
        self.grid = Grid(crs, transform, east - self._west + 1, self._north - south + 1)

    def _points(self, window: Window) -> Iterator[tuple[np.ndarray, ...]]:
        """Chunks of (row, column, height, is water) within the window."""
        west, north = self._west + window.col_off, self._north - window.row_off
        edges = (west - 1, north - window.height, west + window.width + 1, north + 2)
        for points in self._spill.near(tuple(np.multiply(edges, self._cell))):
            column = cell_index(points["x"], self._cell) - west
            row = north - cell_index(points["y"], self._cell)
            inside = (row >= 0) & (row < window.height) & (column >= 0) & (column < window.width)
            yield row[inside], column[inside], points["z"][inside], points["water"][inside]

    def _highest(
        self, window: Window, voxels: Voxels | None = None
    ) -> tuple[Block, tuple[float, float]]:
        """The surface less any floating voxels, and the range of all heights seen."""
        shape = (window.height, window.width)
        land, water = (np.full(shape[0] * shape[1], -np.inf, np.float32) for _ in range(2))
        floating = voxels.floating() if voxels else np.empty(0, bool)
        low, high, isolated = np.inf, -np.inf, 0
        for row, column, z, wet in self._points(window):
            cell = row * shape[1] + column
            low, high = min(low, z.min(initial=np.inf)), max(high, z.max(initial=-np.inf))
            if voxels:
                dropped = floating[voxels.index(row, column, z)]
                in_core = (row >= _HALO) & (row < shape[0] - _HALO)
                in_core &= (column >= _HALO) & (column < shape[1] - _HALO)
                isolated += int(np.count_nonzero(dropped & in_core))
                z[dropped] = -np.inf
            if wet.any():
                np.maximum.at(water, cell[wet], z[wet])
                cell, z = cell[~wet], z[~wet]
            np.maximum.at(land, cell, z)
        heights = np.maximum(land, water).reshape(shape)
        heights[np.isinf(heights)] = np.nan
        return Block(heights, (water > land).reshape(shape), isolated), (float(low), float(high))

    def block(self, window: Window) -> Block:
        wide = Window(
            window.col_off - _HALO, window.row_off - _HALO,
            window.width + 2 * _HALO, window.height + 2 * _HALO,
        )  # fmt: skip
        block, (low, high) = self._highest(wide)
        if self._gap is not None and high - low > self._gap:
            voxels = Voxels(block.heights.shape, low, high, self._gap)
            for row, column, z, _ in self._points(wide):
                voxels.add(voxels.index(row, column, z))
            if voxels.floating().any():
                block, _ = self._highest(wide, voxels)
        if self._fill and low <= high:
            fill_pinholes(block)
        core = (slice(_HALO, -_HALO),) * 2
        return Block(block.heights[core], block.water[core], block.isolated)
