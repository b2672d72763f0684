"""The batch job that a driver runs in, as a cluster profile's script describes it."""

import os
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class Allocation:
    """All None outside a batch job. `deadline` is when it is killed, in Unix time."""

    site: str | None
    nodes: int | None
    deadline: float | None

    @classmethod
    def of_this_job(cls) -> Self:
        site, nodes, deadline = (
            os.environ.get(f"DELEMERA_{name}") for name in ("ALLOCATION", "NODES", "DEADLINE")
        )
        return cls(site, int(nodes) if nodes else None, float(deadline) if deadline else None)
