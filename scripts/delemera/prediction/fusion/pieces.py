"""The grid of a fused DSM, and each input as it is read on that grid."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from rasterio.windows import Window

from delemera.core.errors import InputError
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
    corner, far_corner = boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)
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
    left, top = window.col_off, window.row_off
    return np.array([left, top, left + window.width, top + window.height])
