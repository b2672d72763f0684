"""Companions, against planted shifts and offsets."""

from contextlib import nullcontext
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pytest
import rasterio
from pyproj import CRS
from rasterio.windows import Window
from scipy import ndimage

from delemera.dataset import companions, others
from delemera.dataset.companions import Candidate, open_companions
from delemera.dataset.copies import is_resampled_copy
from delemera.geodata.raster.grid import Grid
from tests.support.files import SHARED, UTM, needs_real_data, placed, town

TRUTH = town(160)
WHOLE = Window(0, 0, 160, 160)


@dataclass
class Held:
    values: np.ndarray
    grid: Grid

    def read(self, window):
        return self.values[window.toslices()]


def dsm(seed, east=0.0, north=0.0, up=0.0, step=1):
    noisy = TRUTH + np.random.default_rng(seed).normal(up, 0.1, TRUTH.shape).astype(np.float32)
    values = noisy[::step, ::step]
    return Held(values, Grid(CRS(UTM), placed(0.5 * step, east, north), *values.shape[::-1]))


def candidate(name, layer, opened=None):
    def open_it():
        if opened is not None:
            opened.append(name)
        return nullcontext(layer)

    return Candidate(name, layer.grid, open_it)


def test_others_are_registered_and_copies_and_strangers_are_left_out():
    own, moved = dsm(0), dsm(1, east=3, north=-2, up=40)
    given = {
        "moved": moved,
        "moved again": moved,
        "coarse": dsm(2, step=2),
        "itself, raised": Held(own.values + 5, own.grid),
        "far": dsm(3, east=9000),
    }
    with open_companions(own, [candidate(*pair) for pair in given.items()]) as found:
        assert (len(found.kept), len(found.copies), found.apart) == (2, 2, ["far"])
        assert "itself, raised" in found.copies
        (offset,) = (one.offset for one in found.kept if one.name != "coarse")
        assert (offset.dx, offset.dy, offset.dz) == pytest.approx((3, -2, 40), abs=0.1)
        assert (np.nanmedian(np.abs(found.read(WHOLE) - TRUTH), axis=(1, 2)) < 0.12).all()


def test_of_1500_dsms_only_enough_are_opened_whatever_their_order(monkeypatch):
    monkeypatch.setattr(companions, "ENOUGH", 3)

    def chosen(numbers):
        opened, grid = [], dsm(0).grid
        pool = [
            Candidate(str(n), grid, lambda n=n: candidate(n, dsm(n), opened).open())
            for n in numbers
        ]
        with open_companions(dsm(0), pool):
            return opened

    assert len(first := chosen(range(1, 1501))) == 3
    assert chosen(range(1500, 0, -1)) == first


def test_the_summary_is_arithmetic_and_strips_do_not_change_it(monkeypatch):
    stack = np.array([10, 10.5, 14, np.nan], np.float32).reshape(4, 1, 1)
    found = others.summary(np.full((1, 1), 10.2, np.float32), stack)
    expected = {"median": 10.5, "spread": 0.5, "count": 3, "agreeing": 2}
    expected |= {"lowest": 10, "low": 10, "high": 14, "highest": 14}
    assert {name: values.item() for name, values in found.items()} == expected

    monkeypatch.setattr(companions, "_STRIP_PIXELS", 160 * 47)
    with open_companions(dsm(0), [candidate("one", dsm(1, east=1))]) as found:
        whole = others.summary(TRUTH, found.read(WHOLE))
        np.testing.assert_equal(found.summary_of(TRUTH, WHOLE), whole)


def test_a_companions_tilt_is_removed():
    tilted = dsm(1)
    tilted.values = tilted.values + 0.005 * np.arange(160, dtype="f4")
    with open_companions(dsm(0), [candidate("tilted", tilted)]) as found:
        assert found.kept[0].offset.tilt_east == pytest.approx(10, abs=0.5)
        assert np.abs((found.read(WHOLE)[0] - TRUTH).mean(axis=0)).max() < 0.05


def resampled(heights):
    """Half a pixel aside and back, which blurs it."""
    return ndimage.shift(
        ndimage.shift(heights, 0.5, order=1, cval=np.nan), -0.5, order=0, cval=np.nan
    )


@needs_real_data
@pytest.mark.parametrize(
    "files", ["explorer/sgm/*_dsm.tif", "san_fernando/sgm/*_dsm.tif", "san_fernando/s2p/pair*.tif"]
)
def test_no_two_real_pairs_are_taken_for_copies_and_every_copy_is(files):
    dsms = []
    for path in sorted(SHARED.glob(files)):
        with rasterio.open(path) as raster:
            dsms.append(raster.read(1, masked=True).astype("f4").filled(np.nan)[256:384, 256:384])
    assert not any(is_resampled_copy(*pair) for pair in combinations(dsms, 2))
    for heights in dsms:
        if np.isfinite(heights).mean() > 0.6:
            for copy in (heights.round(1), heights + 16, resampled(heights)):
                assert is_resampled_copy(heights, copy) and is_resampled_copy(copy, heights)
