"""A fusion that is placed on a reference, put on a client's grid and datum, and filled."""

import json
import shutil
import subprocess

import numpy as np
import pytest
import rasterio
import shapely
from pyproj import CRS
from scipy import ndimage

import delemera
from delemera.prediction import engine
from tests.support.control import SIDE, land, spots, tracks, write_dsm, write_points
from tests.support.files import (
    NORTH,
    SHARED,
    UTM,
    WEST,
    needs_real_data,
    placed,
    read_tif,
    write_tif,
)
from tests.support.pages import check_page

OFFSET = 3.2, -2.1, 4.0
GEOID = SHARED / "geoid/us_nga_egm96_15.tif"


def stack(folder, offset=OFFSET, crs=UTM, noise=0.15):
    return [write_dsm(folder / f"{n}.tif", offset, noise, crs=crs, seed=n) for n in range(3)]


def fused(dsms, model="median", **options):
    """Gives the result's bands, its errors against the true ground, and its record."""
    output = dsms[0].with_name("fused.tif")
    delemera.fuse(model, dsms, output, **options)
    with rasterio.open(output) as raster:
        bands, transform = raster.read(), raster.transform
    rows, columns = np.indices(bands[0].shape) + 0.5
    east = transform.c + transform.a * columns - WEST
    south = NORTH - transform.f - transform.e * rows
    return bands, bands[0] - land(east, south), json.loads(output.with_suffix(".json").read_text())


def crs_of(path):
    """As the file alone gives it, with no sidecar."""
    alone = shutil.copy(path, path.with_name("alone.tif"))
    with rasterio.open(alone) as raster:
        return CRS(raster.crs.to_wkt())


def test_tracks_place_a_fusion_and_its_page_says_how_well(tmp_path, browser):
    reference = write_points(tmp_path / "<i>tracks.csv", tracks())
    bands, errors, record = fused(stack(tmp_path), "base", reference=reference, reference_crs=UTM)
    assert bands.shape == (4, SIDE, SIDE) and np.nanmean(np.abs(errors)) < 0.1
    found = record["reference"]
    assert [found["placement"][key] for key in ("dx", "dy", "dz")] == pytest.approx(OFFSET, abs=0.1)
    assert found["residuals"]["rmse"] < 0.15 and found["bound_held"] > 0.85
    assert [dsm["voted"] for dsm in record["dsms"]] == [True] * 3
    check_page(browser, tmp_path / "fused.html")


def test_residuals_come_from_points_that_the_fit_did_not_use(tmp_path):
    points = spots(2)
    points[0, 2] += 2
    reference = write_points(tmp_path / "two.csv", points)
    *_, record = fused(stack(tmp_path, (0, 0, 0), noise=0.01), reference=reference)
    # A fit to both would leave 1 m at each.
    assert record["reference"]["residuals"]["rmse"] == pytest.approx(2, abs=0.05)


@pytest.mark.parametrize("kind", ["one of the DSMs", "a dense raster"])
def test_a_raster_may_be_the_reference(tmp_path, kind):
    flight = write_dsm(tmp_path / "rtk.tif", noise=0.05, seed=9)
    dsms = stack(tmp_path) + [flight] * (kind == "one of the DSMs")
    _, errors, record = fused(dsms, reference=flight)
    assert np.nanmean(np.abs(errors)) < 0.1
    assert (record["reference"] is None) == (kind == "one of the DSMs")


def test_the_result_takes_a_clients_grid_exactly(tmp_path):
    client = write_tif(tmp_path / "client.tif", np.zeros((90, 120), "u1"), placed(1.5, 40.3, -50.2))
    reference = write_points(tmp_path / "tracks.csv", tracks())
    bands, errors, _ = fused(stack(tmp_path), reference=reference, like=client)
    assert read_tif(tmp_path / "fused.tif")[1] == read_tif(client)[1] and errors.shape == (90, 120)
    assert np.abs(errors).mean() < 0.1 and (bands[1] == 3).all()


def test_only_the_tiles_of_an_area_are_computed_and_all_the_points_serve(tmp_path, monkeypatch):
    corners = np.array([[20, -20], [90, -20], [20, -90]]) + np.array([WEST, NORTH])
    area = tmp_path / "area.geojson"
    shape = json.loads(shapely.to_geojson(shapely.Polygon(corners)))
    area.write_text(json.dumps(shape | {"crs": {"type": "name", "properties": {"name": UTM}}}))
    computed = []
    compute = engine._compute
    monkeypatch.setattr(engine, "tile_sides", lambda *_, **__: (64, 64))
    monkeypatch.setattr(engine, "_compute", lambda *task: computed.append(compute(*task)))
    points = tracks()[tracks()[:, 0] > WEST + 160]
    reference = write_points(tmp_path / "tracks.csv", points)
    _, errors, _ = fused(stack(tmp_path), reference=reference, aoi=area, resolution=2, cores=1)
    assert len(computed) <= 9 and errors.shape == (35, 35)
    assert np.isfinite(errors).mean() == pytest.approx(0.5, abs=0.03)
    assert np.nanmean(np.abs(errors)) < 0.1


