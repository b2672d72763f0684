import os
import re
import subprocess
import sys

import pytest

from delemera.cluster import adapter, slurm
from delemera.cluster.adapter import abandoned_job_warnings, enter_job, jobs_in, open_ledger
from delemera.cluster.admission import (
    budget_warnings,
    further_jobs,
    require_admissible,
    with_gpus,
    with_partitions,
)
from delemera.cluster.machines import SITES, Request
from delemera.config.loading import resolve_settings
from delemera.config.search import SearchSettings
from delemera.core.errors import DelemeraError
from tests.support.lsf import longest_minutes

SUMMIT, FRONTIER = SITES["summit"], SITES["frontier"]


def cluster(**given):
    return resolve_settings({"cluster": {"project": "ABC123", **given}}).cluster


def request(site=SUMMIT, **given):
    return Request.for_search(site, cluster(**given))


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Makes shell programs the scheduler's commands."""
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)
    adapter.JOBS_FOLDER.mkdir(parents=True)

    def write(programs):
        for name, program in programs.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{program}\n")
            (tmp_path / name).chmod(0o755)

    return write


@pytest.mark.parametrize("nodes", [1, 45, 46, 91, 92, 921, 922, 4608])
def test_summits_bins_are_kept_to_the_minute(nodes):
    limit = longest_minutes("batch", nodes)
    require_admissible(SUMMIT, request(nodes=nodes, walltime=limit), True)
    with pytest.raises(DelemeraError, match=f"nodes at most {limit}"):
        require_admissible(SUMMIT, request(nodes=nodes, walltime=limit + 1), True)


@pytest.mark.parametrize(
    ("site", "given", "message"),
    [
        (SUMMIT, {"nodes": 10, "walltime": 720}, "ask for 92 nodes or more"),
        (SUMMIT, {"nodes": 4609}, "at most 4608"),
        (SUMMIT, {"nodes": 92, "queue": "killable"}, "at most 91"),
        (SUMMIT, {"queue": "long"}, "no queue `long`"),
        (SUMMIT, {"gpus_per_node": 8}, "has 6"),
        (FRONTIER, {"nodes": 92, "walltime": 361}, "92 to 183 nodes at most 360"),
        (FRONTIER, {"queue": "extended", "nodes": 65}, "at most 64"),
        (FRONTIER, {"queue": "extended", "walltime": 1441}, "at most 1440"),
        (FRONTIER, {"queue": "batch,extended", "nodes": 65, "walltime": 900}, "64 nodes or fewer"),
        (FRONTIER, {"queue": "batch,long"}, "no partition `long`"),
        (FRONTIER, {"options": ["--time=5"]}, "Set `cluster.walltime`"),
        (FRONTIER, {"search_options": ["-N4"]}, "Set `cluster.nodes`"),
        (SUMMIT, {"options": ["-nnodes 4"]}, "Set `cluster.nodes`"),
    ],
)
def test_refusals_name_the_rule_and_the_limit(site, given, message):
    with pytest.raises(DelemeraError, match=message):
        require_admissible(site, request(site, **given), True)


@pytest.mark.parametrize(
    ("births", "expected"),
    [(10, ["2 of the 12 workers", "no evolution"]), (12, ["no evolution"]), (60, [])],
)
def test_a_budget_too_small_for_the_nodes_is_warned_of(births, expected):
    warnings = budget_warnings(request(nodes=2), SearchSettings(births=births))
    assert all(part in warning for part, warning in zip(expected, warnings, strict=True))


@pytest.mark.parametrize(
    ("site", "per", "words"),
    [
        (SUMMIT, "node", "-n92 -r1 -a1 -c42 -g6 -b rs"),
        (SUMMIT, "gpu", "-n552 -r6 -a1 -c7 -g1 -b rs"),
        (FRONTIER, "gpu", "--cpus-per-task=7 --gpus-per-task=1 --gpu-bind=closest"),
        (FRONTIER, "node", "--cpus-per-task=56 --gpus-per-task=8"),
    ],
)
def test_workers_are_launched_as_the_guides_say(site, per, words):
    assert words in " ".join(site.launcher(site, request(site, nodes=92, worker_per=per)))


def test_a_data_job_gets_one_node_and_no_more_time_than_its_bin():
    properties = {"groupid": "scenes", "resources": {"runtime": 500}}
    data = adapter.request_for(SUMMIT, cluster(nodes=92, walltime=720), properties)
    assert (data.nodes, data.minutes) == (1, 120)


def test_frontiers_batch_script():
    script = adapter.batch_script("frontier", request(FRONTIER, nodes=4), "name", "/a b/job.sh")
    for line in ("--account=ABC123", "--nodes=4", "--time=120", "--partition=batch"):
        assert f"#SBATCH {line}\n" in script
    assert re.search(r'MIOPEN_USER_DB_PATH="/tmp/', script)
    assert 'PYTORCH_MIOPEN_SUGGEST_NHWC="1"' in script
    assert "bash '/a b/job.sh'" in script


