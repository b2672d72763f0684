"""A bound that the true target stays under nine times in ten."""

from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

LEVEL = 0.9
# Shares of the pixels, in order of prediction. The bound changes fastest at the ends.
_EDGES = (0, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 1)
_FEWEST_IN_A_BIN = 500


@dataclass(frozen=True)
class Bound:
    """For each band of predictions, the margin above them that covers `level` of the targets.

    One margin for all would be too wide on good ground and too narrow on bad. Each band also has
    how far its mean target exceeds its mean prediction, and its share of targets up to 1.
    """

    level: float
    predictions: list[float]
    margins: list[float]
    pixels: int
    test_coverage: float | None = None
    excesses: list[float] = field(default_factory=list)
    shares_within_1m: list[float] = field(default_factory=list)

    def above(self, predictions: np.ndarray) -> np.ndarray:
        margins = np.interp(predictions, self.predictions, self.margins)
        return np.asarray(predictions + margins, np.float32)


def fit_bound(predictions: np.ndarray, targets: np.ndarray) -> Bound:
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
