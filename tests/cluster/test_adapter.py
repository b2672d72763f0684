import os
import re

import pytest

from delemera.batch import adapter
from delemera.batch.admission import budget_warnings, require_admissible
from delemera.batch.machines import SITES, Request
from delemera.core.errors import DelemeraError
from tests.support.lsf import longest_minutes
from tests.support.stages import settings

SUMMIT, FRONTIER = SITES["summit"], SITES["frontier"]


def cluster(**given):
    return settings(cluster={"project": "ABC123", **given})["cluster"]


def request(site=SUMMIT, **given):
    return Request.for_search(site, cluster(**given))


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
    warnings = budget_warnings(request(nodes=2), settings(search={"births": births})["search"])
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
def test_status(site, commands, expected, tmp_path, monkeypatch):
    forgotten = {
        "bjobs": "echo 'Job <7> is not found' >&2",
        "squeue": "echo Invalid job id specified >&2; exit 1",
    }
    for name, program in (forgotten | commands).items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{program}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)
    adapter.JOBS_FOLDER.mkdir(parents=True)
    assert adapter.status(SITES[site], "7") == expected


def test_more_jobs_than_a_queue_takes_are_refused():
    with pytest.raises(DelemeraError, match="100 jobs queued"):
        require_admissible(SUMMIT, request(), True, jobs=101)
    with pytest.raises(DelemeraError, match="one job a user"):
        require_admissible(SUMMIT, request(queue="debug"), True, searches=2, jobs=90)
    require_admissible(SUMMIT, request(queue="debug"), True, searches=2, jobs=1)


@pytest.mark.parametrize(("walltime", "nodes"), [(120, 5), (300, 46), (720, 92)])
def test_the_diagnosis_takes_the_fewest_nodes_that_keep_its_wall_time(walltime, nodes):
    given = cluster(nodes=500, walltime=walltime)
    properties = {"rule": "run_trials", "resources": {"trainings": 30}}
    asked = adapter.request_for(SUMMIT, given, properties)
    assert (asked.nodes, asked.minutes, asked.workers) == (nodes, walltime, 6 * nodes)
