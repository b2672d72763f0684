import json
import os
import shlex
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest
import rasterio
from safetensors.numpy import load_file

import delemera
from delemera.cluster import adapter, slurm
from delemera.cluster.admission import require_admissible, with_gpus, with_partitions
from delemera.cluster.machines import SITES, Request
from delemera.config.cluster import ClusterSettings
from delemera.core.errors import DelemeraError
from tests.support.files import REPO, placed, stereo_like, town, write_tif
from tests.support.tasks import wait_for
from tests.support.workflow import Workflow

pytestmark = pytest.mark.skipif(
    "DELEMERA_TEST_SLURM" not in os.environ, reason="needs the Slurm that .ci/with-slurm starts"
)
PROFILE = ("--profile", str(REPO / "slurm"), "--seconds-between-status-checks", "1")
OWN_VARIANT = {
    "name": "mine",
    "steps": [{"use": "steps.py:ClipHeights", "with": {"low": 0, "high": 100}}],
    "network": {"use": "nets.py:build", "genes": {"width": [2, 4], "depth": [1, 2]}},
}


def queued(folder):
    """The name and partition of each job that this folder has submitted."""
    lines = subprocess.check_output(["squeue", "-h", "-t", "all", "-o", "%j %P %Z"], text=True)
    jobs = [line.removeprefix("delemera-").split(maxsplit=2) for line in lines.splitlines()]
    return sorted((name, partition) for name, partition, where in jobs if where == str(folder))


def hang_up_after_submitting(workflow, name, **changes):
    def submitted():
        return [job for job, _ in queued(workflow.folder)].count(name)

    earlier = submitted()
    process = workflow.start(*PROFILE, "--", "predict", **changes)
    wait_for(lambda: submitted() > earlier, 300)
    time.sleep(2)  # For it to be entered in the ledger.
    os.killpg(process.pid, signal.SIGHUP)
    assert process.wait(30) == -signal.SIGHUP


@pytest.fixture(scope="module")
def workflow(tmp_path_factory):
    """Shared, so that the data jobs run once."""
    folder = tmp_path_factory.mktemp("slurm")
    for example in ("steps/steps.py", "unet/nets.py"):
        shutil.copy(REPO / "examples" / example, folder)
    made = Workflow(folder, variants=[OWN_VARIANT], search={"births": 10_000})
    made.add_scene("new", dsm=with_plateau(folder / "new.tif", 500).name, truth="", write=False)
    return made


def first_band(path):
    with rasterio.open(path) as raster:
        return raster.read(1)


def with_plateau(path, height):
    heights = stereo_like(town(64))
    heights[20:30, 20:30] += height
    write_tif(path, heights)
    return path


def test_a_users_variant_goes_from_search_to_prediction_through_hang_ups_and_a_cancel(
    workflow, tmp_path
):
    cluster = {"nodes": 3, "walltime": "0:20:00", "interface": "lo", "data_queue": "other"}
    workflow.config["cluster"] = cluster

    def nodes():
        assert process.poll() is None, (workflow.folder / "output.txt").read_text()
        return {entry["worker"].split("/")[0] for entry in workflow.evaluated("mine")}

    hang_up_after_submitting(workflow, "scenes")
    process = workflow.start(*PROFILE, "--", "predict")
    try:
        wait_for(lambda: nodes() == {"n1", "n2", "n3"}, 400)
    finally:
        subprocess.run(["scancel", "--name", "delemera-run_search"], check=True)
    assert process.wait(120) != 0
    before = workflow.evaluated("mine")
    data_jobs = [(name, "other") for name in ("cut_chips", "scenes", "sites", "variants")]
    assert queued(workflow.folder) == sorted([*data_jobs, ("run_search", "batch")])

    births = max(entry["birth"] for entry in before) + 8
    hang_up_after_submitting(workflow, "run_search", search={"births": births})
    assert "Reattached" in workflow.run(*PROFILE, "--", "predict", search={"births": births})
    later_jobs = [("run_search", "batch"), ("run_search", "batch"), ("predictions", "other")]
    assert queued(workflow.folder) == sorted([*data_jobs, *later_jobs])
    after = workflow.evaluated("mine")
    assert after[: len(before)] == before
    assert sorted(entry["birth"] for entry in after) == list(range(births))
    assert all(entry["status"] == "ok" for entry in after)
    assert not workflow.summary("mine")["short_of_budget"]
    assert workflow.summary("mine")["devices"] == {"cpu": births}

    # The user's step clips any high plateau to the same height.
    model, by_hand = workflow.results / "search/mine/model", tmp_path / "out.tif"
    delemera.predict(model, with_plateau(tmp_path / "higher.tif", 900), by_hand, trust_code=True)
    by_job = first_band(workflow.results / "predictions/mine/new.tif")
    assert np.nanstd(by_job) > 0
    np.testing.assert_allclose(by_job, first_band(by_hand), rtol=1e-5)
    weights = load_file(next(model.glob("*.safetensors")))
    assert any(name.endswith("up.0.0.weight") for name in weights)  # A layer of the U-Net


