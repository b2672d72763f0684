"""Runs trials on dask, and keeps each outcome under the digest of all that decides it."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

from delemera.core.errors import DelemeraError
from delemera.core.files import Record, read_record, write_record
from delemera.core.layout import Layout
from delemera.core.provenance import code_digest, digest
from delemera.diagnosis.plan import TRIAL_CODE
from delemera.evolution.individuals import Birth
from delemera.execution.connect import Cluster
from delemera.execution.dask_workers import DaskWorkers

logger = logging.getLogger(__name__)
_PRELOAD = [TRIAL_CODE, "torch._dynamo", "cv2"]
# Any other failure may be the machine's, so the next run tries again.
_REPEATABLE = ("ok", "diverged")
_LAST_SECONDS = 30


class TrialRunner:
    """Workers start on first use, and stop when `stack` closes."""

    def __init__(
        self,
        layout: Layout,
        search: Record,
        stack: ExitStack,
        cluster: Callable[[], Cluster],
        deadline: float | None,
    ) -> None:
        self._layout, self._search, self._deadline = layout, search, deadline
        self._stack, self._cluster = stack, cluster
        self._kept = layout.diagnosis() / "kept"
        self._code = [code_digest(TRIAL_CODE), version("torch").split(".")[:2]]
        self._tasks: list[tuple[str, Path, Record]] = []
        self._outcomes: dict[int, Record] = {}

    @cached_property
    def _workers(self) -> DaskWorkers:
        cluster = self._cluster()
        workers = DaskWorkers(
            cluster.client,
            {**cluster.job, "preload": _PRELOAD},
            lambda birth: (f"{TRIAL_CODE}:run_trial", self._tasks[birth.number][2]),
            60 * self._search["worker_wait"],
            cluster.why_no_workers,
        )
        return self._stack.enter_context(closing(workers))

    def submit(self, variant: str, trial: Record) -> int:
        """Returns a ticket for `outcome`."""
        fitted, ticket = read_record(self._layout.normalization(variant)), len(self._tasks)
        # Workers cache a variant by its path, so the path must change with the content.
        normalization = self._kept / f"variant-{digest(fitted)}.json"
        if not normalization.exists():
            write_record(normalization, fitted)
        task = trial | {"store": str(self._layout.chips()), "normalization": str(normalization)}
        task["seconds"] = 60 * self._search["timeout"] * self._search["champion_factor"]
        if "model" in trial:
            task["model"] = str(self._layout.root / trial["model"])
        path = self._kept / f"{trial['role']}-{digest([trial, fitted, self._code])}.json"
        self._tasks.append((variant, path, task))
        if path.exists():
            self._outcomes[ticket] = read_record(path)
        else:
            self._workers.start(Birth(ticket, None, trial.get("genome", {})))
        return ticket

    def outcome(self, ticket: int) -> Record:
        while ticket not in self._outcomes:
            if self._deadline and time.time() > self._deadline - _LAST_SECONDS:
                raise DelemeraError(
                    "Time ran out during the diagnosis. Finished trainings are kept, and the same "
                    "command continues. If that repeats, raise `cluster.walltime`."
                )
            if finished := self._workers.wait():
                self._take(finished.birth.number, finished.outcome)
        return self._outcomes[ticket]

    def _take(self, ticket: int, outcome: Record) -> None:
        variant, path, task = self._tasks[ticket]
        self._outcomes[ticket] = outcome
        if outcome["status"] in _REPEATABLE:
            write_record(path, outcome)
        logger.info(
            "diagnosis: %d/%d trainings (%s, %s: %s)", len(self._outcomes), len(self._tasks),
            variant, task["role"], outcome.get("error", "ok"),
        )  # fmt: skip
