"""What a killed Snakemake leaves: its locks, and jobs that would overwrite the next run's work."""

import fcntl
import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import TextIO

import psutil

_OWNER_VARIABLE = "DELEMERA_RUN"


def _identity(process: psutil.Process) -> list[int]:
    """Process ids are used again, so the start counts too. No setting of the clock moves this."""
    return [process.pid, round(process.create_time() - psutil.boot_time())]


def _is_alive(pid: int, started: int) -> bool:
    try:
        process = psutil.Process(pid)
        return process.status() != psutil.STATUS_ZOMBIE and abs(_identity(process)[1] - started) < 3
    except psutil.NoSuchProcess:
        return False


def _place(results: Path) -> list[str]:
    return [os.uname().nodename, str(results.resolve())]


def _orphans(results: Path) -> list[psutil.Process]:
    ours = {os.getpid(), *(parent.pid for parent in psutil.Process().parents())}
    found, place = [], _place(results)
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError, KeyError, ValueError):
            made_for, owner = json.loads(process.environ()[_OWNER_VARIABLE])
            if made_for == place and process.pid not in ours and not _is_alive(*owner):
                found.append(process)
    return found


def take_over(results: Path) -> list[str]:
    """End what dead runs left working on these results, and mark this run's jobs as its own."""
    ended: set[int] = set()
    # Again until none is new, since one may have started another meanwhile.
    while orphans := [process for process in _orphans(results) if process.pid not in ended]:
        for process in orphans:
            with suppress(psutil.NoSuchProcess):
                process.kill()
            ended.add(process.pid)
        time.sleep(0.1)
    os.environ[_OWNER_VARIABLE] = json.dumps([_place(results), _identity(psutil.Process())])
    numbers = ", ".join(map(str, sorted(ended)))
    return [f"ended what a killed run had left running (process {numbers})."] if ended else []


def clear_stale_locks(snakemake_folder: Path) -> TextIO | None:
    """Snakemake's locks outlive a killed run. Without this, the same command could not resume.

    Keep the returned file open: it tells other runs here that this one is alive.
    """
    try:
        snakemake_folder.mkdir(exist_ok=True)
        alive = (snakemake_folder / "delemera.alive").open("a+")
    except OSError:
        return None
    with suppress(OSError):
        fcntl.lockf(alive, fcntl.LOCK_EX | fcntl.LOCK_NB)
        for lock in (snakemake_folder / "locks").glob("*.lock"):
            lock.unlink()
    with suppress(OSError):
        fcntl.lockf(alive, fcntl.LOCK_SH)
    return alive
