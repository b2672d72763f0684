"""What each stage makes of one tiny project, beside its version. `make record-stages` runs this."""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

from delemera.core.stamps import BIRTHS_VERSION, CHAMPION_VERSION
from tests.support.files import NORTH, REPO, WEST, placed, stereo_like, town, write_las, write_tif
from tests.support.summaries import are_close, summarize
from tests.support.workflow import Workflow

RECORD = REPO / "tests/workflow/stage_outputs.json"
# Rules that `measure` does not run. Nothing guards their versions.
NOT_RUN = {"check_code", "gather_pairs", "run_comparison", "run_folds"}
NOT_RUN |= {"rate_dsms", "fuse_dsms"}
# What only other variants ask for.
_MORE_TARGETS = (
    "results/chips.local.zarr",
    "results/chips.others.zarr",
    "results/stack.json",
    "accuracy",
)
# Training magnifies the last bits, in which CPUs differ.
_TOLERANCE, _TOLERANCE_AFTER_TRAINING = {"atol": 1e-3, "rtol": 1e-9}, {"atol": 1e-2, "rtol": 1e-2}
_SEARCH = Path("search/global")
_TIMINGS = ("figures/timeline.csv",)


def add_scene(workflow, name, truth="lidar.laz"):
    number, heights = len(workflow.rows), town(200)
    dsm, where = stereo_like(heights, number) + number, placed(east=1.2 * number, north=0.4)
    dsm[20:26, 30:50] = np.nan
    write_tif(workflow.folder / f"{name}.tif", dsm, where)
    write_tif(workflow.folder / f"{name}_left.tif", (6 * heights).astype("u1"), where)
    write_tif(workflow.folder / f"{name}_right.tif", (5 * heights + number).astype("u1"), where)
    workflow.rows.append([name, f"{name}.tif", truth, f"{name}_left.tif", f"{name}_right.tif"])


def _write_survey(path):
    """Two points a cell, some water, and a few birds."""
    rng, heights = np.random.default_rng(0), town(200)
    row, column = np.repeat(np.indices(heights.shape).reshape(2, -1), 2, axis=1)
    east, south = (np.stack([column, row]) + rng.uniform(0.1, 0.9, (2, row.size))) / 2
    z = heights[row, column] + rng.normal(0, 0.03, row.size) + 80 * (rng.random(row.size) < 1e-4)
    classes = np.where(row > 190, 9, 1).astype("u1")
    write_las(path, np.column_stack([WEST + east, NORTH - south, z]), classification=classes)


def run_project(folder, repo=REPO):
    """Scenes `a` and `b`, and `unrated` with no truth. One worker makes the search repeatable."""
    workflow = Workflow(folder, scenes="", repo=repo, diagnose={"curves": True})
    workflow.config["scenes"] = "scenes.csv"
    workflow.columns += ["left", "right"]
    _write_survey(folder / "lidar.laz")
    add_scene(workflow, "a")
    add_scene(workflow, "b")
    add_scene(workflow, "unrated", truth="")
    workflow.output = workflow.run("all", *_MORE_TARGETS)
    return workflow


def _summaries(results, names):
    found = {str(name): summarize(results / name) for name in names if name not in _TIMINGS}
    return {name: values for name, values in found.items() if values}


def outputs_of(results):
    """By stage: its version, the stages that it reads, and a summary of each of its files."""
    stamps = [json.loads(path.read_text()) for path in sorted(results.glob("stamps/**/*.stamp"))]
    rule_of, stages = {stamp["results"][0]: stamp["rule"] for stamp in stamps}, {}
    for stamp in stamps:
        stage = stages.setdefault(stamp["rule"], {"version": stamp["version"], "files": {}})
        stage["after"] = sorted({rule_of[name] for name in stamp["after"]})
        stage["files"] |= _summaries(results, stamp["results"])
    if figures := stages.get("draw_figures"):
        drawn = [str(path.relative_to(results)) for path in sorted(results.glob("figures/*.csv"))]
        figures["files"] |= _summaries(results, drawn)
    if accuracy := stages.get("write_accuracy"):
        accuracy["files"] |= _summaries(results, ["accuracy.groups.csv"])
    if search := stages.get("run_search"):
        journal, model = _SEARCH / "journal.jsonl", _SEARCH / "model/model.json"
        births = {"version": BIRTHS_VERSION, "files": _summaries(results, [journal])}
        champion = {"version": CHAMPION_VERSION, "files": _summaries(results, [model])}
        stages["births"] = births | {"after": search["after"]}
        stages["champion"] = champion | {"after": ["births"]}
        search["after"] = ["champion"]
    return stages


def measure(project, scratch):
    demo = Workflow(scratch, scenes="", repo=project.repo, demo={"size": 100, "scenes": 1})
    demo.run("check")
    return outputs_of(project.results) | outputs_of(demo.results)


def recorded():
    return json.loads(RECORD.read_text())


def _before(stages, name):
    direct = stages[name]["after"]
    return {*direct, *(earlier for one in direct for earlier in _before(stages, one))}


def _differences(old, new, name):
    is_trained = "births" in {name, *_before(new, name)}
    tolerance = _TOLERANCE_AFTER_TRAINING if is_trained else _TOLERANCE
    was, now = (
        {(file, key): value for file, values in files.items() for key, value in values.items()}
        for files in (old[name]["files"], new[name]["files"])
    )
    return [
        f"{file}, {key}: was {was.get((file, key))} and is {now.get((file, key))}"
        for file, key in sorted(was | now)
        # A new field that is empty changes nothing.
        if not are_close(was.get((file, key), "None"), now.get((file, key), "None"), tolerance)
    ]


def _has_new_version(old, new, name):
    return name not in old or old[name]["version"] != new[name]["version"]


def is_as_recorded(old, new, name):
    return not _has_new_version(old, new, name) and not _differences(old, new, name)


def unannounced_changes(old, new):
    """The first stages whose output changed. Those after them were given other input."""
    changed = {name for name in new if name not in old or _differences(old, new, name)}
    return [
        f"{name}: its output changed, so raise its version in core/stamps.py.\n  "
        + "\n  ".join(_differences(old, new, name)[:5])
        for name in sorted(changed)
        if not _has_new_version(old, new, name) and not changed & _before(new, name)
    ]


def _as_text(stages):
    def rounded(number):
        return round(float(number), 5)

    text = json.dumps(json.loads(json.dumps(stages), parse_float=rounded), sort_keys=True)
    # A line for each file keeps it short, and lets git merge records of different stages.
    for stage in stages.values():
        for file in stage["files"]:
            text = text.replace(f'"{file}": {{', f'\n  "{file}": {{')
    for name in stages:
        text = text.replace(f'"{name}": {{"after"', f'\n"{name}": {{"after"')
    return text.replace(" \n", "\n") + "\n"


def record():
    with tempfile.TemporaryDirectory() as folder:
        found = measure(run_project(Path(folder, "project")), Path(folder, "demo"))
    if RECORD.exists() and (faults := unannounced_changes(recorded(), found)):
        remedy = f"If the tiny project changed and the code did not, delete {RECORD.name} first."
        sys.exit("\n".join([*faults, remedy]))
    RECORD.write_text(_as_text(found))


if __name__ == "__main__":
    record()
