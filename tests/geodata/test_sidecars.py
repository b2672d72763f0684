"""A raster is replaced together with the files that GDAL keeps beside it."""

import numpy as np
import pytest
import rasterio
from pyproj import CRS

from delemera.geodata.raster.geotiff import write_cog, write_raster
from delemera.geodata.raster.grid import Grid
from tests.support.files import UTM, placed

EQUAL_EARTH = "+proj=eqearth +lon_0=5 +datum=WGS84"


@pytest.fixture(params=["plain", "cloud-optimised"])
def write(request, tmp_path):
    def written(value, crs=UTM):
        path = tmp_path / "results" / "a.tif"
        grid = Grid(CRS(crs), placed(), 64, 64)
        blocks = [(next(grid.blocks()), np.full((64, 64), value))]
        if request.param == "plain":
            write_raster(path, grid, blocks, ["a"])
        else:
            write_cog(path, grid, blocks, {"a": "m"}, tmp_path)
        return path

    return written


@pytest.mark.parametrize("pyramids", [{"TIFF_USE_OVR": True}, {"USE_RRD": True}])
@pytest.mark.parametrize("is_deleted_first", [False, True])
def test_pyramids_and_statistics_go_with_the_old_raster(write, pyramids, is_deleted_first):
    path = write(1)
    edit = {"IGNORE_COG_LAYOUT_BREAK": "YES"}
    with rasterio.Env(**pyramids), rasterio.open(path, "r+", **edit) as raster:
        raster.build_overviews([2, 4])
    with rasterio.open(path) as raster:
        raster.stats()
        assert len(raster.files) == 3
    notes = path.with_suffix(".xml")
    notes.write_text("<mine/>")
    if is_deleted_first:  # As Snakemake does.
        path.unlink()
    write(2)
    assert sorted(path.parent.iterdir()) == [path, notes]
    with rasterio.open(path) as raster:
        assert raster.read(1, out_shape=(16, 16)).mean() == raster.stats()[0].mean == 2


def test_a_crs_that_needs_a_sidecar_is_kept_and_then_replaced(write):
    with rasterio.open(write(1, EQUAL_EARTH)) as raster:
        assert CRS(raster.crs).equals(EQUAL_EARTH)
        assert len(raster.files) == 2
    path = write(1)
    assert list(path.parent.iterdir()) == [path]
    with rasterio.open(path) as raster:
        assert raster.crs == UTM
