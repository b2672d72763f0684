"""Intervals and tests whose unit is a block of ground, since neighbouring pixels err together."""

import math
from dataclasses import dataclass

import numpy as np
import scipy  # Loads its parts on first use, which spares every start of Snakemake.

Interval = tuple[float, float]


def gain_interval(gains: np.ndarray, scales: np.ndarray, confidence: float) -> Interval | None:
    """Bootstrap an interval for sum(gains) / sum(scales), each given by block.

    Plain percentiles are too narrow for a dozen blocks, so they are widened as Student's t would
    (Hesterberg 2015).
    """
    count = len(gains)
    if count < 2:
        return None

    def ratio(drawn_gains: np.ndarray, drawn_scales: np.ndarray, axis: int) -> np.ndarray:
        totals = drawn_scales.sum(axis)
        return np.asarray(drawn_gains.sum(axis) / np.where(totals > 0, totals, np.inf))

    quantile = scipy.special.stdtrit(count - 1, (1 - confidence) / 2)
    tail = scipy.special.ndtr(quantile * math.sqrt(count / (count - 1)))
    low, high = scipy.stats.bootstrap(
        (gains, scales),
        ratio,
        n_resamples=10_000,
        batch=500,
        paired=True,
        confidence_level=1 - 2 * tail,
        method="percentile",
        random_state=np.random.default_rng(0),
    ).confidence_interval
    return float(low), float(high)


@dataclass(frozen=True)
class Difference:
    effect: float
    interval: Interval
    p: float


def paired_difference(gains: np.ndarray, scales: np.ndarray, confidence: float) -> Difference:
    """Test the mean difference in skill, from (run, block) gains and each block's constant error.

    Other runs and other ground would each change it, so the two variances are added, with
    Satterthwaite's degrees of freedom.
    """
    runs, blocks = gains.shape
    total = scales.sum()
    by_run = gains.sum(axis=1) / total
    effect = float(by_run.mean())
    residuals = (gains.mean(axis=0) - effect * scales) / total
    variances = np.array([by_run.var(ddof=1) / runs, blocks * residuals.var(ddof=1)])
    error = math.sqrt(variances.sum())
    if not error:
        return Difference(effect, (effect, effect), float(effect == 0))
    freedom = 1 / ((variances / error**2) ** 2 / [runs - 1, blocks - 1]).sum()
    reach = float(scipy.special.stdtrit(freedom, (1 + confidence) / 2)) * error
    p = float(2 * scipy.special.stdtr(freedom, -abs(effect) / error))
    return Difference(effect, (effect - reach, effect + reach), p)


def holm(p_values: list[float]) -> list[float]:
    """Adjust p-values for their number by Holm's method, and keep their order."""
    order = np.argsort(p_values, kind="stable")
    adjusted = np.empty(len(order))
    scaled = np.array(p_values)[order] * np.arange(len(order), 0, -1)
    adjusted[order] = np.maximum.accumulate(scaled).clip(max=1)
    return list(adjusted.tolist())
