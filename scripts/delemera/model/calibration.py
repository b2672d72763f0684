"""A bound that the true target stays under nine times in ten."""

import math
from dataclasses import dataclass, field, replace
from itertools import pairwise
from statistics import NormalDist

import numpy as np

LEVEL = 0.9
# Shares of the pixels, in order of prediction. The bound changes fastest at the ends.
_EDGES = (0, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 1)
_FEWEST_IN_A_BIN = 500
_FEWEST_IN_A_SCENE = 2000
_FEWEST_SCENES = 3


@dataclass(frozen=True)
class OutputShifts:
    """What real ground adds to each output of a network that never trained there.

    They hold for pixels up to `pixel_size`, and fade to nothing at twice that.
    """

    shifts: list[float]
    pixel_size: float

    def at(self, pixel_size: float) -> list[float]:
        share = float(np.clip(2 - pixel_size / self.pixel_size, 0, 1))
        return [share * shift for shift in self.shifts]


@dataclass(frozen=True)
class Bound:
    """For each band of predictions, the margin above them that covers `level` of the targets.

    One margin for all would be too wide on good ground and too narrow on bad. Each band also has
    how far its mean target exceeds its mean prediction, and its share of targets up to 1.

    A `surface` model gives each pixel a bound of its own. `factor` widens that one in place of the
    margins, and `corrected_factor` that of a corrected height. `scene_factor` is how far off a
    whole scene's expected error is, nine times in ten. `site_factor` is how much further all scenes
    of another site or matcher are off alike. `floor` is added to either bound.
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

    def of_layers(self, layers: np.ndarray) -> np.ndarray:
        """From the target's (layer, ...)."""
        if self.factor is None:
            return self.above(layers[0])
        return np.asarray(np.maximum(layers[0], self.factor * layers[1] + self.floor))

    def means(self, predictions: np.ndarray) -> np.ndarray:
        """Blunders put a pixel's mean error above its median."""
        return np.asarray(
            (predictions + np.interp(predictions, self.predictions, self.excesses)).clip(0)
        )

    def above(self, predictions: np.ndarray) -> np.ndarray:
        margins = np.interp(predictions, self.predictions, self.margins)
        return np.asarray(predictions + margins, np.float32)


def widening(own_bounds: np.ndarray, targets: np.ndarray) -> float:
    """The factor with which these bounds hold as often as they should."""
    return float(np.quantile(targets / own_bounds.clip(min=1e-6), LEVEL))


def scene_factor(
    bound: Bound, predictions: np.ndarray, targets: np.ndarray, scenes: np.ndarray
) -> float | None:
    """`scenes` numbers each pixel's. None if too few have enough pixels."""
    numbers = scenes.astype(int)
    is_full = np.bincount(numbers) >= _FEWEST_IN_A_SCENE
    if is_full.sum() < _FEWEST_SCENES:
        return None
    expected, true = (
        np.bincount(numbers, values)[is_full] for values in (bound.means(predictions), targets)
    )
    misses = np.log((true + 1e-6) / (expected + 1e-6))
    return math.exp(NormalDist().inv_cdf((1 + LEVEL) / 2) * math.sqrt(np.mean(misses**2)))


def fit_bound(
    predictions: np.ndarray, targets: np.ndarray, own_bounds: np.ndarray | None = None
) -> Bound:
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
    factor = None if own_bounds is None else widening(own_bounds, targets)
    return Bound(LEVEL, knots, margins, len(predictions), None, excesses, shares, factor)


def refit_bound(old: Bound, layers: np.ndarray, targets: np.ndarray) -> Bound:
    """Fit a model's bound again, to other ground. `layers` are as `Bound.of_layers` takes them."""
    predictions = layers[0]
    new = replace(fit_bound(predictions, targets), scene_factor=old.scene_factor)
    if old.factor is None:
        return new
    # All are widened alike, so that a copy which is fitted again forgets the earlier fit. A factor
    # of 0 could never be widened again.
    wider = max(widening(old.factor * layers[1] + old.floor, targets), 0.01)
    return replace(
        new,
        factor=wider * old.factor,
        floor=wider * old.floor,
        corrected_factor=wider * (old.corrected_factor or 1),
    )
