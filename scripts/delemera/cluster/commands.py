"""Running a batch scheduler's commands."""

import os
import subprocess
from collections.abc import Collection

from delemera.core.errors import DelemeraError

RUNNING = "running"
SUCCESS = "success"
FAILED = "failed"


def run(
    *command: str, seconds: float = 120, without: Collection[str] = ()
) -> subprocess.CompletedProcess[str]:
    """Run a scheduler's command, hiding from it the environment variables in `without`."""
    # A set TMPDIR breaks bsub, and Snakemake sets it. A process that is marked as this run's
    # would be ended by the next run, and batch jobs are there to outlive it.
    hidden = {"TMPDIR", "DELEMERA_RUN", *without}
    environment = {key: value for key, value in os.environ.items() if key not in hidden}
    try:
        return subprocess.run(
            command,
            env=environment,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=seconds,
            stdin=subprocess.DEVNULL,
        )
    except FileNotFoundError as error:
        raise DelemeraError(
            f"`{command[0]}` is not on the PATH. Run this on the cluster's login node, or "
            "choose another profile."
        ) from error
    except subprocess.TimeoutExpired:
        return subprocess.CompletedProcess(command, 124, "", f"no answer in {seconds:.0f} s")


def refusal(answer: subprocess.CompletedProcess[str]) -> DelemeraError:
    """Turn a failed submission's output into an error for the user."""
    reply = (answer.stdout + answer.stderr).strip()
    return DelemeraError(f"{answer.args[0]} did not take the job: {reply}")
