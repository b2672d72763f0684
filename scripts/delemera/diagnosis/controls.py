"""Three tasks with known answers, and two tests for leaks that no such task can see.

Only a trainer that passes the tasks may blame the data.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from scipy import ndimage, stats

from delemera.dataset.bands import HEIGHTS, LabelledChip
from delemera.dataset.fitted import FittedVariant
from delemera.dataset.same_ground import FEWEST_SHARED_LANDMARKS, landmarks
from delemera.dataset.store import ChipStore
from delemera.diagnosis.records import SharedGround
from delemera.scoring.chips import Batch
from delemera.targets.kinds import signed_log
from delemera.training.data import DataSource, VariantData


def _with_constant(fitted: FittedVariant, constant: float) -> FittedVariant:
    baselines = replace(fitted.baselines, constant=constant)
    return replace(fitted, baselines=baselines, largest_target=math.inf)


class PlantedTarget(VariantData):
    """A pattern takes the place of the heights, and the target follows it.

    It is planted after preprocessing, so a variant that destroys its inputs still passes.
    """

    def __init__(self, source: DataSource) -> None:
        super().__init__(source)
        self.augmentation = None
        self.fitted = _with_constant(self.fitted, self._target.planted_constant)

    def layers(self, index: int, chip: LabelledChip) -> np.ndarray:
        layers = super().layers(index, chip)
        rng = np.random.default_rng(index)
        noise = rng.standard_normal(layers[0].shape)
        pattern = ndimage.gaussian_filter(noise, sigma=2.0, mode="wrap")
        pattern /= pattern.std()
        layers[0] = pattern + rng.normal(0, scale=0.5, size=pattern.shape)
        planted = self._target.planted(pattern)
        layers[-1] = np.where(np.isfinite(layers[-1]), planted, np.nan)
        return layers


class ShuffledTarget(VariantData):
    """Each pixel gets the target of a random training pixel, so any skill is a leak."""

    def __init__(self, source: DataSource) -> None:
        super().__init__(source)
        chips = self.store.chips(self.store.sample("train", most=64))
        pool = np.stack([self.preprocessing.target(chip) for chip in chips])
        self._pool = pool[np.isfinite(pool)]
        self.fitted = _with_constant(self.fitted, self._target.best_constant(self._pool))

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
        inputs, targets = super().crops(count=64, side=8, rng=rng)
        flat = signed_log(targets).reshape(len(targets), -1)
        spreads = np.ma.masked_invalid(flat).std(axis=1).filled(0) * np.isfinite(flat).mean(axis=1)
        chosen = np.argsort(spreads)[-2:]  # The crops whose targets vary most.
        self._inputs = inputs[chosen]
        self._targets = targets[chosen]
        # Noise tells the pixels apart even where preprocessing has left nothing else to.
        self._inputs += rng.standard_normal(self._inputs.shape, np.float32)
        if not spreads.any():
            self._targets = (self._inputs[:, 0] > np.median(self._inputs[:, 0])).astype(np.float32)
        self._values = self._target.values_of(self._targets)
        known = self._values[np.isfinite(self._values)]
        self.fitted = _with_constant(self.fitted, self._target.best_constant(known))

    def crops(
        self, count: int, side: int, rng: np.random.Generator, share: slice = slice(None)
    ) -> tuple[np.ndarray, np.ndarray]:
        return self._inputs, self._targets

    def _batches(self, indices: np.ndarray, count: int) -> Iterator[Batch]:
        yield Batch([0] * len(self._inputs), self._inputs, self._values, self._inputs[:, 0])


CONTROLS: dict[str, Callable[[DataSource], VariantData]] = {
    "fits_one_batch": OneBatch,
    "learns_planted_target": PlantedTarget,
    "no_skill_when_shuffled": ShuffledTarget,
}


_BAND_PIXELS = 4096
_FEWEST_PIXELS = 64
_HELD_OUT_PIXELS = 2**22
_TRAINING_PIXELS = 2**26


def _correlation(one: np.ndarray, other: np.ndarray) -> float:
    one = one - one.mean()
    other = other - other.mean()
    scale = np.sqrt((one @ one) * (other @ other))
    return float(abs(one @ other) / scale) if scale > 0 else 0.0


def _likeness(band: np.ndarray, heights: np.ndarray, error: np.ndarray) -> float:
    """1 for any monotonic function of the error or of its size, and for the truth in any unit."""
    ranks = stats.rankdata([band, error, np.abs(error)], axis=1)
    # A better DSM also foretells the large errors. Only the truth foretells the small ones.
    misses = np.abs(error - np.median(error))
    small = misses <= np.median(misses)
    known = np.stack([heights[small] - heights[small].mean(), np.ones(small.sum())], axis=1)
    both = np.stack([band[small], error[small]], axis=1)
    rest = both - known @ np.linalg.lstsq(known, both, rcond=None)[0]
    return max(
        _correlation(ranks[0], ranks[1]), _correlation(ranks[0], ranks[2]), _correlation(*rest.T)
    )


def likeness_to_truth(store: ChipStore, bands: list[str]) -> dict[str, float]:
    """Measure how closely each band but the DSM follows the truth, from 0 to 1."""
    likenesses: dict[str, list[float]] = {name: [] for name in bands if name != HEIGHTS}
    for chip in store.chips(store.sample("train", most=48)):
        for name, values in likenesses.items():
            layers = np.stack([chip.bands[name], chip.heights, chip.error]).astype(np.float64)
            known = layers[:, np.isfinite(layers).all(axis=0)][:, :_BAND_PIXELS]
            if known.shape[1] >= _FEWEST_PIXELS:
                values.append(_likeness(*known))
    return {name: float(np.median(values)) for name, values in likenesses.items() if values}


def shared_ground(store: ChipStore) -> SharedGround:
    """Find which of a sample of held-out chips show ground that a training chip does too."""
    samples = [store.sample_pixels(split, _HELD_OUT_PIXELS) for split in ("validation", "test")]
    held_out = np.union1d(*samples)
    holders: dict[int, set[int]] = {}
    for index, chip in zip(held_out.tolist(), store.chips(held_out), strict=True):
        for landmark in landmarks(chip.heights, chip.error):
            holders.setdefault(landmark, set()).add(index)
    training = store.sample_pixels("train", _TRAINING_PIXELS)
    twins: dict[int, int] = {}
    for index, chip in zip(training.tolist(), store.chips(training), strict=True):
        shared = Counter(
            holder
            for mark in set(landmarks(chip.heights, chip.error))
            for holder in holders.get(mark, ())
        )
        twins |= {place: index for place in shared if shared[place] >= FEWEST_SHARED_LANDMARKS}
    scenes = {str(store.scenes[one]): str(store.scenes[twin]) for one, twin in twins.items()}
    return SharedGround(len(held_out), len(twins), dict(sorted(scenes.items())))
