"""A network's errors on ground that it did not train on, summed by block of ground."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from itertools import islice
from weakref import WeakKeyDictionary

import numpy as np

from delemera.dataset.bands import LabelledChip
from delemera.dataset.fitted import target_values
from delemera.diagnosis.records import BlockErrors
from delemera.model.predictor import Predictor
from delemera.training.data import VariantData
from delemera.training.trainer import DivergedError

# Reading and preparing the same chips for each run would take longer than its training.
_KEPT_PIXELS = 2**22
Prepared = tuple[LabelledChip, np.ndarray]
_kept: WeakKeyDictionary[VariantData, dict[int, Prepared]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Predicted:
    index: int
    block: str
    chip: LabelledChip
    values: np.ndarray


def _prepared(data: VariantData, indices: np.ndarray) -> Iterator[Prepared]:
    kept = _kept.setdefault(data, {})
    stream = data.store.chips(indices[~np.isin(indices, list(kept))])
    for index in indices.tolist():
        if (found := kept.get(index)) is None:
            # A copy, or it would hold its whole chunk.
            chip = deepcopy(next(stream))
            found = chip, data.preprocessing.inputs(chip)
            if len(kept) * data.size**2 < _KEPT_PIXELS:
                kept[index] = found
        yield found


def predicted(predictor: Predictor, data: VariantData, indices: np.ndarray) -> Iterator[Predicted]:
    """`indices` has no chip twice."""
    stream = _prepared(data, indices)
    for start in range(0, len(indices), data.chips_per_batch):
        part = indices[start : start + data.chips_per_batch].tolist()
        chips, inputs = zip(*islice(stream, len(part)), strict=True)
        predictions = predictor(np.stack(inputs))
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
