"""Slurm, with or without an accounting database."""

import re
import shutil
import sys
from pathlib import Path

from delemera.batch.commands import FAILED, RUNNING, SUCCESS, refusal, run
from delemera.batch.machines import Bins, Request, Site
from delemera.core.errors import DelemeraError

CANCEL, JOB_VARIABLE = "scancel", "SLURM_JOB_ID"
_FAILURES = (
    "BOOT_FAIL", "CANCELLED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED",
    "REVOKED", "TIMEOUT",
)  # fmt: skip


def directives(site: Site, request: Request, name: str, log: str) -> list[str]:
    options = [
        f"--nodes={request.nodes}", f"--time={request.minutes}", "--exclusive", "--mem=0",
        f"--job-name={name}", f"--output={log}.%j.log",
    ]  # fmt: skip
    options += [f"--account={request.project}"] * bool(request.project)
    options += [f"--partition={request.queue}"] * bool(request.queue)
    if request.is_search:
        options += ["--no-kill", *filter(None, [site.node_disk_option])]
        options += [f"--gpus-per-node={request.gpus_per_node}"] * bool(request.gpus_per_node)
    return [f"#SBATCH {option}" for option in options]


def data_launcher(site: Site) -> list[str]:
    """The batch script already runs on the job's own node."""
    return []


def submit(script: Path) -> str:
    answer = run("sbatch", "--parsable", str(script))
    if answer.returncode == 0 and (
        found := re.search(r"^(\d+)(;.*)?$", answer.stdout, re.MULTILINE)
    ):
        return found[1]
    raise refusal(answer)


def status(job: str) -> str | None:
    """None if Slurm no longer knows the job."""
    answer = run("squeue", "--noheader", "--states=all", "--format=%T", "--jobs", job)
    if answer.returncode and "Invalid job id" not in answer.stderr:
        return RUNNING  # Slurm did not answer. That says nothing about the job.
    state = answer.stdout.split()
    if not state and shutil.which("sacct"):
        answer = run(
            "sacct", "--noheader", "--allocations", "--parsable2", "--format=State", "--jobs", job
        )
        state = answer.stdout.split() if answer.returncode == 0 else []
    if not state:
        return None
    return SUCCESS if state[0] == "COMPLETED" else FAILED if state[0] in _FAILURES else RUNNING


def _minutes(limit: str) -> int:
    found = re.fullmatch(r"(?:(\d+)-)?(\d+):(\d+):\d+", limit)
    return int(found[1] or 0) * 1440 + int(found[2]) * 60 + int(found[3]) if found else sys.maxsize


def partition_bins(name: str | None) -> Bins:
    """The partition's most nodes and minutes, or nothing where Slurm cannot be asked."""
    if not shutil.which("scontrol"):
        return ()
    lines = run(
        "scontrol", "show", "partition", "--all", "--oneliner", seconds=20
    ).stdout.splitlines()
    found = [dict(re.findall(r"(\w+)=(\S*)", line)) for line in lines if "PartitionName=" in line]
    for partition in found:
        if partition["PartitionName"] == name or (not name and partition.get("Default") == "YES"):
            counts = [partition.get(key, "") for key in ("MaxNodes", "TotalNodes")]
            nodes = min((int(count) for count in counts if count.isdigit()), default=sys.maxsize)
            return ((nodes, _minutes(partition.get("MaxTime", ""))),)
    if found and name:
        names = ", ".join(partition["PartitionName"] for partition in found)
        raise DelemeraError(
            f"`cluster.queue`: this cluster has no partition `{name}`. Choose from {names}."
        )
    return ()
