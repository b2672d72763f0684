"""Copies, against DSMs that were made from each other and DSMs that were not."""

from itertools import combinations

import numpy as np
import pytest
import rasterio
from scipy import ndimage

from delemera.stack.copies import is_copy
from tests.support.files import SHARED, needs_real_data, town
from tests.support.stacks import noise


def resampled(heights):
    """Half a pixel aside and back, which blurs it."""
    aside = ndimage.shift(heights, 0.5, order=1, cval=np.nan)
    return ndimage.shift(aside, -0.5, order=0, cval=np.nan)


def middle_of(path):
    with rasterio.open(path) as raster:
        heights = raster.read(1, masked=True).astype("f4").filled(np.nan)
    top, left = (max(side // 2 - 64, 0) for side in heights.shape)
    return heights[top : top + 128, left : left + 128]


@pytest.mark.parametrize("width", [0, 1.5])
@pytest.mark.parametrize("metres", [0.02, 0.3])
def test_rough_relief_that_two_dsms_share_makes_no_copy(metres, width):
    forest = 30 + noise(0, (128, 128), 8, 2) * (1 + noise(1, (128, 128), 0.3, 8))
    first, second = (forest + noise(seed, forest.shape, metres, width) for seed in (2, 3))
    assert not is_copy(first, second)
    assert is_copy(first, first.round(1) + 16)


def test_a_raised_tilted_or_resampled_town_is_a_copy_and_flat_ground_is_not():
    dsm = town(128) + noise(0, (128, 128), 0.3, 1.5)
    assert all(is_copy(dsm, copy) for copy in (dsm + 9, dsm + np.arange(128) / 99, resampled(dsm)))
    assert not is_copy(0 * dsm, 0 * dsm)


@needs_real_data
@pytest.mark.parametrize(
    "files", ["explorer/sgm/*_dsm.tif", "san_fernando/sgm/*_dsm.tif", "san_fernando/s2p/pair*.tif"]
)
def test_no_two_real_pairs_are_taken_for_copies_and_every_copy_is(files):
    dsms = list(map(middle_of, sorted(SHARED.glob(files))))
    assert not any(is_copy(*pair) for pair in combinations(dsms, 2))
    for heights in dsms:
        if np.isfinite(heights).mean() > 0.6:
            for copy in (heights.round(1), heights.round(), heights + 16, resampled(heights)):
                assert is_copy(heights, copy) and is_copy(copy, heights)


@needs_real_data
def test_no_two_exact_dsms_of_real_ground_are_taken_for_copies():
    for path in sorted(SHARED.glob("lidar/*.tif")):
        truth = middle_of(path)
        for metres, width in ((0.05, 0), (0.3, 1.5)):
            dsms = (truth + noise(seed, truth.shape, metres, width) for seed in (0, 1))
            assert not is_copy(*dsms), path.name
