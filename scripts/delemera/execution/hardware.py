"""What this process may use."""

import os
import socket
import subprocess
import sys
from functools import cache
from pathlib import Path

_GPU_DEVICES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")


def node_name() -> str:
    return os.environ.get("SLURMD_NODENAME") or socket.gethostname()


def count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def count_gpus() -> int:
    """Asks torch in another process, because a GPU may admit only one."""
    if not any(Path(device).exists() for device in _GPU_DEVICES):
        return 0
    question = "import torch; print(torch.cuda.device_count())"
    answer = subprocess.run([sys.executable, "-c", question], capture_output=True, check=True)
    return int(answer.stdout.split()[-1])
