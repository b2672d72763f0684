"""Settings for batch jobs."""

from dataclasses import dataclass
from typing import Literal

from delemera.config.section import ABSOLUTE_PATH, PLAIN_NAME, Section, setting


@dataclass(frozen=True)
class ClusterSettings(Section):
    project: str | None = setting(
        None, "The account to charge. Summit and Frontier need one", pattern=PLAIN_NAME
    )
    nodes: int = setting(
        1, "The nodes of each variant's search, and the most that the diagnosis takes", ge=1
    )
    walltime: int = setting(120, "The minutes of each such job", ge=1)
    queue: str | None = setting(
        None, "The queue or partition", shown="the machine's default", pattern=PLAIN_NAME
    )
    worker_per: Literal["gpu", "node"] = setting(
        "gpu", "`gpu`, or `node` to train each network across a node's GPUs"
    )
    gpus_per_node: int | None = setting(
        None, "With 0 there is one CPU worker on each node", shown="6, 8 or 0 by profile", ge=0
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
