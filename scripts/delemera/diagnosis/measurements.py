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
    Trial,
    TrialOutcome,
)
from delemera.diagnosis.rivals import SimpleBaselines, Trees, raw_view
from delemera.geodata.statistics import Ranked
from delemera.locations import BASE, BASE_MODEL, MEDIAN
from delemera.model.calibration import Bound
from delemera.model.folder import load_model
from delemera.model.predictor import Predictor
from delemera.scoring.chips import GroundScores, PredictorScores, ScoredChip, scored_chips
from delemera.scoring.pixel_sample import PixelSample
from delemera.scoring.scores import CONSTANT, NETWORK, Scores
from delemera.training.champion import score_test_ground
from delemera.training.data import VariantData
from delemera.training.tasks import ChampionScores

_REFERENCE_PIXELS = 2**19
_CONSTANT_PIXELS = 2**22
_RELIABILITY_BINS = 12
_HOME_CHIPS = 256
_MOST_SUSPECTED = 1024


def held_out_indices(data: VariantData, most_chips: int | None) -> np.ndarray:
    """Sample up to `most_chips` of the validation split, and as many of the test split."""
    samples = [data.store.sample(split, most_chips) for split in ("validation", "test")]
    return np.union1d(*samples)


def errors_for_comparison(
    predictor: Predictor, data: VariantData, most_chips: int | None
) -> dict[str, BlockErrors]:
    """Sum errors by block on "dry" pixels, and on "all" unless the variant masks water."""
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
        constants = table.errors(CONSTANT)
        errors[pixels] = {b: (own, constants[b]) for b, own in table.errors(NETWORK).items()}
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
    """Score each site against its own best constant, since training's may be easy to beat there."""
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
    """Score boosted trees, the network and the constant on a sample, since trees predict slowly."""
    fitted = data.fitted
    preprocessing = data.preprocessing
    learners = {"trees": Trees(data.store, preprocessing, preprocessing.normalized)}
    # Otherwise the raw chips are the variant's own inputs.
    if fitted.steps or fitted.normalize not in ("global", "none"):
        learners["raw_trees"] = Trees(data.store, preprocessing, raw_view(preprocessing))
    indices = data.store.sample_pixels("test", 2**24)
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
    """Score the base model beside the network and the constant, if it predicts the same thing."""
    target = data.fitted.prediction_target
    base = load_model(BASE_MODEL)
    if target.question != base.fitted.prediction_target.question:
        return {}
    scores = GroundScores(target)
    indices = data.store.sample_pixels("test", 2**20)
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
    read_out = partial(predictor.corrections, is_vote=True)
    indices = data.store.sample_pixels("test", 2**20)
    for chip in scored_chips(data, indices, predictor, read_out):
        assert chip.layers is not None
        stored = data.chip(chip.index)
        heights = base.pipeline.stack(stored)
        stack = Ranked.of(heights)
        # The height that `fuse` delivers. Where a DSM is alone, that is its own.
        _, delivered, company, *_ = base.estimate(heights, stack, stored.pixel_size)
        theirs = stack.median + company * (delivered - stack.median)
        rises = chip.layers[0], theirs - stored.heights, stack.median - stored.heights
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
    """Compare predictions with their targets, in equally full bins of the prediction."""
    sample = PixelSample()
    indices = data.store.sample_pixels("test", 2**21)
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
    """Cut a chip's pictures. `in_full` adds those that tell a wrong label from a hard place."""
    stored = data.chip(chip.index)
    target = data.preprocessing.target(stored)
    ortho = next((stored.bands[side] for side in ORTHOS if side in stored.bands), None)
    # A map of sizes does not tell the truth.
    tells_truth = in_full and (stored.error < 0).any()
    return ExampleChip(
        chip=chip.index,
        scene=chip.scene,
        pixel_size=stored.pixel_size,
        dsm=_picture(chip.heights),
        target=_picture(target),
        predicted=_picture(np.where(np.isfinite(target), chip.predictions[NETWORK], np.nan)),
        truth=_picture(chip.heights - stored.error) if tells_truth else None,
        ortho=_picture(ortho) if in_full and ortho is not None else None,
    )


def example_chips(predictor: Predictor, data: VariantData) -> list[ExampleChip]:
    """Choose test chips by their true error alone, so that no picture flatters the network."""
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
    """Find the chips whose labels most exceed their predictions, at most one in a block."""
    worst: dict[str, tuple[float, ScoredChip]] = {}
    for chip in chips:
        labels = data.preprocessing.target(data.chip(chip.index))
        excess = np.log1p(np.abs(labels)) - np.log1p(np.abs(chip.predictions[NETWORK]))
        size = float(np.nansum(excess.clip(0)))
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
    """Show a full training chip with much relief, as it is read and after each step."""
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


def measure(
    predictor: Predictor,
    data: VariantData,
    trial: Trial,
    bound: Bound | None = None,
    searched: ChampionScores | None = None,
) -> TrialOutcome:
    """Measure what the trial's role asks for. `searched` has any scores from the search."""
    most = trial.most_chips
    if trial.role == "paired":
        return TrialOutcome("ok", errors=errors_for_comparison(predictor, data, most))
    if trial.role == "fold":
        away = errors_by_site(predictor, data, "test", most)
        at_home = errors_by_site(predictor, data, "validation", most or _HOME_CHIPS)
        return TrialOutcome("ok", away=away, at_home=at_home)
    indices = data.store.sample("test", most)
    if trial.role != "champion":
        tested = score_test_ground(predictor, data, indices).tested()
        return TrialOutcome("ok", test={name: tested[name] for name in tested if name == NETWORK})
    own = {NETWORK: searched.tested} if searched and searched.tested else {}
    held_out = held_out_indices(data, most or _MOST_SUSPECTED)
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
        predictions=score_own_predictions(predictor, data, most),
        beside_base=score_base_model(predictor, data),
        fusions=score_fusions(predictor, data),
    )
