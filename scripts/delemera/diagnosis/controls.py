"""Three tasks with known answers. Only a trainer that passes them may blame the data."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from scipy import ndimage

from delemera.dataset.bands import LabelledChip
from delemera.dataset.fitted import FittedVariant
from delemera.scoring.chips import Batch
from delemera.targets import signed_log
from delemera.training.data import DataSource, VariantData

_PATTERN_PIXELS, _PATTERN_NOISE = 2.0, 0.5
_POOL_CHIPS = 64
_BATCH_CROPS, _BATCH_SIDE, _BATCH_DRAWS = 2, 8, 64


def _with_constant(fitted: FittedVariant, constant: float) -> FittedVariant:
    baselines = replace(fitted.baselines, constant=constant)
    return replace(fitted, baselines=baselines, largest_target=math.inf)


def _fitted_to(fitted: FittedVariant, targets: np.ndarray) -> FittedVariant:
    return _with_constant(fitted, fitted.goal.best_constant(targets[np.isfinite(targets)]))


class PlantedTarget(VariantData):
    """A pattern takes the place of the heights, and the target follows it.

    It is planted after preprocessing, so a variant that destroys its inputs still passes.
    """

    def __init__(self, source: DataSource) -> None:
        super().__init__(source)
        self.fitted = _with_constant(self.fitted, self.fitted.goal.planted_constant)

    def layers(self, index: int, chip: LabelledChip) -> np.ndarray:
        layers, rng = super().layers(index, chip), np.random.default_rng(index)
        pattern = ndimage.gaussian_filter(
            rng.standard_normal(layers[0].shape), _PATTERN_PIXELS, mode="wrap"
        )
        pattern /= pattern.std()
        layers[0] = pattern + rng.normal(0, _PATTERN_NOISE, pattern.shape)
        planted = self.fitted.goal.planted(pattern)
        layers[-1] = np.where(np.isfinite(layers[-1]), planted, np.nan)
        return layers


class ShuffledTarget(VariantData):
    """Each pixel gets the target of a random training pixel, so any skill is a leak."""

    def __init__(self, source: DataSource) -> None:
        super().__init__(source)
        chips = self.store.chips(self.store.sample("train", _POOL_CHIPS))
        pool = np.stack([self.preprocessing.target(chip) for chip in chips])
        self._pool = pool[np.isfinite(pool)]
        self.fitted = _fitted_to(self.fitted, self._pool)

    def layers(self, index: int, chip: LabelledChip) -> np.ndarray:
        layers = super().layers(index, chip)
        drawn = np.random.default_rng(index).choice(self._pool, layers[-1].shape)
        layers[-1] = np.where(np.isfinite(layers[-1]), drawn, np.nan)
        return layers


class OneBatch(VariantData):
    """Every step, and validation too, gets one batch that is small enough to learn by heart."""

    def __init__(self, source: DataSource) -> None:
        super().__init__(source)
        rng = np.random.default_rng(0)
        inputs, targets = super().crops(_BATCH_DRAWS, _BATCH_SIDE, rng)
        flat = signed_log(targets).reshape(len(targets), -1)
        spreads = np.ma.masked_invalid(flat).std(axis=1).filled(0) * np.isfinite(flat).mean(axis=1)
        chosen = np.argsort(spreads)[-_BATCH_CROPS:]
        self._inputs, self._targets = inputs[chosen], targets[chosen]
        # Noise tells the pixels apart even where preprocessing has left nothing else to.
        self._inputs += rng.standard_normal(self._inputs.shape, np.float32)
        if not spreads.any():
            self._targets = (self._inputs[:, 0] > np.median(self._inputs[:, 0])).astype(np.float32)
        self.fitted = _fitted_to(self.fitted, self._targets)

    def crops(
        self, count: int, side: int, rng: np.random.Generator, share: slice = slice(None)
    ) -> tuple[np.ndarray, np.ndarray]:
        return self._inputs, self._targets

    def _batches(self, indices: np.ndarray) -> Iterator[Batch]:
        yield Batch([0] * len(self._inputs), self._inputs, self._targets, self._inputs[:, 0])


CONTROLS: dict[str, Callable[[DataSource], VariantData]] = {
    "fits_one_batch": OneBatch,
    "learns_planted_target": PlantedTarget,
    "no_skill_when_shuffled": ShuffledTarget,
}
