"""Submit, status and cancel for Snakemake's cluster-generic executor, for every profile.

The commands in profiles/bin call this. The Snakefile passes the site and the config's `cluster`
section in the environment.
"""

import json
import os
import re
import shlex
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from types import ModuleType

from delemera.batch import lsf, slurm
from delemera.batch.admission import fewest_nodes, longest_minutes
from delemera.batch.commands import FAILED, SUCCESS, run
from delemera.batch.machines import SITES, Request, Site
from delemera.core.files import Record
from delemera.core.job import logged

# Relative to the working folder, so that no user's path has to survive in a batch directive.
JOBS_FOLDER = Path(".snakemake/cluster")
SETTINGS_VARIABLE = "DELEMERA_CLUSTER"
_SEARCH_RULE, _TRIALS_RULE = "run_search", "run_trials"


def scheduler_of(site: Site) -> ModuleType:
    return lsf if site.scheduler == "lsf" else slurm


def request_for(site: Site, cluster: Record, properties: Record) -> Request:
    search = Request.for_search(site, cluster)
    if properties.get("rule") == _SEARCH_RULE:
        return search
    if properties.get("rule") == _TRIALS_RULE:
        return fewest_nodes(site, search, int(properties["resources"]["trainings"]))
    # Summit's debug queue takes one job at a time, and data jobs come many at once.
    queue = site.default_queue if search.queue == "debug" and site.queues else search.queue
    data = Request(search.project, queue, nodes=1, minutes=int(properties["resources"]["runtime"]))
    # A rule's run time is a generous guess, so cutting it to the limit is better than refusing.
    return replace(data, minutes=int(min(data.minutes, longest_minutes(site, data))))


def batch_script(site_name: str, request: Request, name: str, jobscript: str) -> str:
    site = SITES[site_name]
    scheduler = scheduler_of(site)
    lines = ["#!/bin/bash", *scheduler.directives(site, request, name, str(JOBS_FOLDER / name))]
    lines += ["unset TMPDIR", f"cd {shlex.quote(str(Path.cwd()))} || exit 1"]
    lines += [f'export {key}="{value}"' for key, value in site.environment.items()]
    command = ["bash", jobscript]
    if request.is_search:
        # No warning is promised before the wall-time limit, so the driver is told when it falls.
        lines.append(f"export DELEMERA_DEADLINE=$(($(date +%s) + {60 * request.minutes}))")
        lines.append(f"export DELEMERA_ALLOCATION={site_name} DELEMERA_NODES={request.nodes}")
    else:
        command = scheduler.data_launcher(site) + command
    # The mark answers for a job that the scheduler has since forgotten.
    mark = f'{JOBS_FOLDER}/"${{{scheduler.JOB_VARIABLE}}}".succeeded'
    return "\n".join([*lines, f"{shlex.join(command)} || exit", f"touch {mark}", ""])


def submit(site_name: str, cluster: Record, jobscript: Path) -> str:
    found = re.search(r"^# properties = (.*)$", jobscript.read_text(), re.MULTILINE)
    assert found, "Snakemake writes this line into every job script"
    properties, site = json.loads(found[1]), SITES[site_name]
    name = f"delemera-{properties.get('rule') or properties['groupid']}"
    request = request_for(site, cluster, properties)
    JOBS_FOLDER.mkdir(parents=True, exist_ok=True)
    handle, path = tempfile.mkstemp(".sh", f"{name}-", JOBS_FOLDER)
    with os.fdopen(handle, "w") as script:
        script.write(batch_script(site_name, request, name, str(jobscript.absolute())))
    Path(path).chmod(0o700)
    job: str = scheduler_of(site).submit(Path(path))
    return job


def status(site: Site, job: str) -> str:
    known: str | None = scheduler_of(site).status(job)
    return known or (SUCCESS if (JOBS_FOLDER / f"{job}.succeeded").exists() else FAILED)


def main(action: str, *arguments: str) -> None:
    settings = json.loads(os.environ[SETTINGS_VARIABLE])
    site = SITES[settings["site"]]
    if action == "submit":
        print(submit(settings["site"], settings, Path(arguments[-1])))
    elif action == "status":
        print(status(site, arguments[0]))
    elif arguments:
        run(scheduler_of(site).CANCEL, *arguments)


if __name__ == "__main__":
    with logged(None):
        main(*sys.argv[1:])
