import numpy as np
import pytest
from scipy import stats

from delemera.scoring.scores import gain_interval, holm, paired_difference


def test_holm_on_a_worked_example():
    assert holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])


def test_with_equal_blocks_the_bootstrap_agrees_with_students_interval():
    gains = np.random.default_rng(0).normal(0.2, 0.1, 12)
    expected = stats.ttest_1samp(gains, 0).confidence_interval(0.95)
    assert gain_interval(gains, np.ones(12), 0.95) == pytest.approx(expected, abs=0.006)


@pytest.mark.parametrize("shape", [(7, 1), (1, 15)])
def test_one_source_of_variation_gives_students_test(shape):
    values = np.random.default_rng(0).normal(0.05, 0.1, shape)
    found = paired_difference(np.broadcast_to(values, (7, 15)), np.ones(15), 0.95)
    expected = stats.ttest_1samp(values.ravel(), 0)
    assert found.p == pytest.approx(expected.pvalue)
    assert found.interval == pytest.approx(expected.confidence_interval(0.95))


@pytest.mark.parametrize(("by_run", "by_block"), [(1, 0), (0, 1), (0.5, 1)])
def test_false_alarms_are_as_rare_as_stated_whether_runs_or_ground_vary(by_run, by_block):
    rng, alarms = np.random.default_rng(0), 0
    for _ in range(1000):
        scales = rng.lognormal(0, 0.5, 20)
        noise = rng.normal(0, by_run, (6, 1)) + rng.normal(0, by_block, 20)
        gains = (noise + rng.normal(0, 0.3, (6, 20))) * scales
        alarms += paired_difference(gains, scales, 0.95).p < 0.05
    assert 20 < alarms < 75
