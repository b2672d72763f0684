"""Runs trials on dask, and keeps each outcome under the digest of all that decides it."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

from delemera.config.search import SearchSettings
from delemera.core.errors import DelemeraError
from delemera.core.layout import Layout
from delemera.core.provenance import digest
from delemera.core.records import as_json, load, save
from delemera.core.stages import VERSIONS
from delemera.dataset.fitted import FittedVariant
from delemera.diagnosis.plan import RUN_TRIAL, Trial, TrialOrder
from delemera.diagnosis.records import TrialOutcome
from delemera.execution.connect import Cluster
from delemera.execution.dask_workers import DaskWorkers
from delemera.execution.tasks import Failure, Finished, Task
from delemera.training.tasks import DataFiles

logger = logging.getLogger(__name__)
_PRELOAD = (RUN_TRIAL.partition(":")[0], "torch._dynamo", "cv2")
# Any other failure may be the machine's, so the next run tries again.
_REPEATABLE = ("ok", "diverged")
_LAST_SECONDS = 30


class TrialRunner:
    """Workers start on first use, and stop when `stack` closes."""

    def __init__(
        self,
        layout: Layout,
        search: SearchSettings,
        stack: ExitStack,
        cluster: Callable[[], Cluster],
        deadline: float | None,
    ) -> None:
        self._layout, self._search, self._deadline = layout, search, deadline
        self._stack, self._cluster = stack, cluster
        self._kept = layout.diagnosis() / "kept"
        self._code = [VERSIONS["run_trials"], version("torch").split(".")[:2]]
        self._submitted: list[tuple[str, Path]] = []
        self._outcomes: dict[int, TrialOutcome] = {}

    @cached_property
    def _workers(self) -> DaskWorkers[TrialOutcome]:
        workers = self._cluster().workers(_PRELOAD, self._search.worker_wait)
        return self._stack.enter_context(workers)

    def submit(self, fitted: FittedVariant, trial: Trial) -> int:
        """Returns a ticket for `outcome`."""
        ticket, content = len(self._submitted), digest(as_json(fitted))
        # Workers cache a variant by its path, so the path must change with the content.
        normalization = self._kept / f"variant-{content}.json"
        if not normalization.exists():
            save(normalization, fitted)
        path = self._kept / f"{trial.role}-{digest([as_json(trial), content, self._code])}.json"
        self._submitted.append((f"{fitted.name}, {trial.role}", path))
        if path.exists():
            self._outcomes[ticket] = load(TrialOutcome, path, remedy="Delete it, and run again.")
        else:
            order = TrialOrder(trial, DataFiles(str(self._layout.chips()), str(normalization)))
            seconds = 60 * self._search.timeout * self._search.champion_factor
            self._workers.start(ticket, Task(RUN_TRIAL, order, seconds))
        return ticket

    def outcome(self, ticket: int) -> TrialOutcome:
        while ticket not in self._outcomes:
            if self._deadline and time.time() > self._deadline - _LAST_SECONDS:
                raise DelemeraError(
                    "Time ran out during the diagnosis. Finished trainings are kept, and the same "
                    "command continues. If that repeats, raise `cluster.walltime`."
                )
            if finished := self._workers.wait():
                self._take(finished)
        return self._outcomes[ticket]

    def _take(self, finished: Finished[TrialOutcome]) -> None:
        (name, path), outcome = self._submitted[finished.key], finished.result
        if isinstance(outcome, Failure):
            outcome = TrialOutcome(outcome.status, outcome.error)
        self._outcomes[finished.key] = outcome
        if outcome.status in _REPEATABLE:
            save(path, outcome)
        done, total = len(self._outcomes), len(self._submitted)
        logger.info("diagnosis: %d/%d trainings (%s: %s)", done, total, name, outcome.error or "ok")
