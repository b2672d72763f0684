"""What a worker runs for the diagnosis."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from delemera.cluster.tasks import Failure, Progress, Resources
from delemera.core.records import load
from delemera.core.user_code import UserCodeError
from delemera.dataset.normalize import fit
from delemera.dataset.splits import UNUSED, Split, TravelFolds, travel_folds
from delemera.dataset.store import ChipStore
from delemera.dataset.trained_blocks import StartGround
from delemera.dataset.variant_code import VariantCode
from delemera.diagnosis.controls import CONTROLS, likeness_to_truth, shared_ground
from delemera.diagnosis.measurements import measure, step_pictures
from delemera.diagnosis.records import (
    FindSharedGround,
    FindTravelFolds,
    FitChain,
    FittedChain,
    Inspect,
    Inspection,
    Order,
    SharedGround,
    Trial,
    TrialOutcome,
)
from delemera.model.folder import load_model
from delemera.scoring.chips import DivergedError
from delemera.search.folder import MODEL_SCORES
from delemera.training.birth import data_source, run_training, variant_data
from delemera.training.data import VariantData
from delemera.training.ranks import Ranks
from delemera.training.tasks import ChampionScores
from delemera.training.trainer import Trained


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
        return np.where((splits == "train") & np.isin(blocks, unused), UNUSED, splits)


def _data_for(order: Order[Trial], resources: Resources) -> VariantData:
    trial = order.job
    control = CONTROLS.get(trial.role)
    if control:
        # They test our trainer. The user's loss and augmentation are judged in paired runs.
        source = data_source(order.data, resources.node_disk)
        return control(replace(source, fitted=replace(source.fitted, loss=None, augment=None)))
    data = variant_data(order.data, resources.node_disk)
    if trial.share == 1:
        return data
    split = _LessGround(**vars(data.store.split), share=trial.share, draw=trial.seed)
    return VariantData(replace(data.source, fitted=replace(data.fitted, split=split)))


def _measure_saved(folder: Path, data: VariantData, trial: Trial, ranks: Ranks) -> TrialOutcome:
    model = load_model(folder, trust_code=True)
    # A search that explores may have chosen another pipeline.
    if model.fitted != data.fitted:
        data = VariantData(replace(data.source, fitted=model.fitted))
    predictor = model.predictor
    predictor.network.place(ranks.device)
    path = folder.with_name(MODEL_SCORES)
    searched = load(ChampionScores, path) if trial.role == "champion" and path.exists() else None
    return measure(predictor, data, trial, model.description.bound, searched)


def _run_trial(order: Order[Trial], resources: Resources) -> TrialOutcome | Progress | Failure:
    trial = order.job
    data = _data_for(order, resources)
    is_measured = trial.role not in CONTROLS and resources.rank == 0
    outcome = TrialOutcome("ok")
    if trial.model:
        ranks = Ranks.join(resources)
        if is_measured:
            folder = Path(order.data.store).parent / trial.model
            outcome = _measure_saved(folder, data, trial, ranks)
        return replace(outcome, steps=trial.budget.steps_per_epoch)
    trained = run_training(trial.training(order.data, order.checkpoints), resources, data)
    if not isinstance(trained, Trained):
        return trained
    if is_measured:
        outcome = measure(trained.predictor, data, trial)
    report = trained.report
    return replace(outcome, validation=report.validation, steps=report.steps, losses=report.losses)


def run_trial(order: Order[Trial], resources: Resources) -> TrialOutcome | Progress | Failure:
    """Train or load a network, and measure it. Divergence would repeat, so it is a kept result."""
    try:
        result = _run_trial(order, resources)
    except DivergedError as error:
        return TrialOutcome("diverged", str(error))
    if isinstance(result, Failure) and result.status == "diverged":
        return TrialOutcome("diverged", result.error)
    return result


def fit_chain(order: Order[FitChain], resources: Resources) -> FittedChain:
    """Fit a variant again, with only some of its steps or on a fold's split."""
    job = order.job
    whole = data_source(order.data, None).fitted
    code = VariantCode.in_use(whole, [whole.steps[place].code for place in job.kept])
    try:
        store = ChipStore(Path(order.data.store), job.split or whole.split, whole.context)
        return FittedChain(fit(store, job.variant, job.clahe, code))
    except UserCodeError as error:
        return FittedChain(None, str(error))


def inspect(order: Order[Inspect], resources: Resources) -> Inspection:
    """Look at a variant without training: its bands, its steps and its amount of ground."""
    data = variant_data(order.data, resources.node_disk)
    likeness = likeness_to_truth(data.store, data.fitted.bands)
    blocks = len(np.unique(data.store.blocks[data.store.indices("train")]))
    return Inspection(likeness, step_pictures(data) if data.fitted.steps else None, blocks)


def find_shared_ground(order: Order[FindSharedGround], resources: Resources) -> SharedGround:
    """Look for held-out ground that also trains."""
    source = data_source(order.data, resources.node_disk)
    return shared_ground(ChipStore(source.store, source.fitted.split))


def find_travel_folds(order: Order[FindTravelFolds], resources: Resources) -> TravelFolds:
    """Find the folds that leave out one site each, less those that a `start` has seen."""
    source = data_source(order.data, None)
    store = ChipStore(source.store)
    found = travel_folds(store)
    start = StartGround.of(source.fitted, source.code_folder)
    return found.without(fold for fold in found.folds if start and start.spoils(fold, store))
