"""Settings for batch jobs."""

from dataclasses import dataclass
from typing import Literal

from delemera.config.section import ABSOLUTE_PATH, PLAIN_NAME, PLAIN_NAMES, Section, setting


@dataclass(frozen=True)
class ClusterSettings(Section):
    project: str | None = setting(
        None, "The account to charge. Summit and Frontier need one", pattern=PLAIN_NAME
    )
    nodes: int = setting(
        1, "The nodes of each variant's search, and the most that the diagnosis takes", ge=1
    )
    walltime: int = setting(
        120, "The time of each such job: minutes, or as `2:00:00`, `1-12` or `90m`", ge=1
    )
    queue: str | None = setting(
        None,
        "The queue or partition, or several, as `batch,other`",
        shown="the machine's default",
        pattern=PLAIN_NAMES,
    )
    data_queue: str | None = setting(
        None, "The queue of the data jobs, which use no GPU", shown="`queue`", pattern=PLAIN_NAMES
    )
    worker_per: Literal["gpu", "node"] = setting(
        "gpu", "`gpu`, or `node` to train each network across a node's GPUs"
    )
    gpus_per_node: int | None = setting(
        None,
        "With 0 every training runs on CPUs, with one worker on each node",
        shown="what the machine's or the partition's nodes have",
        ge=0,
    )
    interface: str | None = setting(
        None,
        "The network that dask uses",
        shown="`ib0`, `hsn0` or the host name's",
        pattern=PLAIN_NAME,
    )
    node_disk: str | None = setting(
        None,
        "A node-local folder to stage the chips in",
        shown="`/mnt/bb/$USER`; none on `slurm`",
        pattern=ABSOLUTE_PATH,
    )
    options: tuple[str, ...] = setting(
        (), "More of the scheduler's options for every job, such as `[--qos=high]`"
    )
    search_options: tuple[str, ...] = setting(
        (), "The same for the jobs that train, such as `[--constraint=a100]`"
    )
    data_options: tuple[str, ...] = setting((), "The same for the data jobs")
    setup: tuple[str, ...] = setting(
        (), "Shell lines that start every job, such as `[module load rocm]`"
    )

    def __post_init__(self) -> None:
        for option in (*self.options, *self.search_options, *self.data_options):
            if not option.startswith("-") or not option.isprintable():
                raise ValueError(
                    f"{option!r} is no option. Give each as one item, such as `--qos=high`"
                )
