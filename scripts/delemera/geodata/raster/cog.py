"""Cloud-optimised GeoTIFFs, for what users take away."""

from pathlib import Path

import numpy as np
import rasterio
import rasterio.shutil
from affine import Affine
from rasterio.crs import CRS
from rasterio.errors import RasterioError

from delemera.geodata.raster.geotiff import Blocks, open_raster, write_raster, writing
from delemera.geodata.raster.grid import Grid


def write_cog(
    path: Path,
    grid: Grid,
    blocks: Blocks,
    units: dict[str, str],
    tags: dict[str, str],
    scratch: Path,
    is_placed: bool = True,
) -> None:
    """`units` is by band description. GDAL makes a COG only as a copy, so a draft comes first."""
    write_raster(draft := scratch / "draft.tif", grid, blocks, list(units))
    with writing(path) as partial:
        with rasterio.open(draft.absolute(), "r+") as raster:
            raster.units = tuple(units.values())
            raster.update_tags(**tags)
            if not is_placed:
                raster.crs, raster.transform = CRS(), Affine(0, 0, 0, 0, 0, 0)
        rasterio.shutil.copy(
            draft.absolute(),
            partial,
            driver="COG",
            compress="deflate",
            level=1,
            predictor="yes",
            overview_resampling="average",
            bigtiff="if_safer",
        )
        # GDAL only logs a write that fails while it closes the file, so read it back.
        with open_raster(draft) as wanted, open_raster(partial) as written:
            is_whole = tags.items() <= written.tags().items() and all(
                np.array_equal(wanted.read(window=w), written.read(window=w), equal_nan=True)
                for w in grid.blocks()
            )
        if not is_whole:
            raise RasterioError("it does not read back whole")
