"""What a worker runs for the diagnosis."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from delemera.cluster.tasks import Failure, Progress, Resources
from delemera.core.records import load
from delemera.core.user_code import UserCodeError
from delemera.dataset.folds import TravelFolds, travel_folds
from delemera.dataset.normalize import fit
from delemera.dataset.splits import UNUSED, Split
from delemera.dataset.store import ChipStore
from delemera.dataset.trained_blocks import StartGround
from delemera.dataset.variant_code import VariantCode
from delemera.diagnosis.controls import CONTROLS, likeness_to_truth, shared_ground
from delemera.diagnosis.measurements import (
    errors_by_site,
    errors_for_comparison,
    example_chips,
    held_out_indices,
    reliability,
    score_base_model,
    score_fusions,
    score_own_predictions,
    score_references,
    step_pictures,
    suspect_chips,
)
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
from delemera.diagnosis.rivals import SimpleBaselines
from delemera.model.calibration import Bound
from delemera.model.folder import load_model
from delemera.model.predictor import Predictor
from delemera.scoring.chips import DivergedError, scored_chips
from delemera.scoring.scores import NETWORK
from delemera.search.folder import MODEL_SCORES
from delemera.training.birth import data_source, run_training, variant_data
from delemera.training.champion import score_test_ground
from delemera.training.data import VariantData
from delemera.training.ranks import Ranks
from delemera.training.tasks import ChampionScores
from delemera.training.trainer import Trained

_HOME_CHIPS = 256
_MOST_SUSPECTED = 1024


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


def _measure_champion(
    predictor: Predictor,
    data: VariantData,
    most_chips: int | None,
    bound: Bound | None = None,
    searched: ChampionScores | None = None,
) -> TrialOutcome:
    """A search has scored its champion already, and only the rivals are left."""
    own = {NETWORK: searched.tested} if searched and searched.tested else {}
    indices = data.store.sample("test", most_chips)
    held_out = held_out_indices(data, most_chips or _MOST_SUSPECTED)
    rivals = SimpleBaselines(data.store, data.fitted)
    scores = score_test_ground(None if own else predictor, data, indices, rivals.predict)
    return TrialOutcome(
        "ok",
        test=own | scores.tested(),
        examples=example_chips(predictor, data),
        references=score_references(predictor, data),
        breakdown=searched.breakdown if searched and own else scores.breakdown(),
        reliability=reliability(predictor, data, bound),
        suspects=suspect_chips(scored_chips(data, held_out, predictor), data),
        predictions=score_own_predictions(predictor, data, most_chips),
        beside_base=score_base_model(predictor, data),
        fusions=score_fusions(predictor, data),
    )


def _measure(predictor: Predictor, data: VariantData, trial: Trial) -> TrialOutcome:
    most = trial.most_chips
    if trial.role == "paired":
        return TrialOutcome("ok", errors=errors_for_comparison(predictor, data, most))
    if trial.role == "fold":
        away = errors_by_site(predictor, data, "test", most)
        at_home = errors_by_site(predictor, data, "validation", most or _HOME_CHIPS)
        return TrialOutcome("ok", away=away, at_home=at_home)
    if trial.role == "champion":
        return _measure_champion(predictor, data, most)
    tested = score_test_ground(predictor, data, data.store.sample("test", most)).tested()
    return TrialOutcome("ok", test={name: tested[name] for name in tested if name == NETWORK})


def _measure_saved(folder: Path, data: VariantData, trial: Trial, ranks: Ranks) -> TrialOutcome:
    model = load_model(folder, trust_code=True)
    # A search that explores may have chosen another pipeline.
    if model.fitted != data.fitted:
        data = VariantData(replace(data.source, fitted=model.fitted))
    predictor = model.predictor
    predictor.family.place(predictor.network, ranks.device)
    if trial.role != "champion":
        return _measure(predictor, data, trial)
    path = folder.with_name(MODEL_SCORES)
    searched = load(ChampionScores, path) if path.exists() else None
    return _measure_champion(predictor, data, trial.most_chips, model.description.bound, searched)


def _run_trial(order: Order[Trial], resources: Resources) -> TrialOutcome | Progress | Failure:
    trial = order.job
    data = _data_for(order, resources)
    is_measured = trial.role not in CONTROLS and resources.rank == 0
    outcome = TrialOutcome("ok")
    if trial.model:
        ranks = Ranks.join(resources)
        if is_measured:
            outcome = _measure_saved(
                Path(order.data.store).parent / trial.model, data, trial, ranks
            )
        return replace(outcome, steps=trial.budget.steps_per_epoch)
    trained = run_training(trial.training(order.data, order.checkpoints), resources, data)
    if not isinstance(trained, Trained):
        return trained
    if is_measured:
        outcome = _measure(trained.predictor, data, trial)
    report = trained.report
    return replace(outcome, validation=report.validation, steps=report.steps, losses=report.losses)


def run_trial(order: Order[Trial], resources: Resources) -> TrialOutcome | Progress | Failure:
    """Divergence would repeat, so it is a result, which is kept."""
    try:
        result = _run_trial(order, resources)
    except DivergedError as error:
        return TrialOutcome("diverged", str(error))
    if isinstance(result, Failure) and result.status == "diverged":
        return TrialOutcome("diverged", result.error)
    return result


def fit_chain(order: Order[FitChain], resources: Resources) -> FittedChain:
    job = order.job
    whole = data_source(order.data, None).fitted
    code = VariantCode.in_use(whole, [whole.steps[place].code for place in job.kept])
    try:
        store = ChipStore(Path(order.data.store), job.split or whole.split, whole.context)
        return FittedChain(fit(store, job.variant, job.clahe, code))
    except UserCodeError as error:
        return FittedChain(None, str(error))


def inspect(order: Order[Inspect], resources: Resources) -> Inspection:
    data = variant_data(order.data, resources.node_disk)
    likeness = likeness_to_truth(data.store, data.fitted.bands)
    blocks = len(np.unique(data.store.blocks[data.store.indices("train")]))
    return Inspection(likeness, step_pictures(data) if data.fitted.steps else None, blocks)


def find_shared_ground(order: Order[FindSharedGround], resources: Resources) -> SharedGround:
    source = data_source(order.data, resources.node_disk)
    return shared_ground(ChipStore(source.store, source.fitted.split))


def find_travel_folds(order: Order[FindTravelFolds], resources: Resources) -> TravelFolds:
    source = data_source(order.data, None)
    store = ChipStore(source.store)
    found = travel_folds(store)
    start = StartGround.of(source.fitted, source.code_folder)
    return found.without(fold for fold in found.folds if start and start.spoils(fold, store))
