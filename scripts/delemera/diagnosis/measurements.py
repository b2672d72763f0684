"""What a worker measures of a trained network on held-out ground, and the chips that it shows."""

import heapq
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from delemera.dataset.bands import HEIGHTS, ORTHOS
from delemera.dataset.fitted import target_values
from delemera.dataset.given_predictions import prediction_bands
from delemera.diagnosis.records import (
    CHAMPION,
    TRAINING_CONSTANT,
    BlockErrors,
    ExampleChip,
    OwnPredictions,
    Picture,
    ReliabilityBin,
    SiteErrors,
    StepPictures,
)
from delemera.diagnosis.rivals import Trees, raw_view
from delemera.geodata.statistics import Ranked
from delemera.locations import BASE, BASE_MODEL, MEDIAN
from delemera.model.calibration import Bound
from delemera.model.folder import load_model
from delemera.model.predictor import Predictor
from delemera.scoring.chips import GroundScores, PredictorScores, ScoredChip, scored_chips
from delemera.scoring.pixel_sample import PixelSample
from delemera.scoring.scores import CONSTANT, NETWORK, Scores
from delemera.training.data import VariantData

_REFERENCE_CHIP_PIXELS = 2**24
_REFERENCE_PIXELS = 2**19
_CONSTANT_PIXELS = 2**22
_BASE_PIXELS = 2**20
_RELIABILITY_BINS = 12
_RELIABILITY_CHIP_PIXELS = 2**21


def held_out_indices(data: VariantData, most_chips: int | None) -> np.ndarray:
    samples = [data.store.sample(split, most_chips) for split in ("validation", "test")]
    return np.union1d(*samples)


def errors_for_comparison(
    predictor: Predictor, data: VariantData, most_chips: int | None
) -> dict[str, BlockErrors]:
    """On "all" and on "dry" pixels, which a variant that masks water shares with any other."""
    target = data.fitted.prediction_target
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
    return data.fitted.prediction_target.best_constant(targets) if targets.size else 0.0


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
        scores = Scores(data.fitted.prediction_target)
        for chip in scored_chips(data, indices, predictor):
            scores.add(chip.block, chip.targets, {**chip.predictions, **constants})
        if scores.blocks:
            by_site[site] = SiteErrors.of(scores)
    return by_site


