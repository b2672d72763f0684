"""The scores that docs/search.md defines, and their intervals.

The unit of every interval and test is a block of ground, since neighbouring pixels err together.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy  # Loads its parts on first use, which spares every start of Snakemake.

from delemera.core.errors import DelemeraError
from delemera.targets.kinds import Target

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


NETWORK = "network"
CONSTANT = "constant"
_BINS = 16384
_BIN_OFFSET = 1e-3
_HIGHEST = 1e4
_REMOVED = (np.arange(1000) + 0.5) / 1000
# By predictor: a value for each pixel, or one for all.
Predictions = Mapping[str, np.ndarray | float]


def skill(error: float, constant_error: float) -> float:
    """Give the share of the constant's error that is removed, or 0 if the constant is perfect."""
    return 1 - error / constant_error if constant_error > 0 else 0.0


@dataclass(frozen=True)
class TestScores:
    """A score that has no meaning on the pixels is None."""

    skill: float | None = None
    mae: float | None = None
    iou: float | None = None
    iou_always_yes: float | None = None
    ause: float | None = None
    pixels: int = 0


@dataclass(frozen=True)
class Sums:
    """One predictor's sums over some pixels. `error` sums the misses that skill compares.

    Of the pixels that are large, `both` counts those in the prediction and the target, and `either`
    those in one or both.
    """

    error: float = 0.0
    absolute: float = 0.0
    pixels: int = 0
    large: int = 0
    both: int = 0
    either: int = 0

    def __add__(self, other: "Sums") -> "Sums":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Sums(*(ours + theirs for ours, theirs in pairs))

    @property
    def mae(self) -> float:
        return self.absolute / self.pixels

    @property
    def iou(self) -> float | None:
        return self.both / self.either if self.either else None

    @property
    def iou_always_yes(self) -> float | None:
        """The IoU of a predictor that calls every pixel large."""
        return self.large / self.pixels if self.pixels else None


class ErrorTable:
    """Sums by predictor and block. A block is any named part of the ground, such as a scene."""

    def __init__(self) -> None:
        self._sums: dict[str, dict[str, Sums]] = defaultdict(dict)

    @staticmethod
    def of(errors: Mapping[str, Mapping[str, float]]) -> "ErrorTable":
        """Make a table from each predictor's summed errors by block, as `errors` gives them."""
        table = ErrorTable()
        for predictor, blocks in errors.items():
            for block, error in blocks.items():
                table.add_sums(predictor, block, Sums(error))
        return table

    @property
    def predictors(self) -> list[str]:
        return list(self._sums)

    @property
    def blocks(self) -> list[str]:
        return sorted({block for blocks in self._sums.values() for block in blocks})

    def add_sums(self, predictor: str, block: str, sums: Sums) -> None:
        """Add to a predictor's sums in a block."""
        blocks = self._sums[predictor]
        blocks[block] = blocks[block] + sums if block in blocks else sums

    def merge(self, other: "ErrorTable") -> None:
        """Add all of another table's sums to this one."""
        for predictor, blocks in other._sums.items():
            for block, sums in blocks.items():
                self.add_sums(predictor, block, sums)

    def grouped(self, group_of: Callable[[str], str]) -> dict[str, "ErrorTable"]:
        """Make a table for each group of blocks."""
        groups: dict[str, ErrorTable] = defaultdict(ErrorTable)
        for predictor, blocks in self._sums.items():
            for block, sums in blocks.items():
                groups[group_of(block)].add_sums(predictor, block, sums)
        return dict(groups)

    def total(self, predictor: str) -> Sums:
        """Add up a predictor's sums over all blocks."""
        return sum(self._sums.get(predictor, {}).values(), Sums())

    def errors(self, predictor: str) -> dict[str, float]:
        """Give a predictor's summed error in each block."""
        return {block: sums.error for block, sums in self._sums.get(predictor, {}).items()}

    def by_block(self, predictor: str) -> np.ndarray:
        """Give a predictor's summed errors, in the order of `blocks`."""
        errors = self.errors(predictor)
        return np.array([errors[block] for block in self.blocks])

    def skill(self, predictor: str = NETWORK, against: str = CONSTANT) -> float:
        """Give the share of another predictor's error that this one removes."""
        return skill(self.total(predictor).error, self.total(against).error)

    def lead(self, predictor: str, rival: str, confidence: float) -> Interval | None:
        """Give the interval of a predictor's skill less its rival's. It needs two blocks."""
        gains = self.by_block(rival) - self.by_block(predictor)
        return gain_interval(gains, self.by_block(CONSTANT), confidence)

    def interval(self, predictor: str, confidence: float) -> Interval | None:
        """Give the interval of a predictor's skill."""
        return self.lead(predictor, CONSTANT, confidence)


