"""What a network is asked to predict, and how its misses are counted."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np


@dataclass(frozen=True)
class Target(ABC):
    """`threshold` is what counts as a large error. `link` names the output's meaning and loss."""

    threshold: float

    name: ClassVar[str]
    quantity: ClassVar[str]
    unit: ClassVar[str]
    label: ClassVar[str]
    link: ClassVar[Literal["root", "logit"]] = "root"
    is_probability: ClassVar[bool] = False

    @abstractmethod
    def values(self, error: np.ndarray, pixel_size: float) -> np.ndarray:
        """(y, x) from the signed error, with NaN where it is unknown."""

    @property
    def question(self) -> str:
        """Skills at different questions say nothing about each other."""
        return self.name

    @property
    def large(self) -> float:
        """IoU compares the predictions and the values that are above this."""
        return self.threshold

    def best_constant(self, values: np.ndarray) -> float:
        return float(np.median(values))

    def misses(self, predictions: np.ndarray | float, values: np.ndarray) -> np.ndarray:
        return np.asarray(np.abs(predictions - values))

    def error_sum(self, predictions: np.ndarray | float, values: np.ndarray) -> float:
        """What skill compares, over the known values."""
        return float(np.nansum(self.misses(predictions, values), dtype=np.float64))


class AbsoluteError(Target):
    name, quantity, unit, label = "absolute", "absolute error", "m", "absolute error (m)"

    def values(self, error: np.ndarray, pixel_size: float) -> np.ndarray:
        return np.asarray(np.abs(error))


def _steepness(values: np.ndarray, axis: int) -> np.ndarray:
    """The mean size of the steps to both neighbours, or to the one that is known."""
    steps = np.abs(np.diff(values, axis=axis, prepend=np.nan, append=np.nan))
    before, after = np.delete(steps, -1, axis), np.delete(steps, 0, axis)
    steepness: np.ndarray = (np.fmin(before, after) + np.fmax(before, after)) / 2
    return steepness


class GradientError(Target):
    name, quantity, unit, label = "gradient", "gradient error", "m/m", "error gradient (m/m)"

    def values(self, error: np.ndarray, pixel_size: float) -> np.ndarray:
        # The difference of two surfaces' gradients is the gradient of their difference.
        slopes = np.hypot(_steepness(error, 0), _steepness(error, 1))
        return np.asarray(slopes / np.float64(pixel_size))


class LargeError(Target):
    """Whether the error is above the threshold. Its skill is the Brier score's."""

    name, quantity, unit, label = "class", "large error", "1", "chance of a large error"
    link, is_probability = "logit", True

    def values(self, error: np.ndarray, pixel_size: float) -> np.ndarray:
        return np.where(np.isfinite(error), np.abs(error) > self.threshold, np.nan)

    @property
    def question(self) -> str:
        return f"{self.name} {self.threshold:g}"

    @property
    def large(self) -> float:
        return 0.5

    def best_constant(self, values: np.ndarray) -> float:
        return float(np.mean(values))

    def misses(self, predictions: np.ndarray | float, values: np.ndarray) -> np.ndarray:
        return np.asarray(np.square(predictions - values))


_TARGETS = {kind.name: kind for kind in (AbsoluteError, GradientError, LargeError)}


def make_target(name: str, threshold: float) -> Target:
    return _TARGETS[name](threshold)
