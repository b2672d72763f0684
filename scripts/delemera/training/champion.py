"""Train the champion longer, score it once on test ground beside the baselines, and save it."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from delemera.execution.tasks import Failure, Resources
from delemera.model.altitudes import Altitudes
from delemera.model.calibration import Bound, fit_bound
from delemera.model.folder import Description, save_model
from delemera.model.predictor import Predictor
from delemera.training.data import VariantData
from delemera.training.evaluate import load_network, run_training, variant_data
from delemera.training.scores import Scores
from delemera.training.tasks import ChampionScores, ChampionTraining, TestScores
from delemera.training.trainer import Trained

_CALIBRATION_CHIPS, _CALIBRATION_PIXELS, _ALTITUDE_CHIPS = 1024, 2**22, 4096


def _sample(predictor: Predictor, data: VariantData, split: str) -> np.ndarray:
    """(2, pixel): predictions and their targets."""
    rng = np.random.default_rng(0)
    share, pairs = _CALIBRATION_PIXELS / (_CALIBRATION_CHIPS * data.size**2), []
    for batch in data.batches(split, _CALIBRATION_CHIPS):
        kept = np.isfinite(batch.targets) & (rng.random(batch.targets.shape) < share)
        pairs.append(np.stack([predictor(batch.inputs)[kept], batch.targets[kept]]))
    return np.concatenate(pairs, axis=1)


def calibrate(predictor: Predictor, data: VariantData) -> Bound | None:
    """None for a probability, which needs no bound, and where validation ground has no target."""
    if data.fitted.goal.is_probability:
        return None
    said, targets = _sample(predictor, data, "validation")
    if not targets.size:
        return None
    bound = fit_bound(said, targets)
    said, targets = _sample(predictor, data, "test")
    coverage = float((targets <= bound.above(said)).mean()) if targets.size else None
    return replace(bound, test_coverage=coverage)


def score_on_test_ground(predictor: Predictor, data: VariantData) -> dict[str, TestScores]:
    """For "network" and each baseline."""
    scores: dict[str, Scores] = defaultdict(lambda: Scores.of(data.fitted))
    for batch in data.batches("test"):
        predictions = data.fitted.baselines.predict(batch.heights)
        for name, values in (predictions | {"network": predictor(batch.inputs)}).items():
            scores[name].add(values, batch.targets)
    return {name: score.record() for name, score in scores.items()}


def _best_training(order: ChampionTraining, resources: Resources) -> Trained | Failure:
    """A rate that suits a short training can ruin a long one. Then the birth's network stands."""
    longer = run_training(order.longer, resources)
    if isinstance(longer, Failure) and longer.status != "diverged":
        return longer
    if isinstance(longer, Trained) and longer.skill >= order.report.validation.skill:
        return longer
    data = variant_data(order.birth.data, resources.node_disk)
    if (as_born := load_network(order.as_born, data)) is not None:
        return Trained(data.predictor(as_born), order.report)
    # Without its ancestors' weights, the birth trained again can be far worse than it was.
    again = run_training(order.birth, resources)
    trained = [one for one in (again, longer) if isinstance(one, Trained)]
    return max(trained, key=lambda one: one.skill) if trained else again


def finish_champion(
    order: ChampionTraining, resources: Resources
) -> ChampionScores | Failure | None:
    trained = _best_training(order, resources)
    if isinstance(trained, Failure):
        return trained
    if resources.rank > 0:
        return None
    data, predictor = variant_data(order.birth.data, resources.node_disk), trained.predictor
    chips = data.store.chips(data.store.sample("train", _ALTITUDE_CHIPS))
    altitudes = Altitudes.of(chip.heights for chip in chips)
    description = Description(
        order.birth.genome, data.fitted, calibrate(predictor, data), altitudes
    )
    save_model(Path(order.model), description, predictor.network, data.source.code_folder)
    scores = score_on_test_ground(predictor, data)
    return ChampionScores(trained.report, scores.pop("network"), scores)