def _ranking(ranks: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Count and sum sizes in fine bins of their ranks, as (2, bin): a sort that needs no memory."""
    place = np.log1p(ranks / _BIN_OFFSET) / np.log1p(_HIGHEST / _BIN_OFFSET)
    bins = (place * _BINS).astype(np.int64).clip(0, _BINS - 1)
    return np.stack([np.bincount(bins, weights, _BINS) for weights in (None, sizes)])


def _sparsification(ranking: np.ndarray) -> np.ndarray:
    """Give the mean size that is left as the highest ranks are removed. Ties go evenly."""
    counts, sums = (np.cumsum(np.append(0, row[ranking[0] > 0])) for row in ranking)
    kept = (1 - _REMOVED) * counts[-1]
    return np.asarray(np.interp(kept, counts, sums) / kept)


class Scores(ErrorTable):
    """A table that is filled from pixels. One that `ranks` them can also give AUSE."""

    def __init__(self, target: Target, ranks: bool = False) -> None:
        super().__init__()
        self._target = target
        self._ranks = ranks
        self._rankings = defaultdict[str, np.ndarray](partial(np.zeros, (2, _BINS)))
        self._oracle = np.zeros((2, _BINS))

    def add(self, block: str, targets: np.ndarray, predictions: Predictions) -> None:
        """Score each predictor on some pixels of a block. Those with a NaN target are left out."""
        known = np.isfinite(targets)
        if not known.any():
            return
        wanted = targets[known]
        sizes = np.abs(wanted)
        is_large = sizes > self._target.large
        if self._ranks:
            self._oracle += _ranking(sizes, sizes)
        for predictor, values in predictions.items():
            given = (
                values[known] if isinstance(values, np.ndarray) else np.full_like(wanted, values)
            )
            if not np.isfinite(given).all():
                raise DelemeraError("Some predictions are not finite, so they cannot be scored.")
            says_large = np.abs(given) > self._target.large
            sums = Sums(
                error=float(self._target.misses(given, wanted).sum(dtype=np.float64)),
                absolute=float(np.abs(given - wanted).sum(dtype=np.float64)),
                pixels=wanted.size,
                large=int(is_large.sum()),
                both=int((says_large & is_large).sum()),
                either=int((says_large | is_large).sum()),
            )
            self.add_sums(predictor, block, sums)
            if self._ranks:
                self._rankings[predictor] += _ranking(np.abs(given), sizes)

    def merge(self, other: ErrorTable) -> None:
        super().merge(other)
        if isinstance(other, Scores):
            self._oracle += other._oracle
            for predictor, ranking in other._rankings.items():
                self._rankings[predictor] += ranking

    def curves(self, predictor: str) -> dict[str, np.ndarray]:
        """Give the mean size that is left as pixels are removed, by prediction and by the truth."""
        return {
            "removed": _REMOVED,
            "ranked": _sparsification(self._rankings[predictor]),
            "oracle": _sparsification(self._oracle),
        }

    def _ause(self, predictor: str) -> float | None:
        pixels, total = self._oracle.sum(axis=1)
        if not total:
            return None
        curves = self.curves(predictor)
        return float((curves["ranked"] - curves["oracle"]).mean() / (total / pixels))

    def record(self, predictor: str = NETWORK) -> TestScores:
        """Give a predictor's scores over all blocks."""
        sums = self.total(predictor)
        if not sums.pixels:
            return TestScores()
        return TestScores(
            skill=self.skill(predictor),
            mae=sums.mae,
            iou=sums.iou,
            iou_always_yes=sums.iou_always_yes,
            ause=self._ause(predictor),
            pixels=sums.pixels,
        )
