"""What a worker runs for the diagnosis."""

from dataclasses import replace
from pathlib import Path

from delemera.diagnosis.controls import CONTROLS
from delemera.diagnosis.held_out import errors_for_comparison, example_chips, score_test_ground
from delemera.diagnosis.plan import Trial, TrialOrder
from delemera.diagnosis.records import TrialOutcome
from delemera.diagnosis.simple_baselines import SimpleBaselines
from delemera.execution.tasks import Failure, Resources
from delemera.model.folder import load_model
from delemera.model.predictor import Predictor
from delemera.training.data import VariantData
from delemera.training.evaluate import data_source, join_ranks, run_training, variant_data
from delemera.training.tasks import Training
from delemera.training.trainer import DivergedError


def _measure(predictor: Predictor, data: VariantData, trial: Trial) -> TrialOutcome:
    most = trial.most_chips
    if trial.role == "paired":
        return TrialOutcome("ok", errors=errors_for_comparison(predictor, data, most))
    if trial.role == "stock":
        return TrialOutcome("ok", test=score_test_ground(predictor, data, most, None))
    test = score_test_ground(predictor, data, most, SimpleBaselines(data.store, data.fitted))
    return TrialOutcome("ok", test=test, examples=example_chips(predictor, data))


def _saved_champion(order: TrialOrder, model: str, resources: Resources) -> Predictor:
    predictor = load_model(Path(order.data.store).parent / model, trust_code=True).predictor
    predictor.family.place(predictor.network, join_ranks(resources).device)
    return predictor


def run_trial(order: TrialOrder, resources: Resources) -> TrialOutcome | Failure:
    trial, report = order.trial, None
    if control := CONTROLS.get(trial.role):
        data = control(data_source(order.data, resources.node_disk))
    else:
        data = variant_data(order.data, resources.node_disk)
    if trial.model:
        predictor = _saved_champion(order, trial.model, resources)
    else:
        training = Training(order.data, trial.genome, trial.budget, trial.seed)
        if isinstance(trained := run_training(training, resources, data), Failure):
            return trained
        predictor, report = trained.predictor, trained.report
    try:
        is_measured = not control and resources.rank == 0
        outcome = _measure(predictor, data, trial) if is_measured else TrialOutcome("ok")
    except DivergedError as error:
        return Failure("diverged", str(error))
    return replace(outcome, validation=report.validation, steps=report.steps) if report else outcome
