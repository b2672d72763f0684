"""`delemera accuracy`, against LiDAR, sparse points and a coarse DEM."""

import csv

import numpy as np
import pyogrio
import pytest
import shapely
from pyproj import Transformer
from scipy.ndimage import map_coordinates

import delemera
from delemera.core.layout import Layout
from delemera.reporting.accuracy_page import write_accuracy
from tests.support.control import SIDE, land, spots, tracks, write_dsm, write_points
from tests.support.files import NORTH, UTM, WEST, placed, read_tif, write_tif
from tests.support.pages import check_page

OFFSET = 3.2, -2.1, 4.0


@pytest.fixture
def dsm(tmp_path):
    return write_dsm(tmp_path / "dsm.tif", OFFSET, noise=0.15)


def measured(dsm, truth, **options):
    (row,) = delemera.accuracy([dsm], dsm.parent / "out", truth=truth, **options)
    return row


def test_figures_at_points_are_plain_arithmetic(dsm, tmp_path):
    points = tracks()
    row = measured(dsm, write_points(tmp_path / "tracks.csv", points), truth_crs=UTM)
    assert (row.dx, row.dy, row.dz) == pytest.approx(OFFSET, abs=0.1)

    def errors(dx, dy, dz):
        places = [NORTH - points[:, 1] - dy - 0.5, points[:, 0] + dx - WEST - 0.5]
        return map_coordinates(read_tif(dsm)[0].astype(float), places, order=1) - points[:, 2] - dz

    with (tmp_path / "out/accuracy.csv").open() as table:
        (written,) = csv.DictReader(table)
    given, aligned = errors(0, 0, 0), errors(row.dx, row.dy, row.dz)
    expected = {
        "delivered_bias": given.mean(),
        "delivered_rmse": np.sqrt(np.mean(given**2)),
        "delivered_le90": np.quantile(np.abs(given), 0.9),
        "delivered_p95": np.quantile(np.abs(given), 0.95),
        "rmse": np.sqrt(np.mean(aligned**2)),
        "nmad": 1.4826 * np.median(np.abs(aligned - np.median(aligned))),
        "pixels": len(points),
    }
    assert {name: float(written[name]) for name in expected} == pytest.approx(expected, rel=0.01)
    heights, transform = read_tif(tmp_path / "out/registered/dsm.tif")
    assert (transform.c, transform.f) == pytest.approx((WEST - row.dx, NORTH - row.dy))
    assert np.allclose(heights, read_tif(dsm)[0] - row.dz, atol=1e-4)


def test_cloud_is_left_out_and_canopy_moves_nothing(dsm, tmp_path):
    points = tracks()
    points[::40, 2] += 900
    points[7::40, 2] += 15
    row = measured(dsm, write_points(tmp_path / "tracks.csv", points), truth_crs=UTM)
    assert (row.dx, row.dy, row.dz) == pytest.approx(OFFSET, abs=0.1)
    assert row.whole.pixels == len(points) - len(points[::40]) and row.whole.rmse < 3
    assert f"left out {len(points[::40])} heights" in row.warnings[0]


def _lines(points, form):
    return "".join(form.format(*point, n=number) for number, point in enumerate(points))


SAVED = {
    "semicolons": lambda p: "X;Y;Z\r\n" + _lines(p, "{:.3f};{:.3f};{:.3f}\r\n").replace(".", ","),
    "title": lambda p: (
        "Survey 12, 2026, 3, 14\n\nname,northing,easting,elevation (m),code\n"
        + _lines(p, "CP {n},{1:.3f},{0:.3f},{2:.3f},nail\n")
    ),
    "names and no header": lambda p: _lines(p, "CP{n}\t{:.3f}\t{:.3f}\t{:.3f}\n"),
    "numbers and no header": lambda p: _lines(p, "{n} {:.3f} {:.3f} {:.3f}\n"),
    "other quantities first": lambda p: (
        "x_atc,h_sigma,n_fit_photons,x,y,h_mean\n" + _lines(p, "5.5,0.1,40,{:.3f},{:.3f},{:.3f}\n")
    ),
    "wkt": lambda p: "id,geometry\n" + _lines(p, '{n},"POINT Z ({:.3f} {:.3f} {:.3f})"\n'),
}


@pytest.mark.parametrize("form", SAVED)
def test_points_as_people_save_them_give_one_result(dsm, tmp_path, form):
    clean = measured(dsm, write_points(tmp_path / "clean.csv", spots()), truth_crs=UTM)
    (tmp_path / "saved.csv").write_text(SAVED[form](spots()[::-1]), encoding="utf-8-sig")
    saved = measured(dsm, tmp_path / "saved.csv")
    assert (saved.placement, saved.whole) == (clean.placement, clean.whole)
    assert "taken to be in the DSM's CRS" in saved.warnings[0]


