"""A search as it stands, read without its lock."""

import errno
import os
import statistics
from collections import Counter
from contextlib import suppress
from pathlib import Path

from delemera.core.progress import STATUS, Status, describe_duration
from delemera.core.records import load
from delemera.evolution.individuals import Individual
from delemera.evolution.journal import JournalReader
from delemera.search.folder import JOURNAL, SUMMARY
from delemera.search.summary import Summary, describe_summary


def driver_of(folder: Path) -> str | None:
    """Who holds the folder's lock. Taking it, however briefly, could turn a real driver away."""
    with suppress(OSError), (folder / ".lock").open() as lock:
        try:
            os.lockf(lock.fileno(), os.F_TEST, 0)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):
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
    if viable := [one for one in finished if one.is_viable]:
        best = max(viable, key=lambda one: (one.fitness, -one.birth.number))
        since = sum(one.outcome.finished > best.outcome.finished for one in finished)
        seconds = statistics.median(one.seconds for one in viable)
        lines += [
            f"best validation skill: {best.fitness:.3f} (birth {best.birth.number}; {since} have "
            "finished since)",
            f"workers so far: {len({one.outcome.worker for one in viable})}; a birth takes about "
            f"{describe_duration(seconds)}",
        ]
    if failed := Counter(one.outcome.status for one in finished if not one.is_viable):
        lines.append(f"failed: {', '.join(f'{n} {status}' for status, n in failed.items())}")
    if finished:
        last = max(one.outcome.finished for one in finished)
        lines.append(f"the last birth finished {describe_duration(now - last)} ago")
    return lines


def describe_search(folder: Path, now: float) -> str:
    journal, driver = JournalReader(folder / JOURNAL), driver_of(folder)
    finished = journal.evaluated()
    lines, state = _progress(finished, now), f"running ({driver})" if driver else "not running"
    if driver and (folder / STATUS).is_file():
        lines += _plans(load(Status, folder / STATUS), now)
    elif not driver and (folder / SUMMARY).is_file():
        lines += [f"last result of {describe_summary(load(Summary, folder / SUMMARY))}"]
    heading = (
        f"{folder.absolute().name}: {state}. {len(finished)} births finished, "
        f"{len(journal.under_way())} {'under way' if driver else 'interrupted'}."
    )
    return "\n  ".join([heading, *"\n".join(lines).splitlines()])
