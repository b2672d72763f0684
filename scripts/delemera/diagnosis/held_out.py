"""A network's errors on ground that it did not train on, summed by block of ground."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from delemera.core.files import Record
from delemera.dataset.preprocessing import network_inputs, target
from delemera.dataset.store import Chip
from delemera.diagnosis.simple_baselines import SimpleBaselines
from delemera.network.tiramisu.layers import Tiramisu
from delemera.training.data import VariantData
from delemera.training.scores import Scores, error_sum
from delemera.training.trainer import DivergedError, predict

_CURVE_STRIDE = 20
_EXAMPLE_SIDE, _EXAMPLE_RANKS, _EXAMPLE_CANDIDATES = 128, (0.25, 0.5, 0.9), 200


@dataclass(frozen=True)
class Predicted:
    index: int
    block: str
    chip: Chip
    values: np.ndarray


def _predicted(network: Tiramisu, data: VariantData, indices: np.ndarray) -> Iterator[Predicted]:
    blocks, stream = data.store.labels("block"), data.store.chips(indices)
    for start in range(0, len(indices), data.chips_per_batch):
        part = indices[start : start + data.chips_per_batch].tolist()
        chips = [next(stream) for _ in part]
        inputs = np.stack([network_inputs(chip, data.fitted) for chip in chips])
        if not np.isfinite(predictions := predict(network, inputs, data.fitted)).all():
            raise DivergedError("the predictions on held-out ground are not finite")
        for index, chip, values in zip(part, chips, predictions, strict=True):
            yield Predicted(index, str(blocks[index]), chip, values)


def _counted_target(chip: Chip, variant: Record) -> np.ndarray:
    return np.where(chip["counted"], target(chip, variant), np.nan)


def errors_for_comparison(network: Tiramisu, data: VariantData, most_chips: int | None) -> Record:
    """For each held-out block, [the network's error, the constant's], on all and on dry pixels.

    Dry pixels are what a variant that masks water has in common with one that does not.
    """
    fitted, is_class = data.fitted, data.fitted["target"] == "class"
    grounds = {"dry": fitted | {"mask_water": True}} | (
        {} if fitted["mask_water"] else {"all": fitted}
    )
    sums: Record = {ground: defaultdict(lambda: np.zeros(2)) for ground in grounds}
    indices = np.union1d(*(data.store.sample(s, most_chips) for s in ("validation", "test")))
    for found in _predicted(network, data, indices):
        for ground, variant in grounds.items():
            targets = _counted_target(found.chip, variant)
            if np.isfinite(targets).any():
                said = found.values, fitted["baselines"]["constant"]
                sums[ground][found.block] += [error_sum(one, targets, is_class) for one in said]
    return {
        ground: {block: pair.tolist() for block, pair in blocks.items()}
        for ground, blocks in sums.items()
    }


def _listed(values: np.ndarray) -> list:
    cut = values[:_EXAMPLE_SIDE, :_EXAMPLE_SIDE].astype(np.float64).round(3)
    return list(np.where(np.isfinite(cut), cut, np.array(None)).tolist())


def example_chips(network: Tiramisu, data: VariantData) -> list[Record]:
    """Test chips chosen by their true error alone, so that no picture flatters the network."""
    indices, scenes = data.store.sample("test", _EXAMPLE_CANDIDATES), data.store.labels("scene")
    targets = (target(chip, data.fitted) for chip in data.store.chips(indices))
    shares, means = np.array([[np.isfinite(t).mean(), np.nansum(t) / t.size] for t in targets]).T
    fuller = np.flatnonzero(shares >= np.median(shares))
    ordered = indices[fuller[np.argsort(means[fuller], kind="stable")]]
    chosen = dict.fromkeys(ordered[int(rank * len(ordered))] for rank in _EXAMPLE_RANKS)
    return [
        {
            "chip": found.index,
            "scene": str(scenes[found.index]),
            "pixel_size": float(found.chip["pixel_size"]),
            "dsm": _listed(found.chip["dsm"]),
            "target": _listed(wanted := target(found.chip, data.fitted)),
            "predicted": _listed(np.where(np.isfinite(wanted), found.values, np.nan)),
        }
        for found in _predicted(network, data, np.array(list(chosen)))
    ]


def score_test_ground(
    network: Tiramisu, data: VariantData, most_chips: int | None, simple: SimpleBaselines | None
) -> Record:
    """For "network" and each baseline: its scores, its sparsification and each block's error."""
    fitted, is_class = data.fitted, data.fitted["target"] == "class"
    scores: dict[str, Scores] = defaultdict(lambda: Scores(fitted))
    blocks: Record = defaultdict(lambda: defaultdict(float))
    for found in _predicted(network, data, data.store.sample("test", most_chips)):
        if np.isfinite(targets := _counted_target(found.chip, fitted)).any():
            predictions = {"network": found.values} | (simple.predict(found.chip) if simple else {})
            for name, values in predictions.items():
                scores[name].add(values, targets)
                blocks[name][found.block] += error_sum(values, targets, is_class)
    return {
        name: {
            "scores": score.record(),
            "blocks": dict(blocks[name]),
            "curves": {k: v[::_CURVE_STRIDE].round(5).tolist() for k, v in score.curves().items()},
        }
        for name, score in scores.items()
    }
