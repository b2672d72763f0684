"""The heights that a `surface` model of the first kind chooses among, as its last channels.

Each is in metres above the DSM, squashed by a function that the model's read-out inverts. So the
network sees only differences of heights, and altitude means nothing to it.
"""

import numpy as np

from delemera.dataset.bands import HEIGHTS, Bands, level_of
from delemera.dataset.derived import local_mean
from delemera.dataset.others import COUNT, MEDIAN, QUANTILES
from delemera.targets.mixture import squashed

_NEAR = 7
_WIDE = 25
_ERODED = 9
_DILATED = 5


def _extreme(values: np.ndarray, side: int) -> np.ndarray:
    """The highest known value in a square around each pixel."""
    import cv2

    highest = cv2.dilate(np.nan_to_num(values, nan=-np.inf), np.ones((side, side), np.uint8))
    return np.asarray(highest)


def candidate_channels(heights: np.ndarray, context: Bands) -> list[np.ndarray]:
    """In the order of `CANDIDATE_CHANNELS`. With no companion, the DSM stands in for them."""
    theirs = [heights] * (len(QUANTILES) + 1)
    middle = heights
    if COUNT in context:
        count = context[COUNT]
        names = [*QUANTILES]
        names.insert(len(names) // 2, MEDIAN)
        theirs = [np.where(count > 0, context[name], heights) for name in names]
        is_outvoted = (count > 1) | np.isnan(heights)
        middle = np.where(is_outvoted, context[MEDIAN], heights)
    # Above the ground, so that a hillside does not bend the filters.
    ground = context[level_of(HEIGHTS)]
    relief = middle - ground
    surfaces = (
        local_mean(relief, _NEAR),
        local_mean(relief, _WIDE),
        -_extreme(-relief, _ERODED),
        _extreme(relief, _DILATED),
        0,
    )
    return [squashed(values - heights) for values in (*theirs, *(s + ground for s in surfaces))]
