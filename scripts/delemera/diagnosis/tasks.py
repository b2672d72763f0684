"""What a worker runs for the diagnosis."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from delemera.core.user_code import UserCodeError
from delemera.dataset.folds import TravelFolds, travel_folds
from delemera.dataset.normalize import fit
from delemera.dataset.splits import Split
from delemera.dataset.store import ChipStore
from delemera.dataset.variant_code import VariantCode
from delemera.diagnosis.controls import CONTROLS
from delemera.diagnosis.held_out import errors_for_comparison
from delemera.diagnosis.jobs import (
    FindSharedGround,
    FindTravelFolds,
    FitChain,
    FittedChain,
    Inspect,
    Order,
    Trial,
)
from delemera.diagnosis.leaks import likeness_to_truth, shared_ground
from delemera.diagnosis.pictures import example_chips, step_pictures, suspect_chips
from delemera.diagnosis.records import Inspection, SharedGround, TrialOutcome
from delemera.diagnosis.reliability import reliability
from delemera.diagnosis.scoring import score_references, score_test_ground
from delemera.diagnosis.simple_baselines import SimpleBaselines
from delemera.diagnosis.site_errors import errors_by_site
from delemera.execution.tasks import Failure, Resources
from delemera.model.calibration import Bound
from delemera.model.folder import load_model
from delemera.model.predictor import Predictor
from delemera.training.data import VariantData
from delemera.training.evaluate import data_source, join_ranks, run_training, variant_data
from delemera.training.tasks import Training
from delemera.training.trainer import DivergedError

_HOME_CHIPS = 256


@dataclass(frozen=True, kw_only=True)
class _LessGround(Split):
    """Only a random `share` of the training blocks train."""

    share: float
    draw: int

    def of_chips(self, blocks: np.ndarray, scenes: np.ndarray, sites: np.ndarray) -> np.ndarray:
        splits = super().of_chips(blocks, scenes, sites)
        training = np.random.default_rng(self.draw).permutation(
            np.unique(blocks[splits == "train"])
        )
        unused = training[max(1, round(self.share * len(training))) :]
        return np.where((splits == "train") & np.isin(blocks, unused), "unused", splits)


def _data_for(order: Order[Trial], resources: Resources) -> VariantData:
    trial = order.job
    if control := CONTROLS.get(trial.role):
        return control(data_source(order.data, resources.node_disk))
    data = variant_data(order.data, resources.node_disk)
    if trial.share == 1:
        return data
    split = _LessGround(**vars(data.store.split), share=trial.share, draw=trial.seed)
    return VariantData(replace(data.source, fitted=replace(data.fitted, split=split)))


def _measure(
    predictor: Predictor, data: VariantData, trial: Trial, bound: Bound | None
) -> TrialOutcome:
    most = trial.most_chips
    if trial.role == "paired":
        return TrialOutcome("ok", errors=errors_for_comparison(predictor, data, most))
    if trial.role == "fold":
        away = errors_by_site(predictor, data, "test", most)
        at_home = errors_by_site(predictor, data, "validation", most or _HOME_CHIPS)
        return TrialOutcome("ok", away=away, at_home=at_home)
    if trial.role != "champion":
        return TrialOutcome("ok", test=score_test_ground(predictor, data, most, None)[0])
    simple = SimpleBaselines(data.store, data.fitted)
    test, breakdown = score_test_ground(predictor, data, most, simple)
    return TrialOutcome(
        "ok",
        test=test,
        examples=example_chips(predictor, data),
        references=score_references(predictor, data),
        breakdown=breakdown,
        reliability=reliability(predictor, data, bound),
        suspects=suspect_chips(predictor, data, most),
    )


def run_trial(order: Order[Trial], resources: Resources) -> TrialOutcome | Failure:
    trial, data, report = order.job, _data_for(order, resources), None
    bound = None
    if trial.model:
        folder = Path(order.data.store).parent / trial.model
        model = load_model(folder, trust_code=True)
        predictor, bound = model.predictor, model.description.bound
        predictor.family.place(predictor.network, join_ranks(resources).device)
    else:
        training = Training(order.data, trial.genome, trial.budget, trial.seed)
        if isinstance(trained := run_training(training, resources, data), Failure):
            # Divergence would repeat, so it is a result, which is kept.
            return (
                TrialOutcome("diverged", trained.error) if trained.status == "diverged" else trained
            )
        predictor, report = trained.predictor, trained.report
    try:
        is_measured = trial.role not in CONTROLS and resources.rank == 0
        outcome = _measure(predictor, data, trial, bound) if is_measured else TrialOutcome("ok")
    except DivergedError as error:
        return TrialOutcome("diverged", str(error))
    if report is None:
        return replace(outcome, steps=trial.budget.steps_per_epoch)
    return replace(outcome, validation=report.validation, steps=report.steps)


def fit_chain(order: Order[FitChain], resources: Resources) -> FittedChain:
    job, whole = order.job, data_source(order.data, None).fitted
    code = VariantCode([whole.steps[place].code for place in job.kept], whole.network, whole.code)
    try:
        store = ChipStore(Path(order.data.store), job.split or whole.split, whole.context)
        return FittedChain(fit(store, job.variant, job.clahe, code))
    except UserCodeError as error:
        return FittedChain(None, str(error))


def inspect(order: Order[Inspect], resources: Resources) -> Inspection:
    data = variant_data(order.data, resources.node_disk)
    likeness = likeness_to_truth(data.store, data.fitted.bands)
    return Inspection(likeness, step_pictures(data) if data.fitted.steps else None)


def find_shared_ground(order: Order[FindSharedGround], resources: Resources) -> SharedGround:
    source = data_source(order.data, resources.node_disk)
    return shared_ground(ChipStore(source.store, source.fitted.split))


def find_travel_folds(order: Order[FindTravelFolds], resources: Resources) -> TravelFolds:
    return travel_folds(ChipStore(Path(order.data.store)))
