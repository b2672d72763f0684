"""Chips to look at: typical ones, those with suspect labels, and one after each step."""

import heapq

import numpy as np

from delemera.dataset.bands import HEIGHTS
from delemera.diagnosis.records import ExampleChip, Picture, StepPictures
from delemera.diagnosis.scoring import held_out_indices
from delemera.model.predictor import Predictor
from delemera.scoring.chips import ScoredChip, scored_chips
from delemera.scoring.scores import NETWORK
from delemera.training.data import VariantData

_SIDE, _EXAMPLE_RANKS, _CANDIDATES, _SUSPECTS = 128, (0.25, 0.5, 0.9), 200, 4


def _picture(values: np.ndarray) -> Picture:
    cut = values[:_SIDE, :_SIDE].astype(np.float64).round(3)
    return list(np.where(np.isfinite(cut), cut, np.array(None)).tolist())


def _example(chip: ScoredChip, data: VariantData) -> ExampleChip:
    stored = data.chip(chip.index)
    target = data.preprocessing.target(stored)
    return ExampleChip(
        chip=chip.index,
        scene=chip.scene,
        pixel_size=stored.pixel_size,
        dsm=_picture(chip.heights),
        target=_picture(target),
        predicted=_picture(np.where(np.isfinite(target), chip.predictions[NETWORK], np.nan)),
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


def suspect_chips(predictor: Predictor, data: VariantData, most: int | None) -> list[ExampleChip]:
    """Held-out chips whose labels most exceed what the DSM's look suggests, one for each block."""

    def surprise(chip: ScoredChip) -> float:
        labels = data.preprocessing.target(data.chip(chip.index))
        excess = np.log1p(np.abs(labels)) - np.log1p(np.abs(chip.predictions[NETWORK]))
        return float(np.nansum(excess.clip(0)))

    worst: dict[str, tuple[float, int]] = {}
    for chip in scored_chips(data, held_out_indices(data, most), predictor):
        worst[chip.block] = max(worst.get(chip.block, (-1, 0)), (surprise(chip), chip.index))
    chosen = np.array([index for _, index in heapq.nlargest(_SUSPECTS, worst.values())])
    return [_example(chip, data) for chip in scored_chips(data, chosen, predictor)]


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
