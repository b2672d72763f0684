"""What a worker measures of a trained network, on ground that it did not train on."""

from dataclasses import replace

import numpy as np

from delemera.dataset.fitted import target_values
from delemera.diagnosis.records import TRAINING_CONSTANT, BlockErrors, ReliabilityBin, SiteErrors
from delemera.diagnosis.trees import Trees, raw_view
from delemera.model.calibration import Bound
from delemera.model.predictor import Predictor
from delemera.scoring.chips import GroundScores, Tested, scored_chips
from delemera.scoring.pixel_sample import PixelSample
from delemera.scoring.scores import CONSTANT, NETWORK, Scores
from delemera.training.data import VariantData

_REFERENCE_CHIP_PIXELS = 2**24
_REFERENCE_PIXELS = 2**19
_CONSTANT_PIXELS = 2**22
_RELIABILITY_BINS = 12
_RELIABILITY_CHIP_PIXELS = 2**21


def held_out_indices(data: VariantData, most_chips: int | None) -> np.ndarray:
    samples = [data.store.sample(split, most_chips) for split in ("validation", "test")]
    return np.union1d(*samples)


def errors_for_comparison(
    predictor: Predictor, data: VariantData, most_chips: int | None
) -> dict[str, BlockErrors]:
    """On "all" and on "dry" pixels, which a variant that masks water shares with any other."""
    target = data.fitted.goal
    masks_water = {"dry": True} if data.fitted.mask_water else {"dry": True, "all": False}
    scores = {pixels: Scores(target) for pixels in masks_water}
    constant = {CONSTANT: data.fitted.baselines.constant}
    for chip in scored_chips(data, held_out_indices(data, most_chips), predictor):
        stored = data.chip(chip.index)
        for pixels, mask_water in masks_water.items():
            targets = np.where(stored.counted, target_values(stored, target, mask_water), np.nan)
            scores[pixels].add(chip.block, targets, {**chip.predictions, **constant})
    errors = {}
    for pixels, table in scores.items():
        own = table.errors(NETWORK)
        errors[pixels] = {
            block: (own[block], error) for block, error in table.errors(CONSTANT).items()
        }
    return errors


def _own_constant(data: VariantData, indices: np.ndarray) -> float:
    sample = PixelSample(_CONSTANT_PIXELS / (len(indices) * data.size**2))
    for chip in scored_chips(data, indices, None):
        sample.add(chip.known, chip.targets)
    (targets,) = sample.layers()
    return data.fitted.goal.best_constant(targets) if targets.size else 0.0


def errors_by_site(
    predictor: Predictor, data: VariantData, split: str, most_chips: int | None
) -> dict[str, SiteErrors]:
    """Beside each site's own best constant, since training's may be easy to beat there."""
    chosen = data.store.sample(split, most_chips)
    by_site = {}
    for site in np.unique(data.store.sites[chosen]).tolist():
        indices = chosen[data.store.sites[chosen] == site]
        constants = {
            CONSTANT: _own_constant(data, indices),
            TRAINING_CONSTANT: data.fitted.baselines.constant,
        }
        scores = Scores(data.fitted.goal)
        for chip in scored_chips(data, indices, predictor):
            scores.add(chip.block, chip.targets, {**chip.predictions, **constants})
        if scores.blocks:
            by_site[site] = SiteErrors.of(scores)
    return by_site


def score_references(predictor: Predictor, data: VariantData) -> dict[str, Tested]:
    """The network, the constant and the trees, on as many test pixels as trees can soon predict."""
    fitted = data.fitted
    preprocessing = data.preprocessing
    learners = {"trees": Trees(data.store, preprocessing, preprocessing.normalized)}
    # Otherwise the raw chips are the variant's own inputs.
    if fitted.steps or fitted.normalize not in ("global", "none"):
        learners["raw_trees"] = Trees(data.store, preprocessing, raw_view(preprocessing))
    indices = data.store.sample("test", 1 + _REFERENCE_CHIP_PIXELS // data.size**2)
    sample = PixelSample(_REFERENCE_PIXELS / (len(indices) * data.size**2))
    scores = GroundScores(fitted.goal)
    for chip in scored_chips(data, indices, predictor):
        if not chip.known.any():
            continue
        drawn = sample.draw(chip.known)
        if not drawn.any():
            continue
        stored = data.chip(chip.index)
        predictions = {
            **{name: trees.predict(stored, drawn) for name, trees in learners.items()},
            NETWORK: chip.predictions[NETWORK][drawn],
            CONSTANT: np.full(drawn.sum(), fitted.baselines.constant),
        }
        scores.add(replace(chip, targets=chip.targets[drawn]), stored.error[drawn], predictions)
    tested = scores.tested()
    return {"raw_trees": tested["trees"]} | tested if tested else {}


def reliability(
    predictor: Predictor, data: VariantData, bound: Bound | None
) -> list[ReliabilityBin]:
    """Whether its numbers can be taken at their word, in equally full bins of the prediction."""
    indices = data.store.sample("test", 1 + _RELIABILITY_CHIP_PIXELS // data.size**2)
    sample = PixelSample()
    for chip in scored_chips(data, indices, predictor):
        sample.add(chip.known, chip.predictions[NETWORK], chip.targets)
    pixels = np.stack(sample.layers())
    in_order = pixels[:, np.argsort(pixels[0], kind="stable")]
    return [
        ReliabilityBin(
            predicted=float(np.median(predictions)),
            observed=data.fitted.goal.best_constant(targets),
            low=float(np.quantile(targets, 0.1)),
            high=float(np.quantile(targets, 0.9)),
            covered=float(np.mean(targets <= bound.above(predictions))) if bound else None,
        )
        for predictions, targets in np.array_split(in_order, _RELIABILITY_BINS, axis=1)
        if predictions.size
    ]
