"""Submit, status and cancel for Snakemake's cluster-generic executor, for every profile.

The commands in profiles/bin call this. The Snakefile passes a `Submitter` in the environment.
"""

import json
import os
import re
import shlex
import signal
import sys
import tempfile
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Self

from delemera.cluster import lsf, slurm
from delemera.cluster.admission import fewest_nodes, longest_minutes, with_partitions
from delemera.cluster.commands import FAILED, RUNNING, SUCCESS, run
from delemera.cluster.ledger import JOBS_FOLDER, enter_job, strike_job
from delemera.cluster.machines import SITES, Request, Site
from delemera.config.cluster import ClusterSettings
from delemera.core.files import Record
from delemera.core.job import logged

_SETTINGS_VARIABLE = "DELEMERA_CLUSTER"
_PREFLIGHT_MINUTES = 15
_LOG_TAIL_BYTES = 2**16


@dataclass(frozen=True)
class Submitter:
    """One run of the workflow, as the commands that it starts need to know it."""

    site: str
    cluster: ClusterSettings
    ledger: str

    def export(self) -> None:
        os.environ[_SETTINGS_VARIABLE] = json.dumps(asdict(self))

    @classmethod
    def exported(cls) -> Self:
        fields = json.loads(os.environ[_SETTINGS_VARIABLE])
        return cls(fields["site"], ClusterSettings(**fields["cluster"]), fields["ledger"])


def scheduler_of(site: Site) -> ModuleType:
    return lsf if site.scheduler == "lsf" else slurm


def request_for(site: Site, cluster: ClusterSettings, properties: Record) -> Request:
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
    site = SITES[site_name]
    scheduler = scheduler_of(site)
    lines = ["#!/bin/bash", *scheduler.directives(site, request, name, str(JOBS_FOLDER / name))]
    command = ["bash", jobscript]
    if request.is_search:
        # No warning is promised before the wall-time limit, so the driver is told when it falls.
        lines.append(f"export DELEMERA_DEADLINE=$(($(date +%s) + {60 * request.minutes}))")
        lines.append(f"export DELEMERA_ALLOCATION={site_name} DELEMERA_NODES={request.nodes}")
        lines.append(f"export DELEMERA_GPUS={request.gpus_per_node}")
    else:
        command = scheduler.data_launcher(site) + command
    lines += [f'export {key}="{value}"' for key, value in site.environment.items()]
    for line in request.setup:
        complaint = shlex.quote(f"\nError: this line of `cluster.setup` failed: {line}\n")
        lines.append(f"eval {shlex.quote(line)} || {{ echo {complaint}; exit 1; }}")
    lines += ["unset TMPDIR", f"cd {shlex.quote(str(Path.cwd()))} || exit 1"]
    # The mark answers for a job that the scheduler has since forgotten.
    mark = f'{JOBS_FOLDER}/"${{{scheduler.JOB_VARIABLE}}}".succeeded'
    return "\n".join([*lines, f"{shlex.join(command)} || exit", f"touch {mark}", ""])


def submit(site_name: str, cluster: ClusterSettings, jobscript: Path) -> str:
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
    job: str = scheduler_of(site).submit(Path(path), request)
    return job


def success_mark(job: str) -> Path:
    return JOBS_FOLDER / f"{job}.succeeded"


def status(site: Site, job: str) -> str:
    known: str | None = scheduler_of(site).status(job)
    return known or (SUCCESS if success_mark(job).exists() else FAILED)


def cancel(site: Site, jobs: list[str]) -> list[str]:
    """Returns those that may still run. The command also fails for a job that has just ended."""
    if not jobs or run(scheduler_of(site).CANCEL, *jobs).returncode == 0:
        return []
    return [job for job in jobs if status(site, job) == RUNNING]


def failure_note(job: str) -> str:
    """Where a failed job's log is, and the last message for the user in it."""
    log = next(JOBS_FOLDER.glob(f"*.{job}.log"), None)
    if log is None:
        return f"Batch job {job} ended before it started."
    with log.open("rb") as stream:
        stream.seek(max(0, log.stat().st_size - _LOG_TAIL_BYTES))
        tail = stream.read().decode(errors="replace")
    messages = re.findall(r"^Error: .*(?:\n.+)*", tail, re.MULTILINE)
    return "\n".join([f"Batch job {job} failed. Its log is {log}.", *messages[-1:]])


def follow(site: Site, ledger: Path, job: str) -> str:
    """The job's status. One that has ended leaves the ledger, and a failed one is explained."""
    state = status(site, job)
    if state != RUNNING:
        strike_job(ledger, job)
    if state == FAILED:
        print(f"\n{failure_note(job)}\n", file=sys.stderr)
    return state


def main(action: str, *arguments: str) -> None:
    submitter = Submitter.exported()
    site = SITES[submitter.site]
    ledger = Path(submitter.ledger)
    if action == "submit":
        job = submit(submitter.site, submitter.cluster, Path(arguments[-1]))
        enter_job(ledger, job)
        success_mark(job).unlink(missing_ok=True)  # Schedulers use their numbers again.
        print(job)
    elif action == "status":
        print(follow(site, ledger, arguments[0]))
    else:
        cancel(site, list(arguments))


if __name__ == "__main__":
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Snakemake may have been killed meanwhile.
    with logged(None):
        main(*sys.argv[1:])
