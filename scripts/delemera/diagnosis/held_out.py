"""A network's errors on ground that it did not train on, summed by block of ground."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from delemera.dataset.bands import LabelledChip
from delemera.dataset.fitted import target_values
from delemera.diagnosis.records import BlockErrors, ExampleChip, Picture, Tested
from delemera.diagnosis.simple_baselines import SimpleBaselines
from delemera.model.predictor import Predictor
from delemera.training.data import VariantData
from delemera.training.scores import Scores
from delemera.training.trainer import DivergedError

_CURVE_STRIDE = 20
_EXAMPLE_SIDE, _EXAMPLE_RANKS, _EXAMPLE_CANDIDATES = 128, (0.25, 0.5, 0.9), 200


@dataclass(frozen=True)
class Predicted:
    index: int
    block: str
    chip: LabelledChip
    values: np.ndarray


def predicted(predictor: Predictor, data: VariantData, indices: np.ndarray) -> Iterator[Predicted]:
    stream = data.store.chips(indices)
    for start in range(0, len(indices), data.chips_per_batch):
        part = indices[start : start + data.chips_per_batch].tolist()
        chips = [next(stream) for _ in part]
        predictions = predictor(np.stack([data.preprocessing.inputs(chip) for chip in chips]))
        if not np.isfinite(predictions).all():
            raise DivergedError("the predictions on held-out ground are not finite")
        for index, chip, values in zip(part, chips, predictions, strict=True):
            yield Predicted(index, str(data.store.blocks[index]), chip, values)


def errors_for_comparison(
    predictor: Predictor, data: VariantData, most_chips: int | None
) -> dict[str, BlockErrors]:
    """On "all" and on "dry" pixels, which a variant that masks water shares with any other."""
    goal, constant = data.fitted.goal, data.fitted.baselines.constant
    masks_water = {"dry": True} if data.fitted.mask_water else {"dry": True, "all": False}
    sums: dict[str, BlockErrors] = {pixels: {} for pixels in masks_water}
    indices = np.union1d(*(data.store.sample(s, most_chips) for s in ("validation", "test")))
    for found in predicted(predictor, data, indices):
        for pixels, mask_water in masks_water.items():
            targets = target_values(found.chip, goal, mask_water)[found.chip.counted]
            if np.isfinite(targets).any():
                own, constants = sums[pixels].get(found.block, (0, 0))
                own += goal.error_sum(found.values[found.chip.counted], targets)
                sums[pixels][found.block] = own, constants + goal.error_sum(constant, targets)
    return sums


def picture(values: np.ndarray) -> Picture:
    cut = values[:_EXAMPLE_SIDE, :_EXAMPLE_SIDE].astype(np.float64).round(3)
    return list(np.where(np.isfinite(cut), cut, np.array(None)).tolist())


def example_chips(predictor: Predictor, data: VariantData) -> list[ExampleChip]:
    """Test chips chosen by their true error alone, so that no picture flatters the network."""
    indices, target = data.store.sample("test", _EXAMPLE_CANDIDATES), data.preprocessing.target
    targets = map(target, data.store.chips(indices))
    shares, means = np.array([[np.isfinite(t).mean(), np.nansum(t) / t.size] for t in targets]).T
    fuller = np.flatnonzero(shares >= np.median(shares))
    ordered = indices[fuller[np.argsort(means[fuller], kind="stable")]]
    chosen = dict.fromkeys(ordered[int(rank * len(ordered))] for rank in _EXAMPLE_RANKS)
    return [
        ExampleChip(
            chip=found.index,
            scene=str(data.store.scenes[found.index]),
            pixel_size=found.chip.pixel_size,
            dsm=picture(found.chip.heights),
            target=picture(wanted := target(found.chip)),
            predicted=picture(np.where(np.isfinite(wanted), found.values, np.nan)),
        )
        for found in predicted(predictor, data, np.array(list(chosen)))
    ]


def score_test_ground(
    predictor: Predictor, data: VariantData, most_chips: int | None, simple: SimpleBaselines | None
) -> dict[str, Tested]:
    """For "network" and each baseline."""
    scores: dict[str, Scores] = defaultdict(lambda: Scores.of(data.fitted))
    blocks: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for found in predicted(predictor, data, data.store.sample("test", most_chips)):
        targets = np.where(found.chip.counted, data.preprocessing.target(found.chip), np.nan)
        if np.isfinite(targets).any():
            predictions = {"network": found.values} | (simple.predict(found.chip) if simple else {})
            for name, values in predictions.items():
                scores[name].add(values, targets)
                blocks[name][found.block] += data.preprocessing.goal.error_sum(values, targets)
    return {
        name: Tested(
            score.record(),
            dict(blocks[name]),
            {k: v[::_CURVE_STRIDE].round(5).tolist() for k, v in score.curves().items()},
        )
        for name, score in scores.items()
    }
