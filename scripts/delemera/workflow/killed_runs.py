"""Taking over from a killed Snakemake: its locks, its processes and its batch jobs."""

import fcntl
import json
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TextIO

import psutil

from delemera.cluster.adapter import abandoned_job_warnings, open_submissions
from delemera.cluster.admission import check_request
from delemera.config.settings import Settings
from delemera.core.warnings import warning_lines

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
    orphans = []
    place = _place(results)
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError, KeyError, ValueError):
            made_for, owner = json.loads(process.environ()[_OWNER_VARIABLE])
            if made_for == place and process.pid not in ours and not _is_alive(*owner):
                orphans.append(process)
    return orphans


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
    """Remove a killed Snakemake's locks, which bar resuming, unless another run here is alive.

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


# The starts of the options with which Snakemake looks at a workflow or tidies up, and runs no job.
_WITHOUT_JOBS = (
    "--archive", "--cleanup", "--cm", "--conda-cleanup", "--conda-create", "--containerize",
    "--d3dag", "--dag", "--delete-", "--detailed-summary", "--filegraph", "--lint", "--list",
    "--report", "--rulegraph", "--summary", "--unlock",
)  # fmt: skip


def plans_jobs(arguments: Sequence[str]) -> bool:
    """Tell whether this command line makes Snakemake plan jobs, as a dry run does too."""
    if "--report-after-run" in arguments:
        return True
    return not any(
        word in ("-D", "-S", "-l") or word.startswith(_WITHOUT_JOBS) for word in arguments
    )


def submit_to(
    site: str,
    settings: Settings,
    is_dry_run: bool,
    jobs: int,
    uses_conda: bool,
    tell: Callable[[str], None],
) -> None:
    """Refuse what the site would reject, warn, and wait for an earlier run's jobs.

    That wait comes before planning, since Snakemake would group what is left differently, and
    deletes a job's outputs as it submits it.
    """
    cluster, warnings = check_request(site, settings, is_dry_run, jobs, uses_conda)
    if is_dry_run:
        warnings += abandoned_job_warnings()
    for line in warning_lines(warnings):
        tell(line)
    if not is_dry_run:
        open_submissions(site, cluster, tell)
