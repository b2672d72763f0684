"""What reruns after each kind of change. docs/reruns.md has the same table."""

import json
import os
import shutil
from contextlib import contextmanager

import pytest

from tests.support.files import REPO
from tests.support.workflow import Workflow

ALL = {
    "grid_lidar": 1, "reproject_truth": 2, "align_truth": 2, "map_errors": 2, "tabulate_scenes": 1,
    "cut_chips": 1, "fit_normalization": 1, "run_search": 1, "run_trials": 1, "write_verdict": 1,
    "draw_figures": 1, "write_report": 1,
}  # fmt: skip
AFTER_ERRORS = {"audit_scenes": 1, "checksum_inputs": 1}
ONE_SCENE = dict.fromkeys(list(ALL)[1:], 1) | AFTER_ERRORS


def from_rule(first):
    jobs = dict(list(ALL.items())[list(ALL).index(first) :]) if first else {}
    return jobs | (AFTER_ERRORS if "tabulate_scenes" in jobs else {})


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A finished run of a copy of the repository, whose files the tests may change."""
    repo = tmp_path_factory.mktemp("repo")
    for part in ("config", "docs", "envs", "profiles", "rules", "scripts"):
        shutil.copytree(REPO / part, repo / part)
    shutil.copy(REPO / "Snakefile", repo)
    workflow = Workflow(tmp_path_factory.mktemp("work"), repo=repo)
    workflow.run()
    return workflow


@contextmanager
def changed(path, addition):
    content, status = path.read_bytes(), path.stat()
    path.write_bytes(content + addition)
    try:
        yield
    finally:
        path.write_bytes(content)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_a_second_run_does_nothing(finished):
    assert "Nothing to be done" in finished.run("search")


@pytest.mark.parametrize(
    ("change", "first"),
    [
        ({"grid": {"cell_size": 1}}, "grid_lidar"),
        ({"reproject": {"crs": "EPSG:4326"}}, "reproject_truth"),
        ({"align": {"max_shift": 9}}, "align_truth"),
        ({"chips": {"min_valid": 0.7}}, "cut_chips"),
        ({"seed": 1}, "cut_chips"),
        ({"variants": [{"name": "global", "target": "class"}]}, "fit_normalization"),
        ({"training": {"epochs": 3}}, "run_search"),
        ({"search": {"births": 9}}, "run_search"),
        ({"diagnose": {"runs": 3}}, "run_trials"),
        ({"diagnose": {"margin": 0.1}}, "write_verdict"),
        (
            {
                "search": {"workers": 1, "timeout": 5},
                "cluster": {"nodes": 3},
            },
            None,
        ),
    ],
)
def test_a_setting_reruns_its_stage_and_those_after(finished, change, first):
    assert finished.planned(**change) == from_rule(first)


@pytest.mark.parametrize(
    ("file", "addition", "first"),
    [
        ("geodata/isolated.py", b"X = 1\n", "grid_lidar"),
        ("geodata/shift.py", b"X = 1\n", "align_truth"),
        ("dataset/blocks.py", b"X = 1\n", "cut_chips"),
        ("dataset/preprocessing.py", b"X = 1\n", "fit_normalization"),
        ("network/tiramisu.py", b"X = 1\n", "run_search"),
        ("reporting/maps.py", b"X = 1\n", "draw_figures"),
        ("reporting/templates/report.css", b"a {}\n", "write_report"),
        ("training/trainer.py", b"# A comment.\n", None),
        ("check/report.py", b"X = 1\n", None),
        ("../../docs/search.md", b"More.\n", None),
    ],
)
def test_a_module_reruns_the_stages_that_import_it(finished, file, addition, first):
    with changed(finished.repo / "scripts/delemera" / file, addition):
        assert finished.planned() == from_rule(first)


def test_a_changed_dsm_reruns_its_own_scene_even_with_an_older_date(finished):
    with changed(finished.folder / "b.tif", b"\0"):
        os.utime(finished.folder / "b.tif", (1e9, 1e9))
        assert finished.planned() == ONE_SCENE


def test_a_new_variant_leaves_the_others_alone(finished):
    assert finished.planned(variants=["centred", "global"]) == from_rule("fit_normalization")


def test_a_new_dsm_keeps_the_other_splits_and_no_rerun_destroys_a_search(finished):
    def chips_of_a_and_b():
        features = json.loads((finished.results / "chips.geojson").read_text())["features"]
        return [feature for feature in features if feature["properties"]["scene"] in "ab"]

    def stored():
        files = (path for path in first_run.rglob("*") if path.is_file())
        return {path: path.read_bytes() for path in files}

    first_run = (finished.results / "search/global/journal.jsonl").resolve().parent
    chips, summary, files = chips_of_a_and_b(), finished.summary(), stored()
    finished.add_scene("c")
    try:
        assert finished.planned() == ONE_SCENE
        finished.run("search")
        assert chips_of_a_and_b() == chips
        assert finished.summary()["fingerprint"] != summary["fingerprint"]
        assert len(finished.evaluated()) == 4
    finally:
        finished.rows.pop()
    assert "4 of 4 births are already done" in finished.run()
    assert (finished.summary(), stored()) == (summary, files)
