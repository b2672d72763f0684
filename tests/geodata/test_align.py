import subprocess
import sys

import numpy as np
import pytest
from affine import Affine
from pyproj import CRS, Geod
from scipy import ndimage

from delemera.geodata.align.resample import gaussian
from tests.support.files import UTM, placed, read_tif, stereo_like, town, write_tif

TOWN = town()


def aligned(stages, truth, dsm, east=0.0, north=0.0, **options):
    stages.grid(write_tif(stages.folder / "truth.tif", truth.astype("f4")))
    path = write_tif(stages.folder / "a.tif", dsm.astype("f4"), placed(0.5, east, north))
    return stages.errors(path, **options)


def assert_shift(record, dx, dy, dz, within=0.06):
    assert record["status"] == "ok", record["reason"]
    assert (record["dx"], record["dy"], record["dz"]) == pytest.approx((dx, dy, dz), abs=within)


def noise(deviation, seed=1):
    return np.random.default_rng(seed).normal(0, deviation, TOWN.shape)


@pytest.mark.parametrize(("dx", "dy"), [(0, 0), (0.2, -0.35), (-7.3, 4.1), (19.1, -18.6)])
def test_a_planted_shift_is_recovered_and_removed(stages, dx, dy):
    record = aligned(stages, TOWN, TOWN + 2.5, dx, dy)
    assert_shift(record, dx, dy, 2.5)
    errors, transform = read_tif(stages.layout.errors("a"))
    assert transform == placed(0.5, dx, dy)
    assert np.abs(errors).max() < 1e-3
    assert record["before"]["rmse"] > 2 > 1e-3 > record["after"]["rmse"]
    assert record["height_scale"] == pytest.approx(1, abs=1e-3)


def test_flat_roofs_on_flat_ground_are_enough(stages):
    boxes = np.where(TOWN > 24, 30.0, 20.0)
    assert_shift(aligned(stages, boxes, boxes + noise(0.2), 3.3, -6.1), 3.3, -6.1, 0)


def test_forest(stages):
    canopy = ndimage.gaussian_filter(noise(1), 3)
    canopy = 40 + 4 * canopy / canopy.std()
    dsm = ndimage.gaussian_filter(canopy, 2) + noise(0.7, seed=2)
    assert_shift(aligned(stages, canopy, dsm, -9.2, 5.4), -9.2, 5.4, 0, within=0.1)


@pytest.mark.parametrize("damage", [np.nan, 35.0])
def test_a_third_of_the_pixels_void_or_blundered_upwards(stages, damage):
    patches = ndimage.gaussian_filter(noise(1), 3)
    is_bad = patches > np.quantile(patches, 2 / 3)
    dsm = stereo_like(TOWN) + np.where(is_bad, damage * (1 + noise(0.3, seed=3)), 0)
    assert_shift(aligned(stages, TOWN, dsm, 11.4, 2.2), 11.4, 2.2, 0, within=0.12)


@pytest.mark.parametrize("latitude", [-34, 60])
def test_a_shift_on_a_degree_grid_is_in_ground_metres(stages, tmp_path, latitude):
    lon, lat, _ = Geod(ellps="WGS84").fwd(10, latitude, 60, 8)
    for name, corner in {"truth": (10, latitude), "a": (lon, lat)}.items():
        transform = Affine(8e-6, 0, corner[0], 0, -4e-6, corner[1])
        write_tif(tmp_path / f"{name}.tif", TOWN, transform, "EPSG:4326")
    stages.grid(tmp_path / "truth.tif")
    assert_shift(stages.errors(tmp_path / "a.tif"), 8 * np.sin(np.pi / 3), 4, 0)


@pytest.mark.parametrize("slope", [0, 0.1])
@pytest.mark.parametrize("roughness", [0, 0.2])
def test_flat_ground_is_undetermined_and_still_trains(stages, slope, roughness):
    plane = 20 + slope * np.mgrid[:240, :240][0] / 2
    record = aligned(stages, plane + noise(roughness / 4), plane + 3 + noise(roughness, 2), 5, 0)
    assert (record["status"], record["dx"], record["dy"]) == ("undetermined", 0, 0)
    assert record["dz"] == pytest.approx(3, abs=0.02)
    assert record["trains"]


@pytest.mark.parametrize(
    ("truth", "dsm", "shift"),
    [
        (TOWN, town(seed=5), 0),
        (TOWN, TOWN, 34),
        (*[np.tile(TOWN[120], (240, 1))] * 2, 6),
    ],
    ids=["another town", "beyond the range", "ridges"],
)
def test_no_single_best_shift_is_undetermined_and_left_out(stages, truth, dsm, shift):
    record = aligned(stages, truth, stereo_like(dsm.astype("f4")), shift, 0)
    assert record["status"] == "undetermined"
    assert not record["trains"]
    assert "left out" in record["warnings"][0]


