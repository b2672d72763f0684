"""Skill, MAE, IoU and AUSE, summed batch by batch. docs/search.md defines them."""

import numpy as np

from delemera.core.errors import DelemeraError
from delemera.core.files import Record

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

    def sparsification(self) -> np.ndarray:
        """The mean target that is left as the highest ranks are removed. Ties go evenly."""
        counts, sums = (
            np.cumsum(np.append(0, v[self._counts > 0])) for v in (self._counts, self._sums)
        )
        kept = (1 - _REMOVED) * counts[-1]
        curve: np.ndarray = np.interp(kept, counts, sums) / kept
        return curve


def error_sum(predictions: np.ndarray | float, targets: np.ndarray, is_class: bool) -> float:
    """What skill compares: absolute error, or for the class target the Brier score's squares."""
    errors = np.abs(predictions - targets)
    return float(np.nansum(np.square(errors) if is_class else errors, dtype=np.float64))


def skill(error: float, constant_error: float) -> float:
    """Where the constant is already perfect there is nothing to gain, so skill is 0."""
    return 1 - error / constant_error if constant_error > 0 else 0.0


class Scores:
    def __init__(self, fitted: Record) -> None:
        self._is_class = fitted["target"] == "class"
        self._constant = fitted["baselines"]["constant"]
        self._threshold = 0.5 if self._is_class else fitted["threshold"]
        self._pixels = self._both = self._either = self._large = 0
        self._error = self._constant_error = self._absolute = self._total = 0.0
        self._by_prediction, self._by_target = _Ranking(), _Ranking()

    def add(self, predictions: np.ndarray, targets: np.ndarray) -> None:
        known = np.isfinite(targets)
        predictions, targets = predictions[known], targets[known]
        if not np.isfinite(predictions).all():
            raise DelemeraError("Some predictions are not finite, so they cannot be scored.")
        said, large = predictions > self._threshold, targets > self._threshold
        self._pixels += targets.size
        self._both += int((said & large).sum())
        self._either += int((said | large).sum())
        self._large += int(large.sum())
        self._error += error_sum(predictions, targets, self._is_class)
        self._constant_error += error_sum(self._constant, targets, self._is_class)
        self._absolute += error_sum(predictions, targets, is_class=False)
        self._total += float(targets.sum(dtype=np.float64))
        self._by_prediction.add(predictions, targets)
        self._by_target.add(targets, targets)

    def curves(self) -> dict[str, np.ndarray]:
        """The mean target that is left as pixels are removed, by prediction and by the truth."""
        return {
            "removed": _REMOVED,
            "ranked": self._by_prediction.sparsification(),
            "oracle": self._by_target.sparsification(),
        }

    def record(self) -> Record:
        """A score that has no meaning on these pixels is None."""
        if not self._pixels:
            return dict.fromkeys(("skill", "mae", "iou", "iou_always_yes", "ause")) | {"pixels": 0}
        gap = self._by_prediction.sparsification() - self._by_target.sparsification()
        return {
            "skill": skill(self._error, self._constant_error),
            "mae": self._absolute / self._pixels,
            "iou": self._both / self._either if self._either else None,
            "iou_always_yes": self._large / self._pixels,
            "ause": float(gap.mean()) / (self._total / self._pixels) if self._total else None,
            "pixels": self._pixels,
        }
