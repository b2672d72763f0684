"""What a model has seen: the altitudes of its ground, and the tall objects on it.

The range of its heights cannot tell altitudes: towers and blunders stretch it, and it spans the gap
between two sites. A model that saw nothing tall and true takes a tower for a blunder.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from delemera.dataset.bands import HEIGHTS, Chip, LabelledChip, level_of
from delemera.dataset.derived import roughness


@dataclass(frozen=True)
class Altitudes:
    """The fewest steps of height that hold four fifths of the training chips' medians."""

    step: float
    bins: list[int]

    @classmethod
    def of(cls, chips: Iterable[np.ndarray], usual_share: float = 0.8) -> Self:
        """Find the familiar altitudes from each training chip's heights."""
        quartiles = [np.nanquantile(heights, [0.25, 0.5, 0.75]) for heights in chips]
        low, medians, high = np.transpose(quartiles)
        # In steep country, neighbouring chips' medians lie far apart.
        step = max(1.0, float(np.median(high - low)) / 2)
        bins, counts = np.unique(np.floor(medians / step).astype(int), return_counts=True)
        by_count = np.sort(counts)[::-1]
        least = by_count[np.searchsorted(by_count.cumsum(), usual_share * len(medians))]
        return cls(step, bins[counts >= least].tolist())

    def nearest(self, altitude: float) -> float:
        """Find the nearest familiar altitude, which may be this one."""
        lows = np.array(self.bins) * self.step
        within = np.clip(altitude, lows, lows + self.step)
        return float(within[np.abs(within - altitude).argmin()])

    def usual_near(self, altitude: float) -> float:
        """Find the middle of the nearest stretch of familiar altitudes."""
        bins = np.array(self.bins)
        stretches = np.split(bins, 1 + np.flatnonzero(np.diff(bins) > 2))
        middles = self.step * (np.array([np.median(stretch) for stretch in stretches]) + 0.5)
        return float(middles[np.abs(middles - altitude).argmin()])


def _above_ground(chip: Chip) -> np.ndarray:
    return np.asarray(chip.heights - chip.context[level_of(HEIGHTS)])


def tallest_right(chips: Iterable[LabelledChip], right_metres: float = 1.0) -> float | None:
    """Measure how high DSMs stand where they are right. The chips have `local`'s context."""
    right = np.concatenate([_above_ground(c)[np.abs(c.error) < right_metres] for c in chips])
    return float(np.nanquantile(right, 0.999)) if np.isfinite(right).any() else None


def share_far_taller(chips: Iterable[Chip], tallest: float) -> float:
    """Measure the share that is far above `tallest` metres and, unlike most blunders, smooth."""
    limit = max(1.5 * tallest, tallest + 5)
    tall = 0
    known = 0
    for chip in chips:
        is_smooth = roughness(chip.heights) < chip.pixel_size
        tall += int((is_smooth & (_above_ground(chip) > limit)).sum())
        known += int(np.isfinite(chip.heights).sum())
    return tall / max(known, 1)
