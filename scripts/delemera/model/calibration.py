"""A model's calibration: a bound that holds nine times in ten, and the error to expect."""

import math
from dataclasses import dataclass, field, replace
from itertools import pairwise
from statistics import NormalDist

import numpy as np

from delemera.targets.estimate import LEVEL, chance_within_1m
from delemera.targets.kinds import Target

# Shares of the pixels, in order of prediction. The bound changes fastest at the ends.
_EDGES = (0, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 1)
_FEWEST_IN_A_BIN = 500
_FEWEST_SCENES = 3
_TINY = 1e-6


@dataclass(frozen=True)
class OutputShifts:
    """What is added to each output, in saved copies of the first base model.

    They hold for pixels up to `pixel_size`, and fade to nothing at twice that.
    """

    shifts: list[float]
    pixel_size: float

    def at(self, pixel_size: float) -> list[float]:
        """Give the shifts for pixels of this size, in metres."""
        share = float(np.clip(2 - pixel_size / self.pixel_size, 0, 1))
        return [share * shift for shift in self.shifts]


@dataclass(frozen=True)
class Bound:
    """For each band of predictions, the margin above them that covers `level` of the targets.

    One margin for all would be too wide on good ground and too narrow on bad. Each band also has
    how far its mean target exceeds its mean prediction, and its share of targets up to 1.

    A `surface` model gives each pixel a bound of its own. `factor` widens that one in place of the
    margins, and `corrected_factor` that of a fused or corrected height. `mean_factor` scales the
    mean error that follows from the two bands. `scene_factor` is how far off a whole scene's
    expected error is, nine times in ten. `site_factor` is how much further all scenes of another
    site or matcher are off alike. Copies of the first base model add a `floor` to either bound.
    """

    level: float
    predictions: list[float]
    margins: list[float]
    pixels: int
    test_coverage: float | None = None
    excesses: list[float] = field(default_factory=list)
    shares_within_1m: list[float] = field(default_factory=list)
    factor: float | None = None
    corrected_factor: float | None = None
    scene_factor: float | None = None
    floor: float = 0.0
    site_factor: float = 1.0
    mean_factor: float | None = None

    def of_layers(self, layers: np.ndarray) -> np.ndarray:
        """Compute each pixel's bound from the target's (layer, ...)."""
        if self.factor is None:
            return self.above(layers[0])
        return np.asarray(np.maximum(layers[0], self.factor * layers[1] + self.floor))

    def of_corrected(self, own_bounds: np.ndarray) -> np.ndarray:
        """Calibrate the network's own bounds of fused or corrected heights."""
        return np.asarray((self.corrected_factor or 1) * own_bounds + self.floor)

    def _bounds(self, bands: np.ndarray) -> np.ndarray:
        return np.asarray(bands[1]) if len(bands) > 1 else self.above(bands[0])

    def means(self, bands: np.ndarray) -> np.ndarray:
        """Compute mean errors from a map's (band, ...). Blunders put them above the medians."""
        medians = bands[0]
        if self.excesses and self.mean_factor is None:
            excesses = np.interp(medians, self.predictions, self.excesses)
            return np.asarray((medians + excesses).clip(0))
        # Swanson's rule, where the tenth percentile lies as a log-normal's does.
        bounds = np.maximum(self._bounds(bands), _TINY)
        means = 0.3 * medians**2 / bounds + 0.4 * medians + 0.3 * bounds
        return np.asarray((self.mean_factor or 1) * means)

    def chances_within_1m(self, bands: np.ndarray) -> np.ndarray:
        """Compute each pixel's chance of an error up to 1 m, from a map's (band, ...)."""
        if self.mean_factor is not None:
            return np.asarray(bands[2])
        if self.shares_within_1m:
            return np.asarray(np.interp(bands[0], self.predictions, self.shares_within_1m))
        return chance_within_1m(np.maximum(bands[0], _TINY), self._bounds(bands))

    def above(self, predictions: np.ndarray) -> np.ndarray:
        """Add to each prediction the margin of its band."""
        margins = np.interp(predictions, self.predictions, self.margins)
        return np.asarray(predictions + margins, np.float32)


@dataclass(frozen=True)
class Sample:
    """Pixels with a truth, along the last axis of each array.

    `layers` are a target's `uncalibrated` ones, and `errors` the DSMs' signed errors. `scenes`
    numbers each pixel's DSM.
    """

    layers: np.ndarray
    targets: np.ndarray
    errors: np.ndarray
    scenes: np.ndarray

    def part(self, chosen: np.ndarray) -> "Sample":
        """Keep the `chosen` pixels."""
        return Sample(*(values[..., chosen] for values in vars(self).values()))


