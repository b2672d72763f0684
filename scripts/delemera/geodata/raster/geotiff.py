"""The GeoTIFFs that the stages write and read back."""

import errno
import os
import warnings
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from affine import Affine
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.windows import Window

from delemera.core.files import atomic
from delemera.geodata.crs.ground import LONLAT
from delemera.geodata.raster.grid import Grid

# GDAL's default cache is 5% of the machine's memory, whatever the job was given.
os.environ.setdefault("GDAL_CACHEMAX", "256")

Blocks = Iterable[tuple[Window, np.ndarray]]


def open_raster(path: str | Path) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        # An absolute Path keeps rasterio from reading a name such as `zip:a.tif` as a URL.
        return rasterio.open(Path(path).absolute())


def write_raster(
    path: Path, grid: Grid, blocks: Blocks, bands: Sequence[str], dtype: str = "float32"
) -> None:
    """Write (window, values) blocks. Floats have NaN for unknown; integers have no nodata."""
    is_float = dtype == "float32"
    checksums = []
    with atomic(path) as partial:
        try:
            with rasterio.open(
                partial.absolute(), "w", driver="GTiff", width=grid.width, height=grid.height,
                count=len(bands), dtype=dtype, crs=grid.crs.to_wkt(), transform=grid.transform,
                nodata=np.nan if is_float else None, tiled=True, interleave="band",
                compress="deflate", zlevel=1, predictor=3 if is_float else 1, bigtiff="if_safer",
            ) as raster:  # fmt: skip
                raster.descriptions = tuple(bands)
                for window, values in blocks:
                    block = values.astype(dtype).reshape(len(bands), window.height, window.width)
                    if is_float:
                        block[np.isnan(block)] = np.nan  # one bit pattern, as GDAL reads it back
                    raster.write(block, window=window)
                    checksums.append((window, zlib.crc32(np.ascontiguousarray(block).data)))
            # GDAL only logs a write that fails while it closes the file, so read it back.
            with open_raster(partial) as raster:
                whole = all(zlib.crc32(raster.read(window=w).data) == crc for w, crc in checksums)
        except RasterioError as error:
            raise OSError(errno.ENOSPC, f"Cannot write {path} ({error})") from error
        if not whole:
            raise OSError(errno.ENOSPC, f"Cannot write all of {path}")


def write_placeholder(path: Path) -> None:
    """One unknown pixel, for an output that has nothing to hold."""
    grid = Grid(LONLAT, Affine(1e-5, 0, 0, 0, -1e-5, 0), 1, 1)
    write_raster(path, grid, [(Window(0, 0, 1, 1), np.full((1, 1), np.nan))], ["placeholder"])


def is_placeholder(dataset: Any) -> bool:
    return bool(dataset.descriptions == ("placeholder",))


def read_padded(dataset: Any, window: Window, band: int = 1) -> np.ndarray:
    """A window that may reach outside the raster, as float32 with NaN out there."""
    values = np.full((window.height, window.width), np.nan, np.float32)
    top, left = max(window.row_off, 0), max(window.col_off, 0)
    height = min(window.row_off + window.height, dataset.height) - top
    width = min(window.col_off + window.width, dataset.width) - left
    if height > 0 and width > 0:
        inside = Window(left - window.col_off, top - window.row_off, width, height)
        values[inside.toslices()] = dataset.read(band, window=Window(left, top, width, height))
    return values
