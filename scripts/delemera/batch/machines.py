"""What each machine offers and allows. Summit's and Frontier's facts are from OLCF's guides."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

# The most nodes of each bin, and its longest wall time in minutes.
Bins = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Request:
    """One batch job. A data job has one node and no workers."""

    project: str | None
    queue: str | None
    nodes: int
    minutes: int
    is_search: bool = False
    gpus_per_node: int = 0
    worker_per_gpu: bool = False

    @classmethod
    def for_search(cls, site: "Site", cluster: dict[str, Any]) -> Self:
        gpus = site.gpus if cluster["gpus_per_node"] is None else cluster["gpus_per_node"]
        per_gpu = cluster["worker_per"] == "gpu" and gpus > 0
        queue = cluster["queue"] or site.default_queue
        return cls(
            cluster["project"], queue, cluster["nodes"], cluster["walltime"], True, gpus, per_gpu
        )

    @property
    def workers_per_node(self) -> int:
        return self.gpus_per_node if self.worker_per_gpu else 1

    @property
    def workers(self) -> int:
        return self.nodes * self.workers_per_node


@dataclass(frozen=True)
class Site:
    """A site with no `queues` is asked for its limits. `cores` of 0 means unknown."""

    name: str
    scheduler: str
    launcher: Callable[["Site", Request], list[str]]
    cores: int = 0
    gpus: int = 0
    queues: dict[str, Bins] = field(default_factory=dict)
    default_queue: str | None = None
    most_jobs: int | None = None
    has_launch_nodes: bool = False
    interface: str | None = None
    node_disk: str | None = None
    node_disk_option: str | None = None
    environment: dict[str, str] = field(default_factory=dict)


def _jsrun(site: Site, request: Request) -> list[str]:
    each = request.workers_per_node
    shape = [f"-n{request.workers}", f"-r{each}", "-a1", f"-c{site.cores // each}"]
    # Without `-b rs` a task gets one core. Without the hooks off, CUDA needs MPI.
    hooks = ["--smpiargs=-disable_gpu_hooks"] if request.gpus_per_node else []
    return ["jsrun", *shape, f"-g{request.gpus_per_node // each}", "-b", "rs", *hooks]


def _srun(site: Site, request: Request) -> list[str]:
    each = request.workers_per_node
    command = ["srun", f"--nodes={request.nodes}", f"--ntasks={request.workers}"]
    # One worker's end must not end the others.
    command += [f"--ntasks-per-node={each}", "--kill-on-bad-exit=0", "--no-kill", "--wait=0"]
    if site.cores:
        command.append(f"--cpus-per-task={site.cores // each}")
    if request.gpus_per_node:
        command.append(f"--gpus-per-task={request.gpus_per_node // each}")
    if request.worker_per_gpu and site.gpus:
        command.append("--gpu-bind=closest")
    return command


_NODE_CACHE = "/tmp/delemera-cache-$USER"
SITES = {
    "summit": Site(
        "Summit",
        "lsf",
        _jsrun,
        cores=42,
        gpus=6,
        queues={
            "batch": ((45, 120), (91, 360), (921, 720), (4608, 1440)),
            "killable": ((91, 1440),),
            "debug": ((4608, 120),),
        },
        default_queue="batch",
        most_jobs=100,
        has_launch_nodes=True,
        interface="ib0",
        node_disk="/mnt/bb/$USER",
        node_disk_option="-alloc_flags NVME",
        # Home is read-only on compute nodes.
        environment=dict.fromkeys(
            ("XDG_CACHE_HOME", "CUDA_CACHE_PATH", "MPLCONFIGDIR"), _NODE_CACHE
        ),
    ),
    "frontier": Site(
        "Frontier",
        "slurm",
        _srun,
        cores=56,
        gpus=8,
        queues={"batch": ((91, 120), (183, 360), (9472, 720))},
        default_queue="batch",
        most_jobs=100,
        interface="hsn0",
        node_disk="/mnt/bb/$USER",
        node_disk_option="--constraint=nvme",
        environment=dict.fromkeys(("MIOPEN_USER_DB_PATH", "MIOPEN_CUSTOM_CACHE_DIR"), _NODE_CACHE),
    ),
    "slurm": Site("this Slurm cluster", "slurm", _srun),
}
