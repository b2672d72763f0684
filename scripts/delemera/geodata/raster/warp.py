"""Resampling with GDAL."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial, reduce
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from affine import Affine
from rasterio.enums import Resampling
from rasterio.io import DatasetReader
from rasterio.vrt import WarpedVRT
from rasterio.windows import Window

from delemera.geodata.raster.geotiff import open_raster, read_padded, write_raster
from delemera.geodata.raster.grid import Grid, Reader, cut

# In pixels. The default of 0.125 picks a wrong pixel for 2 to 4% of cells. A millionth does so
# only where two are equally near, and is many times faster than transforming every pixel.
# An interpolated value moves smoothly with its place, so there a thousandth of a pixel is exact.
_TOLERANCE = {"nearest": 1e-6, "bilinear": 1e-3}
# rasterio fails on 0.
_EXACT = 1e-9


class Layer(Protocol):
    """A user's raster, read as float32 with NaN for voids."""

    @property
    def grid(self) -> Grid: ...

    def read(self, window: Window, /) -> np.ndarray:
        """Read a window of the layer's own grid."""


@dataclass(frozen=True)
class ComputedLayer:
    """A layer whose windows a function makes."""

    grid: Grid
    read: Reader


def layer_of(dataset: DatasetReader) -> Layer:
    """Make a layer of an open raster's first band, with NaN beyond its edges."""
    return ComputedLayer(Grid.of(dataset), partial(read_padded, dataset))


def held(values: np.ndarray, grid: Grid) -> Layer:
    """Make a layer of an array on a grid, with NaN beyond its edges."""
    return ComputedLayer(grid, partial(cut, values))


def remembered(layer: Layer, window: Window) -> Layer:
    """Read a window of a layer now, and serve its parts from memory. Beyond it, all is void."""
    values = layer.read(window)

    def read(part: Window) -> np.ndarray:
        left, top = part.col_off - window.col_off, part.row_off - window.row_off
        return cut(values, Window(left, top, part.width, part.height))

    return ComputedLayer(layer.grid, read)


def cached(layer: Layer, side: int = 512, most: int = 25) -> Layer:
    """Keep the `most` squares of a layer that were last read. It must give NaN beyond its edges."""

    @lru_cache(maxsize=most)
    def square(row: int, column: int) -> np.ndarray:
        return layer.read(Window(column * side, row * side, side, side))

    def read(window: Window) -> np.ndarray:
        (top, bottom), (left, right) = window.toranges()
        values = np.empty((window.height, window.width), np.float32)
        for row in range(top // side, (bottom - 1) // side + 1):
            for column in range(left // side, (right - 1) // side + 1):
                rows = np.clip([top, bottom], row * side, (row + 1) * side)
                columns = np.clip([left, right], column * side, (column + 1) * side)
                part = square(row, column)[
                    slice(*rows - row * side), slice(*columns - column * side)
                ]
                values[slice(*rows - top), slice(*columns - left)] = part
        return values

    return ComputedLayer(layer.grid, read)


def _placements(dataset: Any) -> list[Affine]:
    """List a raster's transform, and beside longitude 180 the same ground a full turn away.

    GDAL would find no pixel at -179.9 in a raster that calls that place 180.1.
    """
    grid = Grid.of(dataset)
    if not grid.crs.is_geographic:
        return [grid.transform]
    longitudes, _ = grid.outline(2)
    is_near = {-360: longitudes.max() > 179, 360: longitudes.min() < -179}
    return [grid.transform, *(grid.moved(turn, 0).transform for turn in is_near if is_near[turn])]


@contextmanager
def warped(
    dataset: Any, grid: Grid, resampling: str = "nearest", band: int = 1, is_exact: bool = False
) -> Iterator[Reader]:
    """Read a band of a dataset on another grid, in float32.

    If it `is_exact`, every pixel is that of `gdalwarp -et 0`. Otherwise nearly every one is.
    """
    placements = _placements(dataset)
    # GDAL finds the pixels to read from a few points, which would stop short of longitude 180.
    options = {"SAMPLE_STEPS": "ALL"} if len(placements) > 1 else {}
    view_of = partial(
        WarpedVRT,
        dataset,
        crs=grid.crs.to_wkt(),
        transform=grid.transform,
        width=grid.width,
        height=grid.height,
        resampling=Resampling[resampling],
        tolerance=_EXACT if is_exact else _TOLERANCE[resampling],
        dtype="float32",
        nodata=np.nan,
        **options,
    )
    with ExitStack() as stack:
        views = [stack.enter_context(view_of(src_transform=t)) for t in placements]
        yield lambda window: reduce(np.fmax, (view.read(band, window=window) for view in views))


def warp(dataset: Any, grid: Grid, resampling: str = "nearest", band: int = 1) -> np.ndarray:
    """Resample a band of a dataset onto the whole of `grid`, as float32."""
    with warped(dataset, grid, resampling, band) as read:
        return read(grid.whole)


def save_layer(layer: Layer, path: Path, band: str = "values") -> None:
    """Write a layer as a GeoTIFF with one band, whose description is `band`."""
    write_raster(path, layer.grid, ((w, layer.read(w)) for w in layer.grid.blocks()), [band])


@contextmanager
def on_grid(layer: Layer, grid: Grid, copy: Path, resampling: str = "nearest") -> Iterator[Reader]:
    """Read a layer on `grid`. GDAL gets a cleaned `copy`, so that it knows every void."""
    if layer.grid == grid:
        yield layer.read
        return
    save_layer(layer, copy)
    with open_raster(copy) as dataset, warped(dataset, grid, resampling) as read:
        yield read
