"""Public files, with results known from other tools."""

import laspy
import numpy as np
import pytest
from pyproj import Transformer

from tests.support.files import SHARED, needs_real_data

pytestmark = needs_real_data


@pytest.mark.parametrize(
    ("name", "crs", "highest"),
    [
        ("formats/autzen-utm.las", None, 178.73),
        ("formats/autzen-dd.las", None, 178.73),
        ("formats/autzen_trim.laz", None, 158.65),
        ("formats/autzen-thin-srs.las", None, 180.97),
        ("formats/autzen-bmx-2010.las", None, 132.44),
        ("formats/mvk-thin.las", None, 69.72),
        ("formats/1_4_w_evlr.laz", None, 1706.60),
        ("formats/las14_pdrf6.laz", "EPSG:32610", 697.80),
        ("formats/example.copc.laz", None, 978.35),
        ("formats/Copernicus_DSM_10_N45_00_E005_00_DEM.tif", None, 2854),
        ("clouds/delft", "EPSG:28992", 26.33),
    ],
)
def test_highest_point(stages, name, crs, highest):
    is_thinned = any(word in name for word in ("-utm", "-dd", "-thin", "copc"))
    heights, _ = stages.gridded(
        SHARED / name, crs=crs, grid={"cell_size": 50} if is_thinned else {}
    )
    assert np.nanmax(heights) == pytest.approx(highest, abs=0.006)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("formats/las14_pdrf6.laz", "does not parse. Set `truth_crs`"),
        ("formats/warsaw_small.las", "`truth_crs`"),
        ("formats/simple.las", "`truth_crs`"),
        ("clouds/delft", "`truth_crs`"),
        ("formats/1.0_1.las", "1 usable point, too little to grid"),
        ("formats/no-points.las", "too little to grid"),
        ("formats/all-nodata.tif", "every pixel is void"),
    ],
)
def test_refusals(stages, name, message):
    assert message in stages.grid(SHARED / name)["reason"]


@pytest.mark.parametrize("ending", ["", "_no_nodata"])
def test_zeros_as_voids(stages, ending):
    path = SHARED / f"formats/dtm_philondenx_32630_nan{ending}.tif"
    heights, _ = stages.gridded(path)
    assert round(np.isfinite(heights).mean(), 2) == 0.81
    assert (round(np.nanmin(heights)), round(np.nanmax(heights))) == (210, 245)
    assert ("untagged zeros" in str(stages.grid(path)["warnings"])) == bool(ending)


def test_coordinates_in_feet_over_a_code_in_metres(stages):
    _, transform = stages.gridded(SHARED / "formats/mvk-thin.las", grid={"cell_size": 50})
    assert transform.c == pytest.approx(2_045_001.76 * 1200 / 3937, abs=transform.a)


def test_noise_classes_are_counted(stages):
    assert stages.grid(SHARED / "clouds/coromandel.laz")["dropped_points"] == {"noise": 480}


def test_ign_tiles_agree_with_a_plain_maximum(stages):
    heights, transform = stages.gridded(SHARED / "clouds/ign_tiles")
    points = np.vstack([laspy.read(tile).xyz for tile in (SHARED / "clouds/ign_tiles").iterdir()])
    column, row = (np.round(points[:, :2] * 100).astype(int) // round(transform.a * 100)).T
    plain = np.full(heights.shape, np.nan)
    np.fmax.at(plain, (row.max() - row, column - column.min()), points[:, 2])
    np.testing.assert_allclose(heights[np.isfinite(plain)], plain[np.isfinite(plain)], atol=1e-4)
    assert transform.c == pytest.approx(column.min() * transform.a)


def test_the_real_geoid_at_san_fernando(stages):
    folder = SHARED / "san_fernando"
    stages.grid(folder / "lidar_dsm.tif", crs="EPSG:32721+5773")
    geoid = str(SHARED / "geoid/us_nga_egm96_15.tif")
    ellipsoidal = "+proj=utm +zone=21 +south +datum=WGS84 +vunits=m"
    record = stages.reproject(
        folder / "sgm/01_04_dsm.tif", crs=ellipsoidal, reproject={"geoid": geoid}
    )
    shift = Transformer.from_pipeline(f"+proj=vgridshift +grids={geoid} +multiplier=1")
    lon, lat = Transformer.from_crs(32721, 4326, always_xy=True).transform(354_009.3, 6_188_972)
    assert record["datum_offsets"][0][0] == pytest.approx(shift.transform(lon, lat, 0)[2], abs=1e-3)


def test_a_noisy_dsm_trains_and_one_that_is_nearly_all_noise_does_not(stages):
    stages.grid(SHARED / "san_fernando/lidar_dsm.tif")
    assert stages.errors(SHARED / "san_fernando/sgm/01_04_dsm.tif")["trains"]
    assert not stages.errors(SHARED / "san_fernando/sgm/06_08_dsm.tif")["trains"]
