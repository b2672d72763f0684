"""What the workflow gives with no training: ratings and a fusion, or accuracy against LiDAR."""

import csv

import numpy as np
import pytest
import rasterio

import delemera
from tests.support.control import tracks, write_dsm, write_points
from tests.support.files import UTM, placed, read_tif, town, write_tif
from tests.support.pages import opened
from tests.support.workflow import Workflow

HOSTILE = "<script>alert(1)<b>$x^$"
TRUTH = town(200)


def noise(seed, deviation):
    return np.random.default_rng(seed).normal(0, deviation, TRUTH.shape).astype(np.float32)


@pytest.fixture(scope="module")
def without_truth(tmp_path_factory):
    workflow = Workflow(tmp_path_factory.mktemp("no_truth"), scenes="", variants=["global"])
    workflow.config["scenes"] = "scenes.csv"
    for number, (name, deviation) in enumerate([("bad", 2), (HOSTILE, 0.2), ("fair", 0.6)]):
        write_tif(workflow.folder / f"{number}.tif", TRUTH + noise(number, deviation))
        workflow.add_scene(name, f"{number}.tif", "", write=False)
    workflow.checked = workflow.run("check")
    workflow.add_scene("absent", truth="", write=False)
    workflow.output = workflow.run()
    return workflow


def test_a_table_with_no_truth_is_checked_rated_and_fused(without_truth, tmp_path):
    assert "fair" in without_truth.checked and "UTM" in without_truth.checked
    rows = without_truth.table("ratings/ratings.csv")
    assert [row["id"] for row in rows] == [HOSTILE, "fair", "bad", "absent"]
    assert rows[-1]["status"] == "skipped" and "absent.tif" in without_truth.output
    delemera.fuse("base", without_truth.folder / "scenes.csv", tmp_path / "fused.tif")
    by_rule, _ = read_tif(without_truth.results / "fused.tif")
    np.testing.assert_array_equal(by_rule, read_tif(tmp_path / "fused.tif")[0])
    logs = {log.stem for log in (without_truth.results / "logs").glob("*.log")}
    assert logs & {"rate", "fuse", "rate_and_fuse"} == {"rate_and_fuse"}
    plain = np.median([read_tif(without_truth.folder / f"{n}.tif")[0] for n in range(3)], axis=0)
    assert np.median(np.abs(by_rule - TRUTH)) < np.median(np.abs(plain - TRUTH))
    assert without_truth.planned() == {}


def test_a_fusion_is_made_again_and_is_never_lost(tmp_path):
    workflow = Workflow(tmp_path, scenes="")
    workflow.config |= {"scenes": "scenes.csv", "reproject": {"crs": "EPSG:4326"}}
    for number, name in enumerate(["a", "b", "far", "further"]):
        place = placed(east=5000 * max(number - 1, 0), north=5000 * max(number - 1, 0))
        write_tif(tmp_path / f"{name}.tif", (TRUTH + noise(number, 0.3))[:96, :96], place)
    for name in "ab":
        workflow.add_scene(name, truth="", write=False)
    assert "`reproject.crs` is ignored" in workflow.run("fuse")
    assert not (workflow.results / "ratings").exists()
    fused = workflow.results / "fused.tif"
    good = read_tif(fused)[0]
    fused.unlink()
    assert workflow.planned("fuse") == {"fuse_dsms": 1, "fuse": 1}

    workflow.add_scene("far", truth="", write=False)
    assert "far was skipped" in workflow.run()
    np.testing.assert_array_equal(read_tif(fused)[0], good)
    assert len(workflow.table("ratings/ratings.csv")) == 3
    failure = workflow.run("all", "rate", fails=True, strict=True)
    assert "lies far from the other DSMs" in failure and "cannot be read" not in failure
    np.testing.assert_array_equal(read_tif(fused)[0], good)
    workflow.add_scene("further", truth="", write=False)
    assert "fused.tif is from an earlier run" in workflow.run()
    np.testing.assert_array_equal(read_tif(fused)[0], good)


def test_pixels_that_the_base_model_refuses_still_get_a_fusion(tmp_path):
    workflow = Workflow(tmp_path, scenes="")
    workflow.config["scenes"] = "scenes.csv"
    for number in range(3):
        write_tif(tmp_path / f"{number}.tif", TRUTH + noise(number, 0.3), placed(30))
        workflow.add_scene(str(number), truth="", write=False)
    assert "the DSMs' registered median" in workflow.run()
    assert np.abs(read_tif(workflow.results / "fused.tif")[0] - TRUTH).mean() < 0.2
    assert {row["status"] for row in workflow.table("ratings/ratings.csv")} == {"skipped"}
    assert "No DSM could be rated" in (workflow.results / "ratings/report.html").read_text()