def test_a_repeating_plan_trains_with_the_doubt_of_its_period(stages):
    """Shifts a period apart fit alike, and give the same labels."""
    plan = np.tile(TOWN[:26, :26] + 8 * (np.mgrid[:26, :26].max(axis=0) < 12), (9, 9))
    dsm = stereo_like(plan.astype("f4"))
    record = aligned(stages, plan, dsm, 6, 0)
    assert record["trains"]
    assert record["uncertainty"]["shift"] > 12
    assert np.nanmean(np.abs(read_tif(stages.layout.errors("a"))[0] - (dsm - plan))) < 0.05


def test_water_stays_out_of_it(stages, tmp_path):
    is_water = np.mgrid[:240, :240][1] < 150
    water = write_tif(tmp_path / "water.tif", is_water.astype("u1"))
    dsm = np.where(is_water, np.roll(TOWN, 8, axis=0) + 4, TOWN + 1)
    assert_shift(aligned(stages, TOWN, dsm, 2, 1, water=water), 2, 1, 1)
    np.testing.assert_array_equal(read_tif(stages.layout.aligned_water("a"))[0], is_water)


@pytest.mark.parametrize(
    ("scale", "column"), [(1 / 0.3048, "dsm_z_unit"), (0.3048, "truth_z_unit")]
)
def test_the_height_scale_betrays_feet(stages, scale, column):
    record = aligned(stages, TOWN / min(scale, 1), stereo_like(TOWN) * max(scale, 1), 1, 1)
    assert record["height_scale"] == pytest.approx(scale, rel=0.1)
    assert column in " ".join(record["warnings"])


def test_a_large_offset_is_removed_and_blamed_on_a_datum(stages):
    record = aligned(stages, TOWN, TOWN + 16)
    assert_shift(record, 0, 0, 16)
    assert "vertical datum" in record["warnings"][0]


def test_no_void_is_blended_into_heights(stages):
    truth = TOWN.copy()
    truth[100:120, 100:120] = np.nan
    aligned(stages, truth, TOWN, 0.2, 0.2)
    heights, _ = read_tif(stages.layout.aligned("a"))
    np.testing.assert_allclose(heights, truth, atol=1e-3)


def test_declared_datums_are_converted_with_a_geoid_or_left_to_alignment(stages, tmp_path):
    stages.grid(write_tif(tmp_path / "truth.tif", TOWN, crs=f"{UTM}+5773"))
    dsm = write_tif(tmp_path / "a.tif", TOWN + 16.5, placed(east=2))
    ellipsoidal = CRS(UTM).to_3d().to_wkt()
    geoid = np.full((8, 8), 16, "f4")
    geoid = write_tif(tmp_path / "geoid.tif", geoid, Affine(1, 0, -62, 0, -1, -30), "EPSG:4326")
    converted = stages.errors(dsm, crs=ellipsoidal, reproject={"geoid": str(geoid)})
    assert_shift(converted, 2, 0, 0.5)
    assert not converted["warnings"]
    assert np.abs(read_tif(stages.layout.errors("a"))[0]).max() < 1e-3

    left = stages.errors(dsm, crs=ellipsoidal)
    if left["datum_offsets"] is None:  # unless this machine's PROJ has the EGM96 grid
        assert_shift(left, 2, 0, 16.5)
        assert "left to alignment" in left["warnings"][0]


def test_error_statistics_by_arithmetic(stages):
    dsm = stereo_like(TOWN)
    dsm[:60] = np.nan
    record = aligned(stages, TOWN, dsm)
    error = (dsm - TOWN)[60:] - record["dz"]
    np.testing.assert_allclose(read_tif(stages.layout.errors("a"))[0][60:], error, atol=1e-4)
    expected = {
        "completeness": (np.abs(error) < 1).sum() / TOWN.size,
        "median": np.median(error),
        "nmad": 1.4826 * np.median(np.abs(error - np.median(error))),
        "rmse": np.sqrt(np.mean(error**2)),
    }
    assert {key: record["statistics"][key] for key in expected} == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("relief_side", [1024, 200])
def test_a_large_scene_is_aligned_even_if_only_a_corner_has_relief(stages, relief_side):
    truth = np.full((1024, 1024), np.median(TOWN))
    truth[:relief_side, :relief_side] = town(relief_side)
    assert_shift(aligned(stages, truth, truth + 1, -4.2, 2.6), -4.2, 2.6, 1)


@pytest.mark.parametrize("sigma", [0.1, 0.7, 4])
def test_our_blur_is_scipys(sigma):
    values = np.random.default_rng(0).random((9, 40), np.float32)
    expected = ndimage.gaussian_filter(values, sigma, truncate=3)
    assert gaussian(values, sigma) == pytest.approx(expected, abs=1e-6)


def test_a_scenes_jobs_import_nothing_slow():
    stages = ", ".join(
        f"delemera.geodata.{name}" for name in ("reproject", "align.stage", "error_maps")
    )
    program = f"import sys, delemera.core.job, {stages}; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"scipy", "snakemake", "torch", "dask", "xarray", "pandas"} & set(imported)
