"""A real search on real dask workers, through two deadlines and then to its end.

python -m benchmarks.deadlines [--workers 2] [--seconds 60] [--steps 1500]

It uses `paper.yaml`'s plain evolution, with small networks on generated chips. Work is kept if its
task ended in a score or in a saved state, and the last job must score every birth that was paused.
"""

import argparse
import json
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from benchmarks.gpu_search import write_store
from benchmarks.searching.sites import Site
from benchmarks.sleeping_search import cluster_of
from delemera.cluster.dask_workers import DaskWorkers
from delemera.cluster.tasks import Failure, Finished, Task
from delemera.config.loading import resolve_settings
from delemera.config.settings import Settings
from delemera.evolution.journal import Journal
from delemera.search.clock import Clock
from delemera.search.driver import SearchJob
from delemera.search.fingerprint import Method
from delemera.training.tasks import PRELOAD, DataFiles


class _Recorded:
    def __init__(self, workers: DaskWorkers[object]) -> None:
        self._workers = workers
        self.kept: list[Finished[object]] = []

    @property
    def idle(self) -> int:
        return self._workers.idle

    def start(self, key: int, task: Task) -> None:
        self._workers.start(key, task)

    def wait(self) -> Finished[object] | None:
        done = self._workers.wait()
        if done and not isinstance(done.result, Failure):
            self.kept.append(done)
        return done


def run_job(
    settings: Settings, data: DataFiles, journal: Journal, count: int, seconds: float | None
) -> dict[str, object]:
    """Its time begins once dask is up, and includes the start of the training processes."""
    search = settings.search
    method = Method.of(settings, "global")
    with cluster_of(count) as cluster, cluster.workers(PRELOAD, wait_minutes=1) as dask_workers:
        workers = _Recorded(dask_workers)
        clock = Clock(search, None if seconds is None else time.time() + seconds)
        job = SearchJob("a", method, search, data, journal, clock, journal.path.with_name("status"))
        result = job.run(lambda: workers)
        end = min(clock.pause_at, time.time())
    kept = sum(max(0, min(done.finished, end) - done.started) for done in workers.kept)
    return {
        "share_kept_until_the_pause": kept / (count * (end - clock.start)),
        "scored": sorted(one.birth.number for one in result.individuals if one.is_viable),
        "paused": sorted(birth.number for birth in journal.under_way()),
        "resumed": sorted(
            one.birth.number for one in result.individuals if one.outcome.earlier_seconds
        ),
        "is_final": result.is_final,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=60, help="of each of the first two jobs")
    parser.add_argument("--steps", type=int, default=1500, help="of a birth")
    arguments = parser.parse_args()
    search = {"births": 1000, "inherit": False, "stop_hopeless": False, "champion_factor": 1}
    training = {"steps_per_epoch": arguments.steps, "max_gflops": None}
    given = {"scenes": "unused", "variants": ["global"], "chips": {"size": 32}}
    settings = resolve_settings(given | {"search": search, "training": training})
    with tempfile.TemporaryDirectory() as folder:
        site = Site("generated", Path(folder, "chips.zarr"), Path(folder))
        path = Path(folder, "journal.jsonl")
        write_store(site.store, 30, settings.chips.size)
        data = site.data(settings)
        count = arguments.workers
        jobs = [run_job(settings, data, Journal(path), count, arguments.seconds) for _ in range(2)]
        journal = Journal(path)
        settings = replace(settings, search=replace(settings.search, births=len(journal.born)))
        jobs.append(run_job(settings, data, journal, count, None))
    print(json.dumps(vars(arguments) | {"jobs": jobs}, indent=2))


if __name__ == "__main__":
    main()
