"""The same numbers give the same errors in any CRS, and the registered DSM keeps its pixels."""

import numpy as np
import pytest
import rasterio
from affine import Affine
from pyproj import CRS, Transformer

from delemera.audit.accuracy import GroundFiles, assess_scene
from tests.support.files import UTM, placed, read_tif, town, write_tif

US_FOOT = 1200 / 3937
NOISE = 0.1
ROWS, COLUMNS = np.indices((240, 240)) / 2
GROUNDS = {
    "hills": (40 * np.sin(COLUMNS / 31) * np.cos(ROWS / 43) + 5 * np.sin((ROWS + COLUMNS) / 9)),
    "town": town(),
}
# The CRS, the corner, and the metres in a unit.
FRAMES = {
    "utm": (UTM, (placed().c, placed().f), 1),
    "dutch": ("EPSG:28992", (120_000, 480_000), 1),
    "state plane": ("EPSG:2263", (985_000, 200_000), US_FOOT),
    "polar": ("EPSG:3413", (-200_000, -2_200_000), 1),
    "needs a sidecar": ("+proj=eqearth +lon_0=5 +datum=WGS84", (1000, 4_900_000), 1),
}


def frame_of(name, east=0.0, north=0.0):
    crs, (left, top), unit = FRAMES[name]
    return crs, Affine(0.5 / unit, 0, left + east / unit, 0, -0.5 / unit, top + north / unit), unit


def noisy(heights):
    return heights + np.random.default_rng(0).normal(0, NOISE, heights.shape)


def write_in(path, name, heights, east=0.0, north=0.0):
    crs, transform, unit = frame_of(name, east, north)
    return write_tif(path, (heights / unit).astype("f4"), transform, crs)


def registered(stages):
    assess_scene(stages.layout, "a", GroundFiles(), strict=True)
    return rasterio.open(stages.layout.registered("a"))


@pytest.mark.parametrize("ground", GROUNDS)
@pytest.mark.parametrize(
    ("frame", "forced"),
    [*((name, None) for name in FRAMES), ("utm", "EPSG:4326"), ("dutch", "EPSG:4326")],
)
def test_reprojection_adds_no_error(stages, tmp_path, ground, frame, forced):
    truth = GROUNDS[ground] + 100
    dsm = noisy(truth)
    stages.grid(write_in(tmp_path / "truth.tif", frame, truth))
    path = write_in(tmp_path / "a.tif", frame, dsm + 2, east=3.2, north=-1.7)
    record = stages.errors(path, reproject={"crs": forced})
    assert record["statistics"]["rmse"] == pytest.approx(NOISE, rel=0.03)
    assert record["statistics"]["completeness"] == pytest.approx(1, abs=0.005)
    errors, _ = read_tif(stages.layout.errors("a"))
    assert np.nanmax(np.abs(errors)) < 6 * NOISE
    crs, transform, unit = frame_of(frame)
    with registered(stages) as raster:
        assert CRS(raster.crs).to_2d().equals(crs)
        assert raster.transform.almost_equals(transform, 0.03 / unit)
        assert (raster.transform.a, raster.transform.b) == (transform.a, 0)
        np.testing.assert_allclose(raster.read(1), dsm, atol=0.01)


@pytest.mark.parametrize("resampling", ["interpolate", "nearest"])
def test_a_dsm_that_is_in_place_has_only_its_noise_before_alignment(stages, tmp_path, resampling):
    stages.grid(write_in(tmp_path / "truth.tif", "dutch", town()))
    path = write_in(tmp_path / "a.tif", "dutch", noisy(town()))
    record = stages.errors(path, align={"resampling": resampling})
    for when in ("before", "after"):
        assert record[when]["rmse"] == pytest.approx(NOISE, rel=0.03)


def test_a_dsm_whose_rows_are_turned_against_north(stages, tmp_path):
    turned = placed() @ Affine.rotation(25)
    stages.grid(write_tif(tmp_path / "truth.tif", town(), turned))
    shifted = Affine.translation(2, 1) @ turned
    record = stages.errors(write_tif(tmp_path / "a.tif", noisy(town()).astype("f4"), shifted))
    assert record["statistics"]["rmse"] == pytest.approx(NOISE, rel=0.03)
    with registered(stages) as raster:
        assert raster.transform.almost_equals(turned, 0.03)


def test_a_turn_and_a_tilt_are_removed_on_the_dsms_own_grid(stages, tmp_path):
    truth = town() + GROUNDS["hills"] / 10
    dsm = noisy(truth)
    stages.grid(write_in(tmp_path / "truth.tif", "dutch", truth))
    crs, transform, _ = frame_of("dutch")
    turned = transform @ Affine.rotation(0.8, (120, 120))
    path = write_tif(tmp_path / "a.tif", (dsm + 0.01 * COLUMNS).astype("f4"), turned, crs)
    record = stages.errors(path, align={"remove": ["tilt", "rotation"]})
    assert record["statistics"]["rmse"] == pytest.approx(NOISE, rel=0.03)
    with registered(stages) as raster:
        assert raster.transform @ (240, 240) == pytest.approx(transform @ (240, 240), abs=0.05)
        np.testing.assert_allclose(raster.read(1), dsm, atol=0.03)


def test_a_truth_on_a_third_datum(stages, tmp_path):
    """Here PROJ shifts ED50 by 120 m to WGS84, and by another amount straight to ETRS89."""
    truth = (GROUNDS["hills"] + 100).astype("f4")
    etrs89 = Affine(0.5, 0, 630_000, 0, -0.5, 5_803_000)
    left, top = Transformer.from_crs(32631, 23031).transform(etrs89.c, etrs89.f)
    ed50 = Affine(0.5, 0, left, 0, -0.5, top)
    stages.grid(write_tif(tmp_path / "truth.tif", truth, etrs89, "EPSG:25831"))
    dsm = write_tif(tmp_path / "a.tif", noisy(truth).astype("f4"), ed50, "EPSG:23031")
    assert stages.errors(dsm)["statistics"]["rmse"] == pytest.approx(NOISE, rel=0.03)
    with registered(stages) as raster:
        assert raster.transform.almost_equals(ed50, 0.03)


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:4167"])
@pytest.mark.parametrize("remove", [[], ["rotation"]])
@pytest.mark.parametrize("columns", [slice(0, 240), slice(0, 150), slice(90, 240)])
def test_a_site_in_degrees_across_longitude_180(stages, tmp_path, crs, remove, columns):
    """The DSM's middle lies on either side of the line, which runs down the LiDAR's column 110."""
    truth = town()
    dsm = noisy(truth)[:, columns].astype("f4")
    whole = Affine(4.7e-6, 0, 180 - 110 * 4.7e-6, 0, -4.5e-6, -17)
    stages.grid(write_tif(tmp_path / "truth.tif", truth, whole, crs))
    place = whole @ Affine.translation(columns.start, 0)
    path = write_tif(tmp_path / "a.tif", dsm + 2, place, crs)
    found = stages.errors(path, align={"remove": remove})["statistics"]
    assert found["rmse"] == pytest.approx(NOISE, rel=0.03)
    assert found["pixels"] == pytest.approx(dsm.size, rel=0.01)
    assert found["completeness"] == pytest.approx(dsm.size / truth.size, abs=0.01)
    with registered(stages) as raster:
        assert raster.transform.c % 360 == pytest.approx(place.c, abs=3e-7)
        np.testing.assert_allclose(raster.read(1), dsm, atol=0.01)
