"""A variant's search folder: a run for each fingerprint, and the current one's results on top.

Snakemake deletes a job's declared outputs before a rerun and after a failure. So journals and
models live under `runs/`, which it is never told about.
"""

import fcntl
import filecmp
import logging
import os
import shutil
import socket
import statistics
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from delemera.config.loading import as_pasted
from delemera.config.variants import Variant
from delemera.core.errors import DelemeraError
from delemera.core.files import atomic, read_record, write_record, write_text
from delemera.core.progress import STATUS, Status, describe_duration
from delemera.core.records import load, save
from delemera.evolution.individuals import Individual
from delemera.evolution.journal import JournalReader
from delemera.network.genes import Genome
from delemera.scoring.scores import TestScores
from delemera.search.exploring import Explored
from delemera.search.fingerprint import Conditions, differences
from delemera.training.tasks import TrainingReport


@dataclass(frozen=True)
class Champion:
    birth: int
    fitness: float
    genome: Genome
    training: TrainingReport | None


@dataclass(frozen=True)
class Summary:
    """summary.json. `devices` counts births. `why_new` says why no earlier search went on."""

    variant: str
    target: str
    strategy: str
    fingerprint: str
    births: int
    budget: int
    short_of_budget: bool
    statuses: dict[str, int]
    champion: Champion | None
    test: TestScores | None
    baselines: dict[str, TestScores]
    devices: dict[str, int] = field(default_factory=dict)
    why_new: str | None = None
    explored: Explored | None = None
    pool_shares: dict[str, list[float]] = field(default_factory=dict)

    @property
    def is_uneventful(self) -> bool:
        """Every birth ended well, in time, and no earlier search was set aside."""
        return set(self.statuses) <= {"ok"} and not (self.short_of_budget or self.why_new)


def _in_words(scores: TestScores) -> str:
    named = {"skill": scores.skill, "MAE": scores.mae, "IoU": scores.iou, "AUSE": scores.ause}
    return ", ".join(
        f"{name} {'undefined' if value is None else format(value, '.3f')}"
        for name, value in named.items()
    )


def describe_summary(summary: Summary) -> str:
    """Put a summary in a few lines for the terminal."""
    lines = [f"{summary.variant}: {summary.births} of {summary.budget} births."]
    failed = {status: n for status, n in summary.statuses.items() if status != "ok"}
    if failed:
        lines[0] += f" Failed: {', '.join(f'{n} {status}' for status, n in failed.items())}."
    if summary.short_of_budget:
        lines[0] += " Time ran out; the same command continues the search."
    if summary.devices:
        counts = (f"{device} ({births})" for device, births in summary.devices.items())
        lines.append(f"  births trained on:        {', '.join(counts)}")
    if summary.why_new:
        lines.append(f"  {summary.why_new}")
    if summary.explored:
        lines.append(f"  The search {summary.explored.in_words()}: see best_variant.yaml.")
    if summary.test:
        lines.append(f"  champion on test ground:  {_in_words(summary.test)}")
        if (summary.test.iou or 0) < (summary.test.iou_always_yes or 0):
            lines.append(
                f"  That IoU is below the {summary.test.iou_always_yes:.3f} of calling every error "
                "large, so it shows no skill."
            )
        lines.append(f"  height lookup:            {_in_words(summary.baselines['height_lookup'])}")
    elif summary.champion:
        lines.append(
            "  The champion's longer training did not finish. It goes on from where it paused, "
            "unless a fitter birth takes its place."
        )
    return "\n".join(lines)


logger = logging.getLogger(__name__)

JOURNAL = "journal.jsonl"
SUMMARY = "summary.json"
MODEL = "model"
BEST_VARIANT = "best_variant.yaml"
FINISHED = ".finished"
SCORES = "scores.json"
# The published model's copy of them.
MODEL_SCORES = ".scores.json"
_SETTINGS = "settings.json"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold a search folder's lock, or raise if another driver has it. A kill releases it."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / ".lock").open("a+") as lock:
        try:
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError) as error:
            lock.seek(0)
            raise DelemeraError(
                f"{folder}: another driver ({lock.read().strip() or 'just starting'}) is running "
                "this search. Wait for it, or stop it."
            ) from error
        except OSError as error:
            raise DelemeraError(
                f"{folder}: its file system has no locks ({error.strerror}), so two searches "
                "could write one journal. Put `results` on one that has."
            ) from error
        lock.truncate(0)
        lock.write(f"process {os.getpid()} on {socket.gethostname()}\n")
        lock.flush()
        yield


def _is_copy(folder: Path, original: Path) -> bool:
    names = [file.relative_to(folder) for file in folder.rglob("*") if file.is_file()]
    same, _, _ = filecmp.cmpfiles(folder, original, names, shallow=False)
    return len(same) == len(names)


