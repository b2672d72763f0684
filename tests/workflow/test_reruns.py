"""What reruns after each kind of change. docs/reruns.md has the same table."""

import json
import os
import re
import shutil
import time
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest
import rasterio

from delemera.core.stamps import VERSIONS
from tests.support import stage_outputs
from tests.support.files import REPO
from tests.support.workflow import Workflow

CHAIN = [
    "grid_lidar",
    "reproject_truth",
    "align_truth",
    "map_errors",
    "tabulate_scenes",
    "cut_chips",
    "fit_normalization",
    "run_search",
    "run_trials",
    "write_verdict",
    "draw_figures",
    "write_report",
]
PER_SCENE = ("reproject_truth", "align_truth", "map_errors")
BRANCHES = {"tabulate_scenes": ["audit_scenes", "checksum_inputs"], "run_search": ["predict_scene"]}


def from_rule(first, scenes=2):
    """The jobs of this rule, and of all after it."""
    chain = CHAIN[CHAIN.index(first) :] if first else []
    rules = chain + [branch for rule in chain for branch in BRANCHES.get(rule, [])]
    return {rule: scenes if rule in PER_SCENE else 1 for rule in rules}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A finished run of a copy of the repository, whose files the tests may change."""
    repo = tmp_path_factory.mktemp("repo")
    for part in ("config", "docs", "envs", "profiles", "rules", "scripts"):
        shutil.copytree(REPO / part, repo / part)
    shutil.copy(REPO / "Snakefile", repo)
    return stage_outputs.run_project(tmp_path_factory.mktemp("work"), repo)


@pytest.fixture
def copy(finished, tmp_path):
    """The finished project in another folder, without `.snakemake`."""
    folder, private = tmp_path / "copy", shutil.ignore_patterns(".snakemake")
    shutil.copytree(finished.folder, folder, symlinks=True, ignore=private)
    workflow = Workflow(folder, scenes="", repo=finished.repo)
    workflow.config, workflow.columns = finished.config, finished.columns
    workflow.rows = list(finished.rows)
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


@pytest.mark.parametrize(
    ("change", "first"),
    [
        ({"grid": {"cell_size": 1}}, "grid_lidar"),
        ({"reproject": {"crs": "EPSG:4326"}}, "reproject_truth"),
        ({"align": {"max_shift": 9}}, "align_truth"),
        ({"chips": {"min_valid": 0.7}}, "cut_chips"),
        ({"variants": [{"name": "global", "target": "class"}]}, "fit_normalization"),
        ({"training": {"epochs": 3}}, "run_search"),
        ({"search": {"births": 9}}, "run_search"),
        ({"diagnose": {"runs": 3}}, "run_trials"),
        ({"diagnose": {"margin": 0.1}}, "write_verdict"),
        (
            {
                "search": {"workers": 2, "timeout": 5},
                "cluster": {"nodes": 3},
            },
            None,
        ),
    ],
)
def test_a_setting_reruns_its_stage_and_those_after(finished, change, first):
    assert finished.planned(**change) == from_rule(first)


def test_forcing_a_stage_by_its_name_redoes_it_and_those_after(finished):
    assert finished.planned("-R", "align") == from_rule("align_truth") | {"align": 1}
    assert finished.planned("--force", "align") == {"align_truth": 2, "align": 1}


def test_every_rule_that_makes_something_has_a_version():
    rules = "".join(path.read_text() for path in (REPO / "rules").glob("*.smk"))
    bodies = re.split(r"^rule ", rules, flags=re.M)[1:]
    makers = [body for body in bodies if "\n    output:" in body and "stands_for" not in body]
    assert {body.partition(":")[0] for body in makers} == set(VERSIONS)


def test_no_stages_output_has_changed_without_its_version(finished, tmp_path):
    recorded, found = stage_outputs.recorded(), stage_outputs.measure(finished, tmp_path)
    unguarded = set(VERSIONS) - set(found)
    assert unguarded == stage_outputs.NOT_RUN, "Run a new rule in `measure`, or add it to NOT_RUN."
    assert not (faults := stage_outputs.unannounced_changes(recorded, found)), "\n".join(faults)
    outdated = [name for name in found if not stage_outputs.is_as_recorded(recorded, found, name)]
    assert not outdated, f"Run `make record-stages`, for {', '.join(outdated)}."


def test_the_guard_blames_the_stage_that_moved_a_raster_by_a_pixel(finished, copy):
    before = stage_outputs.outputs_of(finished.results)
    with rasterio.open(copy.results / "aligned/b.tif", "r+", IGNORE_COG_LAYOUT_BREAK=True) as moved:
        moved.write(np.roll(moved.read(), 1, axis=1))
    after = stage_outputs.outputs_of(copy.results)
    (fault,) = stage_outputs.unannounced_changes(before, after)
    assert fault.startswith("align_truth: ") and "aligned/b.tif" in fault
    after["align_truth"]["version"] += 1
    assert stage_outputs.unannounced_changes(before, after) == []


def test_the_guard_blames_the_births_for_other_scores_whatever_else_was_raised(finished, copy):
    """As after a change to the births' seeds, or to what a child inherits."""
    before = stage_outputs.outputs_of(finished.results)
    journal = copy.results / "search/global/journal.jsonl"
    entries = [json.loads(line) for line in journal.read_text().splitlines()]
    entries[-1]["fitness"] += 0.1
    journal.write_text("".join(f"{json.dumps(entry)}\n" for entry in entries))
    after = stage_outputs.outputs_of(copy.results)
    after["cut_chips"]["version"] += 1
    (fault,) = stage_outputs.unannounced_changes(before, after)
    assert fault.startswith("births: ") and "fitness" in fault


