"""The altitudes at which a model was trained.

The range of its heights cannot tell: towers and blunders stretch it, and it spans the gap between
two sites.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

_USUAL_SHARE = 0.8


@dataclass(frozen=True)
class Altitudes:
    """The fewest steps of height that hold four fifths of the training chips' medians."""

    step: float
    bins: list[int]

    @classmethod
    def of(cls, chips: Iterable[np.ndarray]) -> Self:
        quartiles = [np.nanquantile(heights, [0.25, 0.5, 0.75]) for heights in chips]
        low, medians, high = np.transpose(quartiles)
        # In steep country, neighbouring chips' medians lie far apart.
        step = max(1.0, float(np.median(high - low)) / 2)
        bins, counts = np.unique(np.floor(medians / step).astype(int), return_counts=True)
        by_count = np.sort(counts)[::-1]
        least = by_count[np.searchsorted(by_count.cumsum(), _USUAL_SHARE * len(medians))]
        return cls(step, bins[counts >= least].tolist())

    def nearest(self, altitude: float) -> float:
        """Itself, if it is familiar."""
        lows = np.array(self.bins) * self.step
        within = np.clip(altitude, lows, lows + self.step)
        return float(within[np.abs(within - altitude).argmin()])
