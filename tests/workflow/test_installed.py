"""The wheel, in an environment that has the dependencies but cannot see the checkout."""

import json
import os
import re
import shutil
import site
import subprocess
import sys
import venv
import zipfile

import numpy as np
import pytest
import rasterio
import yaml

import delemera
from tests.support.control import spots, tracks, write_dsm, write_points
from tests.support.files import REPO, placed, stereo_like, town, write_tif
from tests.support.workflow import TINY


def call(*command, cwd=None, env=None, fails=False):
    done = subprocess.run(
        command, cwd=cwd, env=env, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    assert bool(done.returncode) == fails and "Traceback" not in done.stdout, done.stdout
    return done.stdout


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    top, pip = tmp_path_factory.mktemp("installed"), (sys.executable, "-m", "pip")
    call(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", top, cwd=REPO)
    (wheel,) = top.glob("*.whl")
    venv.create(top / "env", symlinks=True)
    call(*pip, "--python", top / "env", "install", "--no-deps", "--no-index", wheel, env={})
    # A folder named in a .pth file lends its packages, but not its editable installs.
    (packages,) = top.glob("env/lib/*/site-packages")
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    return top / "env" / "bin", wheel


def test_the_wheel_holds_every_file_of_the_library_and_the_workflow(installed):
    parts = ("config", "envs", "profiles", "rules", "scripts")
    files = [path for part in parts for path in (REPO / part).rglob("*") if path.is_file()]
    names = {str(path.relative_to(REPO)) for path in files if path.suffix != ".pyc"}
    wanted = {
        name.removeprefix("scripts/") if "/delemera/" in name else f"delemera/_workflow/{name}"
        for name in {"Snakefile", *names}
        if ".egg-info" not in name
    }
    assert wanted <= set(zipfile.ZipFile(installed[1]).namelist())


def test_the_wheel_declares_its_platform(installed):
    with zipfile.ZipFile(installed[1]) as wheel:
        (metadata,) = (name for name in wheel.namelist() if name.endswith("/METADATA"))
        assert b"Classifier: Operating System :: POSIX :: Linux" in wheel.read(metadata)


def test_init_run_watch_and_predict_work_from_the_wheel(installed, tmp_path):
    folder, environment = tmp_path / "my project", dict(os.environ)
    environment.pop("PYTHONPATH", None)

    def run(program, *words, **options):
        return call(installed[0] / program, *words, cwd=folder, env=environment, **options)

    write_tif(folder / "lidar.tif", town(200))
    write_tif(folder / "dsm/a.tif", stereo_like(town(200)), placed(east=1))
    write_tif(folder / "high.tif", stereo_like(town(60, seed=1)) + 900, placed(east=9000))
    run("delemera", "init", ".", "--dsms", "dsm/*.tif", "--truth", "lidar.tif")
    with (folder / "scenes.csv").open("a") as table:
        table.write("high,high.tif\nabsent,absent.tif\n")
    with (folder / "config.yaml").open("a") as config:
        yaml.safe_dump(TINY | {"search": TINY["search"] | {"births": 1, "workers": 1}}, config)

    plan = run("python", "-m", "snakemake", "--profile", "summit", "-n")
    assert "Group job predictions" in plan and "pair_00" not in plan
    (submit,) = installed[0].parent.glob("lib/*/*/delemera/_workflow/profiles/bin/*-submit")
    assert all(os.access(submit.with_name(f"delemera-{n}"), os.X_OK) for n in ("status", "cancel"))

    output = run("delemera", "run", "--cores", "2", "predict")
    assert "1 of 2 predictions" in output and "absent.tif: no such file" in output
    assert (
        "at training's altitude" in " ".join(output.split()) and str(REPO / "scripts") not in output
    )
    record = json.loads((folder / "results/predictions/global/absent.json").read_text())
    assert record["status"] == "skipped"
    assert "global: 1 of 1 births" in run("delemera", "watch")

    shutil.copytree(folder / "results/search/global/model", tmp_path / "model")
    output = run("delemera", "predict", "../model", "high.tif", "-o", "out.tif")
    assert "at training's altitude" in " ".join(output.split())
    with (
        rasterio.open(folder / "out.tif") as by_hand,
        rasterio.open(folder / "results/predictions/global/high.tif") as by_rule,
    ):
        np.testing.assert_allclose(by_hand.read(), by_rule.read(), rtol=1e-5)

    # A new row without truth costs its own prediction, and no new search.
    with (folder / "scenes.csv").open("a") as table:
        table.write("another,high.tif\n")
    plan = run("delemera", "run", "-n", "predict")
    assert plan.count("rule predict_scene:") == 1 and "run_search" not in plan


def test_the_tutorial_runs_as_written(installed, tmp_path):
    """With a tiny budget, and one DSM in feet."""
    write_tif(tmp_path / "lidar.tif", town(200))
    write_tif(tmp_path / "dsm/a.tif", stereo_like(town(200)), placed(east=1))
    write_tif(tmp_path / "dsm/b.tif", stereo_like(town(200), 1) / 0.3048)
    write_tif(tmp_path / "elsewhere/c.tif", stereo_like(town(80, seed=1)), placed(east=9000))
    tiny = {key: TINY[key] for key in ("align", "training")}
    tiny["search"] = TINY["search"] | {"births": 1, "workers": 1}
    tiny["diagnose"] = TINY["diagnose"] | {"curves": False}
    (tmp_path / "tiny.yaml").write_text(yaml.safe_dump(tiny))
    page = (REPO / "docs/tutorial.md").read_text()
    first, *others = re.findall(r"```sh\n(.*?)```", page, re.S)
    (tmp_path / "example.py").write_text(re.findall(r"```python\n(.*?)```", page, re.S)[0])
    parts = [first, "cat ../tiny.yaml >> config.yaml\n", *others, "python ../example.py"]
    environment = dict(os.environ, PATH=f"{installed[0]}:{os.environ['PATH']}", PYTHONPATH="")
    output = call("sh", "-ec", "echo ====\n".join(parts), cwd=tmp_path, env=environment)
    _, _, quick, fixed, *_ = output.split("====\n")
    assert "align: done in" in quick and "height_scale" in quick and "Finished jobid" not in quick
    assert len(quick.splitlines()) < 60 and "1. height_scale" in fixed
    study = tmp_path / "study"
    assert "c,1," in (study / "ratings/ratings.csv").read_text()
    assert (study / "ratings/c.tif").is_file() and (study / "skills.svg").is_file()


def shell_blocks(page):
    return re.findall(r"```sh\n(.*?)```", (REPO / page).read_text(), re.S)


def run_as_written(installed, folder, *blocks):
    environment = dict(os.environ, PATH=f"{installed[0]}:{os.environ['PATH']}", PYTHONPATH="")
    return call("sh", "-ec", "".join(blocks), cwd=folder, env=environment)


def test_the_guide_to_delivering_runs_as_written(installed, tmp_path):
    for seed in range(3):
        write_dsm(tmp_path / f"dsm/{seed}.tif", (3, -2, 4), noise=0.15, seed=seed)
    write_points(tmp_path / "tracks.csv", tracks())
    write_points(tmp_path / "check_points.csv", spots())
    write_tif(tmp_path / "client_grid.tif", np.zeros((280, 280), "u1"), placed(1, 10, -10))
    output = run_as_written(installed, tmp_path, *shell_blocks("docs/deliver.md"))
    assert float(re.search(r"heights of fused are within ([\d.]+) m", output)[1]) < 0.3


def test_the_papers_comparison_runs_on_a_users_data_with_no_file_edited(installed, tmp_path):
    write_tif(tmp_path / "lidar.tif", town(200))
    write_tif(tmp_path / "dsm/a.tif", stereo_like(town(200)), placed(east=1))
    (tmp_path / "tiny.yaml").write_text(
        yaml.safe_dump({k: TINY[k] for k in ("training", "diagnose")})
    )
    (block,) = (block for block in shell_blocks("docs/paper.md") if "init" in block)
    smaller = block.replace("cd study\n", "cd study\ncat ../tiny.yaml >> config.yaml\n")
    output = run_as_written(installed, tmp_path, smaller)
    assert re.search(r"^clahe .*\n^global .*\n^dry ", output, re.M)
    verdict = delemera.read_verdict(tmp_path / "study/results")
    assert {"clahe", "global"} in [{pair.better, pair.worse} for pair in verdict.comparisons]
    assert len(output[output.index("\nvariant  ") :].splitlines()) <= 25
