"""The real search loop, journal and dask workers, around evaluations that only sleep."""

import os
import random
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import dask

from benchmarks.sleeping import Span
from delemera.cluster.connect import Cluster, local_cluster
from delemera.cluster.dask_workers import DaskWorkers
from delemera.cluster.tasks import Failure, Task
from delemera.config.genes import gene_ranges
from delemera.config.search import SearchSettings
from delemera.config.settings import Settings
from delemera.evolution.algorithm import SteadyState, evolve
from delemera.evolution.individuals import Birth, Individual, Outcome
from delemera.evolution.journal import Journal
from delemera.network.tiramisu.genome import TiramisuSpace
from delemera.search.clock import Clock
from delemera.search.watcher import SearchWatcher

REPO = Path(__file__).resolve().parents[1]
_SLEEP = "benchmarks.sleeping:sleep"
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
        local_cluster(
            Path(folder), Settings(search=SearchSettings(workers=workers)), None
        ) as cluster,
    ):
        yield cluster


@contextmanager
def warm_workers(cluster: Cluster) -> Iterator[DaskWorkers[Span]]:
    """Workers whose training processes are already up."""
    with cluster.workers(preload=(), wait_minutes=1) as workers:
        for key in range(workers.idle):
            workers.start(key, Task(_SLEEP, 0))
        while workers.busy:
            workers.wait()
        yield workers


class _Sleepers:
    def __init__(self, workers: DaskWorkers[Span], seconds: Callable[[int], float]) -> None:
        self._workers = workers
        self._seconds = seconds
        self._births: dict[int, Birth] = {}

    @property
    def idle(self) -> int:
        return self._workers.idle

    @property
    def busy(self) -> int:
        return self._workers.busy

    def start(self, birth: Birth) -> None:
        self._births[birth.number] = birth
        self._workers.start(birth.number, Task(_SLEEP, self._seconds(birth.number)))

    def wait(self) -> Individual | None:
        done = self._workers.wait()
        if done is None:
            return None
        assert not isinstance(done.result, Failure), done.result
        outcome = Outcome("ok", random.random(), None, done.worker, None, *done.result)
        return Individual(self._births.pop(done.key), outcome)


def search(
    workers: DaskWorkers[Span], seconds: Callable[[int], float], births: int, pool: int
) -> tuple[float, list[Span]]:
    """When the search began, and its sleeps. The journal is on the working folder's disk."""
    strategy = SteadyState(TiramisuSpace(gene_ranges("paper", {})), pool, pool)
    with tempfile.TemporaryDirectory(dir=".") as name:
        folder = Path(name)
        clock = Clock(SearchSettings(), None)
        watcher = SearchWatcher("sleep", [], births, clock, folder / "status.json")
        journal = Journal(folder / "journal.jsonl")
        began = time.time()
        for _ in evolve(strategy, _Sleepers(workers, seconds), journal, watcher, births, seed=0):
            pass
    return began, [(one.outcome.started, one.outcome.finished) for one in journal.evaluated()]
