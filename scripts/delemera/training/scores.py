"""Skill, MAE, IoU and AUSE, summed batch by batch. docs/search.md defines them."""

from typing import Self

import numpy as np

from delemera.core.errors import DelemeraError
from delemera.dataset.fitted import FittedVariant
from delemera.dataset.targets import Target
from delemera.training.tasks import TestScores

_BINS, _BIN_OFFSET, _HIGHEST = 16384, 1e-3, 1e4
_REMOVED = (np.arange(1000) + 0.5) / 1000


class _Ranking:
    """Targets summed in fine bins of a ranking value: a sort that needs no memory."""

    def __init__(self) -> None:
        self._counts, self._sums = np.zeros(_BINS), np.zeros(_BINS)

    def add(self, ranks: np.ndarray, targets: np.ndarray) -> None:
        place = np.log1p(ranks / _BIN_OFFSET) / np.log1p(_HIGHEST / _BIN_OFFSET)
        bins = (place * _BINS).astype(np.int64).clip(0, _BINS - 1)
        self._counts += np.bincount(bins, minlength=_BINS)
        self._sums += np.bincount(bins, targets, minlength=_BINS)

    def merge(self, other: Self) -> None:
        self._counts += other._counts
        self._sums += other._sums

    def sparsification(self) -> np.ndarray:
        """The mean target that is left as the highest ranks are removed. Ties go evenly."""
        counts, sums = (
            np.cumsum(np.append(0, v[self._counts > 0])) for v in (self._counts, self._sums)
        )
        kept = (1 - _REMOVED) * counts[-1]
        curve: np.ndarray = np.interp(kept, counts, sums) / kept
        return curve


def skill(error: float, constant_error: float) -> float:
    """Where the constant is already perfect there is nothing to gain, so skill is 0."""
    return 1 - error / constant_error if constant_error > 0 else 0.0


class Scores:
    def __init__(self, goal: Target, constant: float) -> None:
        self._goal, self._constant = goal, constant
        self._pixels = self._both = self._either = self._large = 0
        self._error = self._constant_error = self._absolute = self._total = 0.0
        self._by_prediction, self._by_target = _Ranking(), _Ranking()

    @classmethod
    def of(cls, fitted: FittedVariant) -> Self:
        return cls(fitted.goal, fitted.baselines.constant)

    def add(self, predictions: np.ndarray, targets: np.ndarray) -> None:
        known = np.isfinite(targets)
        predictions, targets = predictions[known], targets[known]
        if not np.isfinite(predictions).all():
            raise DelemeraError("Some predictions are not finite, so they cannot be scored.")
        said, large = predictions > self._goal.large, targets > self._goal.large
        self._pixels += targets.size
        self._both += int((said & large).sum())
        self._either += int((said | large).sum())
        self._large += int(large.sum())
        self._error += self._goal.error_sum(predictions, targets)
        self._constant_error += self._goal.error_sum(self._constant, targets)
        self._absolute += float(np.abs(predictions - targets).sum(dtype=np.float64))
        self._total += float(targets.sum(dtype=np.float64))
        self._by_prediction.add(predictions, targets)
        self._by_target.add(targets, targets)

    def merge(self, other: Self) -> None:
        """Add what was summed over other ground."""
        self._pixels += other._pixels
        self._both += other._both
        self._either += other._either
        self._large += other._large
        self._error += other._error
        self._constant_error += other._constant_error
        self._absolute += other._absolute
        self._total += other._total
        self._by_prediction.merge(other._by_prediction)
        self._by_target.merge(other._by_target)

    def curves(self) -> dict[str, np.ndarray]:
        """The mean target that is left as pixels are removed, by prediction and by the truth."""
        return {
            "removed": _REMOVED,
            "ranked": self._by_prediction.sparsification(),
            "oracle": self._by_target.sparsification(),
        }

    def record(self) -> TestScores:
        if not self._pixels:
            return TestScores()
        gap = self._by_prediction.sparsification() - self._by_target.sparsification()
        return TestScores(
            skill=skill(self._error, self._constant_error),
            mae=self._absolute / self._pixels,
            iou=self._both / self._either if self._either else None,
            iou_always_yes=self._large / self._pixels,
            ause=float(gap.mean()) / (self._total / self._pixels) if self._total else None,
            pixels=self._pixels,
        )
