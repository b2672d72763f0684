"""What made each result, kept under results/stamps so that it travels with the results.

A job is up to date if its stamp is finished, and holds the recipe that the job has today.
"""

import json
import os
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, is_dataclass
from datetime import UTC, datetime
from graphlib import TopologicalSorter
from pathlib import Path

from delemera.core.errors import DelemeraError
from delemera.core.files import read_record
from delemera.core.layout import Layout


@dataclass
class Stamp:
    rule: str
    version: int
    results: list[str]
    params: dict[str, object]
    files: dict[str, list[int] | None]
    """The size and the modification time, in nanoseconds, of each input that no stage makes."""
    after: dict[str, str | None]
    """For each job whose results this one reads, its first result and when it finished."""
    batch_job: str | None = None
    finished: str | None = None


def _plain(value: object) -> object:
    if is_dataclass(value) and not isinstance(value, type):
        return asdict(value)
    if isinstance(value, set | frozenset):
        return sorted(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError(f"A rule's param must be JSON, a path, a set or a dataclass, not {value!r}")


def _text(value: object) -> str:
    """Params are compared as text, where a tuple equals a list and NaN equals itself."""
    return json.dumps(value, default=_plain)


def changed_params(old: dict[str, object], new: dict[str, object]) -> list[str]:
    return sorted(name for name in old | new if _text(old.get(name)) != _text(new.get(name)))


def _size_and_time(file: str) -> list[int] | None:
    try:
        status = Path(file).stat()
    except OSError:
        return None
    return [status.st_size, status.st_mtime_ns]


def sizes_and_times(files: Iterable[str]) -> dict[str, list[int] | None]:
    return {file: _size_and_time(file) for file in files}


class StampBook:
    """Stamps by the name of their job's first result, such as `aligned/a.tif`."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._known: dict[str, Stamp | None] = {}

    def name_of(self, result: str | Path) -> str:
        return os.path.relpath(result, self._layout.root)

    def get(self, name: str) -> Stamp | None:
        """A damaged stamp counts as none, so its job runs again."""
        if name not in self._known:
            try:
                self._known[name] = Stamp(**read_record(self._layout.stamp(name)))
            except (DelemeraError, TypeError):
                self._known[name] = None
        return self._known[name]

    def finish_times(self, names: Iterable[str]) -> dict[str, str | None]:
        return {name: stamp.finished if (stamp := self.get(name)) else None for name in names}

    def start(self, name: str, stamp: Stamp) -> None:
        """From here until `finish`, whatever lies in the result's place is out of date."""
        self._known[name] = stamp
        path = self._layout.stamp(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        # Half a stamp is harmless, so the scheduler need not wait for a synced, atomic write.
        path.write_text(_text({"format": 1, **vars(stamp)}) + "\n", encoding="utf-8")

    def finish(self, name: str, earlier: Iterable[str]) -> None:
        """A job may be submitted with those before it, so their times are known only now."""
        if stamp := self.get(name):
            stamp.after, stamp.finished = self.finish_times(earlier), datetime.now(UTC).isoformat()
            self.start(name, stamp)

    def finish_batch_jobs(self, has_succeeded: Callable[[str], bool]) -> None:
        """Credit the batch jobs that ended well after their Snakemake was killed."""
        folder = self._layout.stamp("any").parent
        names = [str(path.relative_to(folder).with_suffix("")) for path in folder.rglob("*.stamp")]
        done = {
            name: list(stamp.after)
            for name in names
            if (stamp := self.get(name)) and stamp.batch_job and not stamp.finished
            if has_succeeded(stamp.batch_job)
        }
        for name in TopologicalSorter(done).static_order():
            if name in done:
                self.finish(name, done[name])
