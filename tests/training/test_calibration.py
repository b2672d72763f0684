import numpy as np
import pytest

from delemera.model.calibration import Sample, coverage, fit_bound
from delemera.targets.kinds import Surface
from tests.support.calibration import bound_of


def test_the_bound_is_the_true_quantile_at_low_and_at_high_predictions():
    rng = np.random.default_rng(0)
    medians = np.exp(rng.uniform(-3, 3, 400_000))
    # An exponential's 90% quantile is log(10) / log(2) times its median.
    bound = bound_of(medians, rng.exponential(medians / np.log(2)))
    places = np.array([0.06, 0.3, 2, 18])
    assert bound.above(places) == pytest.approx(places * np.log2(10), rel=0.04)
    assert bound.above(np.array([500.0])) > 500


@pytest.mark.parametrize("count", [11, 100_001])
def test_a_constant_prediction_gets_the_plain_quantile(count):
    bound = bound_of(np.full(count, 0.5), np.linspace(0, 10, count))
    said = bound.above(np.array([0.5, np.nan]))
    assert said == pytest.approx([9, np.nan], nan_ok=True)


def test_a_surface_models_own_bounds_are_widened_until_they_hold():
    """Its bounds are a third of the true ones, and a correction halves each error."""
    rng = np.random.default_rng(0)
    medians = np.exp(rng.uniform(-2, 2, 200_000))
    errors = rng.exponential(medians / np.log(2))
    true_bounds = medians * np.log2(10)
    layers = np.stack([medians, true_bounds / 3, -errors / 2, true_bounds])
    sample = Sample(layers, errors, errors, np.zeros(len(errors)))
    bound = fit_bound(Surface(1), sample)
    assert (bound.factor, bound.corrected_factor) == pytest.approx((3, 0.5), rel=0.02)
    assert coverage(bound, sample) == pytest.approx(0.9, abs=0.005)
    means = bound.means(np.stack([medians, bound.of_layers(layers)]))
    assert means.mean() == pytest.approx(medians.mean() / np.log(2), rel=0.02)
