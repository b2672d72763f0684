"""Submit, follow and cancel batch jobs, for Snakemake's cluster-generic executor.

The commands in profiles/bin run this module, and find the run's settings in the environment.

Each run keeps a ledger, so that no job is lost or doubled: a folder with a file for each job in the
queue, and a lock that the run holds while it lives.
"""

import atexit
import fcntl
import json
import os
import re
import shlex
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from types import ModuleType
from typing import TextIO

from delemera.cluster import lsf, slurm
from delemera.cluster.admission import fewest_nodes, longest_minutes, with_partitions
from delemera.cluster.commands import FAILED, RUNNING, SUCCESS, run
from delemera.cluster.machines import SITES, Request, Site
from delemera.config.cluster import ClusterSettings
from delemera.core.files import Record
from delemera.core.job import logged
from delemera.core.text import listed, name_some
from delemera.core.warnings import warn
from delemera.locations import WORKFLOW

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
    """List dead runs' ledgers. Call it before `open_ledger`: testing our own lock releases it."""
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


_SETTINGS_VARIABLE = "DELEMERA_CLUSTER"
_PREFLIGHT_MINUTES = 15
_POLL_SECONDS = 10


def scheduler_of(site: Site) -> ModuleType:
    """Give the module that speaks to the site's batch scheduler."""
    return lsf if site.scheduler == "lsf" else slurm


def request_for(site: Site, cluster: ClusterSettings, properties: Record) -> Request:
    """Size the batch job for a Snakemake job, from the `properties` in its job script."""
    search = Request.for_search(site, cluster)
    rule = properties.get("rule")
    if rule in ("run_search", "run_folds", "rate_dsms", "fuse_dsms", "rate_and_fuse"):
        return search
    if rule == "preflight":
        return replace(search, minutes=min(search.minutes, _PREFLIGHT_MINUTES))
    site = with_partitions(site)
    resources = properties["resources"]
    if "trainings" in resources:
        return fewest_nodes(site, search, int(resources["trainings"]))
    data = Request.for_data(site, cluster, int(resources["runtime"]))
    # A rule's run time is a generous guess, so cutting it to the limit is better than refusing.
    return replace(data, minutes=int(min(data.minutes, longest_minutes(site, data))))


def batch_script(site_name: str, request: Request, name: str, jobscript: str) -> str:
    """Compose the batch script that runs Snakemake's `jobscript`."""
    site = SITES[site_name]
    scheduler = scheduler_of(site)
    lines = ["#!/bin/bash", *scheduler.directives(site, request, name, str(JOBS_FOLDER / name))]
    command = ["bash", jobscript]
    if request.is_search:
        # No warning is promised before the wall-time limit, so the driver is told when it falls.
        lines.append(f"export DELEMERA_DEADLINE=$(($(date +%s) + {60 * request.minutes}))")
        lines.append(f"export DELEMERA_ALLOCATION={site_name} DELEMERA_NODES={request.nodes}")
        lines.append(f"export DELEMERA_GPUS={request.gpus_per_node}")
    elif site.has_launch_nodes:
        # The batch script runs on a shared launch node, so even serial work goes through jsrun.
        command = ["jsrun", "-n1", "-r1", "-a1", f"-c{site.cores}", "-g0", "-b", "rs", *command]
    lines += [f'export {key}="{value}"' for key, value in site.environment.items()]
    for line in request.setup:
        complaint = shlex.quote(f"\nError: this line of `cluster.setup` failed: {line}\n")
        lines.append(f"eval {shlex.quote(line)} || {{ echo {complaint}; exit 1; }}")
    lines += ["unset TMPDIR", f"cd {shlex.quote(str(Path.cwd()))} || exit 1"]
    # The mark answers for a job that the scheduler has since forgotten.
    mark = f'{JOBS_FOLDER}/"${{{scheduler.JOB_VARIABLE}}}".succeeded'
    return "\n".join([*lines, f"{shlex.join(command)} || exit", f"touch {mark}", ""])


def submit(site_name: str, cluster: ClusterSettings, jobscript: Path) -> str:
    """Submit a Snakemake job script as a batch job, and return the job's id."""
    match = re.search(r"^# properties = (.*)$", jobscript.read_text(), re.MULTILINE)
    assert match, "Snakemake writes this line into every job script"
    properties = json.loads(match[1])
    site = SITES[site_name]
    name = f"delemera-{properties.get('rule') or properties['groupid']}"
    request = request_for(site, cluster, properties)
    JOBS_FOLDER.mkdir(parents=True, exist_ok=True)
    handle, path = tempfile.mkstemp(".sh", f"{name}-", JOBS_FOLDER)
    with os.fdopen(handle, "w") as script:
        script.write(batch_script(site_name, request, name, str(jobscript.absolute())))
    Path(path).chmod(0o700)
    return scheduler_of(site).submit(Path(path), request)


