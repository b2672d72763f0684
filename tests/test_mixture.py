"""What is read from the true height's distribution, against samples of it."""

import numpy as np
import pytest
import torch

from delemera.targets.mixture import Mixture

WEIGHTS, PLACES, WIDTHS = np.array([[0.25, 0.6, 0.15], [0, -8, 30], [0.3, 1, 4]])
_RNG = np.random.default_rng(0)
_CHOSEN = _RNG.choice(3, 400_000, p=WEIGHTS)
SAMPLES = _RNG.logistic(PLACES[_CHOSEN], WIDTHS[_CHOSEN])


def mixture(weights=WEIGHTS):
    return Mixture(*(torch.tensor(v).view(1, 3, 1, 1) for v in (np.log(weights), PLACES, WIDTHS)))


def test_distances_and_chances_are_those_of_samples():
    assert mixture().chance_within(1).item() == pytest.approx((abs(SAMPLES) < 1).mean(), abs=0.005)
    for level, height in [(0.5, 0.0), (0.9, 0.0), (0.9, -8.0)]:
        expected = np.quantile(abs(SAMPLES - height), level)
        assert mixture().distance(level, height).item() == pytest.approx(expected, rel=0.02)


def test_a_height_moves_only_as_far_as_the_truth_clearly_lies_to_that_side():
    assert mixture().nearest_likely(0).item() == pytest.approx(np.median(SAMPLES), abs=0.05)
    assert mixture().nearest_likely(0.05).item() == pytest.approx(
        np.quantile(SAMPLES, 0.55), abs=0.05
    )
    assert mixture(np.array([0.8, 0.15, 0.05])).nearest_likely(0.1).item() == 0