def _widening(own_bounds: np.ndarray, targets: np.ndarray) -> float:
    """The factor with which these bounds hold as often as they should."""
    return float(np.quantile(targets / own_bounds.clip(min=_TINY), LEVEL))


def _binned(predictions: np.ndarray, targets: np.ndarray) -> Bound:
    edges = np.quantile(predictions, _EDGES)
    most_bins = len(predictions) // _FEWEST_IN_A_BIN
    if most_bins < 1 / _EDGES[1]:
        edges = np.quantile(predictions, np.linspace(0, 1, np.clip(most_bins, 1, 10) + 1))
    knots = []
    margins = []
    excesses = []
    shares = []
    for low, high in pairwise([*edges[:-1], np.inf]):
        inside = (predictions >= low) & (predictions < high)
        if inside.any():
            knots.append(float(np.median(predictions[inside])))
            margins.append(max(0.0, float(np.quantile((targets - predictions)[inside], LEVEL))))
            excesses.append(float(np.mean((targets - predictions)[inside])))
            shares.append(float(np.mean(targets[inside] <= 1)))
    return Bound(LEVEL, knots, margins, len(predictions), None, excesses, shares)


def _means(bound: Bound, sample: Sample) -> np.ndarray:
    return bound.means(np.stack([sample.layers[0], bound.of_layers(sample.layers)]))


def _scene_misses(bound: Bound, sample: Sample, fewest_pixels: int = 2000) -> np.ndarray:
    """For each scene with enough pixels, the logarithm of its true error over its expected one."""
    numbers = sample.scenes.astype(int)
    is_full = np.bincount(numbers) >= fewest_pixels
    expected, true = (
        np.bincount(numbers, values)[is_full] for values in (_means(bound, sample), sample.targets)
    )
    return np.asarray(np.log((true + _TINY) / (expected + _TINY)))


def _usual_factor(misses: np.ndarray) -> float:
    """The factor that these logarithms stay within, nine times in ten."""
    return math.exp(NormalDist().inv_cdf((1 + LEVEL) / 2) * math.sqrt(np.mean(misses**2)))


def fit_bound(target: Target, *samples: Sample) -> Bound:
    """Fit a model's calibration. Each sample is of its own site or matcher."""
    whole = Sample(*map(np.hstack, zip(*(vars(one).values() for one in samples), strict=True)))
    bound = _binned(whole.layers[0], whole.targets)
    if target.is_surface:
        rise, corrected_bounds = whole.layers[-2:]
        bound = replace(
            bound,
            factor=_widening(whole.layers[1], whole.targets),
            corrected_factor=_widening(corrected_bounds, np.abs(whole.errors + rise)),
            mean_factor=1.0,
        )
        bound = replace(bound, mean_factor=float(whole.targets.sum() / _means(bound, whole).sum()))
    by_site = [_scene_misses(bound, sample) for sample in samples]
    if not target.is_height_error or sum(map(len, by_site)) < _FEWEST_SCENES:
        return bound
    if len(by_site) == 1:
        return replace(bound, scene_factor=_usual_factor(by_site[0]))
    within = np.hstack([misses - misses.mean() for misses in by_site if len(misses) > 1])
    between = np.array([misses.mean() for misses in by_site])
    return replace(bound, scene_factor=_usual_factor(within), site_factor=_usual_factor(between))


def coverage(bound: Bound, sample: Sample) -> float:
    """Measure the share of these pixels whose target is within the bound."""
    return float(np.mean(sample.targets <= bound.of_layers(sample.layers)))


def refit_bound(target: Target, old: Bound | None, sample: Sample, blocks: np.ndarray) -> Bound:
    """Fit a calibration to new ground. Each half of the `blocks` tests a fit to the other half."""
    bound = fit_bound(target, sample)
    bound = replace(bound, scene_factor=bound.scene_factor or (old.scene_factor if old else None))
    is_even = blocks % 2 == 0
    if is_even.all() or not is_even.any():
        return bound
    held = sum(
        float(half.mean()) * coverage(fit_bound(target, sample.part(~half)), sample.part(half))
        for half in (is_even, ~is_even)
    )
    return replace(bound, test_coverage=held)


def fit_lone_floor(*samples: Sample) -> float:
    """Find the median of the metres by which lone DSMs' predicted errors fall short."""
    shortfalls = np.hstack([sample.targets - sample.layers[0] for sample in samples])
    return max(0.0, float(np.median(shortfalls)))


def fit_constant_bound(errors: np.ndarray) -> float:
    """Find the size that these errors stay within, nine times in ten."""
    return float(np.quantile(np.abs(errors), LEVEL))
