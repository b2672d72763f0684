"""How many DSM metres there are to one of the truth's: 3.28 betrays a DSM in feet."""

import numpy as np

WRONG_UNIT_SCALE = 2.0
_LEAST_RELIEF_METRES = 3.0


def estimate_height_scale(dsm: np.ndarray, truth: np.ndarray, pairs: int = 200_000) -> float | None:
    """The median slope between pairs of pixels at clearly different heights (Theil-Sen).

    Takes matching samples. Gives None if the ground is too flat to tell.
    """
    if len(truth) < 100:
        return None
    first, second = np.random.default_rng(0).integers(len(truth), size=(2, pairs))
    rise = truth[first] - truth[second]
    usable = np.abs(rise) > max(_LEAST_RELIEF_METRES, float(np.quantile(np.abs(rise), 0.75)))
    if usable.mean() < 0.01:
        return None
    return float(np.median((dsm[first] - dsm[second])[usable] / rise[usable]))
