"""The preflight's summary.json, and the same in a few lines."""

import statistics
from collections import defaultdict
from dataclasses import dataclass, field

from delemera.core.progress import describe_duration
from delemera.core.text import listed, name_some
from delemera.core.warnings import as_warning


@dataclass(frozen=True)
class WorkerTrial:
    """Every worker trains the same network. One that could not has only an `error`."""

    worker: str = ""
    device: str | None = None
    steps_per_second: float | None = None
    file_system: str | None = None
    is_staged: bool = False
    error: str | None = None


@dataclass(frozen=True)
class BirthTimes:
    """Of random genomes, with no early stopping.

    Those `cut_short` count with the time that they had, so the true mean is higher.
    """

    timed: int = 0
    cut_short: int = 0
    mean_seconds: float | None = None
    failures: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Preflight:
    variant: str
    expected_workers: int
    workers: list[WorkerTrial]
    start_seconds: float
    births: BirthTimes
    walltime: int
    births_that_fit: int | None
    births_asked: int

    @property
    def faults(self) -> list[str]:
        """What would stop or harm a search, in words."""
        faults = [f"{worker.worker}: {worker.error}" for worker in self.workers if worker.error]
        missing = self.expected_workers - len(self.workers)
        if missing > 0:
            faults.append(
                f"{missing} of the {self.expected_workers} workers gave no result in time."
            )
        if self.births.failures and not self.births.timed:
            faults.append(f"Every random genome failed, the first with {self.births.failures[0]}")
        return faults


def _worker_lines(workers: list[WorkerTrial]) -> list[str]:
    speeds: dict[str, dict[str, float]] = defaultdict(dict)
    for worker in workers:
        if worker.steps_per_second is not None:
            place = f"{'staged' if worker.is_staged else 'read'} on {worker.file_system}"
            speeds[f"{worker.device}, chips {place}"][worker.worker] = worker.steps_per_second
    lines = []
    for kind, of_worker in speeds.items():
        rates = list(of_worker.values())
        span = " to ".join(dict.fromkeys(f"{rate:.3g}" for rate in (min(rates), max(rates))))
        lines.append(f"{len(rates)} on {kind}: {span} steps a second")
        slowest = statistics.median(rates) / 2
        slow = sorted(name for name, rate in of_worker.items() if rate < slowest)
        if slow:
            lines.append(as_warning(f"under half as fast as their like: {name_some(slow)}."))
    return lines


def _budget_lines(preflight: Preflight) -> list[str]:
    if preflight.births.mean_seconds is None or preflight.births_that_fit is None:
        return []
    at_least = "at least" if preflight.births.cut_short else "about"
    at_most = "at most" if preflight.births.cut_short else "about"
    mean = describe_duration(preflight.births.mean_seconds)
    lines = [
        f"A birth of `{preflight.variant}` takes {at_least} {mean}, "
        f"by {preflight.births.timed} random genomes.",
        f"{preflight.walltime} minutes hold {at_most} {preflight.births_that_fit:,} births and the "
        f"champion. `search.births` is {preflight.births_asked:,}.",
    ]
    if preflight.births_that_fit < preflight.births_asked:
        lines.append("The search will need more nodes, more time, or several jobs in a row.")
    failed = preflight.births.failures
    if failed:
        lines.append(as_warning(f"{len(failed)} more failed, the first with {failed[0]}"))
    return lines


def describe_preflight(preflight: Preflight) -> str:
    """Put a preflight's findings in a few lines for the terminal."""
    heading = (
        f"Preflight: {len(preflight.workers)} of {preflight.expected_workers} workers, started in "
        f"{describe_duration(preflight.start_seconds)}."
    )
    lines = [heading, *_worker_lines(preflight.workers), *_budget_lines(preflight)]
    return "\n  ".join(lines + listed(preflight.faults, 5))
