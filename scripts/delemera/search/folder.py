"""A variant's search folder: a run for each fingerprint, and links to the current one.

Snakemake deletes a job's declared outputs before a rerun and after a failure. So journals and
models live under `runs/`, which it is never told about.
"""

import errno
import fcntl
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from delemera.core.errors import DelemeraError
from delemera.core.files import Record, atomic, write_record

JOURNAL, SUMMARY, MODEL, FINISHED = "journal.jsonl", "summary.json", "model", ".finished"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system drops this lock when its holder dies, so a kill leaves nothing to clear."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / ".lock").open("a+") as lock:
        try:
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EAGAIN):
                raise DelemeraError(
                    f"{folder}: its file system has no locks ({error.strerror}), so two searches "
                    "could write one journal. Put `results` on one that has."
                ) from error
            lock.seek(0)
            raise DelemeraError(
                f"{folder}: another driver ({lock.read().strip() or 'just starting'}) is running "
                "this search. Wait for it, or stop it."
            ) from error
        lock.truncate(0)
        lock.write(f"process {os.getpid()} on {socket.gethostname()}\n")
        lock.flush()
        yield


class RunFolder:
    def __init__(self, variant_folder: Path, fingerprint: str, settings: Record) -> None:
        self._top, self.path = variant_folder, variant_folder / "runs" / fingerprint
        self.journal = self.path / JOURNAL
        # Training reads this copy, so a later fit cannot change a search under way.
        self.normalization = self.path / "normalization.json"
        write_record(self.path / "settings.json", settings)
        self.journal.touch()
        if (self._top / JOURNAL).resolve() != self.journal.resolve():
            (self._top / SUMMARY).unlink(missing_ok=True)
            self._link(MODEL, None)
        # Only the workflow sets this, so it looks again after the driver was run alone.
        (self._top / FINISHED).unlink(missing_ok=True)
        self._link(JOURNAL, self.journal)

    def _link(self, name: str, target: Path | None) -> None:
        link = self._top / name
        if link.exists() and not link.is_symlink():
            # A copy that followed the links put a real file here. It may be someone's only one.
            link.rename(self._top / "runs" / f"{time.time_ns()}-{name}")
        if target is None:
            link.unlink(missing_ok=True)
            return
        with atomic(link) as partial:
            partial.symlink_to(target.relative_to(self._top))

    def set_journal_aside(self) -> Path:
        kept = self.journal.rename(self.path / f"failed-{time.time_ns()}.jsonl")
        self.journal.touch()
        return kept

    def publish(self, summary: Record, champion: Path | None) -> None:
        self._link(MODEL, champion and champion / MODEL)
        write_record(self.path / SUMMARY, summary)
        write_record(self._top / SUMMARY, summary)
