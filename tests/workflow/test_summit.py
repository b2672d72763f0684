import os
import signal
import subprocess
import sys

import pytest

from tests.support import lsf
from tests.support.files import REPO
from tests.support.tasks import wait_for
from tests.support.workflow import Workflow

PROFILE = ("--profile", str(REPO / "summit"), "--seconds-between-status-checks", "1")


@pytest.fixture
def summit(tmp_path):
    cluster = {"project": "ABC123", "nodes": 2, "walltime": 30, "worker_per": "node"}
    workflow = Workflow(tmp_path / "work", cluster=cluster)
    workflow.environment = lsf.install(tmp_path / "lsf")
    return workflow


def test_the_workflow_runs_with_nothing_heavy_outside_jsrun(summit, tmp_path):
    (tmp_path / "disk").mkdir()
    summit.run(*PROFILE, search={"births": 6}, cluster={"node_disk": str(tmp_path / "disk")})
    assert summit.summary()["births"] == 6
    assert summit.summary()["test"]["mae"] > 0
    jobs = [
        (job["name"].removeprefix("delemera-"), job["nodes"]) for job in lsf.jobs(tmp_path / "lsf")
    ]
    on_one_node = "sites scenes cut_chips variants audit_scenes checksum_inputs draw_figures"
    expected = [(name, 1) for name in on_one_node.split()] + [("run_search", 2), ("run_trials", 2)]
    assert sorted(jobs) == sorted(expected)
    assert (summit.results / "report.html").exists()
    assert "torch" in (tmp_path / "lsf/heavy-jsrun").read_text()
    assert not (tmp_path / "lsf/heavy-outside").exists()
    assert not list((tmp_path / "disk").iterdir())
    assert not list(summit.results.glob("search/global/.credentials*"))


@pytest.mark.parametrize(
    ("cluster", "message"),
    [
        ({"walltime": 720}, "1 to 45 nodes at most 120"),
        ({"project": None}, "`cluster.project` is missing"),
    ],
)
def test_what_summit_would_reject_is_refused_before_any_job(summit, tmp_path, cluster, message):
    assert message in summit.run(*PROFILE, fails=True, cluster=cluster)
    assert lsf.jobs(tmp_path / "lsf") == []


def test_an_interrupt_cancels_the_jobs(summit, tmp_path):
    summit.environment["FAKE_LSF_HOLD"], ended = "1", tmp_path / "lsf/101.exit"
    process = summit.start(*PROFILE)
    try:
        wait_for(lambda: "Submitted" in (summit.folder / "output.txt").read_text(), 60)
        os.killpg(process.pid, signal.SIGINT)
        process.wait(60)
    finally:
        process.kill()
    assert wait_for(lambda: ended.exists() and ended.read_text(), 30) == "130"
    assert "Traceback" not in (summit.folder / "output.txt").read_text()


@pytest.mark.parametrize("profile", ["summit", "frontier", "slurm"])
def test_a_dry_run_works_as_typed_with_no_cluster_settings(profile, tmp_path):
    command = [sys.executable, "-m", "snakemake", "--profile", profile, "-n", "-d", tmp_path]
    output = subprocess.check_output(command, cwd=REPO, text=True, stderr=subprocess.STDOUT)
    assert "Group job scenes" in output