def test_a_batch_jobs_nodes_rate_and_fuse_as_one_core_does(tmp_path):
    workflow = Workflow(tmp_path, scenes="", cluster={"nodes": 2, "interface": "lo"})
    workflow.config["scenes"] = "scenes.csv"
    for number in range(3):
        heights = stereo_like(town(1100), number)[:64]
        write_tif(tmp_path / f"{number}.tif", heights + number, placed(east=0.7 * number))
        workflow.add_scene(str(number), truth="", write=False)
    workflow.run(*PROFILE)
    assert queued(tmp_path) == [("rate_and_fuse", "batch")]
    assert "srun --nodes=2" in (workflow.results / "logs/rate_and_fuse.log").read_text()
    delemera.fuse("base", tmp_path / "scenes.csv", tmp_path / "fused.tif", cores=1)
    by_job = first_band(workflow.results / "fused.tif")
    np.testing.assert_array_equal(by_job, first_band(tmp_path / "fused.tif"))
    assert len(workflow.table("ratings/ratings.csv")) == 3


def test_a_job_with_unusable_gpus_stops_with_a_remedy_that_works(workflow, tmp_path):
    workflow.config["cluster"] = {"queue": "accel", "node_disk": str(tmp_path)}
    output = workflow.run(
        *PROFILE, "--", "search", fails=True, search={"births": 10_000, "seed": 1}
    )
    assert "the job holds GPUs (CUDA_VISIBLE_DEVICES=" in output
    assert "set `cluster.gpus_per_node: 0`" in output

    output = workflow.run(*PROFILE, "--", "preflight", cluster={"gpus_per_node": 0})
    assert "1 on cpu, chips staged on" in output and "120 minutes hold about" in output
    found = json.loads((workflow.results / "preflight/summary.json").read_text())
    assert (found["workers"][0]["worker"][:3], found["births"]["timed"]) == ("g1/", 8)


@pytest.mark.parametrize(
    ("cluster", "message"),
    [
        ({"nodes": 4}, "at most 3"),
        ({"walltime": 121}, "at most 120"),
        ({"queue": "gpu"}, "no partition"),
    ],
)
def test_the_partitions_own_limits_are_checked_first(tmp_path, cluster, message):
    assert message in Workflow(tmp_path, cluster=cluster).run(*PROFILE, fails=True)


def test_workers_get_their_own_gpus_and_the_nodes_memory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # As if Snakemake ran in a small job of its own.
    for name, value in {"JOB_ID": "9999", "MEM_PER_NODE": "100", "CPUS_PER_TASK": "1"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    site = with_partitions(SITES["slurm"])
    cluster, _ = with_gpus(site, ClusterSettings(nodes=2, queue="accel", options=("-Cfast",)))
    report = "echo $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES ${SLURM_MEM_PER_NODE#0} >> seen"
    step = [*site.launcher(site, Request.for_search(site, cluster)), "sh", "-c", report]
    (tmp_path / "job").write_text(f'# properties = {{"rule": "run_search"}}\n{shlex.join(step)}\n')
    job = adapter.submit("slurm", cluster, tmp_path / "job")
    wait_for(lambda: slurm.status(job) != "running")
    assert slurm.status(job) == "success", adapter.failure_note(job)
    assert sorted((tmp_path / "seen").read_text().splitlines()) == ["g1 0", "g1 1", "g2 0", "g2 1"]


def test_a_list_of_partitions_is_judged_by_its_most_generous():
    site = with_partitions(SITES["slurm"])
    require_admissible(site, Request(None, "batch,other", nodes=2, minutes=1440), True)
    with pytest.raises(DelemeraError, match="or ask for 2 nodes or fewer"):
        require_admissible(site, Request(None, "batch,other", nodes=3, minutes=1440), True)
