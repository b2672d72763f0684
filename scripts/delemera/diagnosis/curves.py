"""Learning curves: test skill against training steps, and against training ground."""

import math
from dataclasses import dataclass

import numpy as np

from delemera.diagnosis.records import CurveRuns, TrialOutcome, VariantTrials
from delemera.scoring.intervals import Interval, gain_interval
from delemera.scoring.scores import skill


@dataclass(frozen=True)
class CurvePoint:
    """`at` is the steps, or the share of the training blocks. The skill is the runs' mean."""

    at: float
    skill: float
    interval: Interval | None
    runs: int


@dataclass(frozen=True)
class Curve:
    """`gain` is the last leg's. It `rises` if that is clear, and large for the leg's length."""

    points: list[CurvePoint]
    gain: float
    interval: Interval | None
    rises: bool


def _curve(
    errors: dict[float, list[np.ndarray]], constant: np.ndarray, least: float, confidence: float
) -> Curve | None:
    """`errors` has each run's by block, at each point. `least` is the gain for each doubling."""
    means = {at: np.mean(runs, axis=0) for at, runs in sorted(errors.items()) if runs}
    if len(means) < 2 or not constant.sum():
        return None
    points = [
        CurvePoint(
            at,
            skill(float(mean.sum()), float(constant.sum())),
            gain_interval(constant - mean, constant, confidence),
            len(errors[at]),
        )
        for at, mean in means.items()
    ]
    before, last = points[-2:]
    gain = last.skill - before.skill
    interval = gain_interval(means[before.at] - means[last.at], constant, confidence)
    is_large = gain >= least * math.log2(last.at / before.at)
    return Curve(points, gain, interval, is_large and interval is not None and interval[0] > 0)


def _runs_over_steps(trials: VariantTrials, champion: TrialOutcome) -> list[TrialOutcome]:
    """A searched champion inherits weights, which a short leg would credit to its steps."""
    runs = [run for point in trials.steps_curve for run in point.runs]
    is_far_longer = (champion.steps or 0) >= 2 * max(run.steps or 0 for run in runs)
    return [*runs, champion] if trials.search is None or is_far_longer else runs


def learning_curves(
    trials: VariantTrials, margin: float, confidence: float
) -> tuple[Curve | None, Curve | None]:
    """Over steps, and over ground."""
    if trials.champion is None or not trials.champion.test or not trials.steps_curve:
        return None, None
    tested = trials.champion.test
    blocks = sorted(tested["constant"].blocks)

    def by_block(errors: dict[str, float]) -> np.ndarray:
        return np.array([errors[block] for block in blocks])

    def finished(point: CurveRuns) -> list[np.ndarray]:
        return [by_block(run.test["network"].blocks) for run in point.runs if run.test]

    over_steps: dict[float, list[np.ndarray]] = {}
    for run in _runs_over_steps(trials, trials.champion):
        if run.test and run.steps:
            over_steps.setdefault(run.steps, []).append(by_block(run.test["network"].blocks))
    over_ground = {p.share: finished(p) for p in [*trials.ground_curve, trials.steps_curve[-1]]}
    constant = by_block(tested["constant"].blocks)
    return (
        _curve(over_steps, constant, margin / 3, confidence),
        _curve(over_ground, constant, margin / 2, confidence) if over_ground[1] else None,
    )