def score_references(predictor: Predictor, data: VariantData) -> dict[str, PredictorScores]:
    """The network, the constant and the trees, on as many test pixels as trees can soon predict."""
    fitted = data.fitted
    preprocessing = data.preprocessing
    learners = {"trees": Trees(data.store, preprocessing, preprocessing.normalized)}
    # Otherwise the raw chips are the variant's own inputs.
    if fitted.steps or fitted.normalize not in ("global", "none"):
        learners["raw_trees"] = Trees(data.store, preprocessing, raw_view(preprocessing))
    indices = data.store.sample("test", 1 + _REFERENCE_CHIP_PIXELS // data.size**2)
    sample = PixelSample(_REFERENCE_PIXELS / (len(indices) * data.size**2))
    scores = GroundScores(fitted.prediction_target)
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


def score_base_model(predictor: Predictor, data: VariantData) -> dict[str, PredictorScores]:
    """Beside the network and the constant, on some test chips. It predicts the absolute error."""
    target = data.fitted.prediction_target
    base = load_model(BASE_MODEL)
    if target.question != base.fitted.prediction_target.question:
        return {}
    scores = GroundScores(target)
    indices = data.store.sample("test", 1 + _BASE_PIXELS // data.size**2)
    for chip in scored_chips(data, indices, predictor):
        stored = data.chip(chip.index)
        (theirs,) = base.predictor(base.pipeline.inputs(stored)[None])
        constant = np.full_like(theirs, data.fitted.baselines.constant)
        scores.add(chip, stored.error, {**chip.predictions, BASE: theirs, CONSTANT: constant})
    return scores.tested()


def score_fusions(predictor: Predictor, data: VariantData) -> dict[str, dict[str, float]]:
    """Sum the errors of its fusion, the base model's and the median, in each block of test ground.

    Each is less its own median error, as a DSM's is. It is empty for a model that cannot fuse.
    """
    if not (data.fitted.reads_stack and data.fitted.reads_others):
        return {}
    base = load_model(BASE_MODEL)
    sample = PixelSample()
    numbers: dict[str, int] = {}
    indices = data.store.sample("test", 1 + _BASE_PIXELS // data.size**2)
    for chip in scored_chips(
        data, indices, predictor, partial(predictor.corrections, is_vote=True)
    ):
        assert chip.layers is not None
        stored = data.chip(chip.index)
        (theirs,) = base.predictor.corrections(base.pipeline.inputs(stored)[None], is_vote=True)
        stack = Ranked.of(base.pipeline.stack(stored))
        rises = chip.layers[0], theirs[0], stack.median - stored.heights
        # Each DSM's chip shows the same ground again.
        weights = 1 / stack.count.clip(1)
        block = np.full(weights.shape, numbers.setdefault(chip.block, len(numbers)))
        sample.add(chip.known, block, weights, *(stored.error + rise for rise in rises))
    if not numbers:
        return {}
    blocks, weights, *errors = sample.layers()
    if not len(blocks):
        return {}
    sums = [
        np.bincount(blocks.astype(int), weights * np.abs(error - np.median(error)), len(numbers))
        for error in errors
    ]
    return {
        name: dict(zip(numbers, own.tolist(), strict=True))
        for name, own in zip((NETWORK, BASE, MEDIAN), sums, strict=True)
    }


def reliability(
    predictor: Predictor, data: VariantData, bound: Bound | None
) -> list[ReliabilityBin]:
    """Whether its numbers can be taken at their word, in equally full bins of the prediction."""
    indices = data.store.sample("test", 1 + _RELIABILITY_CHIP_PIXELS // data.size**2)
    sample = PixelSample()
    for chip in scored_chips(data, indices, predictor, predictor.read_out):
        assert chip.layers is not None
        upper = bound.of_layers(chip.layers) if bound else chip.layers[0]
        sample.add(chip.known, chip.layers[0], chip.targets, upper)
    pixels = np.stack(sample.layers())
    in_order = pixels[:, np.argsort(pixels[0], kind="stable")]
    return [
        ReliabilityBin(
            predicted=float(np.median(predictions)),
            observed=data.fitted.prediction_target.best_constant(targets),
            low=float(np.quantile(targets, 0.1)),
            high=float(np.quantile(targets, 0.9)),
            covered=float(np.mean(targets <= upper)) if bound else None,
        )
        for predictions, targets, upper in np.array_split(in_order, _RELIABILITY_BINS, axis=1)
        if predictions.size
    ]


_SIDE = 128
_EXAMPLE_RANKS = (0.25, 0.5, 0.9)
_CANDIDATES = 200
_SUSPECTS = 4


def _picture(values: np.ndarray) -> Picture:
    cut = values[:_SIDE, :_SIDE].astype(np.float64).round(3)
    return list(np.where(np.isfinite(cut), cut, np.array(None)).tolist())


def _example(chip: ScoredChip, data: VariantData, in_full: bool = False) -> ExampleChip:
    """`in_full`, it has what tells a wrong label from a hard place."""
    stored = data.chip(chip.index)
    target = data.preprocessing.target(stored)
    ortho = next((stored.bands[side] for side in ORTHOS if side in stored.bands), None)
    return ExampleChip(
        chip=chip.index,
        scene=chip.scene,
        pixel_size=stored.pixel_size,
        dsm=_picture(chip.heights),
        target=_picture(target),
        predicted=_picture(np.where(np.isfinite(target), chip.predictions[NETWORK], np.nan)),
        # A map of sizes does not tell the truth.
        truth=_picture(chip.heights - stored.error)
        if in_full and (stored.error < 0).any()
        else None,
        ortho=_picture(ortho) if in_full and ortho is not None else None,
    )


def example_chips(predictor: Predictor, data: VariantData) -> list[ExampleChip]:
    """Test chips chosen by their true error alone, so that no picture flatters the network."""
    indices = data.store.sample("test", _CANDIDATES)
    targets = map(data.preprocessing.target, data.store.chips(indices))
    shares, means = np.array(
        [[np.isfinite(t).mean(), np.nansum(np.abs(t)) / t.size] for t in targets]
    ).T
    fuller = np.flatnonzero(shares >= np.median(shares))
    ordered = indices[fuller[np.argsort(means[fuller], kind="stable")]]
    chosen = dict.fromkeys(ordered[int(rank * len(ordered))] for rank in _EXAMPLE_RANKS)
    return [_example(chip, data) for chip in scored_chips(data, np.array(list(chosen)), predictor)]


def suspect_chips(chips: Iterable[ScoredChip], data: VariantData) -> list[ExampleChip]:
    """Those whose labels most exceed their predictions, one for each block."""

    def surprise(chip: ScoredChip) -> float:
        labels = data.preprocessing.target(data.chip(chip.index))
        excess = np.log1p(np.abs(labels)) - np.log1p(np.abs(chip.predictions[NETWORK]))
        return float(np.nansum(excess.clip(0)))

    worst: dict[str, tuple[float, ScoredChip]] = {}
    for chip in chips:
        size = surprise(chip)
        if chip.block not in worst or size > worst[chip.block][0]:
            worst[chip.block] = size, chip
    ordered = heapq.nlargest(_SUSPECTS, worst.values(), key=lambda suspect: suspect[0])
    return [_example(chip, data, in_full=True) for _, chip in ordered]


def score_own_predictions(
    predictor: Predictor, data: VariantData, most_chips: int | None
) -> dict[str, OwnPredictions]:
    """Score each `prediction_NAME` column on test ground, by NAME."""
    target = data.fitted.prediction_target
    if not target.is_height_error:
        return {}
    indices = data.store.sample("test", most_chips)

    def scored(band: str, scores: GroundScores) -> Iterator[ScoredChip]:
        for chip in scored_chips(data, indices, predictor):
            stored = data.chip(chip.index)
            theirs = stored.bands[band]
            predictions = {NETWORK: theirs, CHAMPION: chip.predictions[NETWORK]}
            targets = np.where(np.isfinite(theirs), chip.targets, np.nan)
            chip = replace(chip, targets=targets, predictions=predictions)
            if chip.known.any():
                constant = {CONSTANT: data.fitted.baselines.constant}
                scores.add(chip, stored.error, {**predictions, **constant})
                yield chip

    found = {}
    for name, band in prediction_bands(data.store).items():
        scores = GroundScores(target)
        suspects = suspect_chips(scored(band, scores), data)
        found[name] = OwnPredictions(scores.tested(), scores.breakdown(), suspects)
    return found


def step_pictures(data: VariantData) -> StepPictures:
    """Of the fullest of the training chips with more relief than most."""
    indices = data.store.sample("train", _CANDIDATES // 4)
    chips = list(data.store.chips(indices))
    reliefs = np.array([np.ptp(np.nanquantile(chip.heights, [0.2, 0.8])) for chip in chips])
    fullness = np.array([np.isfinite(chip.heights).mean() for chip in chips])
    best = int(np.argmax(np.where(reliefs >= np.median(reliefs), fullness, -1)))
    stages = [data.preprocessing.read(chips[best])]
    for step in data.preprocessing.user_steps:
        stages.append(step(stages[-1]))
    first = stages[0]
    last = stages[-1]
    changed = [
        n for n in last if n not in first or not np.array_equal(first[n], last[n], equal_nan=True)
    ]
    shown = list(dict.fromkeys([HEIGHTS if HEIGHTS in first else next(iter(first)), *changed]))[:2]
    return StepPictures(
        str(data.store.scenes[indices[best]]),
        chips[best].pixel_size,
        [{name: _picture(bands[name]) for name in shown if name in bands} for bands in stages],
    )
