"""The field's statistics of a height difference, in bounded memory."""

import math
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Self

import numpy as np

from delemera.geodata.records import Statistics

COMPLETE_WITHIN_METRES = 1.0
_MOST_KEPT = 4_000_000
NORMAL_MAD = 1.4826
_CACHED_PIXELS = 2**14


def _median(values: np.ndarray) -> float:
    """Take the median. numpy's own partitions twice more, the last time to look for NaN."""
    half = len(values) // 2
    parted = np.partition(values, half)
    lower = parted[half] if len(values) % 2 else parted[:half].max()
    return (float(lower) + float(parted[half])) / 2


@cache
def _sorting_network(size: int) -> list[tuple[int, int]]:
    """List the pairs to put in order, by Batcher's merge exchange (Knuth, 5.2.2 M)."""
    pairs = []
    largest = 2 ** max((size - 1).bit_length() - 1, 0)
    run = largest
    while run:
        span, wanted, gap = largest, 0, run
        while gap > 0:
            pairs += [(i, i + gap) for i in range(size - gap) if i & run == wanted]
            span, wanted, gap = span // 2, run, span - run
        run //= 2
    return pairs


@dataclass(frozen=True)
class Ranked:
    """A stack's `values` in order along their first axis, with the `count` known ones first."""

    values: np.ndarray
    count: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        """Sort (layer, ...) by exchanging whole layers, which beats sorting each pixel."""
        ranked = values.copy().reshape(len(values), -1)
        for start in range(0, ranked.shape[1], _CACHED_PIXELS):
            layers = list(ranked[:, start : start + _CACHED_PIXELS])
            for first, second in _sorting_network(len(values)):
                # Of a number and NaN, `fmin` gives the number and `maximum` the NaN.
                lower = np.fmin(layers[first], layers[second])
                np.maximum(layers[first], layers[second], out=layers[second])
                layers[first][:] = lower
        count = np.isfinite(values).sum(axis=0, dtype=np.int16)
        return cls(ranked.reshape(values.shape), count)

    @cached_property
    def _places(self) -> np.ndarray:
        return np.arange(self.count.size).reshape(self.count.shape)

    def _at(self, ranks: np.ndarray) -> np.ndarray:
        """Take one value at each pixel. `ranks` has the rank to take for each possible count."""
        starts = ranks.astype(np.intp).clip(0) * self.count.size
        return np.asarray(self.values.take(starts.take(self.count) + self._places))

    def quantile(self, share: float) -> np.ndarray:
        """Take each pixel's quantile: one of its values, never a blend of roof and street."""
        return self._at(np.rint(share * np.arange(-1, len(self.values))))

    @cached_property
    def median(self) -> np.ndarray:
        """The median of each pixel's known values."""
        counts = np.arange(len(self.values) + 1)
        return np.asarray((self._at((counts - 1) // 2) + self._at(counts // 2)) / 2)


def known_median(values: np.ndarray) -> np.ndarray:
    """Take the known values' median along the first axis. `np.nanmedian` is many times slower."""
    ranked = np.sort(values, axis=0)
    count = np.isfinite(values).sum(axis=0, keepdims=True, dtype=np.int32)
    low, high = (np.take_along_axis(ranked, i, 0)[0] for i in ((count - 1) // 2, count // 2))
    return np.asarray((low + high) / 2)


def weighted_median(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Take the weighted median along the first axis. A void must weigh 0. A tie gives a mean."""
    order = np.argsort(values, axis=0)
    ranked = np.take_along_axis(values, order, 0)
    below = np.take_along_axis(weights, order, 0)
    below = below.cumsum(axis=0, dtype=np.float64)
    half = below[-1] / 2
    low, high = (
        np.take_along_axis(ranked, reached.argmax(axis=0)[None], 0)[0]
        for reached in (below >= half, below > half)
    )
    return np.asarray((low + high) / 2)


def mean_deviation(values: np.ndarray) -> float:
    """Measure the known values' mean distance from their median: the best constant's miss."""
    known = values[np.isfinite(values)]
    return float(np.abs(known - np.median(known)).mean()) if len(known) else 0.0


class ErrorStatistics:
    """Gathers errors by block. Counts and means are exact, and medians up to 4 million pixels."""

    def __init__(self) -> None:
        self._pixels = self._close = 0
        self._absolute = self._squares = 0.0
        self._kept = np.empty(0, np.float32)
        self._keep_share = 1.0
        self._rng = np.random.default_rng(0)

    def add(self, error: np.ndarray) -> None:
        """Add a block of differences, with NaN where they are unknown."""
        error = error[np.isfinite(error)]
        self._pixels += error.size
        self._close += int((np.abs(error) < COMPLETE_WITHIN_METRES).sum())
        self._absolute += float(np.abs(error).sum(dtype=np.float64))
        self._squares += float(np.square(error, dtype=np.float64).sum())
        if self._keep_share < 1:
            error = error[self._rng.random(error.size, np.float32) < self._keep_share]
        self._kept = np.concatenate([self._kept, error])
        if self._kept.size > _MOST_KEPT:
            self._kept = self._kept[self._rng.random(self._kept.size) < 0.5]
            self._keep_share /= 2

    def median(self) -> float | None:
        """Give the median error, or None if no pixel has one."""
        return _median(self._kept) if self._pixels else None

    def record(self, lidar_pixels: float = math.nan) -> Statistics:
        """Summarise the errors. Completeness is a share of `lidar_pixels`, if they are given."""
        median = self.median()
        if median is None:
            return Statistics()
        return Statistics(
            pixels=self._pixels,
            # As in the IARPA challenge, a void in the DSM counts against it.
            completeness=round(self._close / lidar_pixels, 5),
            median=round(median, 5),
            nmad=round(NORMAL_MAD * _median(np.abs(self._kept - median)), 5),
            rmse=round(math.sqrt(self._squares / self._pixels), 5),
            mae=round(self._absolute / self._pixels, 5),
            within_1m=round(self._close / self._pixels, 5),
        )
