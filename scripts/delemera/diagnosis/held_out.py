"""A network's errors on ground that it did not train on, summed by block of ground."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from delemera.dataset.bands import LabelledChip
from delemera.dataset.fitted import target_values
from delemera.diagnosis.records import BlockErrors
from delemera.model.predictor import Predictor
from delemera.training.data import VariantData
from delemera.training.trainer import DivergedError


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
