"""Train the champion longer, score it once on test ground beside the baselines, and save it."""

from collections import defaultdict
from pathlib import Path

from delemera.core.files import Record
from delemera.model.folder import Model, save_model
from delemera.network.tiramisu.layers import Tiramisu
from delemera.training.altitudes import training_altitudes
from delemera.training.baselines import baseline_predictions
from delemera.training.calibration import calibrate
from delemera.training.data import VariantData
from delemera.training.evaluate import train_task, variant_data
from delemera.training.heredity import load_network
from delemera.training.scores import Scores
from delemera.training.trainer import Trained, predict


def score_on_test_ground(network: Tiramisu, data: VariantData) -> Record:
    fitted = data.fitted
    scores: dict[str, Scores] = defaultdict(lambda: Scores(fitted))
    for batch in data.batches("test"):
        predictions = baseline_predictions(batch.heights, fitted["baselines"])
        predictions["test"] = predict(network, batch.inputs, fitted)
        for name, values in predictions.items():
            scores[name].add(values, batch.targets)
    records = {name: score.record() for name, score in scores.items()}
    return {"test": records.pop("test"), "baselines": records}


def finish_champion(task: Record, seat: Record) -> Record:
    trained = train_task(task | {"genome": task.get("continued_genome", task["genome"])}, seat)
    if isinstance(trained, Trained):
        is_ruined = trained.report["validation"]["skill"] < task["fitness"]
    else:
        is_ruined = trained["status"] == "diverged"
    data = variant_data(task["store"], task["normalization"])
    if is_ruined and (as_born := load_network(task.get("parent"), data)):
        trained = Trained(as_born, task["birth_report"])
    elif is_ruined:
        # A rate that suits a short training can ruin a long one. The short one is repeatable.
        trained = train_task(task | {"budget": task["birth_budget"]}, seat)
    if not isinstance(trained, Trained):
        return trained
    if seat["rank"] > 0:
        return {"status": "ok"}
    bound, altitudes = calibrate(trained.network, data), training_altitudes(data)
    model = Model(trained.network, task["genome"], data.fitted, bound, altitudes)
    save_model(Path(task["model"]), model)
    return {
        "status": "ok",
        "training": trained.report,
        **score_on_test_ground(trained.network, data),
    }
