"""Tasks for the trainer, and misbehaving ones for the workers."""

import hashlib
import os
import signal
import time
from pathlib import Path

SEAT = {"rank": 0, "ranks": 1, "threads": 1, "first_gpu": 0, "meeting_file": ""}
GENOME = {
    "encoder": [[1]], "bottleneck": [1], "decoder": [[1]], "growth": 6, "first_filters": 8,
    "first_kernel": 3, "kernel": 3, "dropout": 0.0, "optimizer": "adamw", "learning_rate": 0.02,
    "schedule": "one_cycle", "momentum": 0.9, "weight_decay": 1e-5, "batch_size": 16, "loss": "l1",
}  # fmt: skip


def task(project, genes=None, variant="global", **budget):
    usual = {"crop": 16, "epochs": 2, "steps_per_epoch": 30, "max_gflops": None, "patience": 2}
    return {
        "store": str(project.layout.chips()),
        "normalization": str(project.layout.normalization(variant)),
        "genome": GENOME | (genes or {}),
        "budget": usual | {"validation_chips": None, "frozen_share": 0} | budget,
        "seed": 0,
    }


def train_and_keep_weights(task, seat):
    """Each rank leaves a digest of its own weights and buffers."""
    from delemera.training.evaluate import train_task

    trained = train_task(task, seat)
    content = b"".join(value.numpy().tobytes() for value in trained.network.state_dict().values())
    Path(task["folder"], str(seat["rank"])).write_text(hashlib.sha256(content).hexdigest())
    return {"status": "ok", **trained.report}


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return found


def act(task, seat):
    """Does what the task says, on the rank that it names."""
    action = task.get("action") if seat["rank"] == task.get("rank", 0) else None
    if "mark" in task:
        with Path(task["mark"]).open("a") as marks:
            marks.write(f"{os.getpid()}\n")
    if action == "hang":
        time.sleep(600)
    elif action == "wait":
        wait_for(Path(task["gate"]).exists)
    elif action == "raise":
        raise KeyError("the first real error")
    elif action == "sick" and os.getppid() == task["node"]:
        raise OSError("this node is sick")
    elif action == "exit":
        os._exit(3)
    elif action == "kill" or (
        action == "kill once" and len(Path(task["mark"]).read_text().split()) == 1
    ):
        os.kill(os.getpid(), signal.SIGKILL)
    elif action == "allocate":
        bytearray(10**15)
    return {"status": "ok", "fitness": 1.0, "pid": os.getpid(), "node": os.getppid()}
