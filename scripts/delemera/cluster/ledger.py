"""Which batch jobs each run of the workflow has in the queue, so that none is lost or doubled.

A run keeps a folder with a file for each such job, and holds a lock in it while it lives.
"""

import fcntl
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from delemera.core.text import name_some

# Relative to the working folder, so that no user's path has to survive in a batch directive.
JOBS_FOLDER = Path(".snakemake/cluster")
_LOCK = "lock"


def enter_job(ledger: Path, job: str) -> None:
    (ledger / f"{job}.job").touch()


def strike_job(ledger: Path, job: str) -> None:
    (ledger / f"{job}.job").unlink(missing_ok=True)


def jobs_in(ledger: Path) -> list[str]:
    return sorted(entry.stem for entry in ledger.glob("*.job"))


def open_ledger() -> tuple[Path, TextIO]:
    """A new ledger, and its lock. Keep that open: it tells other runs that this one is alive."""
    JOBS_FOLDER.mkdir(parents=True, exist_ok=True)
    hidden = Path(tempfile.mkdtemp(prefix=".run-", dir=JOBS_FOLDER))
    lock = (hidden / _LOCK).open("w")
    fcntl.lockf(lock, fcntl.LOCK_EX)
    return hidden.rename(hidden.with_name(hidden.name[1:])).absolute(), lock


def _is_abandoned(ledger: Path) -> bool:
    with suppress(OSError), (ledger / _LOCK).open("a") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def abandoned_ledgers(own: Path | None = None) -> list[Path]:
    # A process never conflicts with its own lock, and would release it by trying.
    others = [path for path in JOBS_FOLDER.glob("run-*") if own is None or path.name != own.name]
    return list(filter(_is_abandoned, others))


def abandoned_job_warnings() -> list[str]:
    """For a run that will not reattach: a dry one, or one without a cluster profile."""
    jobs = [job for ledger in abandoned_ledgers() for job in jobs_in(ledger)]
    if not jobs:
        return []
    return [
        f"a killed run left batch jobs ({name_some(jobs)}), which may still be writing results. "
        f"A run with its `--profile` takes them over. To forget them, remove {JOBS_FOLDER}."
    ]


def adopt_jobs(own: Path, abandoned: list[Path]) -> None:
    for ledger in abandoned:
        for job in jobs_in(ledger):
            enter_job(own, job)
        shutil.rmtree(ledger, ignore_errors=True)
