"""A search as it stands, read without its lock. `Journal` mends and writes, so it is not used."""

import errno
import json
import os
import re
import statistics
from collections import Counter
from contextlib import suppress
from pathlib import Path

from delemera.core.errors import InputError
from delemera.core.files import Record, read_record, require_format
from delemera.evolution.journal import FORMAT
from delemera.search.folder import JOURNAL, SUMMARY
from delemera.search.summary import describe_summary
from delemera.search.watcher import describe_duration


def _latest_entries(journal: Path) -> list[Record]:
    """Each birth's last line. A line that is still being written is left out."""
    births: dict[int, Record] = {}
    try:
        *lines, _ = journal.read_bytes().split(b"\n")
    except OSError as error:
        raise InputError(journal, f"cannot be read ({error.strerror})", "Ask its owner.") from error
    for number, line in enumerate(lines, start=1):
        try:
            if line.strip():
                entry = json.loads(line)
                require_format(journal, entry.get("format"), FORMAT)
                births[entry["birth"]] = entry
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            remedy = "Delete that line while no search runs, and its birth will be trained again."
            raise InputError(journal, f"line {number} is damaged", remedy) from error
    return list(births.values())


def _driver(folder: Path) -> str | None:
    """Who holds the search's lock. Taking it, however briefly, could turn a real driver away."""
    with suppress(OSError), (folder / ".lock").open() as lock:
        try:
            os.lockf(lock.fileno(), os.F_TEST, 0)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):
                return lock.read().strip() or "just starting"
    return None


def _from_log(folder: Path) -> list[str]:
    """The journal has neither the budget nor the dashboard's address."""
    path = folder.parent.parent / "logs" / "search" / f"{folder.name}.log"
    try:
        # A driver run by hand may keep no log, and leave an older search's in place.
        is_current = path.stat().st_mtime >= (folder / ".lock").stat().st_mtime
        log = path.read_text(errors="replace") if is_current else ""
    except OSError:
        return []
    lines = [
        f"budget: {births} births, about {left} left"
        for births, left in re.findall(r"\d+/(\d+) births, .* about (.*) left", log)[-1:]
    ]
    return lines + [f"dashboard: {where}" for where in re.findall(r"dashboard: (.*)", log)[-1:]]


def _progress(finished: list[Record], now: float) -> list[str]:
    lines = []
    if viable := [entry for entry in finished if entry["status"] == "ok"]:
        best = max(viable, key=lambda entry: (entry["fitness"], -entry["birth"]))
        since = sum(entry["finished"] > best["finished"] for entry in finished)
        seconds = statistics.median(entry["finished"] - entry["started"] for entry in viable)
        lines += [
            f"best validation skill: {best['fitness']:.3f} (birth {best['birth']}; {since} have "
            "finished since)",
            f"workers so far: {len({entry['worker'] for entry in viable})}; a birth takes about "
            f"{describe_duration(seconds)}",
        ]
    if failed := Counter(entry["status"] for entry in finished if entry["status"] != "ok"):
        lines.append(f"failed: {', '.join(f'{n} {status}' for status, n in failed.items())}")
    if finished:
        last = max(entry["finished"] for entry in finished)
        lines.append(f"the last birth finished {describe_duration(now - last)} ago")
    return lines


def describe_search(folder: Path, now: float) -> str:
    entries, driver = _latest_entries(folder / JOURNAL), _driver(folder)
    finished = [entry for entry in entries if entry["event"] == "evaluated"]
    lines, state = _progress(finished, now), f"running ({driver})" if driver else "not running"
    if driver:
        lines += _from_log(folder.resolve())
    elif (folder / SUMMARY).is_file():
        lines += [f"last result of {describe_summary(read_record(folder / SUMMARY))}"]
    heading = (
        f"{folder.absolute().name}: {state}. {len(finished)} births finished, "
        f"{len(entries) - len(finished)} {'under way' if driver else 'interrupted'}."
    )
    return "\n  ".join([heading, *"\n".join(lines).splitlines()])
