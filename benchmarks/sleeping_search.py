"""The real search loop, journal and dask workers, around evaluations that only sleep."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import dask

from delemera.config.genes import PRESETS
from delemera.core.files import Record
from delemera.evolution.algorithm import SteadyState, evolve
from delemera.evolution.individuals import Birth
from delemera.evolution.journal import Journal
from delemera.execution.connect import Cluster, local_cluster
from delemera.execution.dask_workers import DaskWorkers
from delemera.network.tiramisu.genome import TiramisuSpace
from delemera.search.watcher import SearchWatcher

REPO = Path(__file__).resolve().parents[1]
_EVALUATE = "benchmarks.sleeping:evaluate"
# With dask's usual self-monitoring, 32 idle workers on one small machine compete for its cores.
_QUIET = {
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "30s",
}


@contextmanager
def cluster_of(workers: int) -> Iterator[Cluster]:
    """As a search starts it: a process for each worker, on loopback, with TLS."""
    paths = [str(REPO), *filter(None, [os.environ.get("PYTHONPATH")])]
    os.environ["PYTHONPATH"] = os.pathsep.join(paths)
    with (
        dask.config.set(_QUIET),
        tempfile.TemporaryDirectory() as folder,
        local_cluster(Path(folder), {"ranks": None, "workers": workers}, None) as cluster,
    ):
        yield cluster


@contextmanager
def warm_workers(cluster: Cluster, sleep: Callable[[int], float]) -> Iterator[DaskWorkers]:
    """Workers whose training processes are already up. `sleep` gives each birth's seconds."""

    def describe(birth: Birth) -> tuple[str, Record]:
        return _EVALUATE, {"sleep": sleep(birth.number), "genome": birth.genome}

    with closing(DaskWorkers(cluster.client, cluster.job | {"preload": []}, describe, 60)) as made:
        for number in range(made.idle):
            made.start_task(Birth(number, None, {}), _EVALUATE, {"sleep": 0})
        while made.busy:
            made.wait()
        yield made


def search(workers: DaskWorkers, births: int, pool: int) -> tuple[float, list[Record]]:
    """When the search began, and its outcomes. The journal is on the working folder's disk."""
    strategy = SteadyState(TiramisuSpace(PRESETS["paper"]), pool, pool)
    watcher = SearchWatcher("sleep", [], births, {"champion_factor": 1, "time_limit": None}, None)
    with tempfile.TemporaryDirectory(dir=".") as folder:
        journal, began = Journal(Path(folder) / "journal.jsonl"), time.time()
        evolve(strategy, workers, journal, watcher, births, seed=0)
    outcomes = [individual.outcome for individual in journal.evaluated(births)]
    assert [outcome["status"] for outcome in outcomes] == ["ok"] * births, outcomes
    return began, outcomes
