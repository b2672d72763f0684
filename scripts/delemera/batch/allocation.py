"""The batch job that a driver runs in, as a cluster profile's script describes it."""

import os
from dataclasses import dataclass, replace
from typing import Self

from delemera.config.cluster import ClusterSettings


@dataclass(frozen=True)
class Allocation:
    """All None outside a batch job. `deadline` is when it is killed, in Unix time."""

    site: str | None
    nodes: int | None
    deadline: float | None
    gpus_per_node: int | None = None

    @classmethod
    def of_this_job(cls) -> Self:
        site, nodes, deadline, gpus = (
            os.environ.get(f"DELEMERA_{name}")
            for name in ("ALLOCATION", "NODES", "DEADLINE", "GPUS")
        )
        return cls(
            site,
            int(nodes) if nodes else None,
            float(deadline) if deadline else None,
            int(gpus) if gpus else None,
        )

    def granted(self, cluster: ClusterSettings) -> ClusterSettings:
        """The settings, with the size that was chosen when this job was submitted."""
        gpus = cluster.gpus_per_node if self.gpus_per_node is None else self.gpus_per_node
        return replace(cluster, nodes=self.nodes or cluster.nodes, gpus_per_node=gpus)
