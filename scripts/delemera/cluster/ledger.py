"""Which batch jobs each run of the workflow has in the queue, so that none is lost or doubled.

A run keeps a folder with a file for each such job, and holds a lock in it while it lives.
"""

import fcntl
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from delemera.core.text import name_some

# Relative to the working folder, so that no user's path has to survive in a batch directive.
JOBS_FOLDER = Path(".snakemake/cluster")


def enter_job(ledger: Path, job: str) -> None:
    """Note that a job is in the queue."""
    (ledger / f"{job}.job").touch()


def strike_job(ledger: Path, job: str) -> None:
    """Note that a job has left the queue."""
    (ledger / f"{job}.job").unlink(missing_ok=True)


def jobs_in(ledger: Path) -> list[str]:
    """List the ids of a ledger's jobs."""
    return sorted(entry.stem for entry in ledger.glob("*.job"))


def open_ledger() -> tuple[Path, TextIO]:
    """Make this run's ledger and lock it. Keep the lock open, to show that the run is alive."""
    JOBS_FOLDER.mkdir(parents=True, exist_ok=True)
    hidden = Path(tempfile.mkdtemp(prefix=".run-", dir=JOBS_FOLDER))
    lock = (hidden / "lock").open("w")
    fcntl.lockf(lock, fcntl.LOCK_EX)
    return hidden.rename(hidden.with_name(hidden.name[1:])).absolute(), lock


def _is_abandoned(ledger: Path) -> bool:
    with suppress(OSError), (ledger / "lock").open("a") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def abandoned_ledgers() -> list[Path]:
    """List the ledgers of dead runs. Call this first: testing our own lock would release it."""
    return list(filter(_is_abandoned, JOBS_FOLDER.glob("run-*")))


def abandoned_job_warnings() -> list[str]:
    """Warn of a killed run's batch jobs, in a run that will not take them over."""
    jobs = [job for ledger in abandoned_ledgers() for job in jobs_in(ledger)]
    if not jobs:
        return []
    return [
        f"a killed run left batch jobs ({name_some(jobs)}), which may still be writing results. "
        f"A run with its `--profile` takes them over. To forget them, remove {JOBS_FOLDER}."
    ]
