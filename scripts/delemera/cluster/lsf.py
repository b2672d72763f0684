"""LSF as Summit runs it: whole nodes, reached from a launch node through jsrun."""

import re
import shlex
import sys
from pathlib import Path

from delemera.cluster.commands import FAILED, RUNNING, SUCCESS, refusal, run
from delemera.cluster.machines import Request, Site

CANCEL = "bkill"
JOB_VARIABLE = "LSB_JOBID"
# The options that a setting decides, and that setting.
OWN_OPTIONS = {"-P": "project", "-q": "queue", "-nnodes": "nodes", "-W": "walltime"}
_FLAGS = "-alloc_flags"


def directives(site: Site, request: Request, name: str, log: str) -> list[str]:
    """Give the `#BSUB` lines for a request. `log` is the log's path, less its job id and suffix."""
    # Summit rejects -n, -R and -M. GPUs are asked of jsrun.
    options = [
        f"-P {request.project}",
        f"-q {shlex.quote((request.queue or '').replace(',', ' '))}",
        f"-nnodes {request.nodes}",
        f"-W {request.minutes // 60}:{request.minutes % 60:02d}",
        f"-J {name}",
        f"-o {log}.%J.log",
    ]
    given = list(request.options)
    if request.is_search and site.node_disk_option:
        given.append(site.node_disk_option)
    options += [option for option in given if not option.startswith(_FLAGS)]
    # bsub takes only one of these.
    flags = [
        flag
        for option in given
        if option.startswith(_FLAGS)
        for flag in re.findall(r"[\w:]+", option.removeprefix(_FLAGS))
    ]
    if flags:
        options.append(f'{_FLAGS} "{" ".join(dict.fromkeys(flags))}"')
    return [f"#BSUB {option}" for option in options]


def submit(script: Path, request: Request) -> str:
    """Submit a batch script, and return the job's id."""
    answer = run("bsub", str(script))
    match = re.search(r"Job <(\d+)> is submitted", answer.stdout)
    if match:
        return match[1]
    raise refusal(answer)


def status(job: str) -> str | None:
    """Give a job's state, or None if LSF no longer knows the job."""
    answer = run("bjobs", "-noheader", "-o", "stat", job)
    state = answer.stdout.split()
    # LSF leaves a job so when it cannot launch it. It has done no work, and would wait for ever.
    if state[-1:] == ["PSUSP"] and run(CANCEL, job).returncode == 0:
        print(
            f"\nLSF held batch job {job} before it began (PSUSP), so it was cancelled. "
            f"`bhist -l {job}` says why.",
            file=sys.stderr,
        )
        return FAILED
    if state:
        return {"DONE": SUCCESS, "EXIT": FAILED, "ZOMBI": FAILED}.get(state[-1], RUNNING)
    if "is not found" not in answer.stderr:
        return RUNNING  # LSF did not answer. That says nothing about the job.
    # bhist wraps its lines anywhere, even inside a word.
    history = re.sub(r"\s", "", run("bhist", "-l", job).stdout)
    endings = re.findall(r"Donesuccessfully|Exitedwithexitcode|Exitedbysignal", history)
    return None if not endings else SUCCESS if endings[-1] == "Donesuccessfully" else FAILED