@pytest.fixture(scope="module")
def assessed(tmp_path_factory):
    """Noise of 0.1 m in the west and 0.5 m in the east, under a shift of 2 m and a rise of 7 m."""
    workflow = Workflow(tmp_path_factory.mktemp("accuracy"), scenes="a")
    classes = np.broadcast_to(np.where(np.arange(200) < 100, 1, 2).astype(np.uint8), (200, 200))
    write_tif(workflow.folder / "classes.tif", classes)
    workflow.planted = np.where(classes == 1, noise(0, 0.1), noise(1, 0.5))
    write_tif(workflow.folder / "b.tif", TRUTH + workflow.planted + 7, placed(east=2))
    workflow.add_scene(HOSTILE, "b.tif", write=False)
    workflow.add_scene("absent", write=False)
    workflow.columns.append("classes")
    workflow.rows[1].append("classes.tif")
    workflow.run("accuracy")
    return workflow


def test_a_deleted_table_of_groups_comes_back(assessed):
    table = assessed.results / "accuracy.groups.csv"
    before = table.read_bytes()
    table.unlink()
    assessed.run("accuracy")
    assert table.read_bytes() == before
    assert assessed.planned("accuracy") == {}


def test_accuracy_is_that_of_the_planted_errors(assessed):
    found = {row["id"]: row for row in assessed.table("accuracy.csv")}
    errors = assessed.planted
    expected = {
        "bias": errors.mean(),
        "nmad": 1.4826 * np.median(np.abs(errors)),
        "rmse": errors.std(),
        "le90": np.quantile(np.abs(errors), 0.9),
        "dx": 2,
        "dz": 7,
    }
    assert {key: float(found[HOSTILE][key]) for key in expected} == pytest.approx(
        expected, abs=0.03
    )
    assert float(found[HOSTILE]["correlation_length"]) < 1.5
    assert found["absent"]["status"] == "skipped"
    classes = [row for row in assessed.table("accuracy.groups.csv") if row["by"] == "class"]
    assert {row["group"]: float(row["nmad"]) for row in classes} == pytest.approx(
        {"1": 0.1, "2": 0.5}, abs=0.02
    )
    assert not (assessed.results / "chips.zarr").exists()


def test_the_registered_dsm_lies_on_the_lidar(assessed):
    with rasterio.open(assessed.results / "registered" / f"{HOSTILE}.tif") as raster:
        assert raster.transform.almost_equals(placed(), 0.05)
        np.testing.assert_allclose(raster.read(1), TRUTH + assessed.planted, atol=0.03)


@pytest.mark.parametrize(
    ("project", "name", "pictures"),
    [("without_truth", "ratings/report.html", 4), ("assessed", "accuracy.html", 6)],
)
def test_the_pages_fit_a_phone_and_show_users_text_as_text(
    request, browser, project, name, pictures
):
    page, troubles = opened(browser, request.getfixturevalue(project).results / name, 360)
    assert HOSTILE in page.inner_text("main") and "absent" in page.inner_text("main")
    shown = page.evaluate("[...document.images].map(one => one.naturalWidth > 0)")
    assert shown == [True] * pictures
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert troubles == []


def test_sparse_truth_gives_accuracy_and_says_why_it_cannot_train(tmp_path):
    workflow = Workflow(tmp_path, scenes="")
    workflow.config["scenes"] = "scenes.csv"
    write_dsm(tmp_path / "dsm.tif", (2, 0, 1), noise=0.15)
    write_points(tmp_path / "tracks.csv", tracks())
    means = read_tif(write_dsm(tmp_path / "fine.tif"))[0].reshape(10, 30, 10, 30).mean((1, 3))
    write_tif(tmp_path / "dem.tif", means, placed(30))
    workflow.columns.append("truth_crs")
    workflow.rows += [["a", "dsm.tif", "tracks.csv", UTM], ["b", "dsm.tif", "dem.tif", ""]]
    workflow.rows.append(["c", "dsm.tif", "", ""])
    workflow.run("accuracy", strict=True)
    with (workflow.results / "accuracy.csv").open() as table:
        *measured, unmeasured = csv.DictReader(table)
    for row in measured:
        assert (float(row["dx"]), float(row["dz"])) == pytest.approx((2, 1), abs=0.15)
    assert unmeasured["reason"] == "Its row has no `truth`."
    assert "a network needs a true height under every pixel" in workflow.run("chips", fails=True)


def test_a_projects_fusion_follows_its_section(tmp_path):
    wanted = {"reference": "tracks.csv", "resolution": 2}
    workflow = Workflow(tmp_path, scenes="", fuse=wanted)
    workflow.config["scenes"] = "scenes.csv"
    for seed, name in enumerate("ab"):
        write_dsm(tmp_path / f"{name}.tif", (0, 0, 5), noise=0.15, seed=seed)
        workflow.rows.append([name, f"{name}.tif", ""])
    levels = []
    for rise in (0, 1):
        write_points(tmp_path / "tracks.csv", tracks() + np.array([0, 0, rise]))
        printed = workflow.run("fuse")
        heights, transform = read_tif(workflow.results / "fused.tif")
        levels.append(np.nanmean(heights))
    assert transform.a == 2 and levels[1] - levels[0] == pytest.approx(1, abs=0.01)
    assert "`fuse.reference_crs`" in printed and (workflow.results / "fused.html").exists()