def _success_mark(job: str) -> Path:
    return JOBS_FOLDER / f"{job}.succeeded"


def status(site: Site, job: str) -> str:
    """Give a job's state, even after the scheduler has forgotten the job."""
    return scheduler_of(site).status(job) or (SUCCESS if _success_mark(job).exists() else FAILED)


def cancel(site: Site, jobs: list[str]) -> list[str]:
    """Cancel the jobs, and return those that may still run.

    The scheduler's command also fails for a job that has just ended.
    """
    if not jobs or run(scheduler_of(site).CANCEL, *jobs).returncode == 0:
        return []
    return [job for job in jobs if status(site, job) == RUNNING]


def failure_note(job: str) -> str:
    """Say where a failed job's log is, and quote the last error message in it."""
    log = next(JOBS_FOLDER.glob(f"*.{job}.log"), None)
    if log is None:
        return f"Batch job {job} ended before it started."
    with log.open("rb") as stream:
        stream.seek(max(0, log.stat().st_size - 2**16))  # A search's log can be very long.
        tail = stream.read().decode(errors="replace")
    messages = re.findall(r"^Error: .*(?:\n.+)*", tail, re.MULTILINE)
    return "\n".join([f"Batch job {job} failed. Its log is {log}.", *messages[-1:]])


def follow(site: Site, ledger: Path, job: str) -> str:
    """Give a job's state. Strike it from the ledger if it has ended, and explain a failure."""
    state = status(site, job)
    if state != RUNNING:
        strike_job(ledger, job)
    if state == FAILED:
        print(f"\n{failure_note(job)}\n", file=sys.stderr)
    return state


def _cancel_leftovers(site: Site, ledger: Path) -> None:
    """Snakemake cancels no job whose status it is checking when it is interrupted."""
    left = cancel(site, jobs_in(ledger))
    if left:
        warn(
            f"the batch jobs {name_some(left)} could not be cancelled. The next run with this "
            "profile takes them over."
        )
    else:
        shutil.rmtree(ledger, ignore_errors=True)


def _await_jobs(site: Site, ledger: Path, tell: Callable[[str], None]) -> None:
    announced = 0
    while jobs := [job for job in jobs_in(ledger) if follow(site, ledger, job) == RUNNING]:
        if len(jobs) != announced:
            announced = len(jobs)
            tell(
                f"Reattached: waiting for an earlier run's batch jobs {', '.join(listed(jobs))}. "
                "Ctrl-C cancels them."
            )
        time.sleep(_POLL_SECONDS)


def open_submissions(site_name: str, cluster: ClusterSettings, tell: Callable[[str], None]) -> None:
    """Prepare the commands in profiles/bin for this run, and wait for any killed run's jobs."""
    abandoned = abandoned_ledgers()
    ledger, lock = open_ledger()
    atexit.register(lock.close)
    atexit.register(_cancel_leftovers, SITES[site_name], ledger)
    os.environ[_SETTINGS_VARIABLE] = json.dumps([site_name, asdict(cluster), str(ledger)])
    os.environ["DELEMERA_PYTHON"] = sys.executable
    os.environ["PATH"] = os.pathsep.join([str(WORKFLOW / "profiles/bin"), os.environ["PATH"]])
    for earlier in abandoned:
        for job in jobs_in(earlier):
            enter_job(ledger, job)
        shutil.rmtree(earlier, ignore_errors=True)
    _await_jobs(SITES[site_name], ledger, tell)


def main(action: str, *arguments: str) -> None:
    """Answer one `submit`, `status` or `cancel` of Snakemake's."""
    site_name, cluster, ledger = json.loads(os.environ[_SETTINGS_VARIABLE])
    if action == "submit":
        job = submit(site_name, ClusterSettings(**cluster), Path(arguments[-1]))
        enter_job(Path(ledger), job)
        _success_mark(job).unlink(missing_ok=True)  # Schedulers use their numbers again.
        print(job)
    elif action == "status":
        print(follow(SITES[site_name], Path(ledger), arguments[0]))
    else:
        cancel(SITES[site_name], list(arguments))


if __name__ == "__main__":
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Snakemake may have been killed meanwhile.
    with logged(None):
        main(*sys.argv[1:])
