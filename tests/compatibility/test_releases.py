"""The two promises, held against each release's own code, which is taken from git's history.

What its manual names keeps working, and the files that it wrote open whole.
"""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import rasterio
import yaml
import zarr
from safetensors.numpy import load_file

import delemera
from delemera.config.loading import merge, resolve_settings
from delemera.core.records import as_json
from delemera.core.stamps import BIRTHS_VERSION, CHAMPION_VERSION, VERSIONS
from delemera.evolution.journal import JournalReader
from delemera.geodata.records import SceneRecord, TruthRecord
from tests.support.files import REPO, placed, stereo_like, town, write_tif
from tests.support.workflow import TINY

FIRST = "f4585a6"
SECOND = "46b455f"
THIRD = "8b49ea6"
SEARCH = Path("results/search/global")
PREDICTION = Path("results/predictions/global/unrated.tif")
# The second release's variant keeps the first's name, and uses all that a model can carry.
OWN_VARIANT = {
    "name": "global",
    "normalize": "local",
    "inputs": ["dsm", "left", "right", "others"],
    "steps": [{"use": "steps.py:ClipHeights", "with": {"low": 1, "high": 99}}],
}


@dataclass
class Release:
    code: Path
    commit: str = ""

    def python(self, folder, *arguments):
        path = {"PYTHONPATH": str(self.code / "scripts")}
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(
            command, cwd=folder, env=os.environ | path, capture_output=True, text=True, timeout=900
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    def delemera(self, folder, *arguments):
        return self.python(folder, "-m", "delemera", *arguments)


TODAY = Release(REPO)


def unpacked(commit, code):
    archive = subprocess.run(["git", "archive", commit], cwd=REPO, capture_output=True)
    if archive.returncode and ((REPO / ".git/shallow").exists() or not (REPO / ".git").exists()):
        pytest.skip(f"needs commit {commit}, which a shallow clone or an export lacks")
    assert archive.returncode == 0, archive.stderr
    subprocess.run(["tar", "-x", "-C", code], input=archive.stdout, check=True)
    return Release(code, commit)


def run_project(release, folder):
    """A project that the release has made with `init`, and has run to its end."""
    heights = town(200)
    release.delemera(folder, "init", ".")
    write_tif(folder / "lidar.tif", heights)
    rows = ["id,dsm,truth,left,right"]
    truths = {"a": "lidar.tif", "unrated": ""}
    config = merge(TINY, {"search": {"births": 3, "workers": 1}})
    if release.commit == SECOND:
        truths["b"] = "lidar.tif"
        config = merge(config, {"variants": [OWN_VARIANT], "diagnose": {"curves": False}})
        # Its default, which gives the journal `looks`.
        config = merge(config, {"search": {"stop_hopeless": True}})
        shutil.copy(release.code / "examples/steps/steps.py", folder)
    for number, (name, truth) in enumerate(truths.items()):
        dsm, ortho = stereo_like(heights, number), (6 * heights).astype("u1")
        dsm[20:26, 30:50] = np.nan
        write_tif(folder / f"{name}.tif", dsm, placed(east=1), nodata=np.nan)
        write_tif(folder / f"{name}_ortho.tif", ortho, placed(east=1))
        rows.append(f"{name},{name}.tif,{truth},{name}_ortho.tif,{name}_ortho.tif")
    (folder / "scenes.csv").write_text("\n".join(rows))
    written = yaml.safe_load((folder / "config.yaml").read_text())
    (folder / "config.yaml").write_text(yaml.safe_dump(merge(written, config)))
    release.delemera(folder, "run", "--cores", "2")
    return folder


def upgrade(old, parent):
    """That project after today's code has run in it, through the Snakefile that `init` left."""
    folder = shutil.copytree(old, parent / "project", symlinks=True)
    (folder / "output.txt").write_text(TODAY.python(folder, "-m", "snakemake", "--cores", "2"))
    return folder


@pytest.fixture(scope="module")
def releases(tmp_path_factory):
    return cache(lambda commit: unpacked(commit, tmp_path_factory.mktemp("release")))


@pytest.fixture(scope="module")
def projects(releases, tmp_path_factory):
    return cache(lambda commit: run_project(releases(commit), tmp_path_factory.mktemp("old")))


@pytest.fixture(scope="module")
def upgrades(projects, tmp_path_factory):
    return cache(lambda commit: upgrade(projects(commit), tmp_path_factory.mktemp("new")))


@pytest.fixture(params=[FIRST, SECOND])
def release(request, releases):
    return releases(request.param)


@pytest.fixture
def old(release, projects):
    return projects(release.commit)


def read_json(path):
    return json.loads(path.read_text())


def holds(new, old):
    """Whether every value of `old` is in `new`, which may have more fields."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def test_its_chips_open_whole(old):
    chips = delemera.open_chips(old / "results")
    stored = dict(zarr.open(old / "results/chips.zarr", mode="r").arrays())
    assert {"dsm", "error", "left", "right", "valid", "water", "counted", "split"} <= set(stored)
    for name, array in stored.items():
        np.testing.assert_array_equal(chips[name].values, array[:], name)


def test_its_journal_opens_whole_and_can_be_watched(old):
    lines = map(json.loads, (old / SEARCH / "journal.jsonl").read_text().splitlines())
    written = [line for line in lines if line["event"] == "evaluated"]
    read = JournalReader(old / SEARCH / "journal.jsonl").evaluated()
    assert len(read) == len(written) == 3
    for one, line in zip(read, written, strict=True):
        fields = vars(one.birth) | vars(one.outcome) | one.outcome.details
        assert holds(fields | {"birth": one.birth.number, "event": "evaluated", "format": 1}, line)
    best = max(line["fitness"] for line in written)
    assert f"{best:.3f}" in TODAY.delemera(old, "watch")


def test_its_model_opens_whole(old):
    model = delemera.load_model(old / SEARCH / "model", trust_code=True)
    stored = read_json(old / SEARCH / "model/model.json")
    for name in stored.keys() - {"format"}:
        assert holds(as_json(model.description)[name], stored[name]), name
    loaded = model.network.state_dict()
    for name, weights in load_file(old / SEARCH / "model/weights.safetensors").items():
        np.testing.assert_array_equal(loaded[name], weights, name)


def test_its_model_predicts_a_lone_dsm_as_before(release, old, tmp_path):
    orthos = "--left", "unrated_ortho.tif", "--right", "unrated_ortho.tif"
    trust = ["--trust-code"] * (release.commit == SECOND)
    maps = []
    for code in (release, TODAY):
        output = tmp_path / f"error{code.commit}.tif"
        code.delemera(
            old, "predict", SEARCH / "model", "unrated.tif", "-o", output, *orthos, *trust
        )
        with rasterio.open(output) as raster:
            maps.append(raster.read())
    assert np.nanstd(maps[0][0]) > 0.01, "a constant would prove little"
    np.testing.assert_allclose(maps[1], maps[0], rtol=1e-4, atol=1e-5)


def test_its_model_may_replace_its_prediction(old, tmp_path, monkeypatch):
    output, ortho = shutil.copy(old / PREDICTION, tmp_path), "unrated_ortho.tif"
    os.utime(output, (0, 0))
    monkeypatch.chdir(old)
    inputs = {"left": ortho, "right": ortho, "others": sorted(old.glob("[ab].tif"))}
    delemera.predict(SEARCH / "model", "unrated.tif", output, **inputs, trust_code=True)
    assert Path(output).stat().st_mtime > 0
    with rasterio.open(PREDICTION) as before, rasterio.open(output) as after:
        # Companions now lose their tilt as well, which is millimetres here.
        assert np.nanmean(np.abs(after.read() / before.read() - 1)) < 1e-3
        assert (after.descriptions, after.transform) == (before.descriptions, before.transform)
        for tag in ("DELEMERA_DSM", "DELEMERA_MODEL", "DELEMERA_FORMAT"):
            assert holds(json.loads(after.tags()[tag]), json.loads(before.tags()[tag])), tag


def test_the_first_weights_have_no_checksum_and_a_zeroed_tail_is_still_refused(projects, tmp_path):
    old = projects(FIRST)
    weights = shutil.copytree(old / SEARCH / "model", tmp_path / "model") / "weights.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1000] + bytes(1000))
    with pytest.raises(delemera.DelemeraError, match="ends in zeros"):
        delemera.load_model(weights.parent)


def _keys(schema, definitions=None, above=""):
    definitions = definitions or schema.get("$defs")
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    items = [schema["items"]] if "items" in schema else []
    for form in (*items, *schema.get("anyOf", []), *schema.get("oneOf", [])):
        yield from _keys(form, definitions, above)
    for name, child in schema.get("properties", {}).items():
        yield above + name
        yield from _keys(child, definitions, f"{above}{name}.")


def test_its_config_keys_and_table_columns_remain(release):
    for name in ("config/config.schema.yaml", "config/scenes.schema.yaml"):
        was, now = (
            set(_keys(yaml.safe_load((r.code / name).read_text()))) for r in (release, TODAY)
        )
        assert len(was) > 10 and not was - now
    for name in ("config/config.yaml", "config/paper.yaml"):
        resolve_settings(yaml.safe_load((release.code / name).read_text()) or {})


def test_its_rules_and_options_remain(release, tmp_path):
    def rules(code):
        texts = [path.read_text() for path in (code / "Snakefile", *code.glob("rules/*.smk"))]
        return set(re.findall(r"^rule (\w+):", "\n".join(texts), re.MULTILINE))

    def options(text):
        return set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", text))

    manual = " ".join(page.read_text() for page in release.code.glob("docs/*.md"))
    assert not [rule for rule in rules(release.code) - rules(REPO) if rule in manual]
    later = ("run", "rate", "fuse", "evaluate", "fix") if release.commit == SECOND else ()
    for command in ("init", "predict", *later):
        was, now = (options(r.delemera(tmp_path, command, "--help")) for r in (release, TODAY))
        assert len(was) > 3 and not was - now, command
    was, now = (
        r.python(tmp_path, r.code / "scripts/run_search.py", "-h") for r in (release, TODAY)
    )
    assert not options(was) - options(now)


def _json_fields(value, above=""):
    if isinstance(value, list):
        return {field for child in value for field in _json_fields(child, above)}
    children = value.items() if isinstance(value, dict) else ()
    return {above} | {f for key, child in children for f in _json_fields(child, f"{above}/{key}")}


def _fields(path):
    if path.suffix in (".json", ".geojson"):
        return _json_fields(read_json(path))
    if path.suffix == ".jsonl":
        return _json_fields([json.loads(line) for line in path.read_text().splitlines()])
    if path.suffix == ".csv":
        return set(next(csv.reader(path.read_text().splitlines())))
    if path.suffix == ".tif":
        with rasterio.open(path) as raster:
            return {*raster.tags(), *filter(None, raster.descriptions)}
    return set()


def test_every_path_and_field_that_its_manual_names_is_still_written(release, old, upgrades):
    upgraded = upgrades(release.commit)
    manual = " ".join(page.read_text() for page in release.code.glob("docs/*.md"))
    named = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", manual))))
    internal = re.compile(r"/\.|chips.zarr/|/runs/|diagnosis/(?!audit)")
    files = [*old.glob("results/**/*"), *(old / SEARCH / "model").iterdir()]
    names = {file.relative_to(old) for file in files if file.is_file()}
    # A figure with nothing to show had a placeholder, and is no longer drawn.
    blank = {
        table.relative_to(old).with_suffix("")
        for table in old.glob("results/figures/*.csv")
        if _fields(table) == {"nothing_to_show"}
    }
    # Nor is a table with no rows written. The changelog has the step to take.
    blank |= {
        table.relative_to(old).with_suffix("")
        for table in old.glob("results/tables/*.csv")
        if len(table.read_text().splitlines()) == 1
    }
    public = sorted(
        name
        for name in names
        if not internal.search(str(name)) and name.with_suffix("") not in blank
    )
    assert len(public) > 60
    assert not [name for name in public if not (upgraded / name).is_file()]
    lost = [
        f"{name}: {field}"
        for name in public
        for field in _fields(old / name) - _fields(upgraded / name)
        # Which findings there are depends on what the networks learned.
        if field.rpartition("/")[2] in named and "/findings/" not in field
    ]
    assert not lost


def test_an_upgrade_from_the_first_says_why_it_reruns_and_loses_nothing(projects, upgrades):
    old = projects(FIRST)
    upgraded = upgrades(FIRST)
    output = " ".join((upgraded / "output.txt").read_text().split())
    run = (old / SEARCH / "journal.jsonl").resolve().parent.relative_to(old.resolve())
    assert "results holds results with no stamp" in output
    assert "a new search" in output and "this release of delemera trains differently" in output
    assert f"untouched in {upgraded / run}" in output
    files = [file.relative_to(old) for file in (old / run).rglob("*") if file.is_file()]
    assert len(files) > 5
    for name in files:
        assert (upgraded / name).read_bytes() == (old / name).read_bytes(), name
    for name in ("verdict.json", "report.html"):
        kept = upgraded / "results/before_upgrade" / name
        assert kept.read_bytes() == (old / "results" / name).read_bytes()
    again = TODAY.delemera(upgraded, "run", "-n")
    assert "Nothing to be done" in again and "no stamp" not in again


def test_the_seconds_records_open_whole(projects):
    results = projects(SECOND) / "results"
    stored = read_json(results / "verdict.json")
    assert holds(as_json(delemera.read_verdict(results)) | {"format": 1}, stored)
    for stage in ("truth", "reprojected", "aligned", "errors"):
        kind = TruthRecord if stage == "truth" else SceneRecord
        for path in (results / stage).glob("*.json"):
            read = kind.beside(path).stored() | {"format": 1}
            assert json.loads(json.dumps(read)) == read_json(path), path
    assert delemera.draw_figure(results, "alignment").axes
    chips = list(delemera.network_inputs(results, "global", "test", trust_code=True))
    assert np.ptp([chip.inputs[chip.channels.index("others.above")] for chip in chips]) > 0


def test_the_seconds_stamps_rerun_only_what_a_raised_version_outdates(projects, upgrades):
    def stamps(project):
        paths = (project / "results/stamps").rglob("*.stamp")
        return {stamp["results"][0]: stamp for stamp in map(read_json, paths)}

    before = stamps(projects(SECOND))
    after = stamps(upgrades(SECOND))
    # The figures' stamp is now named after a file that every run makes.
    after["figures/skills.png"] = after["figures/captions.txt"]
    trainer = {"births": BIRTHS_VERSION, "champion": CHAMPION_VERSION}

    def is_outdated(name):
        stamp = before[name]
        is_raised = stamp["version"] != VERSIONS.get(stamp["rule"])
        is_raised |= stamp["params"].get("versions", trainer) != trainer
        return is_raised or any(map(is_outdated, stamp["after"]))

    assert len(before) > 20
    rerun = {name for name in before if after[name]["finished"] != before[name]["finished"]}
    assert rerun == {name for name in before if is_outdated(name) and name != "dsms.json"}


def test_the_seconds_fused_dsm_may_be_replaced_and_keeps_its_tags(releases, projects, tmp_path):
    old = projects(SECOND)
    output = tmp_path / "fused.tif"
    arguments = "fuse", SEARCH / "model", "scenes.csv", "-o", output, "--trust-code"
    releases(SECOND).delemera(old, *arguments)
    before = shutil.copy(output, tmp_path / "before.tif")
    TODAY.delemera(old, *arguments)
    assert _fields(before) <= _fields(output)
    with rasterio.open(before) as was, rasterio.open(output) as now:
        # Heights are now averaged otherwise, so as to leave no seam. That may cost 3%.
        misses = [np.nanmean(np.abs(raster.read(1) - town(200))) for raster in (was, now)]
        assert misses[1] <= 1.03 * misses[0] < 1
        np.testing.assert_array_equal(now.read(2), was.read(2))
        offsets = [json.loads(raster.tags()["DELEMERA_OFFSETS"]) for raster in (was, now)]
    for name, offset in offsets[0].items():
        assert {key: offsets[1][name][key] for key in offset} == pytest.approx(offset, abs=0.01)


def test_an_upgrade_from_the_third_trains_nothing_again(projects, upgrades):
    old, new = projects(THIRD), upgrades(THIRD)

    def times(project, pattern):
        found = project.glob(f"results/{pattern}")
        # A champion is measured again, beside the new base model.
        trained = (path for path in found if not path.name.startswith("champion-"))
        return {path.relative_to(project): path.stat().st_mtime_ns for path in trained}

    for kept in ("search/*/runs/**/*.safetensors", "diagnosis/kept/*"):
        assert times(new, kept) == times(old, kept) != {}
    assert times(new, "errors/*.tif") != times(old, "errors/*.tif")


@pytest.mark.parametrize("command", ["predict", "correct"])
@pytest.mark.parametrize("pixel", [0.5, 1.5])
def test_the_thirds_surface_model_reads_a_dsm_as_before(command, pixel, releases, tmp_path):
    """Its base model is a saved `surface` model, whose shifted outputs fade on coarse pixels."""
    third = releases(THIRD)
    model = third.code / "scripts/delemera/model/base"
    write_tif(tmp_path / "dsm.tif", stereo_like(town(96), 0), placed(pixel))
    maps = []
    for code in (third, TODAY):
        code.delemera(tmp_path, command, model, "dsm.tif", "-o", "out.tif")
        with rasterio.open(tmp_path / "out.tif") as raster:
            maps.append(raster.read())
    np.testing.assert_allclose(maps[1], maps[0], rtol=1e-3, atol=1e-3)