@pytest.mark.parametrize(
    ("site", "commands", "expected"),
    [
        *(("summit", {"bjobs": f"echo {s}"}, "running") for s in ("PEND", "RUN", "SSUSP", "UNKWN")),
        ("summit", {"bjobs": "echo DONE"}, "success"),
        ("summit", {"bjobs": "echo ZOMBI"}, "failed"),
        ("summit", {"bjobs": "echo LSF is down >&2; exit 255"}, "running"),
        ("summit", {"bhist": "echo Exited by signal 9.; echo Done successfully."}, "success"),
        ("summit", {"bhist": "echo Exited by signal 9."}, "failed"),
        ("summit", {"bhist": "touch .snakemake/cluster/7.succeeded"}, "success"),
        ("slurm", {"squeue": "echo COMPLETING"}, "running"),
        ("slurm", {"squeue": "echo TIMEOUT"}, "failed"),
        ("slurm", {"squeue": "echo Socket timed out >&2; exit 1"}, "running"),
        ("slurm", {"sacct": "echo CANCELLED by 0"}, "failed"),
        ("slurm", {"sacct": "echo COMPLETED"}, "success"),
        ("slurm", {"sacct": "exit 1"}, "failed"),
    ],
)
def test_status(site, commands, expected, install):
    forgotten = {
        "bjobs": "echo 'Job <7> is not found' >&2",
        "squeue": "echo Invalid job id specified >&2; exit 1",
    }
    install(forgotten | commands)
    assert adapter.status(SITES[site], "7") == expected


def test_more_jobs_than_a_queue_takes_are_refused():
    with pytest.raises(DelemeraError, match="100 jobs queued"):
        require_admissible(SUMMIT, request(), True, jobs=101)
    with pytest.raises(DelemeraError, match="one job a user"):
        require_admissible(SUMMIT, request(queue="debug"), True, searches=2, jobs=90)
    require_admissible(SUMMIT, request(queue="debug"), True, searches=2, jobs=1)


@pytest.mark.parametrize(("walltime", "minutes", "again"), [(90, 90, 0), (720, 120, 5)])
def test_the_diagnosis_takes_only_the_nodes_that_it_can_use(walltime, minutes, again):
    given = cluster(nodes=92, walltime=walltime, worker_per="node")
    properties = {"rule": "run_trials", "resources": {"trainings": 30}}
    asked = adapter.request_for(SUMMIT, given, properties)
    assert (asked.nodes, asked.minutes) == (30, minutes)
    assert further_jobs("summit", given, 30) == again


def test_a_users_allocation_flags_join_ours():
    asked = request(options=['-alloc_flags "smt1 gpumps"'], search_options=["-alloc_flags NVME"])
    script = adapter.batch_script("summit", asked, "name", "job")
    assert re.findall("#BSUB -alloc_flags (.*)", script) == ['"smt1 gpumps NVME"']


@pytest.mark.parametrize(
    ("queue", "nodes", "hours", "for_data"),
    [("batch-spi", 92, 12, "batch-spi"), ("batch-hm", 54, 24, "batch")],
)
def test_summits_other_queues(queue, nodes, hours, for_data):
    require_admissible(SUMMIT, request(queue=queue, nodes=nodes, walltime=60 * hours), True)
    assert adapter.request_for(SUMMIT, cluster(queue=queue), DATA_JOB).queue == for_data


def test_a_job_that_could_not_be_launched_is_cancelled(install, tmp_path):
    install({"bjobs": "echo PSUSP", "bkill": "echo $1 > killed"})
    assert adapter.status(SUMMIT, "7") == "failed"
    assert (tmp_path / "killed").read_text() == "7\n"


@pytest.mark.parametrize(("state", "is_kept"), [("RUN", True), ("DONE", False)])
def test_a_job_that_cannot_be_cancelled_stays_in_the_ledger(install, state, is_kept):
    install({"bjobs": f"echo {state}", "bkill": "exit 255"})
    ledger, lock = open_ledger()
    enter_job(ledger, "7")
    with lock:
        adapter._cancel_leftovers(SUMMIT, ledger)
    assert jobs_in(ledger) == ["7"] * is_kept


DATA_JOB = {"groupid": "scenes", "resources": {"runtime": 500}}


@pytest.mark.parametrize("queue", ["extended", "batch,extended"])
def test_frontier_gives_64_nodes_a_day_in_extended(queue):
    require_admissible(FRONTIER, request(FRONTIER, queue=queue, nodes=64, walltime="1-00"), True)


def test_data_jobs_keep_out_of_a_queue_that_runs_one_job_at_a_time():
    assert adapter.request_for(FRONTIER, cluster(queue="extended"), DATA_JOB).queue == "batch"


