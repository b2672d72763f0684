"""Slurm, with or without an accounting database."""

import os
import re
import shutil
import sys
from pathlib import Path

from delemera.cluster.commands import FAILED, RUNNING, SUCCESS, refusal, run
from delemera.cluster.machines import Bins, Request, Site

CANCEL = "scancel"
JOB_VARIABLE = "SLURM_JOB_ID"
# The options that a setting decides, and that setting.
OWN_OPTIONS = {
    "--account": "project",
    "-A": "project",
    "--partition": "queue",
    "-p": "queue",
    "--nodes": "nodes",
    "-N": "nodes",
    "--time": "walltime",
    "-t": "walltime",
}
_FAILURES = (
    "BOOT_FAIL",
    "CANCELLED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "REVOKED",
    "TIMEOUT",
)
# What a job sets for its own steps. The exceptions say how to reach the controller.
_OF_A_JOB = re.compile(
    r"(SLURM_(?!CONF|JWT|CLUSTERS)|SLURMD_|SRUN_).*|(CUDA|ROCR)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL"
)


def names_gpus(options: tuple[str, ...]) -> bool:
    """Tell whether any of these options of sbatch asks for GPUs."""
    return any(re.match(r"--gres[= ].*gpu|--gpus|-G", option) for option in options)


def directives(site: Site, request: Request, name: str, log: str) -> list[str]:
    """Give the `#SBATCH` lines for a request. `log` is the log's path, less its id and suffix."""
    options = [
        f"--nodes={request.nodes}",
        f"--time={request.minutes}",
        "--exclusive",
        "--mem=0",
        f"--job-name={name}",
        f"--output={log}.%j.log",
    ]
    if any(option.startswith("--mem-per-") for option in request.options):
        options.remove("--mem=0")  # sbatch refuses the two together.
    if request.project:
        options.append(f"--account={request.project}")
    if request.queue:
        options.append(f"--partition={request.queue}")
    if request.is_search:
        options += ["--no-kill", *filter(None, [site.node_disk_option])]
    if request.gpus_per_node and not names_gpus(request.options):
        options.append(f"--gpus-per-node={request.gpus_per_node}")
    # Of two values for an option, sbatch takes the later.
    return [f"#SBATCH {option}" for option in (*options, *request.options)]


def _misleading_variables(request: Request) -> list[str]:
    # sbatch prefers these to the script's directives.
    names = ["SBATCH_TIMELIMIT", "SBATCH_OUTPUT"]
    if request.project:
        names.append("SBATCH_ACCOUNT")
    if request.queue:
        names.append("SBATCH_PARTITION")
    if JOB_VARIABLE in os.environ:
        # Snakemake itself runs in a job, whose size srun would take for the new job's.
        names += filter(_OF_A_JOB.fullmatch, os.environ)
    return names


def submit(script: Path, request: Request) -> str:
    """Submit a batch script, and return the job's id."""
    answer = run("sbatch", "--parsable", str(script), without=_misleading_variables(request))
    match = re.search(r"^(\d+)(;.*)?$", answer.stdout, re.MULTILINE)
    if answer.returncode == 0 and match:
        return match[1]
    raise refusal(answer)


def status(job: str) -> str | None:
    """Give a job's state, or None if Slurm no longer knows the job."""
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
    match = re.fullmatch(r"(?:(\d+)-)?(\d+):(\d+):\d+", limit)
    return int(match[1] or 0) * 1440 + int(match[2]) * 60 + int(match[3]) if match else sys.maxsize


def partitions() -> tuple[dict[str, Bins], str | None]:
    """Ask Slurm for each partition's most nodes and minutes, and for the default partition."""
    if not shutil.which("scontrol"):
        return {}, None
    answer = run("scontrol", "show", "partition", "--all", "--oneliner", seconds=20)
    bins: dict[str, Bins] = {}
    default = None
    for line in answer.stdout.splitlines():
        fields = dict(re.findall(r"(\w+)=(\S*)", line))
        name = fields.get("PartitionName")
        if name:
            counts = [fields.get(key, "") for key in ("MaxNodes", "TotalNodes")]
            nodes = min((int(count) for count in counts if count.isdigit()), default=sys.maxsize)
            bins[name] = ((nodes, _minutes(fields.get("MaxTime", ""))),)
            default = name if fields.get("Default") == "YES" else default
    return bins, os.environ.get("SBATCH_PARTITION", default)


def gpu_counts(queue: str) -> set[int]:
    """Ask how many GPUs the nodes of these partitions have. Empty if Slurm does not say."""
    answer = run("sinfo", "--noheader", f"--partition={queue}", "--format=%G", seconds=20)
    # A line is such as `gpu:a100:2(S:0),gpu:v100:1(S:1),shard:gpu:8`.
    return {
        sum(map(int, re.findall(r"(?:^|,)gpu(?::[^:,(]+)*:(\d+)(?![\w.:])", line)))
        for line in answer.stdout.split()
    }
