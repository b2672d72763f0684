import numpy as np
import pytest

from delemera.model.calibration import fit_bound


def test_the_bound_is_the_true_quantile_at_low_and_at_high_predictions():
    rng = np.random.default_rng(0)
    medians = np.exp(rng.uniform(-3, 3, 400_000))
    # An exponential's 90% quantile is log(10) / log(2) times its median.
    bound = fit_bound(medians, rng.exponential(medians / np.log(2)))
    places = np.array([0.06, 0.3, 2, 18])
    assert bound.above(places) == pytest.approx(places * np.log2(10), rel=0.04)
    assert bound.above(np.array([500.0])) > 500


@pytest.mark.parametrize("count", [11, 100_001])
def test_a_constant_prediction_gets_the_plain_quantile(count):
    bound = fit_bound(np.full(count, 0.5), np.linspace(0, 10, count))
    said = bound.above(np.array([0.5, np.nan]))
    assert said == pytest.approx([9, np.nan], nan_ok=True)
