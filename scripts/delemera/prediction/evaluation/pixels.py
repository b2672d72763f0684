"""A scene's predictions beside their targets, a window at a time."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from pyproj import CRS
from rasterio.windows import Window

from delemera.dataset.fitted import FittedVariant
from delemera.geodata.crs.ground import convert, pixel_metres, utm_zone
from delemera.geodata.raster.geotiff import is_placeholder, open_raster, read_padded
from delemera.geodata.raster.grid import Grid, apply
from delemera.geodata.raster.warp import warped

# Blocks this far apart share a number. It is odd, so that even numbers make a chequerboard.
_PERIOD = 45
BLOCKS = _PERIOD**2
_MOST_ACROSS_A_SCENE, _CELL = 16, 4


@dataclass(frozen=True)
class Blocks:
    """Squares of a site's ground, the same for all its DSMs. They are the unit of intervals."""

    zone: CRS
    metres: float

    @classmethod
    def over(cls, grids: Sequence[Grid], chip_side: int) -> Self:
        """As large as a chip, and larger on large scenes."""
        metres = max(
            max(pixel_metres(grid))
            * max(chip_side, math.sqrt(grid.width * grid.height) / _MOST_ACROSS_A_SCENE)
            for grid in grids
        )
        return cls(utm_zone(grids[0].crs, *grids[0].centre), metres)

    def numbers(self, grid: Grid) -> np.ndarray:
        rows, columns = np.mgrid[: grid.height : _CELL, : grid.width : _CELL] + _CELL / 2
        places = convert(grid.crs, self.zone, *apply(grid.transform, columns, rows))
        east, north = (np.array(places) // self.metres).astype(int) % _PERIOD
        numbers: np.ndarray = (east * _PERIOD + north).repeat(_CELL, 0).repeat(_CELL, 1)
        return numbers[: grid.height, : grid.width]


@dataclass(frozen=True)
class Pixels:
    """Those with both a prediction and a target."""

    predictions: np.ndarray
    targets: np.ndarray
    errors: np.ndarray
    blocks: np.ndarray


@dataclass(frozen=True)
class MappedPair:
    """A scene's rasters. `prediction` is on the DSM's own grid, and the others on `grid`."""

    prediction: Path
    errors: Path
    water: Path
    grid: Grid

    def pixels(self, fitted: FittedVariant, blocks: Blocks) -> Iterator[Pixels]:
        pixel_size = float(np.mean(pixel_metres(self.grid)))
        with (
            open_raster(self.errors) as errors,
            open_raster(self.water) as water,
            open_raster(self.prediction) as prediction,
            warped(prediction, self.grid) as predicted,
        ):
            for window in self.grid.blocks():
                # A gradient needs each pixel's neighbours.
                wider = Window(
                    window.col_off - 1, window.row_off - 1, window.width + 2, window.height + 2
                )
                error = read_padded(errors, wider)
                if fitted.mask_water and not is_placeholder(water):
                    error[read_padded(water, wider) > 0] = np.nan
                said, target = predicted(window), fitted.goal.values(error, pixel_size)[1:-1, 1:-1]
                known = np.isfinite(said + target)
                numbers = blocks.numbers(self.grid.part(window))
                yield Pixels(said[known], target[known], error[1:-1, 1:-1][known], numbers[known])