def test_each_kind_of_job_gets_its_own_queue_and_options():
    given = cluster(
        queue="extended",
        data_queue="batch",
        options=["--qos=high"],
        search_options=["--gres=gpu:a100:8"],
        data_options=["--mem-per-cpu=2G"],
    )
    search, data = (
        adapter.batch_script("frontier", adapter.request_for(FRONTIER, given, job), "name", "job")
        for job in ({"rule": "run_search"}, DATA_JOB)
    )
    search, data = (set(re.findall("#SBATCH (.*)", script)) for script in (search, data))
    assert "--qos=high" in search & data
    assert {"--partition=extended", "--gres=gpu:a100:8", "--mem=0"} <= search - data
    assert {"--partition=batch", "--mem-per-cpu=2G"} <= data - search
    assert not any(option.startswith("--gpus") for option in search | data)


@pytest.mark.parametrize("line", ["true", "sh -c 'exit 3' # no such module"])
def test_setup_lines_come_first_and_a_failed_one_ends_the_job(line, install, tmp_path):
    install({"job": 'echo "ran with $LOADED"'})
    asked = request(FRONTIER, setup=["export LOADED='a b'", line])
    script = adapter.batch_script("frontier", asked, "name", str(tmp_path / "job"))
    with (adapter.JOBS_FOLDER / "name.7.log").open("w+") as log:
        status = subprocess.run(["bash", "-c", script], stdout=log).returncode
        log.seek(0)
        assert (status == 0) == ("ran with a b" in log.read()) == (line == "true")
    assert (f"`cluster.setup` failed: {line}" in adapter.failure_note("7")) == (line != "true")


@pytest.mark.parametrize(
    ("nodes", "named", "gpus", "warned"),
    [
        (["(null)"], None, 0, []),
        ([], None, 0, ["does not say"]),
        (["gpu:4(S:0-1)"], None, 4, ["data_queue"]),
        (["gpu:a100:2(S:0,2),gpu:1g.5gb:7(S:1),shard:gpu:8,mps:100"], None, 9, ["data_queue"]),
        (["gpu:2080ti:8", "gpu:1080:4"], None, 4, ["4 to 8 GPUs", "data_queue"]),
        (["gpu:4", "(null)"], None, 0, ["will use none"]),
        (["gpu:4", "(null)"], 2, 2, []),
    ],
)
def test_a_search_asks_for_the_gpus_that_its_nodes_have(nodes, named, gpus, warned, install):
    partition = "PartitionName=main Default=YES MaxTime=02:00:00 TotalNodes=9"
    install({"scontrol": f"echo {partition}", "sinfo": "\n".join(f"echo '{n}'" for n in nodes)})
    chosen, warnings = with_gpus(with_partitions(SITES["slurm"]), cluster(gpus_per_node=named))
    assert chosen.gpus_per_node == gpus
    assert all(part in warning for part, warning in zip(warned, warnings, strict=True))


def test_a_new_job_inherits_nothing_of_the_job_that_submits_it(install, tmp_path, monkeypatch):
    install({"sbatch": "env > seen; echo 7"})
    of_the_job = ["SLURM_JOB_ID", "SLURM_MEM_PER_CPU", "SRUN_CPUS_PER_TASK", "CUDA_VISIBLE_DEVICES"]
    for name in [*of_the_job, "SBATCH_TIMELIMIT", "SLURM_CONF", "SBATCH_QOS"]:
        monkeypatch.setenv(name, "1")
    assert slurm.submit(tmp_path / "script", request(FRONTIER)) == "7"
    seen = {line.split("=")[0] for line in (tmp_path / "seen").read_text().splitlines()}
    assert seen >= {"SLURM_CONF", "SBATCH_QOS"}
    assert not seen & {*of_the_job, "SBATCH_TIMELIMIT"}


def test_a_runs_jobs_count_as_abandoned_only_once_it_has_died(install):
    program = (
        "from delemera.cluster.adapter import enter_job, open_ledger;"
        "ledger, lock = open_ledger(); enter_job(ledger, '41'); print(); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uc", program], **pipes) as run:
        run.stdout.readline()
        assert abandoned_job_warnings() == []
        run.kill()
    assert "batch jobs (41)" in abandoned_job_warnings()[0]


def test_a_run_takes_over_a_killed_runs_jobs_and_waits_for_them(install):
    install({"bjobs": "test -e asked && echo DONE || { touch asked; echo RUN; }"})
    (killed := adapter.JOBS_FOLDER / "run-killed").mkdir()
    enter_job(killed, "41")
    program = (
        "from delemera.cluster import adapter; adapter._POLL_SECONDS = 0;"
        "adapter.open_submissions('summit', adapter.ClusterSettings(), print)"
    )
    said = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert said.count("an earlier run's batch jobs 41.") == 1
    assert not list(adapter.JOBS_FOLDER.iterdir())
