"""What a worker runs for the diagnosis."""

from pathlib import Path

import torch

from delemera.core.files import Record, read_record
from delemera.diagnosis.controls import CONTROLS
from delemera.diagnosis.held_out import errors_for_comparison, example_chips, score_test_ground
from delemera.diagnosis.simple_baselines import SimpleBaselines
from delemera.model.folder import load_model
from delemera.network.tiramisu.layers import Tiramisu
from delemera.training.evaluate import train_task, variant_data
from delemera.training.trainer import DivergedError, Trained


def _measure(network: Tiramisu, task: Record) -> Record:
    data, most = variant_data(task["store"], task["normalization"]), task["most_chips"]
    if task["role"] == "paired":
        return {"errors": errors_for_comparison(network, data, most)}
    if task["role"] == "stock":
        return {"test": score_test_ground(network, data, most, None)}
    simple = SimpleBaselines(data.store, data.fitted)
    return {
        "test": score_test_ground(network, data, most, simple),
        "examples": example_chips(network, data),
    }


def run_trial(task: Record, seat: Record) -> Record:
    """`role` is `paired`, `champion`, `stock` or a control. A task with a `model` only scores."""
    control, report = CONTROLS.get(task["role"]), {}
    if "model" in task:
        torch.set_num_threads(seat["threads"])
        network = load_model(task["model"]).network
        if torch.cuda.is_available():
            network.cuda((seat["first_gpu"] + seat["rank"]) % torch.cuda.device_count())
    else:
        data = control and control(Path(task["store"]), read_record(Path(task["normalization"])))
        trained = train_task(task, seat, data)
        if not isinstance(trained, Trained):
            return trained
        network, report = trained.network, trained.report
    try:
        measured = {} if control or seat["rank"] > 0 else _measure(network, task)
    except DivergedError as error:
        return {"status": "diverged", "error": str(error)}
    return {"status": "ok", **report, **measured}