class RunFolder:
    """The folder of the search with these conditions. Opening it makes it the current one."""

    def __init__(self, variant_folder: Path, conditions: Conditions) -> None:
        self._top = variant_folder
        self.path = variant_folder / "runs" / conditions.fingerprint
        self.journal = self.path / JOURNAL
        self.status = self._top / STATUS
        self.why_new = self._why_new(conditions)
        if self.why_new:
            logger.warning("%s: %s", conditions.data.name, self.why_new)
        write_record(self.path / _SETTINGS, conditions.as_json())
        # Training reads this copy, so a later fit cannot change a search under way.
        self.normalization = self.path / "normalization.json"
        save(self.normalization, conditions.data)
        self.journal.touch()
        if (self._top / JOURNAL).resolve() != self.journal.resolve():
            (self._top / SUMMARY).unlink(missing_ok=True)
            (self._top / BEST_VARIANT).unlink(missing_ok=True)
            self._clear(MODEL)
        # Only the workflow sets this, so it looks again after the driver was run alone.
        (self._top / FINISHED).unlink(missing_ok=True)
        self.status.unlink(missing_ok=True)
        self._clear(JOURNAL)
        with atomic(self._top / JOURNAL) as partial:
            partial.symlink_to(self.journal.relative_to(self._top))

    def _why_new(self, conditions: Conditions) -> str | None:
        earlier = list(self.path.parent.glob(f"*/{_SETTINGS}"))
        if self.journal.exists() or not earlier:
            return None
        latest = max(earlier, key=lambda path: path.stat().st_mtime)
        reasons = differences(read_record(latest), conditions.as_json()) or ["its settings changed"]
        return (
            f"This is a new search, because {', and '.join(reasons)}. The earlier one is "
            f"untouched in {latest.parent}."
        )

    def _clear(self, name: str) -> None:
        """What is on top is a link or a copy. Anything else may be someone's only one."""
        top = self._top / name
        runs = self.path.parent
        if top.is_symlink() or not top.exists():
            top.unlink(missing_ok=True)
        elif top.is_dir() and any(_is_copy(top, kept) for kept in runs.glob(f"*/*/{name}")):
            shutil.rmtree(top)
        else:
            top.rename(runs / f"{time.time_ns()}-{name}")

    def set_journal_aside(self) -> Path:
        """Start an empty journal, and say where the old one is kept."""
        kept = self.journal.rename(self.path / f"failed-{time.time_ns()}.jsonl")
        self.journal.touch()
        return kept

    def publish(self, summary: Summary, champion: Path | None, winner: Variant | None) -> None:
        """Put the summary, the model and any winning pipeline in the variant's own folder."""
        self._clear(MODEL)
        (self._top / BEST_VARIANT).unlink(missing_ok=True)
        if winner:
            write_text(self._top / BEST_VARIANT, as_pasted(winner))
        (self._top / MODEL_SCORES).unlink(missing_ok=True)
        if champion is not None:
            with atomic(self._top / MODEL_SCORES) as partial:
                shutil.copy(champion / SCORES, partial)
            # A real folder, since `cp -r` of a link would leave it dangling.
            with atomic(self._top / MODEL) as partial:
                shutil.copytree(champion / MODEL, partial)
        save(self.path / SUMMARY, summary)
        save(self._top / SUMMARY, summary)


def driver_of(folder: Path) -> str | None:
    """Say who holds the folder's lock, without taking it: that could turn a driver away."""
    with suppress(OSError), (folder / ".lock").open() as lock:
        try:
            os.lockf(lock.fileno(), os.F_TEST, 0)
        except (BlockingIOError, PermissionError):
            return lock.read().strip() or "just starting"
    return None


def _plans(status: Status, now: float) -> list[str]:
    lines = [f"budget: {status.total} births"]
    if status.ends is not None:
        lines[0] += f", about {describe_duration(status.ends - now)} left"
    if status.news:
        lines.append(status.news)
    if status.dashboard:
        lines.append(f"dashboard: {status.dashboard}")
    return lines


def _progress(finished: list[Individual], now: float) -> list[str]:
    lines = []
    viable = [individual for individual in finished if individual.is_viable]
    if viable:
        best = max(viable, key=lambda individual: (individual.fitness, -individual.birth.number))
        since = sum(individual.outcome.finished > best.outcome.finished for individual in finished)
        seconds = statistics.median(individual.seconds for individual in viable)
        workers = {individual.outcome.worker for individual in viable}
        lines += [
            f"best validation skill: {best.fitness:.3f} (birth {best.birth.number}; {since} have "
            "finished since)",
            f"workers so far: {len(workers)}; a birth takes about {describe_duration(seconds)}",
        ]
    failed = Counter(individual.outcome.status for individual in finished)
    del failed["ok"]
    if failed:
        lines.append(f"failed: {', '.join(f'{n} {status}' for status, n in failed.items())}")
    if finished:
        last = max(individual.outcome.finished for individual in finished)
        lines.append(f"the last birth finished {describe_duration(now - last)} ago")
    return lines


def describe_search(folder: Path, now: float) -> str:
    """Describe a search's state in a few lines, for `delemera watch`."""
    journal = JournalReader(folder / JOURNAL)
    driver = driver_of(folder)
    finished = journal.evaluated()
    lines = _progress(finished, now)
    state = f"running ({driver})" if driver else "not running"
    if driver and (folder / STATUS).is_file():
        lines += _plans(load(Status, folder / STATUS), now)
    elif not driver and (folder / SUMMARY).is_file():
        lines += [f"last result of {describe_summary(load(Summary, folder / SUMMARY))}"]
    heading = (
        f"{folder.absolute().name}: {state}. {len(finished)} births finished, "
        f"{len(journal.under_way())} {'under way' if driver else 'interrupted'}."
    )
    return "\n  ".join([heading, *"\n".join(lines).splitlines()])
