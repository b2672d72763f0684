import copy
import json
import os
import signal

import numpy as np
import pytest
import rasterio
import yaml

import delemera
from delemera.config.loading import merge
from tests.support.files import REPO, SHARED, needs_real_data, placed, town, write_tif
from tests.support.tasks import wait_for
from tests.support.workflow import Workflow

PAPER = yaml.safe_load((REPO / "config/paper.yaml").read_text())


def test_the_papers_settings_scaled_down_run_on_filled_demo_dsms(tmp_path):
    smaller = {
        "demo": {"size": 100, "scenes": 2, "fill_holes": True},
        "chips": {"size": 32},
        "training": {"crop": 32, "epochs": 1, "steps_per_epoch": 1, "validation_chips": 2},
        "search": {
            "births": 2, "pool": 2, "initial_population": 2, "champion_factor": 1, "workers": 1,
            "genes": {
                "depth": [2, 2], "blocks_per_level": [1, 1], "bottleneck_blocks": [1, 1],
                "layers_per_block": [2, 2], "growth": [8, 8], "first_filters": [16, 16],
                "kernel": [3], "batch_size": [6],
            },
        },
        "diagnose": {"runs": 2, "stock_steps": 0, "curves": False},
    }  # fmt: skip
    workflow = Workflow(tmp_path, scenes="")
    workflow.config = copy.deepcopy(merge(PAPER, smaller))
    # The stock network takes a second a step. test_driver.py runs its grid.
    del workflow.config["variants"][0]
    assert "\nvariant  " in workflow.run()
    with rasterio.open(workflow.results / "errors/pair_00.tif") as errors:
        assert errors.crs.to_epsg() == 4326
    assert np.isfinite(delemera.open_chips(workflow.results).error.values).all()
    for variant in ("clahe", "global"):
        summary = workflow.summary(variant)
        assert summary["births"] == len(workflow.evaluated(variant)) == 2
        assert {"skill", "mae", "iou", "ause"} <= summary["test"].keys()
        assert summary["baselines"]["height_lookup"].keys() == summary["test"].keys()
        model = delemera.load_model(workflow.results / "search" / variant / "model")
        assert model.genome == summary["champion"]["genome"]
        assert model.preprocessing["channels"] == ["dsm", "left", "right"]
        assert model.preprocessing["normalize"] == variant
    verdict = json.loads((workflow.results / "verdict.json").read_text())
    assert list(verdict["variants"]) == ["clahe", "global", "dry", "gradient", "class", "exploring"]
    assert verdict["unranked"] == ["gradient", "class"]
    for variant, found in verdict["variants"].items():
        assert found["skill"] == pytest.approx(workflow.summary(variant)["test"]["skill"], abs=1e-5)
        # An exploring search may drop the orthos.
        assert "left_right" in found["baselines"] or variant == "exploring"
    assert len(list(workflow.results.glob("figures/*.pdf"))) == 15
    pasted = yaml.safe_load((workflow.results / "search/exploring/best_variant.yaml").read_text())
    model = delemera.load_model(workflow.results / "search/exploring/model")
    assert pasted["variants"][0]["normalize"] == model.preprocessing["normalize"]
    assert "went" in verdict["variants"]["exploring"]["explored"]
    assert "No problems found" in workflow.run("check")


def test_the_demos_planted_shifts_are_recovered_to_a_quarter_of_a_pixel(tmp_path):
    workflow = Workflow(tmp_path, scenes="")
    workflow.config = {"demo": {"scenes": 2}}
    workflow.run("errors")
    rows = workflow.table("scenes.csv")
    assert len(rows) == 2
    for row in rows:
        planted = json.loads((workflow.results / f"demo/{row['id']}_planted.json").read_text())
        assert np.hypot(*(float(row[axis]) - planted[axis] for axis in ("dx", "dy"))) < 0.125
        assert float(row["dz"]) == pytest.approx(planted["dz"], abs=0.125)
        assert float(row["rmse"]) > 4 * float(row["nmad"]) > 0, "matching leaves blunders"


@needs_real_data
def test_the_papers_no_holes_rule_leaves_no_chips_in_san_fernando(tmp_path):
    workflow, data = Workflow(tmp_path, scenes=""), SHARED / "san_fernando"
    workflow.config = PAPER | {"scenes": "scenes.csv"}
    workflow.add_scene("a", data / "sgm/15_16_dsm.tif", data / "lidar_dsm.tif", write=False)
    output = workflow.run("chips", fails=True)
    assert "No chips are left" in output
    assert "no-holes rule" in output


def test_bad_scenes_are_checked_skipped_and_reported_or_stop_a_strict_run(tmp_path):
    workflow = Workflow(tmp_path / "it's a [földer]", scenes="")
    workflow.config["scenes"] = "scenes.csv"
    write_tif(workflow.folder / "lidar.tif", town(200))
    workflow.add_scene("=007 $(touch x) é", "a {b} 'c\" [d].tif")
    workflow.add_scene("absent", write=False)
    workflow.add_scene("far", write=False)
    write_tif(workflow.folder / "far.tif", town(60), placed(east=9000))
    workflow.add_scene("lonely", truth="*.laz")
    causes = {"absent": "absent.tif: no such file", "far": "no overlap", "lonely": "*.laz: no such"}

    checked = workflow.run("check", fails=True)
    assert "3 problems" in checked
    assert "WGS 84 / UTM zone 21S" in checked
    output = workflow.run("chips")
    assert "skipped 3 of 4 scenes" in output
    good, *bad = workflow.table("scenes.csv")
    assert (good["id"], good["status"]) == ("'=007 $(touch x) é", "ok")
    for row in bad:
        assert row["status"] == "skipped"
        assert all(causes[row["id"]] in text for text in (row["reason"], output, checked))
        assert json.loads((workflow.results / f"aligned/{row['id']}.json").read_text())["dx"] == 0
    assert not (workflow.folder / "x").exists()

    assert "`strict` is true" in workflow.run("errors", fails=True, strict=True)
    del workflow.rows[0]
    assert "No scene in `scenes` is usable" in workflow.run("errors", fails=True)


def test_a_misspelt_key_stops_the_run_before_any_job(tmp_path):
    output = Workflow(tmp_path).run(fails=True, chips={"sise": 64})
    assert "run.yaml is not valid" in output
    assert "did you mean `chips.size`?" in output


def test_the_same_command_resumes_after_a_kill_and_after_a_time_limit(tmp_path):
    workflow = Workflow(tmp_path, scenes="a", search={"births": 16, "workers": 1})
    process = workflow.start("search")
    try:
        wait_for(workflow.evaluated)
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    before = workflow.evaluated()

    assert "the same command continues" in workflow.run("search", search={"time_limit": 0.001})
    assert workflow.summary()["short_of_budget"]
    assert workflow.summary()["test"]["mae"] > 0
    assert workflow.planned("diagnose", search={"time_limit": 0.001})["run_search"] == 1
    workflow.run("search")
    assert workflow.evaluated()[: len(before)] == before
    assert [entry["birth"] for entry in workflow.evaluated()] == list(range(16))
    assert workflow.planned("search") == {}
