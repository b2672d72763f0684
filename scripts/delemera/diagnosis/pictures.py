"""Chips to look at: typical ones, those with suspect labels, and one after each step."""

import heapq

import numpy as np

from delemera.dataset.bands import HEIGHTS
from delemera.diagnosis.held_out import Predicted, predicted
from delemera.diagnosis.records import ExampleChip, Picture, StepPictures
from delemera.model.predictor import Predictor
from delemera.training.data import VariantData

_SIDE, _EXAMPLE_RANKS, _CANDIDATES, _SUSPECTS = 128, (0.25, 0.5, 0.9), 200, 4


def _picture(values: np.ndarray) -> Picture:
    cut = values[:_SIDE, :_SIDE].astype(np.float64).round(3)
    return list(np.where(np.isfinite(cut), cut, np.array(None)).tolist())


def _example(found: Predicted, data: VariantData) -> ExampleChip:
    target = data.preprocessing.target(found.chip)
    return ExampleChip(
        chip=found.index,
        scene=str(data.store.scenes[found.index]),
        pixel_size=found.chip.pixel_size,
        dsm=_picture(found.chip.heights),
        target=_picture(target),
        predicted=_picture(np.where(np.isfinite(target), found.values, np.nan)),
    )


def example_chips(predictor: Predictor, data: VariantData) -> list[ExampleChip]:
    """Test chips chosen by their true error alone, so that no picture flatters the network."""
    indices = data.store.sample("test", _CANDIDATES)
    targets = map(data.preprocessing.target, data.store.chips(indices))
    shares, means = np.array([[np.isfinite(t).mean(), np.nansum(t) / t.size] for t in targets]).T
    fuller = np.flatnonzero(shares >= np.median(shares))
    ordered = indices[fuller[np.argsort(means[fuller], kind="stable")]]
    chosen = dict.fromkeys(ordered[int(rank * len(ordered))] for rank in _EXAMPLE_RANKS)
    return [_example(found, data) for found in predicted(predictor, data, np.array(list(chosen)))]


def suspect_chips(predictor: Predictor, data: VariantData, most: int | None) -> list[ExampleChip]:
    """Held-out chips whose labels most exceed what the DSM's look suggests, one for each block."""

    def surprise(found: Predicted) -> float:
        excess = np.log1p(data.preprocessing.target(found.chip)) - np.log1p(found.values)
        return float(np.nansum(excess.clip(0)))

    indices = np.union1d(*(data.store.sample(split, most) for split in ("validation", "test")))
    worst: dict[str, tuple[float, int]] = {}
    for found in predicted(predictor, data, indices):
        worst[found.block] = max(worst.get(found.block, (-1, 0)), (surprise(found), found.index))
    chosen = np.array([index for _, index in heapq.nlargest(_SUSPECTS, worst.values())])
    return [_example(found, data) for found in predicted(predictor, data, chosen)]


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
    first, last = stages[0], stages[-1]
    changed = [
        n for n in last if n not in first or not np.array_equal(first[n], last[n], equal_nan=True)
    ]
    shown = list(dict.fromkeys([HEIGHTS if HEIGHTS in first else next(iter(first)), *changed]))[:2]
    return StepPictures(
        str(data.store.scenes[indices[best]]),
        chips[best].pixel_size,
        [{name: _picture(bands[name]) for name in shown if name in bands} for bands in stages],
    )
