"""What this process may use."""

import errno
import itertools
import os
import resource
import shutil
import socket
import subprocess
import sys
from functools import cache
from pathlib import Path

from delemera.core.errors import DelemeraError
from delemera.core.records import digest

_GPU_DEVICES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")
_VISIBLE_GPUS = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
_OWN_FILES = 64
_FILES_A_WORKER = 3


def count_cores() -> int:
    """Count the cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def has_gpu_driver() -> bool:
    """Tell whether this machine has a GPU's driver, without importing torch."""
    return any(Path(device).exists() for device in _GPU_DEVICES)


def gpus_of_job() -> str | None:
    """Give the variable by which a batch scheduler granted this process GPUs, with its value."""
    if "SLURM_JOB_ID" not in os.environ and "LSB_JOBID" not in os.environ:
        return None
    name = next((name for name in _VISIBLE_GPUS if name in os.environ), None)
    if name is None or os.environ[name] in ("", "-1", "NoDevFiles"):
        return None
    return f"{name}={os.environ[name]}"


def take_turn(group: str, claim: socket.socket) -> int:
    """Claim a number among this machine's workers of `group` that see the same GPUs.

    Those divide the GPUs. One whose launcher chose its GPUs, or their order, is always 0. The
    number is held as the name of an unconnected socket, which the system frees with its holder.
    """
    view = digest([group, *map(os.environ.get, _VISIBLE_GPUS)])[:16]
    for turn in itertools.count():
        try:
            claim.bind(f"\0delemera-{view}-{turn}")
            break
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                break  # Only Linux has such names, and only Linux has the GPUs.
    return turn


def allow_connections(workers: int) -> None:
    """Raise the limit on open files, which is often 1,024. The launcher inherits it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = _OWN_FILES + _FILES_A_WORKER * workers
    if hard != resource.RLIM_INFINITY and hard < needed:
        raise DelemeraError(
            f"{workers} workers need {needed} open files, and this node allows {hard} "
            "(`ulimit -Hn`). Lower `cluster.nodes`, or set `cluster.worker_per: node`."
        )
    # A local worker also takes pipes and a nanny.
    wanted = 8 * needed if hard == resource.RLIM_INFINITY else min(8 * needed, hard)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


@cache
def count_gpus() -> int:
    """Count the GPUs by asking torch in another process, because a GPU may admit only one."""
    if not has_gpu_driver():
        return 0
    question = "import torch; print(torch.cuda.device_count())"
    answer = subprocess.run([sys.executable, "-c", question], capture_output=True, check=True)
    return int(answer.stdout.split()[-1])


def gpus_are_shareable() -> bool:
    """Tell whether the GPUs admit several processes each. Summit's do not."""
    if not shutil.which("nvidia-smi"):
        return False
    query = ["nvidia-smi", "--query-gpu=compute_mode", "--format=csv,noheader"]
    modes = subprocess.run(query, capture_output=True, text=True).stdout
    return set(modes.split()) == {"Default"}
