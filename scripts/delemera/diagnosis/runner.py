"""The diagnosis's jobs as the runner's tasks, each kept under the digest of what decides it."""

import logging
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import Any, TypeVar

from delemera.cluster.connect import Cluster
from delemera.cluster.runner import UNFINISHED, ResultFile, Runner, TaskWorkers, Ticket
from delemera.cluster.tasks import Failure, Task
from delemera.config.search import SearchSettings
from delemera.config.variants import ClaheSettings, Variant
from delemera.core.errors import DelemeraError
from delemera.core.files import read_table
from delemera.core.layout import Layout
from delemera.core.progress import STATUS, Status, describe_duration
from delemera.core.records import as_json, digest, save
from delemera.core.stamps import BIRTHS_VERSION, TRIALS_VERSION, VERSIONS
from delemera.core.warnings import warn
from delemera.dataset.fitted import FittedVariant
from delemera.dataset.splits import Fold
from delemera.diagnosis.records import (
    TASKS,
    FitChain,
    FittedChain,
    FoldOutcome,
    Job,
    Order,
    Trial,
    TrialOutcome,
)
from delemera.search.clock import Clock
from delemera.training.tasks import Checkpoints, DataFiles

logger = logging.getLogger(__name__)
_PRELOAD = (TASKS, "torch._dynamo", "cv2")
R = TypeVar("R")


def _scenes_digest(layout: Layout) -> str:
    """The chips' digest leaves out the names of scenes and sites, which decide the folds."""
    if not layout.scene_table().exists():
        return ""
    return digest(sorted([row["id"], row["site"]] for row in read_table(layout.scene_table())))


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
        self._layout = layout
        self._search = search
        self._clock = clock = Clock(search, deadline)
        self._runner = Runner(
            lambda: self._workers, lambda: clock.has_passed(clock.end), self._note
        )
        self._stack = stack
        self._cluster = cluster
        self._folder = folder or layout.diagnosis()
        self._kept = self._folder / "kept"
        self._code = [TRIALS_VERSION, BIRTHS_VERSION, version("torch").split(".")[:2]]
        self._code.append(_scenes_digest(layout))
        self._labels: dict[int, str] = {}
        self._began = time.time()
        self._found = 0
        self._done = 0
        # How many jobs there will be, if nothing fails.
        self.expected = 0

    @cached_property
    def _workers(self) -> TaskWorkers:
        workers = self._cluster().workers(_PRELOAD, self._search.worker_wait)
        return self._stack.enter_context(workers)

    def submit(self, fitted: FittedVariant, job: Job, kind: type[R]) -> Ticket[R]:
        """Start a job, unless its result is kept already. `kind` is that result's class."""
        content = digest(as_json(fitted))
        # Workers cache a variant by its path, so the path must change with the content.
        normalization = self._kept / f"variant-{content}.json"
        if not normalization.exists():
            save(normalization, fitted)
        code = self._code + [VERSIONS["run_trials"]] * (job.label == "champion")
        path = self._kept / f"{job.label}-{digest([as_json(job), content, code])}.json"
        data = DataFiles(str(self._layout.chips()), str(normalization))
        checkpoints = Checkpoints(str(path.with_suffix(".paused")), self._clock.pause_at)
        seconds = 60 * self._search.timeout * self._search.champion_factor
        task = Task(f"{job.module}:{job.task}", Order(job, data, checkpoints), seconds)
        ticket = self._runner.submit(task, ResultFile(path, kind))
        if ticket.result is None:
            self._labels[ticket.key] = f"{fitted.name}, {job.label}"
        else:
            self._found += 1
        return ticket

    def result(self, ticket: Ticket[R]) -> R | Failure:
        """Wait for a job's result. If time runs out, pause the others and raise DelemeraError."""
        self._runner.finish([ticket])
        if ticket.result is None or ticket.result is UNFINISHED:
            self._runner.drain()
            raise DelemeraError(
                "Time ran out during the trainings. Finished and paused ones are kept, and the "
                "same command continues."
            )
        return ticket.result

    def _note(self, ticket: Ticket[Any]) -> None:
        label = self._labels[ticket.key]
        result = ticket.result
        if result is UNFINISHED:
            return
        assert ticket.kept is not None
        ticket.kept.path.with_suffix(".paused").unlink(missing_ok=True)
        if isinstance(result, Failure):
            cause = result.error.strip().rpartition("\n")[2]
            warn(f"{label} failed ({result.status}). {cause}")
        self._done += 1
        now = time.time()
        done = self._found + self._done
        total = max(self.expected, self._found + len(self._labels))
        left = (now - self._began) / self._done * (total - done)
        save(self._folder / STATUS, Status(total, ends=now + left, done=done))
        ending = getattr(result, "error", None) or "ok"
        message = "diagnosis: %d/%d jobs, about %s left (%s: %s)"
        logger.info(message, done, total, describe_duration(left), label, ending)


def outcome_of(runner: TrialRunner, ticket: Ticket[TrialOutcome]) -> TrialOutcome:
    """Wait for a trial. A failure is an outcome too, which has only its status and its error."""
    result = runner.result(ticket)
    return TrialOutcome(result.status, result.error) if isinstance(result, Failure) else result


@dataclass(frozen=True)
class FittedFold:
    """`error` says why there is no `fitted`."""

    variant: str
    fold: Fold
    fitted: FittedVariant | None
    error: str | None = None


def fit_folds(
    variants: Iterable[tuple[Variant, FittedVariant]],
    clahe: ClaheSettings,
    folds: Iterable[Fold],
    runner: TrialRunner,
) -> list[FittedFold]:
    """Fit each variant again on each fold's training ground."""
    tickets = []
    for (variant, whole), fold in product(variants, folds):
        job = FitChain(variant, clahe, tuple(range(len(variant.steps))), fold.split)
        tickets.append((variant.name, fold, runner.submit(whole, job, FittedChain)))
    fitted_folds = []
    for name, fold, ticket in tickets:
        result = runner.result(ticket)
        fitted = None if isinstance(result, Failure) else result.fitted
        fitted_folds.append(FittedFold(name, fold, fitted, result.error))
    return fitted_folds


def try_folds(
    fits: list[FittedFold], trial_of: Callable[[FittedFold], Trial], runner: TrialRunner
) -> dict[str, list[FoldOutcome]]:
    """Run the trial of each fitted fold, and give the outcomes by variant."""
    tickets = [
        runner.submit(fit.fitted, trial_of(fit), TrialOutcome) if fit.fitted else None
        for fit in fits
    ]
    outcomes: dict[str, list[FoldOutcome]] = {}
    for fit, ticket in zip(fits, tickets, strict=True):
        outcome = outcome_of(runner, ticket) if ticket else TrialOutcome("error", fit.error)
        outcomes.setdefault(fit.variant, []).append(FoldOutcome(fit.fold.tested, outcome))
    return outcomes
