"""The pool of a cluster's workers, and the choice between that and this machine's cores."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Generic, TypeVar

from delemera.cluster.pool import Pool, ThreadPool
from delemera.cluster.runner import Runner, Ticket
from delemera.cluster.tasks import Failure, Resources, Task
from delemera.config.search import SearchSettings
from delemera.config.settings import Settings
from delemera.core.errors import DelemeraError
from delemera.core.progress import progress_bar
from delemera.core.spelling import Spelling, current_spelling, spelling, spelt

# Importing dask's `distributed` takes longer than a small job, so only a cluster pays for it.
if TYPE_CHECKING:
    from delemera.cluster.connect import Cluster

A = TypeVar("A")
R = TypeVar("R")

_BATCHES_A_WORKER = 4
_LARGEST_BATCH = 64


@dataclass(frozen=True)
class _Batch(Generic[A, R]):
    """`folder` is the driver's working folder, from which the user's paths start."""

    function: Callable[[A], R]
    arguments: Sequence[A]
    alone: bool
    folder: Path
    spelling: Spelling


def run_batch(batch: _Batch[A, R], resources: Resources) -> list[R] | DelemeraError:
    """Run a batch's calls in a worker's process. Bad input is returned, and is no failure."""
    try:
        os.chdir(batch.folder)
    except OSError as error:
        return DelemeraError(
            f"A worker cannot enter {batch.folder} ({error.strerror}). The workers must see the "
            "same files as this command, under the same paths."
        )
    try:
        with spelling(batch.spelling):
            return ThreadPool(resources).map(batch.function, batch.arguments, "", batch.alone)
    except DelemeraError as error:
        return error


@dataclass(frozen=True)
class ClusterPool:
    """Each worker takes a batch of calls at a time. A lost worker's batch goes to another."""

    runner: Runner
    expected_workers: int
    is_remote: ClassVar[bool] = True

    def map(
        self, function: Callable[[A], R], arguments: Sequence[A], name: str, alone: bool = False
    ) -> list[R]:
        """Call `function` on each argument, on the workers, and raise the first error."""
        batches = _BATCHES_A_WORKER * max(1, self.expected_workers, self.runner.idle)
        size = max(1, min(math.ceil(len(arguments) / batches), _LARGEST_BATCH))
        tickets: list[Ticket[list[R]]] = []
        for start in range(0, len(arguments), size):
            some = arguments[start : start + size]
            batch = _Batch(function, some, alone, Path.cwd(), current_spelling())
            tickets.append(self.runner.submit(Task(f"{__name__}:run_batch", batch)))
        with progress_bar(name, len(tickets)) as progress:
            for _ in tickets:
                self._await_batch()
                progress.update()
        results = (ticket.result for ticket in tickets)
        return [result for some in results if isinstance(some, list) for result in some]

    def _await_batch(self) -> None:
        while (ended := self.runner.wait()) is None:
            pass
        error = ended.result
        if isinstance(error, Failure):
            error = DelemeraError(
                f"A worker failed: {error.error.strip()}\nFinished tiles are kept, and the same "
                "command goes on from them."
            )
        if isinstance(error, DelemeraError):
            self.runner.drain()
            raise error


@contextmanager
def _pool_on(cluster: "Cluster", wait_minutes: float) -> Iterator[Pool]:
    """Use a cluster's workers, each with the threads that dask or its batch job gave it."""
    threads = cluster.plan.threads and min(cluster.client.nthreads().values(), default=1)
    plan = replace(cluster.plan, ranks=1, threads=threads)
    with replace(cluster, plan=plan).workers((), wait_minutes) as workers:
        yield ClusterPool(Runner(lambda: workers), cluster.health.expected)


@contextmanager
def workflow_pool(
    folder: Path, settings: Settings, site: str | None, cores: int | None
) -> Iterator[Pool]:
    """Open the workers that a search would get. On this machine alone, threads do."""
    if not (site or settings.search.scheduler):
        yield ThreadPool.of(cores)
        return
    from delemera.cluster.connect import connect

    with (
        connect(folder, settings, site, cores) as cluster,
        _pool_on(cluster, settings.search.worker_wait) as pool,
    ):
        yield pool


@contextmanager
def open_pool(cores: int | None, scheduler: str | None) -> Iterator[Pool]:
    """Open the pool that a command's `cores` and `scheduler` ask for."""
    if cores is not None and cores < 1:
        raise DelemeraError(f"{spelt('cores')} is {cores}. Make it 1 or more.")
    if cores is not None and scheduler:
        raise DelemeraError(
            f"{spelt('cores')} is for this machine, and a cluster's workers have their own. Give "
            f"either that or {spelt('scheduler')}."
        )
    if not scheduler:
        yield ThreadPool.of(cores)
        return
    from delemera.cluster.connect import attached_cluster

    search = SearchSettings(scheduler=scheduler)
    with (
        attached_cluster(search, option=spelt("scheduler")) as cluster,
        _pool_on(cluster, search.worker_wait) as pool,
    ):
        yield pool
