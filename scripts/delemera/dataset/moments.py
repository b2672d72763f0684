"""A band's mean, deviation and range, gathered piece by piece."""

import math
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Moments:
    mean: float = 0.0
    deviation: float = 1.0
    range: tuple[float, float] | None = None


class Sums:
    def __init__(self) -> None:
        self._count, self._sum, self._squares = 0, 0.0, 0.0
        self._low, self._high = math.inf, -math.inf

    def add(self, values: np.ndarray) -> None:
        known = values[np.isfinite(values)].astype(np.float64)
        self._count += known.size
        self._sum += float(known.sum())
        self._squares += float(np.square(known).sum())
        self._low, self._high = known.min(initial=self._low), known.max(initial=self._high)

    def moments(self) -> Moments:
        if not self._count:
            return Moments()
        mean = self._sum / self._count
        deviation = math.sqrt(max(self._squares / self._count - mean**2, 0))
        varies = self._high > self._low and deviation
        return Moments(mean, deviation if varies else 1.0, (float(self._low), float(self._high)))
