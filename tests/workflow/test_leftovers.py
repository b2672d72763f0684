"""What an earlier run leaves behind must not end up in a later run's results."""

import hashlib
import os
import signal
import subprocess
import sys
from contextlib import suppress

import numpy as np
import psutil
import rasterio

from delemera.workflow import killed_runs
from tests.support.files import UTM, placed, read_tif, stereo_like, town, write_tif
from tests.support.tasks import wait_for
from tests.support.workflow import Workflow


def has_ended(process):
    return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE


def test_a_killed_runs_job_cannot_overwrite_the_next_runs_grid(tmp_path):
    workflow, right = Workflow(tmp_path, scenes=""), town(60)
    workflow.config["scenes"] = "scenes.csv"
    write_tif(tmp_path / "wrong/lidar.tif", right + 50)
    write_tif(tmp_path / "right/lidar.tif", right)
    workflow.add_scene("a", truth="wrong/lidar.tif")
    snakemake = workflow.start("grid")

    def gridding():
        with suppress(psutil.Error):
            children = psutil.Process(snakemake.pid).children(recursive=True)
            return [c for c in children if any(w.endswith("grid_lidar.py") for w in c.cmdline())]

    try:
        while not (jobs := gridding()):
            assert snakemake.poll() is None
        # Held still, like a job that grids for an hour. It would go on after the second run.
        jobs[0].suspend()
        snakemake.kill()
        snakemake.wait()
        workflow.rows[0][2] = "right/lidar.tif"
        assert "a killed run had left running" in workflow.run("grid")
        assert has_ended(jobs[0])
    finally:
        with suppress(ProcessLookupError):
            os.killpg(snakemake.pid, signal.SIGKILL)
    assert np.array_equal(read_tif(workflow.results / "truth/lidar.tif")[0], right)


def test_only_a_dead_runs_jobs_for_the_same_results_are_ended(tmp_path, monkeypatch):
    run = (
        "import pathlib, subprocess, sys; from delemera.workflow.killed_runs import take_over;"
        "take_over(pathlib.Path(sys.argv[1]));"
        "print(subprocess.Popen(['sleep', '600']).pid, flush=True); input()"
    )
    monkeypatch.setenv("DELEMERA_RUN", "")
    command, pipe = [sys.executable, "-c", run, tmp_path / "results"], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe) as owner:
        job = psutil.Process(int(owner.stdout.readline()))
        try:
            assert killed_runs.take_over(tmp_path / "results") == []
            owner.kill()
            owner.wait()
            assert killed_runs.take_over(tmp_path / "other results") == []
            assert not has_ended(job)
            assert str(job.pid) in killed_runs.take_over(tmp_path / "results")[0]
            wait_for(lambda: has_ended(job))
        finally:
            with suppress(psutil.NoSuchProcess):
                job.kill()


def test_checksums_follow_a_replaced_ortho_and_an_edited_header(tmp_path):
    """Neither changes scenes.csv, and `errors` runs first, so no date or content betrays them."""
    workflow, truth = Workflow(tmp_path, scenes=""), town(100)
    workflow.config = {"scenes": "table.csv", "align": {"max_shift": 3}}
    (tmp_path / "table.csv").write_text("id,dsm,truth,left\na,a.img,lidar.tif,left.tif\n")
    write_tif(tmp_path / "lidar.tif", truth)
    write_tif(tmp_path / "left.tif", truth.astype("u1"))
    shape = {"count": 1, "height": 100, "width": 100, "dtype": "float32"}
    with rasterio.open(
        tmp_path / "a.img", "w", "ENVI", crs=UTM, transform=placed(), **shape
    ) as dsm:
        dsm.write(stereo_like(truth), 1)
    workflow.run("results/inputs.csv")

    with (tmp_path / "a.hdr").open("a") as header:
        header.write("sensor type = Unknown\n")
    assert workflow.planned("errors")["reproject_truth"] == 1
    write_tif(tmp_path / "left.tif", 255 - truth.astype("u1"))
    scenes = workflow.table("scenes.csv")
    workflow.run("errors")
    assert workflow.table("scenes.csv") == scenes
    workflow.run("results/inputs.csv")
    listed = {row["path"]: row["sha256"] for row in workflow.table("inputs.csv")}
    for name in ("left.tif", "a.hdr", "a.img"):
        assert listed[name] == hashlib.sha256((tmp_path / name).read_bytes()).hexdigest()