def test_no_edit_to_the_code_reruns_anything_until_a_version_is_raised(finished):
    with ExitStack() as edits:
        for source in (finished.repo / "scripts").rglob("*.py"):
            edits.enter_context(changed(source, b'_MESSAGE = "Reworded."\n'))
        assert finished.planned() == {}
        stages = finished.repo / "scripts/delemera/core/stamps.py"
        edits.enter_context(changed(stages, b"CHAMPION_VERSION += 1\n"))
        assert finished.planned() == from_rule("run_search")
        edits.enter_context(changed(stages, b'VERSIONS["align_truth"] += 1\n'))
        assert finished.planned() == from_rule("align_truth")


def test_a_copy_without_snakemakes_records_knows_what_is_out_of_date(copy):
    assert copy.planned() == {}
    assert copy.planned(seed=1) == from_rule("cut_chips")
    del copy.rows[1]
    assert copy.planned() == from_rule("tabulate_scenes")


def test_a_damaged_stamp_reruns_its_job(copy):
    (copy.results / "stamps/errors/b.tif.stamp").write_text('{"format": 1, "ru')
    assert copy.planned() == from_rule("map_errors", scenes=1)


def test_a_stamp_says_what_made_its_result(finished):
    def stamp(result):
        return json.loads((finished.results / f"stamps/{result}.stamp").read_text())

    made, dsm = stamp("reprojected/b.tif"), (finished.folder / "b.tif").stat()
    assert (made["rule"], made["version"]) == ("reproject_truth", VERSIONS["reproject_truth"])
    assert made["files"]["b.tif"] == [dsm.st_size, dsm.st_mtime_ns]
    assert made["after"] == {"truth/lidar.tif": stamp("truth/lidar.tif")["finished"]}


def test_quick_mode_passes_nothing_of_the_full_run_for_its_own(finished, copy):
    assert "1 of 1 predictions are in" in finished.output
    assert (copy.results / "figures/fitness.png").exists()
    output = copy.run("figures", diagnose={"quick": True})
    assert "predictions are in" not in output
    assert "1 of the predictions in results/predictions are from an earlier run" in output
    drawn = {path.stem for path in (copy.results / "figures").iterdir()}
    assert "skills" in drawn and not drawn & {"fitness", "timeline", "genes"}


def test_a_changed_dsm_reruns_its_own_scene_even_with_an_older_date(finished):
    with changed(finished.folder / "b.tif", b"\0"):
        os.utime(finished.folder / "b.tif", (1e9, 1e9))
        assert finished.planned() == from_rule("reproject_truth", scenes=1)


def test_a_new_variant_leaves_the_others_alone(finished):
    assert finished.planned(variants=["centred", "global"]) == from_rule("fit_normalization")


def test_a_new_dsm_keeps_the_other_splits_and_no_rerun_destroys_a_search(copy):
    def chips_of_a_and_b():
        features = json.loads((copy.results / "chips.geojson").read_text())["features"]
        return [feature for feature in features if feature["properties"]["scene"] in "ab"]

    def stored():
        files = (path for path in first_run.rglob("*") if path.is_file())
        return {path: path.read_bytes() for path in files}

    first_run = (copy.results / "search/global/journal.jsonl").resolve().parent
    chips, summary, files = chips_of_a_and_b(), copy.summary(), stored()
    stage_outputs.add_scene(copy, "c")
    assert copy.planned() == from_rule("reproject_truth", scenes=1)
    copy.run("search", search={"births": 1, "champion_factor": 1})
    assert chips_of_a_and_b() == chips
    assert copy.summary()["fingerprint"] != summary["fingerprint"]
    assert len(copy.evaluated()) == 1
    copy.rows.pop()
    assert "4 of 4 births are already done" in copy.run("search")
    assert (copy.summary(), stored()) == (summary, files)


def test_a_dry_run_says_why_and_results_from_a_faster_clock_still_rerun(copy):
    ahead = time.time() + 3600
    for path in copy.results.rglob("*"):
        os.utime(path, (ahead, ahead), follow_symlinks=False)
    assert "results/chips.zarr is out of date: its `seed` changed" in copy.run("-n", seed=1)
    assert copy.planned(diagnose={"margin": 0.1})["write_verdict"] == 1


def test_every_stage_leaves_its_reruns_to_its_stamp():
    rules = "".join(path.read_text() for path in (REPO / "rules").glob("*.smk"))
    for body in re.split(r"^rule ", rules, flags=re.M)[1:]:
        if (name := body.partition(":")[0]) in VERSIONS:
            assert f'stamp_flag=flag_for("{name}"' in body
            assert re.search(r"stamp_of\(.*\),\n    log:", body), name
            assert re.search(rf'params:\s+command=command_of\(\s*"{name}"', body)
            assert '"{params.command:q}"\n' in body
