"""Faults of real deliveries that would otherwise give a wrong truth in silence."""

import zipfile

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from affine import Affine
from pyproj import Transformer

from delemera.geodata.lidar import las, reading
from tests.support.files import (
    NORTH,
    UTM,
    WEST,
    geokeys,
    lattice,
    placed,
    read_tif,
    town,
    write_las,
    write_tif,
)

HEIGHTS = town(80).round(2)
POINTS, PLANE = lattice()
FOOT = 0.3048


def described(path, **properties):
    with rasterio.open(path, "r+") as raster:
        for name, value in properties.items():
            setattr(raster, name, value)
    return path


def survey(count=40_000, side=60):
    """Scattered returns from sloping ground."""
    east, south = np.random.default_rng(0).uniform(0, side, (2, count))
    return np.column_stack([WEST + east, NORTH - south, 20 + 0.05 * east]).round(3)


def floating(count, low, high, heights):
    rng = np.random.default_rng(1)
    east, south = rng.uniform(low, high, (2, count))
    return np.column_stack([WEST + east, NORTH - south, rng.uniform(*heights, count)])


def assert_same_grid(found, expected):
    np.testing.assert_array_equal(found[0], expected[0])
    assert found[1] == expected[1]


@pytest.mark.parametrize("number", [1, 49])
def test_a_patch_of_weather_cloud_is_dropped_and_counted(stages, tmp_path, number):
    clean = stages.gridded(write_las(tmp_path / "clean.las", survey()))
    points = np.vstack([survey(), floating(2000, 20, 40, (360, 390))])
    classes = np.where(points[:, 2] > 300, number, 1).astype("u1")
    path = write_las(tmp_path / "a.las", points, classification=classes)
    assert_same_grid(stages.gridded(path), clean)
    record = stages.grid(path)
    assert record["dropped_points"] == {"isolated": 2000}
    assert "2,000 isolated" in record["warnings"][0]


def with_class_65(folder, extra):
    classes = np.repeat([1, 65], [len(survey()), len(extra)]).astype("u1")
    return write_las(folder / "a.las", np.vstack([survey(), extra]), classification=classes)


def test_a_producers_own_noise_class_is_dropped_unless_a_list_keeps_it(stages, tmp_path):
    fixed = {"cell_size": 0.5}
    clean = stages.gridded(write_las(tmp_path / "clean.las", survey()), grid=fixed)
    path = with_class_65(tmp_path, floating(300, 1, 59, (35, 60)))
    assert_same_grid(stages.gridded(path, grid=fixed), clean)
    assert "300 points of class 65" in stages.grid(path, grid=fixed)["warnings"][0]

    listed = fixed | {"drop_classes": [7, 18, 65]}
    assert_same_grid(stages.gridded(path, grid=listed), clean)
    record = stages.grid(path, grid=listed)
    assert (record["dropped_points"], record["warnings"]) == ({"noise": 300}, [])

    kept = fixed | {"drop_classes": [7, 18]}
    assert (stages.gridded(path, grid=kept)[0] > 34).sum() > 280
    assert "class 65 is no standard class" in stages.grid(path, grid=kept)["warnings"][0]


def test_a_producers_own_class_of_roofs_stays(stages, tmp_path):
    path = with_class_65(tmp_path, floating(4000, 20, 35, (30, 30.1)))
    heights, transform = stages.gridded(path)
    assert (heights > 29).sum() * transform.a**2 == pytest.approx(15**2, rel=0.1)
    assert "`grid.drop_classes`" in stages.grid(path)["warnings"][0]


def test_a_list_of_classes_is_followed_exactly(stages, tmp_path):
    points = np.vstack([POINTS, [[WEST + 0.25, NORTH - 0.25, 30], [WEST + 0.75, NORTH - 0.25, 31]]])
    classes = np.array([1] * len(POINTS) + [7, 5], "u1")
    path = write_las(tmp_path / "a.las", points, classification=classes)
    heights, _ = stages.gridded(path, grid={"drop_classes": [5]})
    np.testing.assert_allclose(heights[0, :2], [30, PLANE[0, 1]], atol=1e-3)


