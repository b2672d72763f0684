"""Tasks for the trainer, and misbehaving ones for the workers."""

import hashlib
import os
import signal
import time
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from unittest import mock

from delemera.cluster.tasks import Resources
from delemera.config.search import Budget
from delemera.training.tasks import (
    ChampionSaving,
    ChampionScoring,
    DataFiles,
    SavedNetwork,
    Training,
)

RESOURCES = Resources()
GENOME = {
    "encoder": [[1]], "bottleneck": [1], "decoder": [[1]], "growth": 6, "first_filters": 8,
    "first_kernel": 3, "kernel": 3, "dropout": 0.0, "optimizer": "adamw", "learning_rate": 0.02,
    "schedule": "one_cycle", "momentum": 0.9, "weight_decay": 1e-5, "batch_size": 16, "loss": "l1",
}  # fmt: skip


def data_files(project, variant="global"):
    return DataFiles(str(project.layout.chips()), str(project.layout.normalization(variant)))


def task(project, genes=None, variant="global", **budget):
    usual = {"epochs": 2, "steps_per_epoch": 30, "max_gflops": None, "validation_chips": None}
    budget = Budget(**usual | {"frozen_share": 0} | budget)
    return Training(data_files(project, variant), GENOME | (genes or {}), budget, seed=0)


def saved_model(training, model):
    """Trains it, saves it as a champion in the folder `model`, and returns its test scores."""
    from delemera.training.birth import evaluate
    from delemera.training.champion import save_champion, score_champion

    network = SavedNetwork(training.genome, f"{model}.weights")
    evaluate(replace(training, leave=network.weights), RESOURCES)
    save_champion(ChampionSaving(training.data, network, str(model)), RESOURCES)
    return score_champion(ChampionScoring(training.data, network), RESOURCES).by_block.record()


def train_and_keep_weights(order, resources):
    """Each rank leaves a digest of its own weights and buffers."""
    from delemera.training.birth import run_training

    training, folder = order
    trained = run_training(training, resources)
    values = trained.predictor.network.state_dict().values()
    content = b"".join(value.numpy().tobytes() for value in values)
    Path(folder, str(resources.rank)).write_text(hashlib.sha256(content).hexdigest())
    return trained.report


def weights_after(order, resources):
    from delemera.training.birth import run_training

    network = run_training(order, resources).predictor.network
    return {name: value.numpy() for name, value in network.state_dict().items()}


def try_worker_with_a_sick_rank(order, resources):
    from delemera.search.preflight_tasks import try_worker

    sick = mock.patch("delemera.training.birth.train", side_effect=OSError("rank 1 is sick"))
    with sick if resources.rank == 1 else nullcontext():
        return try_worker(order, resources)


def train_in_memory_for(order, resources):
    """Only so many crops fit in a pass that has gradients."""
    from delemera.training.birth import evaluate
    from delemera.training.stepper import Stepper

    training, crops = order
    loss = Stepper._loss

    def overflowing(stepper, inputs, targets):
        if len(inputs) > crops:
            raise RuntimeError("CUDA out of memory")
        return loss(stepper, inputs, targets)

    with mock.patch.object(Stepper, "_loss", overflowing):
        return evaluate(training, resources)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return found


def act(task, resources):
    """Does what the task says, on the rank that it names."""
    action = task.get("action") if resources.rank == task.get("rank", 0) else None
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
    return {"pid": os.getpid(), "node": os.getppid(), "first_gpu": resources.first_gpu}
