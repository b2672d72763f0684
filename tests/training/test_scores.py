from dataclasses import asdict

import numpy as np
import pytest

from delemera.core.errors import DelemeraError
from delemera.scoring.scores import CONSTANT, NETWORK, Scores
from delemera.targets.kinds import AbsoluteError, LargeError

FITTED = AbsoluteError(1), 0.8
RNG = np.random.default_rng(0)
TARGETS = RNG.lognormal(0, 1, 50_000)


def score(predictions, targets=TARGETS, fitted=FITTED):
    target, constant = fitted
    scores = Scores(target, ranks=True)
    for part in np.array_split(np.arange(len(targets)), 7):
        scores.add(str(part[0]), targets[part], {NETWORK: predictions[part], CONSTANT: constant})
    return asdict(scores.record())


def test_scores_equal_their_definitions():
    said = TARGETS * RNG.lognormal(0, 0.7, len(TARGETS))

    def left_after_removing_highest(ranks):
        return np.cumsum(TARGETS[np.argsort(ranks)]) / np.arange(1, len(ranks) + 1)

    gap = left_after_removing_highest(said) - left_after_removing_highest(TARGETS)
    mae = np.abs(said - TARGETS).mean()
    expected = {
        "mae": mae,
        "skill": 1 - mae / np.abs(0.8 - TARGETS).mean(),
        "iou": ((said > 1) & (TARGETS > 1)).sum() / ((said > 1) | (TARGETS > 1)).sum(),
        "iou_always_yes": (TARGETS > 1).mean(),
        "ause": gap.mean() / TARGETS.mean(),
        "pixels": 50_002 - 2,
    }
    found = score(np.append(said, [5, 5]), np.append(TARGETS, [np.nan, np.nan]))
    assert found == pytest.approx(expected, abs=2e-4)


def test_the_oracle_is_perfect_and_ties_earn_nothing_from_their_order():
    assert (score(TARGETS)["skill"], score(TARGETS)["ause"]) == (1, 0)
    constant = np.full(len(TARGETS), 0.8)
    assert score(constant)["skill"] == pytest.approx(0)
    assert score(constant, np.sort(TARGETS))["ause"] == pytest.approx(score(constant)["ause"])


def test_class_skill_uses_the_brier_score():
    fitted = LargeError(1), 0.5
    found = score(np.tile([0.9, 0.3], 7), np.tile([1.0, 0.0], 7), fitted)
    assert found["skill"] == pytest.approx(1 - (0.01 + 0.09) / 0.5)


def test_scores_without_meaning_are_none():
    found = score(np.zeros(7), np.zeros(7))
    assert (found["iou"], found["ause"]) == (None, None)


def test_predictions_that_are_not_numbers_get_no_score():
    with pytest.raises(DelemeraError, match="not finite"):
        score(TARGETS * np.nan)
