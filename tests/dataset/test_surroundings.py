"""`local`'s ground surface, against the terrain that was planted under a town."""

import numpy as np
import pytest
from rasterio.windows import Window

from delemera.dataset.ground import Ground, Surroundings
from delemera.dataset.steps import localised
from delemera.geodata.statistics import known_median
from tests.support.files import town


def reader_of(values):
    def read(window):
        padded = np.pad(values, (0, max(window.height, window.width)), constant_values=np.nan)
        return padded[window.toslices()]

    return read


def ground_under(heights, pixel=0.5):
    whole = Window(0, 0, *heights.shape[::-1])
    return Ground.under(reader_of(heights), heights.shape, pixel).read(whole)


def test_the_median_of_known_values_is_numpys():
    values = np.random.default_rng(0).normal(size=(6, 500))
    values[1:][values[1:] > 0.3] = np.nan
    np.testing.assert_allclose(known_median(values), np.nanmedian(values, axis=0))


def test_heights_above_the_ground_ignore_altitude_and_slope_even_with_voids():
    heights = town(300)[:, :270]
    heights[40:130, 100:220] = np.nan
    rows, columns = np.indices(heights.shape)
    plane = 300 + 0.04 * columns - 0.03 * rows
    moved = ground_under((heights + plane).astype(np.float32)) - plane
    assert np.abs(moved - ground_under(heights)).max() < 0.3


def test_the_ground_follows_a_hill_and_passes_under_a_blunder():
    rows, columns = np.indices((400, 400)) * 2.0
    hill = 100 + 30 * np.sin(rows / 250) * np.sin(columns / 250)
    heights = hill.astype(np.float32)
    heights[190:210, 190:210] += 80
    assert np.abs(ground_under(heights, pixel=2) - hill)[40:-40, 40:-40].max() < 2.5


def test_a_wide_cloud_does_not_lift_the_ground():
    heights = np.random.default_rng(0).normal(20, 0.3, (240, 240)).astype(np.float32)
    heights[:, 90:] += 300
    assert np.abs(ground_under(heights) - 20).max() < 1


def test_the_ground_around_a_low_fill_is_no_cloud():
    heights = np.random.default_rng(0).normal(400, 0.3, (640, 640)).astype(np.float32)
    heights[264:376, 264:376] = 0
    assert np.abs(ground_under(heights) - 400).max() < 1


def test_a_steep_mountainside_is_no_cloud():
    rows, columns = np.indices((400, 400)) * 2.0
    side = (1.2 * columns + 30 * np.sin(rows / 250)).astype(np.float32)
    assert np.abs(ground_under(side, pixel=2) - side)[40:-40, 40:-40].max() < 2.5


@pytest.mark.parametrize("shape", [(1, 1), (3, 200)])
def test_a_sliver_has_a_ground(shape):
    np.testing.assert_allclose(ground_under(np.full(shape, 40, np.float32)), 40, atol=1e-3)


def test_neither_an_orthos_stretch_nor_a_step_that_scales_changes_what_local_gives():
    def local(bands, step=lambda bands: bands):
        readers = {name: reader_of(values) for name, values in bands.items()}
        context = Surroundings.of(readers, (64, 64), 0.5).read(Window(0, 0, 64, 64))
        return localised(bands, step(bands), context)

    left = np.random.default_rng(0).uniform(0, 255, (64, 64)).astype(np.float32)
    plain = local(bands := {"dsm": town(64), "left": left})
    np.testing.assert_allclose(plain["left"], (left - left.mean()) / left.std(), atol=1e-4)
    stretched = local(bands | {"left": 256 * left + 900})
    np.testing.assert_allclose(stretched["left"], plain["left"], atol=1e-4)
    scaled = local(bands, lambda read: read | {"dsm": read["dsm"] / 10 - 7})
    np.testing.assert_allclose(10 * scaled["dsm"], plain["dsm"], atol=1e-3)
