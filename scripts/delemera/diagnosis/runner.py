"""Runs the diagnosis's jobs on dask, and keeps each result under the digest of what decides it."""

import csv
import logging
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, Generic, TypeVar

from delemera.config.search import SearchSettings
from delemera.core.errors import DelemeraError
from delemera.core.layout import Layout
from delemera.core.progress import describe_duration
from delemera.core.provenance import digest
from delemera.core.records import as_json, load, save
from delemera.core.stages import BIRTHS_VERSION, VERSIONS
from delemera.dataset.fitted import FittedVariant
from delemera.diagnosis.jobs import TASKS, Job, Order
from delemera.diagnosis.status import STATUS, Status
from delemera.execution.connect import Cluster
from delemera.execution.dask_workers import DaskWorkers
from delemera.execution.tasks import Failure, Finished, Task
from delemera.training.tasks import DataFiles

logger = logging.getLogger(__name__)
_PRELOAD = (TASKS, "torch._dynamo", "cv2")
_LAST_SECONDS = 30
R = TypeVar("R")


@dataclass
class Ticket(Generic[R]):
    label: str
    path: Path
    result: R | Failure | None = None


def _scenes_digest(layout: Layout) -> str:
    """The chips' digest leaves out the names of scenes and sites, which decide the folds."""
    if not layout.scene_table().exists():
        return ""
    with layout.scene_table().open(newline="", encoding="utf-8") as table:
        return digest(sorted([row["id"], row["site"]] for row in csv.DictReader(table)))


class TrialRunner:
    """Workers start on first use, and stop when `stack` closes.

    `folder` keeps the results, and is the diagnosis's by default.
    """

    def __init__(
        self,
        layout: Layout,
        search: SearchSettings,
        stack: ExitStack,
        cluster: Callable[[], Cluster],
        deadline: float | None,
        folder: Path | None = None,
    ) -> None:
        self._layout, self._search, self._deadline = layout, search, deadline
        self._stack, self._cluster = stack, cluster
        self._folder = folder or layout.diagnosis()
        self._kept = self._folder / "kept"
        self._code = [VERSIONS["run_trials"], BIRTHS_VERSION, version("torch").split(".")[:2]]
        self._code.append(_scenes_digest(layout))
        self._started: list[Ticket[Any]] = []
        self._began, self._found, self._done = time.time(), 0, 0
        # How many jobs there will be, if nothing fails.
        self.expected = 0

    @cached_property
    def _workers(self) -> DaskWorkers[Any]:
        workers = self._cluster().workers(_PRELOAD, self._search.worker_wait)
        return self._stack.enter_context(workers)

    def submit(self, fitted: FittedVariant, job: Job, kind: type[R]) -> Ticket[R]:
        """`kind` is the class of the job's result."""
        content = digest(as_json(fitted))
        # Workers cache a variant by its path, so the path must change with the content.
        normalization = self._kept / f"variant-{content}.json"
        if not normalization.exists():
            save(normalization, fitted)
        path = self._kept / f"{job.label}-{digest([as_json(job), content, self._code])}.json"
        ticket = Ticket[R](f"{fitted.name}, {job.label}", path)
        if path.exists():
            ticket.result = load(kind, path, remedy="Delete it, and run again.")
            self._found += 1
            return ticket
        order = Order(job, DataFiles(str(self._layout.chips()), str(normalization)))
        seconds = 60 * self._search.timeout * self._search.champion_factor
        self._workers.start(len(self._started), Task(f"{TASKS}:{job.task}", order, seconds))
        self._started.append(ticket)
        return ticket

    def result(self, ticket: Ticket[R]) -> R | Failure:
        while ticket.result is None:
            if self._deadline and time.time() > self._deadline - _LAST_SECONDS:
                raise DelemeraError(
                    "Time ran out during the diagnosis. Finished trainings are kept, and the same "
                    "command continues. If that repeats, raise `cluster.walltime`."
                )
            if finished := self._workers.wait():
                self._take(finished)
        return ticket.result

    def _take(self, finished: Finished[Any]) -> None:
        ticket = self._started[finished.key]
        ticket.result = result = finished.result
        # A failure may be the machine's, so the next run tries again.
        if isinstance(result, Failure):
            cause = result.error.strip().rpartition("\n")[2]
            logger.warning("Warning: %s failed (%s). %s", ticket.label, result.status, cause)
        else:
            save(ticket.path, result)
        self._done += 1
        now, done = time.time(), self._found + self._done
        total = max(self.expected, self._found + len(self._started))
        left = (now - self._began) / self._done * (total - done)
        save(self._folder / STATUS, Status(done, total, now + left))
        logger.info(
            "diagnosis: %d/%d jobs, about %s left (%s: %s)",
            *(done, total, describe_duration(left), ticket.label),
            getattr(result, "error", None) or "ok",
        )