@pytest.mark.parametrize("name", ["sliderule.csv", "icepyx.csv", "points.gpkg", "points.geojson"])
def test_points_in_degrees_need_no_crs(dsm, tmp_path, name):
    x, y, z = tracks().T
    lon, lat = Transformer.from_crs(UTM, 4326, always_xy=True).transform(x, y)
    path = tmp_path / name
    if name == "sliderule.csv":
        rows = _lines(zip(z, lon, lat, strict=True), "2020-01-01,0.1,{},POINT ({} {})\n")
        path.write_text("time,h_sigma,h_mean,geometry\n" + rows)
    elif name == "icepyx.csv":
        write_points(path, np.column_stack([z, lat, lon]), "h_li,latitude,longitude")
    else:
        shapes = shapely.to_wkb(shapely.points(lon, lat))
        pyogrio.raw.write(path, shapes, [z], ["h_mean"], geometry_type="Point", crs="EPSG:4326")
    row = measured(dsm, path)
    assert (row.dx, row.dy, row.dz) == pytest.approx(OFFSET, abs=0.1) and not row.warnings


def test_points_on_flat_ground_give_a_level_and_no_shift(tmp_path):
    def flat(east, south):
        return 50 + 0 * east

    dsm = write_dsm(tmp_path / "dsm.tif", OFFSET, 0.15, flat)
    row = measured(dsm, write_points(tmp_path / "points.csv", spots(30, flat)), truth_crs=UTM)
    assert (row.dx, row.dy, row.placement.shift_uncertainty) == (0, 0, None)
    assert abs(row.dz - OFFSET[2]) < row.placement.level_uncertainty < 0.2
    assert "give a level and no shift" in (tmp_path / "out/accuracy.html").read_text()


def test_a_coarse_dem_is_compared_at_its_own_cells(dsm, tmp_path):
    south, east = np.indices((SIDE, SIDE)) + 0.5
    means = land(east, south).reshape(10, 30, 10, 30).mean(axis=(1, 3)).astype("f4")
    row = measured(dsm, write_tif(tmp_path / "dem.tif", means, placed(30)))
    assert row.truth == "cells" and row.whole.rmse < 0.1
    assert (row.dx, row.dy, row.dz) == pytest.approx(OFFSET, abs=0.2)


def test_no_table_of_groups_is_written_or_left_without_groups(dsm, tmp_path):
    groups = tmp_path / "out/accuracy.groups.csv"
    measured(dsm, write_dsm(tmp_path / "lidar.tif"))
    earlier = groups.read_text()
    assert "slope" in earlier
    measured(dsm, write_points(tmp_path / "points.csv", spots()), truth_crs=UTM)
    assert not groups.exists()
    # The workflow's rule writes in place, and not through a scratch folder.
    groups.write_text(earlier)
    write_accuracy(Layout(groups.parent), ["dsm"])
    assert not groups.exists()


def test_a_users_own_file_is_not_taken_for_an_earlier_table_of_groups(dsm, tmp_path):
    (tmp_path / "out").mkdir()
    (own := tmp_path / "out/accuracy.groups.csv").write_text("mine")
    with pytest.raises(delemera.DelemeraError, match=r"accuracy\.groups\.csv"):
        measured(dsm, write_points(tmp_path / "points.csv", spots()), truth_crs=UTM)
    assert own.read_text() == "mine"


def test_the_first_sentence_is_true_of_the_file_as_it_is(tmp_path, command, browser):
    dsm = write_dsm(tmp_path / "<b>high.tif", (0, 0, 4), noise=0.2)
    lidar = write_dsm(tmp_path / "lidar.tif")
    write_points(tmp_path / "points.csv", spots())
    rows = [f"a,{dsm},{lidar},", f"b,{dsm},points.csv,{UTM}", f"c,{dsm},,", f"d,gone.tif,{lidar},"]
    (tmp_path / "table.csv").write_text("\n".join(["id,dsm,truth,truth_crs", *rows]))
    status, printed = command("accuracy", tmp_path / "table.csv", "-o", tmp_path / "out")
    assert status == 0 and "As delivered, nine tenths of the heights of b are within 4.1" in printed
    with (tmp_path / "out/accuracy.csv").open() as table:
        written = {row["id"]: row for row in csv.DictReader(table)}
    given = read_tif(dsm)[0] - read_tif(lidar)[0]
    assert float(written["a"]["delivered_le90"]) == pytest.approx(np.quantile(given, 0.9), 0.001)
    assert float(written["a"]["le90"]) == pytest.approx(0.33, abs=0.01)
    assert "no `truth`" in written["c"]["reason"] and "no such file" in written["d"]["reason"]
    check_page(browser, tmp_path / "out/accuracy.html")


def test_points_elsewhere_are_refused_and_no_file_is_lost(dsm, tmp_path, command):
    points = write_points(tmp_path / "points.csv", spots() + np.array([5000, 0, 0]))
    status, printed = command("accuracy", dsm, "--truth", points, "-o", tmp_path / "out")
    assert status and "points.csv: has no height on the DSM's ground" in printed
    assert "`--truth-crs`" in printed
    (tmp_path / "accuracy.csv").write_text("mine")
    status, printed = command("accuracy", dsm, "--truth", points, "-o", tmp_path)
    assert status and (tmp_path / "accuracy.csv").read_text() == "mine"
