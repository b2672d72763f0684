"""Ground that alignment leaves out: water, and the user's `exclude`. Both lie on true ground."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from rasterio.io import DatasetReader

from delemera.geodata.align.resample import Resampler
from delemera.geodata.raster.geotiff import open_raster, write_raster
from delemera.geodata.raster.grid import Grid
from delemera.geodata.raster.warp import warp
from delemera.geodata.raster.water import Polygons, is_vector_file, open_water

_FEWEST_CELLS = 30
# Water rises less than this from one cell of an overview to the next.
_RIPPLE_METRES, _RIVER_SLOPE = 0.05, 0.005


class Mask:
    """`is_inverted` takes the ground that the file leaves unmarked."""

    def __init__(self, source: DatasetReader | Polygons) -> None:
        self._source, self.is_inverted = source, False
        self._means = source if isinstance(source, Polygons) else Resampler(source)

    def covers(self, ground: Grid) -> np.ndarray:
        """Whether each pixel's centre is masked."""
        source = self._source
        marks = source.on(ground) if isinstance(source, Polygons) else warp(source, ground)
        covered: np.ndarray = marks == 0 if self.is_inverted else marks > 0
        return covered

    def share(self, ground: Grid, cell: float) -> np.ndarray:
        """About how much of each cell, `cell` metres wide, is masked."""
        means = self._means
        marks = means.on(ground) if isinstance(means, Polygons) else means.averaged(ground, cell)
        share: np.ndarray = np.nan_to_num(1 - marks if self.is_inverted else marks)
        return share


@contextmanager
def open_mask(
    path: str, column: str, scene: Grid, as_given: Grid, reach: float, copy: Path
) -> Iterator[Mask]:
    """A raster with no georeferencing lies on the DSM's pixels `as_given`."""
    if is_vector_file(path):
        yield Mask(Polygons(Path(path), scene, column, reach))
        return
    with open_water(path, as_given, column) as layer:
        blocks = ((window, layer.read(window) > 0) for window in layer.grid.blocks())
        write_raster(copy, layer.grid, blocks, [column], "uint8")
    with open_raster(copy) as dataset:
        yield Mask(dataset)


def marks_land(truth: np.ndarray, share: np.ndarray, cell: float) -> bool:
    """Whether a water mask covers high, uneven ground, and spares only what is low and level.

    Takes an overview of the truth, the mask's share of each cell, and a cell's size in metres.
    """
    around = np.lib.stride_tricks.sliding_window_view
    if min(truth.shape) < 3:
        return False
    heights, shares = around(truth, (3, 3)), around(share, (3, 3))
    marked = heights[shares.min(axis=(2, 3)) > 0.99]
    spared = heights[shares.max(axis=(2, 3)) < 0.01]
    marked = marked[np.isfinite(marked).all(axis=(1, 2))]
    if min(len(marked), len(spared)) < _FEWEST_CELLS:
        return False
    limit = 2 * (_RIPPLE_METRES + _RIVER_SLOPE * cell)
    is_uneven = np.ptp(marked, axis=(1, 2)) > limit
    if is_uneven.mean() < 0.4:
        return False
    # LiDAR often has no return from water, so a void counts as level.
    is_dry = (np.ptp(spared, axis=(1, 2)) > limit) | (
        spared[:, 1, 1] > np.quantile(marked[:, 1, 1], 0.25)
    )
    return bool(is_dry.mean() < 0.2)