def test_tiles_outside_an_area_do_not_pass_for_an_earlier_runs(tmp_path, command, monkeypatch):
    monkeypatch.setattr(engine, "tile_sides", lambda *_, **__: (64, 64))
    area = write_tif(tmp_path / "area.tif", np.zeros((20, 20), np.float32))
    words = "median", *stack(tmp_path), "--aoi", area, "-o", tmp_path / "fused.tif"
    status, printed = command("fuse", *words)
    assert status == 0 and "Fused 3 DSMs" in printed and "Going on" not in printed


@needs_real_data
@pytest.mark.skipif(not shutil.which("gdalwarp"), reason="needs gdalwarp, which .ci/run installs")
@pytest.mark.parametrize("crs", ["EPSG:5347", "EPSG:4326"])
def test_a_change_of_crs_and_datum_agrees_with_gdalwarp(tmp_path, crs):
    def gentle(east, south):
        return 100 + 12 * np.sin(east / 45) * np.cos(south / 38)

    dsm = write_dsm(tmp_path / "dsm.tif", ground=gentle, crs=f"{UTM}+4979")
    delemera.fuse("median", [dsm], tmp_path / "ours.tif", crs=f"{crs}+5773", geoid=GEOID)
    with rasterio.open(tmp_path / "ours.tif") as ours:
        heights, extent = ours.read(1), [*ours.bounds]
        size = ["-te", *map(str, extent), "-ts", str(ours.width), str(ours.height)]
    on_geoid = f"+proj=utm +zone=21 +south +datum=WGS84 +geoidgrids={GEOID} +vunits=m"
    warp = ["gdalwarp", "-q", "-r", "bilinear", "-et", "0", "-t_srs"]
    subprocess.run([*warp, on_geoid, dsm, tmp_path / "lowered.tif"], check=True)
    onto = [crs, "-s_srs", UTM, *size, tmp_path / "lowered.tif", tmp_path / "gdal.tif"]
    subprocess.run([*warp, *onto], check=True)
    apart = np.abs(heights - read_tif(tmp_path / "gdal.tif")[0])
    # In the outer half of the last pixel, GDAL holds the height and we carry the slope on.
    is_inside = ndimage.binary_erosion(np.isfinite(apart), iterations=2)
    assert apart[is_inside].max() < 0.02 and is_inside.mean() > 0.85
    assert 10 < np.nanmean(read_tif(dsm)[0]) - np.nanmean(heights) < 20
    assert crs_of(tmp_path / "ours.tif").sub_crs_list[1].to_epsg() == 5773


@pytest.mark.parametrize(
    ("declared", "heights"),
    [("+5773", "EGM96 height"), ("+4979", "ellipsoidal height"), ("+6360", "NAVD88 height")],
)
def test_every_output_keeps_the_datum_in_metres(tmp_path, declared, heights):
    dsms = stack(tmp_path, crs=UTM + declared)
    *_, record = fused(dsms)
    delemera.correct("base", dsms[0], tmp_path / "corrected.tif")
    delemera.accuracy(dsms[:1], tmp_path, truth=dsms[1])
    for name in ("fused.tif", "corrected.tif", "registered/0.tif"):
        vertical = crs_of(tmp_path / name).sub_crs_list[1]
        assert (vertical.name, vertical.axis_info[0].unit_name) == (heights, "metre")
    delemera.fuse("median", [tmp_path / "fused.tif"], tmp_path / "again.tif")
    again = json.loads((tmp_path / "again.json").read_text())
    assert again["vertical_datum"] == record["vertical_datum"] is not None


def test_heights_in_a_crs_in_feet_are_declared_as_metres(tmp_path):
    where = rasterio.Affine(3, 0, 6_000_000, 0, -3, 2_100_000)
    dsm = write_tif(tmp_path / "ft.tif", read_tif(stack(tmp_path)[0])[0], where, "EPSG:2227")
    delemera.fuse("median", [dsm], tmp_path / "fused.tif")
    units = [axis.unit_name for axis in crs_of(tmp_path / "fused.tif").axis_info]
    assert units == ["US survey foot", "US survey foot", "metre"]


def test_datums_that_differ_are_named_and_the_level_is_that_of_the_declared_one(tmp_path):
    dsms = [
        write_dsm(tmp_path / "a.tif", (0, 0, 0), 0.1, crs=f"{UTM}+5773", seed=1),
        write_dsm(tmp_path / "b.tif", (0, 0, 16), 0.1, crs=f"{UTM}+4979", seed=2),
        *stack(tmp_path, (0, 0, 5), noise=0.1),
    ]
    _, errors, record = fused(dsms)
    assert record["vertical_datum"] == "EGM96 geoid" and abs(np.nanmedian(errors)) < 0.05
    assert "b has heights above the ellipsoid, and the others above EGM96" in str(
        record["warnings"]
    )