@pytest.mark.parametrize("cause", [None, "no seeking"])
def test_decoding_in_processes_gives_the_same_grid(stages, tmp_path, monkeypatch, cause):
    path = write_las(tmp_path / "a.laz", survey(160_000))
    alone, shared = stages.gridded(path), []

    def in_processes(make, tasks, original=reading.map_in_processes):
        shared.extend(tasks)
        return original(make, tasks)

    def refuse(*_):
        raise OSError(cause)

    monkeypatch.setattr(las, "_PART_POINTS", 50_000)
    monkeypatch.setattr(reading, "_BYTES_WORTH_PROCESSES", 0)
    monkeypatch.setattr(reading, "usable_processes", lambda: 2)
    monkeypatch.setattr(reading, "map_in_processes", in_processes)
    if cause:
        monkeypatch.setattr(las.laspy.LasReader, "seek", refuse)
    assert_same_grid(stages.gridded(path), alone)
    assert len(shared) == 4
    assert stages.grid(path)["points"] == 160_000


@pytest.mark.parametrize(
    ("step", "east", "north"),
    [((0.5, 0.5), 0.25, 0.25), ((1, 1), 0.37, -0.11), ((0.3, 0.3), 0.02, 0.1), ((0.9, 1.3), 0, 0)],
)
def test_gridded_text_keeps_its_lattice(stages, tmp_path, step, east, north):
    transform = Affine(step[0], 0, WEST + east, 0, -step[1], NORTH + north)
    expected = HEIGHTS.copy()
    expected[10:30, 40:60] = np.nan
    row, column = np.nonzero(np.isfinite(expected))
    x, y = rasterio.transform.xy(transform, row, column)
    np.savetxt(tmp_path / "a.xyz", np.column_stack([x, y, expected[row, column]]), "%.2f")
    heights, found = stages.gridded(tmp_path / "a.xyz", crs=UTM, grid={"fill_pinholes": False})
    assert found.almost_equals(transform, 1e-4)
    np.testing.assert_allclose(heights, expected, atol=1e-4)


def test_a_lattice_in_degrees_keeps_its_cells(stages, tmp_path):
    transform = Affine(1 / 36_000, 0, -58.6, 0, -1 / 36_000, -34.5)
    x, y = rasterio.transform.xy(transform, *np.indices(HEIGHTS.shape).reshape(2, -1))
    np.savetxt(tmp_path / "a.xyz", np.column_stack([x, y, HEIGHTS.ravel()]), "%.9f")
    heights, found = stages.gridded(tmp_path / "a.xyz", crs="EPSG:4326")
    assert found.almost_equals(transform, 1e-7)
    np.testing.assert_allclose(heights, HEIGHTS, atol=1e-4)


def two_tiles(folder, kind, stored_in_feet):
    """A west tile in metres, and an east one that says feet."""
    west, east = HEIGHTS[:, :40], HEIGHTS[:, 40:] / (FOOT if stored_in_feet else 1)
    if kind == "cloud":
        places = lattice(80)[0].reshape(80, 80, 3)[..., :2]
        for name, z, part, unit in (("west", west, 0, 9001), ("east", east, 40, 9002)):
            points = np.dstack([places[:, part : part + 40], z]).reshape(-1, 3)
            keys = geokeys({1024: 1, 3072: 32721, 4099: unit})
            write_las(folder / f"{name}.las", points, None, "1.2", [keys])
        return folder
    write_tif(folder / "west.tif", west)
    crs = f"{UTM}+8228" if kind == "vertical CRS" else UTM
    path = write_tif(folder / "east.tif", east, placed(east=20), crs)
    if kind == "band unit":
        described(path, units=["ft"])
    return folder


@pytest.mark.parametrize("kind", ["band unit", "vertical CRS", "cloud"])
def test_a_tile_in_another_unit_is_named(stages, tmp_path, kind):
    truthful = two_tiles(tmp_path / "truthful", kind, stored_in_feet=True)
    np.testing.assert_allclose(stages.gridded(truthful)[0], HEIGHTS, atol=1e-3)
    (warning,) = stages.grid(truthful)["warnings"]
    assert warning.startswith(str(truthful / "east."))

    mislabelled = two_tiles(tmp_path / "mislabelled", kind, stored_in_feet=False)
    reason = stages.grid(mislabelled)["reason"]
    assert reason.startswith(str(mislabelled / "east."))
    assert "`truth_z_unit`" in reason
    np.testing.assert_allclose(stages.gridded(mislabelled, z_unit="m")[0], HEIGHTS, atol=1e-3)


