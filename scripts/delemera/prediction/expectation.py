"""What a map of predicted error says of its DSM as a whole."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import special

from delemera.geodata.raster.geotiff import open_raster
from delemera.model.calibration import Bound
from delemera.model.folder import Model

_TINY = 1e-6


@dataclass(frozen=True)
class Expectation:
    """Means over the rated pixels. What the model's target cannot tell is None."""

    mean_prediction: float
    expected_error: float | None
    share_within_1m: float | None
    pixels: int
    valid_share: float

    @property
    def badness(self) -> float:
        return self.mean_prediction if self.expected_error is None else self.expected_error


def _from_two_quantiles(bound: Bound, medians: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For a calibration without means: a log-normal's quantiles, weighed by Swanson's rule."""
    medians = np.maximum(medians, _TINY)
    ratio = np.maximum(bound.above(medians) / medians, 1 + _TINY)
    deviation = np.log(ratio) / special.ndtri(bound.level)
    return medians * (0.3 / ratio + 0.4 + 0.3 * ratio), special.ndtr(-np.log(medians) / deviation)


def _mean_and_share(bound: Bound, medians: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's mean error, which blunders put above its median, and its chance of 1 m."""
    if not bound.excesses:
        return _from_two_quantiles(bound, medians)
    means = np.maximum(medians + np.interp(medians, bound.predictions, bound.excesses), 0)
    return means, np.interp(medians, bound.predictions, bound.shares_within_1m)


def expectation_of(model: Model, prediction: Path) -> Expectation | None:
    """None if no pixel is rated."""
    goal, bound = model.fitted.goal, model.description.bound
    bound = bound if goal.is_height_error else None
    pixels, totals = 0, np.zeros(3)
    with open_raster(prediction) as raster:
        area = raster.width * raster.height
        for _, window in raster.block_windows(1):
            said = raster.read(1, window=window).astype(np.float64)
            said = np.abs(said[np.isfinite(said)])
            pixels += said.size
            totals[0] += said.sum()
            if bound:
                totals[1:] += [values.sum() for values in _mean_and_share(bound, said)]
    if not pixels:
        return None
    mean, error, share = (totals / pixels).tolist()
    valid_share = pixels / area
    if bound:
        return Expectation(mean, error, share, pixels, valid_share)
    return Expectation(mean, None, goal.share_within_1m(mean), pixels, valid_share)
