"""How far errors are correlated, against a planted field."""

import numpy as np
import pytest
from scipy import ndimage

from delemera.audit.accuracy import _Pairs


@pytest.mark.parametrize("sigma", [2, 6])
def test_the_correlation_length_is_that_of_smoothed_noise(sigma):
    rng = np.random.default_rng(0)
    errors = ndimage.gaussian_filter(rng.standard_normal((700, 700)), sigma)
    errors[rng.random(errors.shape) < 0.01] = 50
    pairs = _Pairs(0.5, float(np.median(errors)))
    pairs.add(errors)
    # Its correlation at d pixels is exp(-d^2 / (4 sigma^2)).
    assert pairs.correlation_length() == pytest.approx(sigma * np.sqrt(np.log(10)), rel=0.2)
