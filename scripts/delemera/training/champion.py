"""What workers do with a trained champion: calibrate and save it, and score it on test ground."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from delemera.core.errors import DelemeraError
from delemera.execution.tasks import Resources
from delemera.model.altitudes import Altitudes
from delemera.model.calibration import Bound, fit_bound
from delemera.model.folder import Description, save_model
from delemera.model.predictor import Predictor
from delemera.model.tall_objects import tallest_right
from delemera.network.genes import Genome
from delemera.training.data import VariantData
from delemera.training.evaluate import join_ranks, load_network, variant_data
from delemera.training.prefetch import prefetched
from delemera.training.scores import Scores
from delemera.training.tasks import ChampionSaving, ChampionScoring, SavedNetwork, TestScores

_CALIBRATION_CHIPS, _CALIBRATION_PIXELS, _ALTITUDE_CHIPS = 1024, 2**22, 4096


def _device_of(predictor: Predictor) -> torch.device:
    return next(predictor.network.parameters()).device


def _sample(predictor: Predictor, data: VariantData, split: str) -> np.ndarray:
    """(2, pixel): predictions and their targets."""
    rng = np.random.default_rng(0)
    share, pairs = _CALIBRATION_PIXELS / (_CALIBRATION_CHIPS * data.size**2), []
    for batch in prefetched(data.batches(split, _CALIBRATION_CHIPS), _device_of(predictor)):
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


def _sum_test_ground(predictor: Predictor, data: VariantData, share: slice) -> dict[str, Scores]:
    scores = {name: Scores.of(data.fitted) for name in ("network", "constant", "height_lookup")}
    for batch in prefetched(data.batches("test", share=share), _device_of(predictor)):
        predictions = data.fitted.baselines.predict(batch.heights)
        for name, values in (predictions | {"network": predictor(batch.inputs)}).items():
            scores[name].add(values, batch.targets)
    return scores


def score_on_test_ground(predictor: Predictor, data: VariantData) -> dict[str, TestScores]:
    """For "network" and each baseline."""
    sums = _sum_test_ground(predictor, data, slice(None))
    return {name: scores.record() for name, scores in sums.items()}


def _predictor(saved: SavedNetwork, data: VariantData, device: torch.device) -> Predictor:
    if (network := load_network(saved, data)) is None:
        raise DelemeraError(f"{saved.weights}: is damaged. Delete it, and it is trained again.")
    data.family.place(network, device)
    return data.predictor(network)


def score_champion(order: ChampionScoring, resources: Resources) -> dict[str, Scores] | None:
    """Sums for "network" and each baseline, to be merged with the other parts'."""
    device = join_ranks(resources).device
    if resources.rank > 0:
        return None
    data = variant_data(order.data, resources.node_disk)
    chips = len(data.store.indices("test"))
    share = slice(chips * order.part // order.parts, chips * (order.part + 1) // order.parts)
    return _sum_test_ground(_predictor(order.network, data, device), data, share)


def describe(genome: Genome, predictor: Predictor, data: VariantData) -> Description:
    store, sample = data.store, data.store.sample("train", _ALTITUDE_CHIPS)
    altitudes = Altitudes.of(chip.heights for chip in store.chips(sample))
    tallest = tallest_right(store.chips(sample)) if data.fitted.normalize == "local" else None
    return Description(genome, data.fitted, calibrate(predictor, data), altitudes, tallest)


def save_champion(order: ChampionSaving, resources: Resources) -> None:
    device = join_ranks(resources).device
    if resources.rank > 0:
        return
    data = variant_data(order.data, resources.node_disk)
    predictor = _predictor(order.network, data, device)
    description = describe(order.network.genome, predictor, data)
    save_model(Path(order.model), description, predictor.network, data.source.code_folder)
