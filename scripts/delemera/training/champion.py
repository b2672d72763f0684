"""What workers do with a trained champion: calibrate and save it, and score it on test ground."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from delemera.cluster.tasks import Resources
from delemera.core.errors import DelemeraError
from delemera.dataset.bands import HEIGHTS, LabelledChip
from delemera.dataset.derived import typical_roughness
from delemera.dataset.trained_blocks import TrainedBlocks
from delemera.model.calibration import Bound, Sample, coverage, fit_bound
from delemera.model.folder import Description, save_model
from delemera.model.predictor import Predictor
from delemera.model.training_ground import Altitudes, tallest_right
from delemera.network.genes import Genome
from delemera.scoring.chips import GroundScores, scored_chips
from delemera.scoring.pixel_sample import PixelSample
from delemera.scoring.scores import Predictions
from delemera.training.birth import load_network, variant_data
from delemera.training.data import VariantData
from delemera.training.ranks import Ranks
from delemera.training.tasks import ChampionSaving, ChampionScoring, SavedNetwork

_CALIBRATION_CHIPS = 1024
_CALIBRATION_PIXELS = 2**22
_ALTITUDE_CHIPS = 4096
_ROUGHNESS_CHIPS = 512


def _sample(predictor: Predictor, data: VariantData, split: str) -> Sample:
    sample = PixelSample(_CALIBRATION_PIXELS / (_CALIBRATION_CHIPS * data.size**2))
    numbers: dict[str, int] = {}
    indices = data.store.sample(split, _CALIBRATION_CHIPS)
    for chip in scored_chips(data, indices, predictor, predictor.uncalibrated):
        assert chip.layers is not None
        scene = np.full(chip.targets.shape, numbers.setdefault(chip.scene, len(numbers)))
        sample.add(chip.known, chip.targets, data.chip(chip.index).error, scene, *chip.layers)
    targets, errors, scenes, *layers = sample.layers()
    return Sample(np.stack(layers), targets, errors, scenes)


def calibrate(predictor: Predictor, data: VariantData) -> Bound | None:
    """Fit a bound on validation ground, and measure how often it holds on test ground.

    There is none for a target without a bound, or if validation ground has no label.
    """
    target = data.fitted.prediction_target
    if not target.has_bound:
        return None
    validation = _sample(predictor, data, "validation")
    if not validation.targets.size:
        return None
    bound = fit_bound(target, validation)
    test = _sample(predictor, data, "test")
    return replace(bound, test_coverage=coverage(bound, test) if test.targets.size else None)


def score_test_ground(
    predictor: Predictor | None,
    data: VariantData,
    indices: np.ndarray,
    more_baselines: Callable[[LabelledChip], Predictions] = lambda _: {},
) -> GroundScores:
    """Score the network, if there is one, and the baselines on these chips."""
    scores = GroundScores(data.fitted.prediction_target)
    for chip in scored_chips(data, indices, predictor):
        stored = data.chip(chip.index)
        baselines = {**data.fitted.baselines.predict(chip.heights), **more_baselines(stored)}
        scores.add(chip, stored.error, {**chip.predictions, **baselines})
    return scores


def _predictor(saved: SavedNetwork, data: VariantData, device: torch.device) -> Predictor:
    network = load_network(saved, data)
    if network is None:
        raise DelemeraError(f"{saved.weights}: is damaged. Delete it, and it is trained again.")
    network.place(device)
    return data.predictor(network)


def score_champion(order: ChampionScoring, resources: Resources) -> GroundScores | None:
    """Score the champion on one part of the test ground. The driver merges the parts."""
    device = Ranks.join(resources).device
    if resources.rank > 0:
        return None
    data = variant_data(order.data, resources.node_disk)
    indices = np.array_split(data.store.indices("test"), order.parts)[order.part]
    return score_test_ground(_predictor(order.network, data, device), data, indices)


def _roughnesses(data: VariantData) -> tuple[float, float] | None:
    if data.fitted.roughness is None:
        return None
    store = data.store
    indices = store.sample("train", _ROUGHNESS_CHIPS)
    by_scene = []
    for scene in np.unique(store.scenes[indices]):
        chips = store.chips(indices[store.scenes[indices] == scene])
        by_scene.append(typical_roughness(data.preprocessing.normalized(c)[HEIGHTS] for c in chips))
    known = list(filter(None, by_scene))
    return (min(known), max(known)) if known else None


def describe(genome: Genome, predictor: Predictor, data: VariantData) -> Description:
    """Gather what a saved model says of itself: its bound, and the ground that it trained on."""
    store = data.store
    sample = data.store.sample("train", _ALTITUDE_CHIPS)
    altitudes = Altitudes.of(chip.heights for chip in store.chips(sample))
    tallest = tallest_right(store.chips(sample)) if data.fitted.normalize == "local" else None
    bound = calibrate(predictor, data)
    blocks = TrainedBlocks.of(store, data.start_ground)
    return Description(genome, data.fitted, bound, altitudes, tallest, blocks, _roughnesses(data))


def save_champion(order: ChampionSaving, resources: Resources) -> None:
    """Calibrate the champion, and save it as a model's folder."""
    device = Ranks.join(resources).device
    if resources.rank > 0:
        return
    data = variant_data(order.data, resources.node_disk)
    predictor = _predictor(order.network, data, device)
    description = describe(order.network.genome, predictor, data)
    save_model(Path(order.model), description, predictor.network, data.source.code_folder)