def test_polygons_as_wide_as_the_fusion_still_mask_it(tmp_path):
    corners = np.array([[0, 0], [SIDE, 0], [0, -SIDE]]) + np.array([WEST, NORTH])
    shape = json.loads(shapely.to_geojson(shapely.Polygon(corners)))
    area = tmp_path / "area.geojson"
    area.write_text(json.dumps(shape | {"crs": {"type": "name", "properties": {"name": UTM}}}))
    _, errors, _ = fused([write_dsm(tmp_path / "dsm.tif")], aoi=area)
    assert errors.shape == (SIDE, SIDE)
    assert np.isfinite(errors).mean() == pytest.approx(0.5, abs=0.01)


def test_a_users_json_with_a_status_is_not_taken_for_a_fusions_record(tmp_path):
    (tmp_path / "fused.json").write_text('{"status": "sent"}')
    assert fused(stack(tmp_path))[2] == {"status": "sent"}


def holed(tmp_path):
    """A roof 10 m above a slope. One hole is on the slope, one on the wall, and one is wide."""
    south, east = np.indices((120, 120)) / 2
    truth = (50 + 0.8 * south + 10 * (east > 30)).astype("f4")
    dsms = []
    for seed in range(3):
        heights = truth + np.random.default_rng(seed).normal(0, 0.05, truth.shape).astype("f4")
        heights[20:32, 20:32] = heights[20:32, 54:66] = heights[70:110, 10:50] = np.nan
        dsms.append(write_tif(tmp_path / f"{seed}.tif", heights, nodata=np.nan))
    return dsms, truth


def test_holes_are_filled_on_request_marked_and_never_across_a_wall(tmp_path):
    dsms, truth = holed(tmp_path)
    assert np.isnan(fused(dsms, "base")[0][0, 20:32, 20:32]).all()
    (heights, count, bound, _), *_ = fused(dsms, "base", fill=8)
    errors = np.abs(heights - truth)
    assert errors[20:32, 20:32].max() < 0.4 and np.isnan(heights[75:105, 15:45]).all()
    on_wall = errors[20:32, 54:66]
    assert (on_wall < 3).mean() > 0.85 and not ((on_wall > 4) & (on_wall < 6)).any()
    is_filled = np.isfinite(heights) & (count == 0)
    assert np.array_equal(is_filled, np.isfinite(heights) & np.isnan(read_tif(dsms[0])[0]))
    assert (errors <= bound)[is_filled].mean() > 0.9


def test_a_background_is_brought_to_the_fusions_level(tmp_path):
    dsms, truth = holed(tmp_path)
    coarse = truth.reshape(12, 10, 12, 10).mean(axis=(1, 3)) - 25
    dem = write_tif(tmp_path / "dem.tif", coarse, placed(5))
    (heights, count, bound, _), *_ = fused(dsms, "base", background=dem)
    assert np.abs(heights - truth)[70:110, 10:50].max() < 0.3
    assert not count[70:110, 10:50].any() and np.isfinite(bound).all()


def test_a_gis_is_told_to_show_terrain_and_a_users_files_stay(tmp_path):
    bands, *_ = fused(stack(tmp_path))
    with rasterio.open(tmp_path / "fused.tif") as raster:
        assert float(raster.tags(1)["STATISTICS_MEAN"]) == pytest.approx(np.nanmean(bands[0]))
    assert "singlebandpseudocolor" in (tmp_path / "fused.qml").read_text()
    for suffix in ("qml", "html", "json"):
        (tmp_path / f"fused.{suffix}").write_text("mine")
    warnings = delemera.fuse("median", stack(tmp_path), tmp_path / "fused.tif")
    assert {(tmp_path / f"fused.{s}").read_text() for s in ("qml", "html", "json")} == {"mine"}
    assert len(warnings) == 2


@pytest.mark.parametrize(
    ("options", "told"),
    [
        (["--crs", "nowhere"], "`--crs` 'nowhere' is not a usable CRS"),
        (["--crs", "EPSG:32610"], "far outside the range"),
        (["--crs", f"{UTM}+5773"], "the DSMs declare no vertical datum"),
        (["--resolution", "0"], "`--resolution` is 0.0"),
        (["--resolution", "0.0001"], "past the limit"),
        (["--fill", "5000"], "the limit is 256"),
        (["--like", "0.tif", "--resolution", "2"], "`--like` gives the pixels"),
        (["--like", "far.tif"], "far.tif: lies on none of the DSMs"),
        (["--reference", "far.tif"], "far.tif: has no height on the DSM's ground"),
        (["--reference", "gone.csv"], "Correct `--reference`"),
    ],
)
def test_a_bad_order_is_refused_before_any_tile(tmp_path, command, monkeypatch, options, told):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(engine, "_compute", lambda *_: pytest.fail("a tile was computed"))
    dsms = stack(tmp_path)
    write_tif(tmp_path / "far.tif", read_tif(dsms[0])[0], placed(1, east=9000))
    status, printed = command("fuse", "median", *dsms, "-o", "fused.tif", *options)
    assert status and told in printed and not (tmp_path / "fused.tif").exists()
