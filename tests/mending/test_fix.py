"""Planted faults are mended, judged by the error maps of the undamaged DSMs."""

import json
from dataclasses import replace

import numpy as np
import pytest
import yaml

import delemera
from delemera.inputs.scene_table import Scene, SceneTable
from delemera.inputs.sources import Source
from tests.support.audited import TRUTH
from tests.support.files import placed, read_tif, stereo_like, town, write_tif
from tests.support.sites import mend, of_table
from tests.support.workflow import TINY

RAMP = 0.02 * 0.5 * np.arange(240, dtype="f4")


def site_of(folder, **dsms):
    scenes = {name: Scene(name, "town", Source("dsm", str(dsm))) for name, dsm in dsms.items()}
    truth = Source("truth", str(write_tif(folder / "truth.tif", TRUTH)))
    return of_table(folder, SceneTable(scenes, {"town": truth}))


def test_faults_that_hide_each_other_are_mended_in_turn(tmp_path):
    heights = (stereo_like(TRUTH, 1) + RAMP) * 1.2
    heights[:10] = -100
    faulty = write_tif(tmp_path / "a.tif", heights, placed(east=30))
    site = site_of(tmp_path, a=faulty, b=write_tif(tmp_path / "b.tif", stereo_like(TRUTH, 2)))
    done, mended = mend(site)
    kinds = {"misaligned", "height_scale", "untagged_nodata", "tilt"}
    assert {one.kind for one in done.applied} == kinds and not list(done.left())
    clean_mae = np.abs(stereo_like(TRUTH, 1) - TRUTH)[10:].mean()
    assert mended.record("a")["after"]["mae"] == pytest.approx(clean_mae, rel=0.05)


def test_changed_ground_is_added_to_what_the_user_left_out(tmp_path):
    built, own = TRUTH.copy(), np.zeros(TRUTH.shape, "u1")
    built[100:140, 40:80], own[200:220, 150:200] = 45, 1
    dsms = {
        name: write_tif(tmp_path / f"{name}.tif", built + stereo_like(TRUTH * 0, seed))
        for seed, name in enumerate("ab")
    }
    site = site_of(tmp_path, **dsms)
    site.scenes["a"] = replace(site.scenes["a"], exclude=str(write_tif(tmp_path / "own.tif", own)))
    _, mended = mend(site)
    is_void = np.isnan(read_tif(mended.layout.errors("a"))[0])
    assert is_void[100:140, 40:80].all() and is_void[200:220, 150:200].all()
    assert is_void.mean() < 0.1


@pytest.mark.workflow
def test_the_function_mends_a_copy_and_measures_the_gain(tmp_path):
    truth = town(200)
    write_tif(tmp_path / "lidar.tif", truth)
    write_tif(tmp_path / "a.tif", stereo_like(truth) / 0.3048)
    (tmp_path / "scenes.csv").write_text("id,dsm,truth\na,a.tif,lidar.tif\n")
    config = TINY | {"scenes": "scenes.csv", "training": TINY["training"] | {"epochs": 4}}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    given = {path: path.read_bytes() for path in tmp_path.iterdir()}

    summary = delemera.fix(tmp_path, cores=1, audit_only=True)
    output = tmp_path / "results/fix"
    assert {path: path.read_bytes() for path in given} == given
    assert json.loads((output / "summary.json").read_text()) == {"format": 1, **summary}
    (applied,), (scene,) = summary["applied"], summary["scenes"]
    assert (applied["kind"], applied["scenes"], summary["left"]) == ("height_scale", ["a"], [])
    clean_mae = np.abs(stereo_like(truth) - truth).mean()
    assert scene["mae_after"] == pytest.approx(clean_mae, rel=0.05)
    # The old networks learned errors of many metres, so on true labels they lose to a constant.
    assert summary["before"] < 0 < summary["after"]
    assert summary["gain"] == pytest.approx(summary["after"] - summary["before"])
    assert summary["interval"][0] < summary["gain"] < summary["interval"][1]
    assert "<code>dsm_z_unit</code> to ft" in (output / "report.html").read_text()

    (tmp_path / "config.yaml").write_text("scenes: results/fix/scenes.csv\n")
    with pytest.raises(delemera.DelemeraError, match="would be lost"):
        delemera.fix(tmp_path)


def test_a_folder_with_no_project_is_refused_and_left_empty(tmp_path):
    with pytest.raises(delemera.DelemeraError, match=r"no config\.yaml"):
        delemera.fix(tmp_path)
    assert not list(tmp_path.iterdir())
