"""Patches of a DSM with the truth around them: all that alignment holds in memory."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from rasterio.windows import Window

from delemera.geodata.crs.datums import offsets_in
from delemera.geodata.crs.ground import pixel_metres, true_ground
from delemera.geodata.raster.geotiff import read_padded
from delemera.geodata.raster.grid import Grid
from delemera.geodata.raster.warp import warp

_FIRST_SIDE, _SIDE, _MOST_PATCHES = 256, 512, 6


@dataclass(frozen=True)
class Patch:
    """`truth` reaches `padding` DSM pixels past `dsm`.

    `shared` marks dry pixels with both heights. `pixel` is a DSM pixel's size in metres.
    """

    dsm: np.ndarray
    truth: np.ndarray
    shared: np.ndarray
    padding: tuple[int, int]
    pixel: tuple[float, float]


def _choose_windows(surface: Any, reprojected: Any, water: Any, side: int) -> list[Window]:
    """Equal windows, spread over the ground in proportion to its dry pixels with both heights."""
    grid = Grid.of(surface)
    width, height = (math.ceil(n / math.ceil(n / side)) for n in (grid.width, grid.height))
    windows = [
        Window(column, row, width, height)
        for row in range(0, grid.height, height)
        for column in range(0, grid.width, width)
    ]
    if len(windows) <= _MOST_PATCHES:
        return windows
    counts = []
    for window in windows:
        shared = np.isfinite(read_padded(surface, window) + read_padded(reprojected, window))
        counts.append(
            np.sum(shared if water is None else shared & ~(warp(water, grid.part(window)) > 0))
        )
    # Golden-ratio steps, because even ones could pick a single column of windows.
    shares = (0.1 + np.arange(_MOST_PATCHES) * 0.618034) % 1
    chosen = np.unique(np.searchsorted(np.cumsum(counts), shares * sum(counts)))
    return [windows[index] for index in chosen]


class PatchReader:
    """Takes open rasters, of which `water` may be None, and the datum's offsets if any."""

    def __init__(
        self, surface: Any, reprojected: Any, truth: Any, water: Any, knots: np.ndarray | None
    ) -> None:
        self._grid, self._truth, self._water = Grid.of(surface), truth, water
        self.pixel = pixel_metres(self._grid)
        self._surface, self._reprojected, self._knots = surface, reprojected, knots
        is_small = self._grid.width * self._grid.height <= 2 * _MOST_PATCHES * _FIRST_SIDE**2
        self._choose(_SIDE if is_small else _FIRST_SIDE)

    def _choose(self, side: int) -> None:
        self._side, surface = side, self._surface
        self._dsm = [
            (window, read_padded(surface, window) - offsets_in(self._knots, self._grid, window))
            for window in _choose_windows(surface, self._reprojected, self._water, side)
        ]

    def widen(self) -> bool:
        """Take larger patches from now on, if there are any."""
        if has_room := self._side < _SIDE:
            self._choose(_SIDE)
        return has_room

    def __call__(self, dx: float, dy: float, margin: float) -> list[Patch]:
        """Patches with the truth moved by dx and dy, and read `margin` metres further."""
        ground = true_ground(self._grid, dx, dy)
        pad_x, pad_y = (math.ceil(margin / size) + 2 for size in self.pixel)
        patches = []
        for window, dsm in self._dsm:
            wide = ground.part(
                Window(
                    window.col_off - pad_x, window.row_off - pad_y,
                    window.width + 2 * pad_x, window.height + 2 * pad_y,
                )
            )  # fmt: skip
            # Nearest neighbour would itself move the truth, by up to half a cell.
            truth = warp(self._truth, wide, "bilinear")
            if self._water is not None:
                truth[warp(self._water, wide) > 0] = np.nan
            shared = np.isfinite(dsm + truth[pad_y:-pad_y, pad_x:-pad_x])
            patches.append(Patch(dsm, truth, shared, (pad_x, pad_y), self.pixel))
        return patches