def test_scaling_the_dsm_to_match_a_mislabelled_truth_is_warned_of(stages, tmp_path):
    truth = described(write_tif(tmp_path / "t.tif", HEIGHTS), units=["US survey foot"])
    dsm = write_tif(tmp_path / "a.tif", HEIGHTS)
    stages.grid(truth)
    assert "set `truth_z_unit` to m" in stages.reproject(dsm, z_unit="ft")["warnings"][0]
    stages.grid(truth, z_unit="us-ft")
    assert stages.reproject(dsm, z_unit="ft")["warnings"] == []


def test_terrain_beside_the_surface_of_open_land_is_refused(stages, tmp_path):
    terrain = np.full((200, 200), 50, "f4")
    surface = terrain.copy()
    surface[20:50, 20:50] += 8
    write_tif(tmp_path / "t" / "tile_DEM.tif", terrain)
    write_tif(tmp_path / "t" / "tile_DSM.tif", surface)
    reason = stages.grid(tmp_path / "t")["reason"]
    assert "tile_DSM.tif: covers the same ground as tile_DEM.tif" in reason


@pytest.mark.parametrize(
    ("name", "is_bare"),
    [("dtm.tif", True), ("dgm1_32_550.tif", True), ("ground_truth.tif", False), ("dem.tif", False)],
)
def test_a_truth_that_is_named_as_terrain(stages, tmp_path, name, is_bare):
    warnings = stages.grid(write_tif(tmp_path / name, HEIGHTS))["warnings"]
    assert any("looks like bare earth" in warning for warning in warnings) == is_bare


def test_a_cloud_of_ground_returns_alone_looks_like_bare_earth(stages, tmp_path):
    path = write_las(tmp_path / "a.las", POINTS, classification=np.full(len(POINTS), 2, "u1"))
    assert "looks like bare earth" in stages.grid(path)["warnings"][0]


def test_pdals_six_bands_give_the_highest(stages, tmp_path):
    bands = np.stack([HEIGHTS + offset for offset in (-3, 0, -1, -2, 5, 6)])
    names = ("min", "max", "mean", "idw", "count", "stdev")
    path = described(write_tif(tmp_path / "t.tif", bands), descriptions=names)
    np.testing.assert_array_equal(stages.gridded(path)[0], HEIGHTS)
    assert "band 2 max was read" in stages.grid(path)["warnings"][0]
    for band in ("3", "Mean", "band 3", "3.0"):
        np.testing.assert_array_equal(stages.gridded(path, band=band)[0], bands[2])
    assert stages.grid(path, band="3")["warnings"] == []
    assert "has no band `7`; it has 1 min, 2 max" in stages.grid(path, band="7")["reason"]


def test_a_dsms_band_has_its_own_scale_and_unit(stages, tmp_path):
    stages.grid(write_tif(tmp_path / "t.tif", HEIGHTS))
    bands = np.stack([np.ones_like(HEIGHTS), (HEIGHTS / FOOT - 5) / 2])
    path = write_tif(tmp_path / "a.tif", bands)
    described(path, scales=[1, 2], offsets=[0, 5], units=["", "ft"])
    assert "Set `dsm_band`" in stages.reproject(path)["warnings"][0]
    assert stages.reproject(path, band="2")["warnings"] == []
    np.testing.assert_allclose(read_tif(stages.layout.surface("a"))[0], HEIGHTS, atol=1e-4)


def test_a_netcdf_variable_is_chosen_by_name(stages, tmp_path):
    two = write_tif(tmp_path / "two.tif", np.stack([np.ones_like(HEIGHTS), HEIGHTS]))
    rasterio.shutil.copy(two, path := tmp_path / "two.nc", driver="netCDF")
    assert "several variables (1 Band1, 2 Band2)" in stages.grid(path)["reason"]
    heights, transform = stages.gridded(path, band="band2")
    np.testing.assert_array_equal(heights, HEIGHTS)
    assert transform.almost_equals(placed(), 1e-6)


