"""What each machine offers and allows, and the batch job that a driver runs in.

Summit's and Frontier's facts are from OLCF's guides.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

from delemera.config.cluster import ClusterSettings

# The most nodes of each bin, and its longest wall time in minutes.
Bins = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Request:
    """One batch job. A data job has one node and no workers. `queue` may list several."""

    project: str | None
    queue: str | None
    nodes: int
    minutes: int
    is_search: bool = False
    gpus_per_node: int = 0
    worker_per_gpu: bool = False
    options: tuple[str, ...] = ()
    setup: tuple[str, ...] = ()

    @classmethod
    def for_search(cls, site: "Site", cluster: ClusterSettings) -> Self:
        """Request the job of a search, with all of `cluster.nodes` and `cluster.walltime`."""
        gpus = site.gpus if cluster.gpus_per_node is None else cluster.gpus_per_node
        return cls(
            cluster.project,
            cluster.queue or site.default_queue,
            cluster.nodes,
            cluster.walltime,
            is_search=True,
            gpus_per_node=gpus,
            worker_per_gpu=cluster.worker_per == "gpu" and gpus > 0,
            options=(*cluster.options, *cluster.search_options),
            setup=cluster.setup,
        )

    @classmethod
    def for_data(cls, site: "Site", cluster: ClusterSettings, minutes: int) -> Self:
        """Request one node for jobs that prepare data."""
        queue = site.data_queues.get(cluster.queue or "", cluster.queue)
        return cls(
            cluster.project,
            cluster.data_queue or queue or site.default_queue,
            nodes=1,
            minutes=minutes,
            options=(*cluster.options, *cluster.data_options),
            setup=cluster.setup,
        )

    @property
    def workers_per_node(self) -> int:
        """One for each GPU, or one for the whole node."""
        return self.gpus_per_node if self.worker_per_gpu else 1

    @property
    def workers(self) -> int:
        """The number of workers on all of its nodes."""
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
    queue_word: str = "partition"
    default_queue: str | None = None
    # Where a job that names no queue goes. It is never written into a script.
    usual_queue: str | None = None
    charges_projects: bool = False
    # Data jobs come many at once, so they leave a queue that takes few for another.
    data_queues: dict[str, str] = field(default_factory=dict)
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
    # Whatever the environment says, the step gets all of the job's memory and variables.
    command += ["--mem=0", "--export=ALL"]
    if site.cores:
        command.append(f"--cpus-per-task={site.cores // each}")
    if request.gpus_per_node:
        command.append(f"--gpus-per-task={request.gpus_per_node // each}")
    if request.worker_per_gpu and site.gpus:
        command.append("--gpu-bind=closest")
    return command


_NODE_CACHE = "/tmp/delemera-cache-$USER"
_SUMMIT_BINS = ((45, 120), (91, 360), (921, 720), (4608, 1440))
SITES = {
    "summit": Site(
        "Summit",
        "lsf",
        _jsrun,
        cores=42,
        gpus=6,
        queues={
            "batch": _SUMMIT_BINS,
            "batch-spi": _SUMMIT_BINS,
            "batch-hm": ((54, 1440),),
            "batch-hm-spi": ((54, 1440),),
            "killable": ((91, 1440),),
            "debug": ((4608, 120),),
        },
        queue_word="queue",
        default_queue="batch",
        charges_projects=True,
        data_queues={"debug": "batch", "batch-hm": "batch", "batch-hm-spi": "batch-spi"},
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
        queues={"batch": ((91, 120), (183, 360), (9472, 720)), "extended": ((64, 1440),)},
        default_queue="batch",
        charges_projects=True,
        data_queues={"extended": "batch"},
        most_jobs=100,
        interface="hsn0",
        node_disk="/mnt/bb/$USER",
        node_disk_option="--constraint=nvme",
        environment={
            "MIOPEN_USER_DB_PATH": _NODE_CACHE,
            "MIOPEN_CUSTOM_CACHE_DIR": _NODE_CACHE,
            # Otherwise torch ignores channels-last, and MIOpen tunes each of a genome's shapes.
            "PYTORCH_MIOPEN_SUGGEST_NHWC": "1",
            "MIOPEN_FIND_MODE": "FAST",
        },
    ),
    "slurm": Site("this Slurm cluster", "slurm", _srun),
}


@dataclass(frozen=True)
class Allocation:
    """A batch job's site, and when it is killed, in Unix time. Both are None outside one."""

    site: str | None
    deadline: float | None

    @classmethod
    def of_this_job(cls) -> Self:
        """Read the variables that the batch script sets."""
        deadline = os.environ.get("DELEMERA_DEADLINE")
        return cls(os.environ.get("DELEMERA_ALLOCATION"), float(deadline) if deadline else None)


def as_granted(cluster: ClusterSettings) -> ClusterSettings:
    """Give the settings the nodes and GPUs that were chosen when this job was submitted."""
    nodes = int(os.environ.get("DELEMERA_NODES") or cluster.nodes)
    gpus = os.environ.get("DELEMERA_GPUS")
    return replace(cluster, nodes=nodes, gpus_per_node=int(gpus) if gpus else cluster.gpus_per_node)