def in_degrees(turns):
    return Affine(1e-5, 0, -58.6 + 360 * turns, 0, -1e-5, -34.5)


@pytest.mark.parametrize(("dsm", "truth", "others"), [(1, 1, 1), (1, 0, 0), (0, 1, 1), (1, 0, 1)])
def test_longitudes_from_0_to_360(stages, tmp_path, dsm, truth, others):
    def written(name, values, turns):
        return write_tif(tmp_path / name, values, in_degrees(turns), "EPSG:4326")

    pond = np.zeros(HEIGHTS.shape, "u1")
    pond[5:15, 5:25] = 1
    stages.grid(written("t.tif", HEIGHTS, truth))
    record = stages.errors(
        written("a.tif", HEIGHTS + 1, dsm),
        orthos={"left": written("l.tif", 2 * HEIGHTS, others)},
        water=written("w.tif", pond, others),
        max_shift=3,
    )
    assert record["status"] == "ok", record["reason"]
    assert (record["dx"], record["dy"], record["dz"]) == pytest.approx((0, 0, 1), abs=0.02)
    with rasterio.open(stages.layout.surface("a")) as surface:
        assert surface.transform.almost_equals(in_degrees(0), 1e-9)
        np.testing.assert_allclose(surface.read(2), 2 * HEIGHTS, atol=1e-3)
    np.testing.assert_array_equal(read_tif(stages.layout.aligned_water("a"))[0], pond)


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:4978"])
def test_a_cloud_from_0_to_360_or_geocentric(stages, tmp_path, crs):
    x, y, z = Transformer.from_crs(f"{UTM}+4979", crs, always_xy=True).transform(*POINTS.T)
    x = x % 360 if crs == "EPSG:4326" else x
    path = write_las(tmp_path / "a.las", np.column_stack([x, y, z]), crs)
    heights, transform = stages.gridded(path, grid={"cell_size": 0.5})
    np.testing.assert_allclose(heights, PLANE, atol=2e-3)
    assert transform.almost_equals(placed(), 2e-3)


def test_negative_northings_in_a_northern_zone(stages, tmp_path):
    south = POINTS - [0, 10_000_000, 0]
    stages.gridded(write_las(tmp_path / "a.las", south, "EPSG:32621"))
    for transform, crs in ((placed(north=-10_000_000), "EPSG:32621"), (placed(), UTM)):
        stages.reproject(write_tif(tmp_path / "a.tif", PLANE, transform, crs))
        np.testing.assert_allclose(read_tif(stages.layout.reprojected("a"))[0], PLANE, atol=1e-3)


@pytest.mark.parametrize("truth", ["t/a.bil", "t/*.bil", "t"])
def test_rarer_formats_are_found_as_tiles(stages, tmp_path, truth):
    (tmp_path / "t").mkdir()
    rasterio.shutil.copy(
        write_tif(tmp_path / "a.tif", HEIGHTS), tmp_path / "t/a.bil", driver="EHdr"
    )
    np.testing.assert_array_equal(stages.gridded(tmp_path / truth)[0], HEIGHTS)


@pytest.mark.parametrize(
    ("truth", "cause"),
    [
        ("{}/zips", "is an archive"),
        ("{}/zips/t.zip", "is an archive"),
        ("/vsizip/{}/zips/t.zip/t.tif", "is an archive"),
        ("{}/notes", "holds no file with the suffix of a cloud or raster (it has .pdf)"),
        ("{}/absent.tif", "no such file"),
    ],
)
def test_a_refusal_gives_the_true_cause(stages, tmp_path, truth, cause):
    for folder in ("zips", "notes"):
        (tmp_path / folder).mkdir()
    (tmp_path / "notes/a.pdf").touch()
    with zipfile.ZipFile(tmp_path / "zips/t.zip", "w") as archive:
        archive.write(write_tif(tmp_path / "t.tif", HEIGHTS), "t.tif")
    assert cause in stages.grid(truth.format(tmp_path))["reason"]
