"""The model in the package, on DSMs with planted noise and blunders."""

import numpy as np
import pytest
import rasterio

import delemera
from delemera.locations import BASE_MODEL
from delemera.prediction.rate import Rating, ranked
from tests.support.files import placed, read_tif, town, write_tif

TRUTH = town(128)
BLUNDER = np.s_[40:52, 60:75]
VOID = np.s_[5:15, 100:120]


def noisy(seed):
    return TRUTH + np.random.default_rng(seed).normal(0, 0.3, TRUTH.shape).astype(np.float32)


@pytest.fixture
def dsms(tmp_path):
    """The first has a blunder and a void."""
    heights = [noisy(seed) for seed in range(4)]
    heights[0][BLUNDER] += 25
    heights[0][VOID] = np.nan
    return [write_tif(tmp_path / f"dsm/{n}.tif", h, nodata=np.nan) for n, h in enumerate(heights)]


def bands_of(path):
    with rasterio.open(path) as raster:
        return raster.read()


def test_it_is_under_a_megabyte():
    assert sum(file.stat().st_size for file in BASE_MODEL.iterdir()) < 10**6


def test_files_are_rated_fused_and_corrected_with_no_model_named(dsms, tmp_path, command):
    assert command("rate", *dsms, "-o", tmp_path / "rated")[0] == 0
    assert (tmp_path / "rated/ratings.csv").read_text().splitlines()[-1].startswith("0,")
    error, bound, chance = bands_of(tmp_path / "rated/0.tif")
    assert np.median(error[BLUNDER]) == pytest.approx(25, rel=0.2) and np.nanmedian(error) < 1
    assert np.median(chance[BLUNDER]) < 0.1 and np.nanmedian(chance) > 0.6
    assert not (bound < error).any()
    status, printed = command("fuse", *dsms, "-o", tmp_path / "fused.tif")
    assert status == 0 and "Fused 4 DSMs" in printed
    errors = np.abs(read_tif(tmp_path / "fused.tif")[0] - TRUTH)
    assert np.median(errors) < np.median(np.abs(noisy(0) - TRUTH)) / 2
    assert np.median(errors[BLUNDER]) < 0.5
    status, printed = command("correct", tmp_path / "fused.tif", "-o", tmp_path / "better.tif")
    assert status == 0 and "Warning" not in printed
    assert np.median(np.abs(read_tif(tmp_path / "better.tif")[0] - TRUTH)) < 0.2


def test_correct_mends_a_blunder_and_keeps_voids_and_walls(dsms, tmp_path):
    delemera.correct("base", dsms[0], tmp_path / "better.tif", others=dsms[1:])
    heights, bound = bands_of(tmp_path / "better.tif")
    assert np.isnan(heights[VOID]).all() and np.isnan(heights).sum() == heights[VOID].size
    errors = np.abs(heights - TRUTH)
    assert np.median(errors[BLUNDER]) < 1
    steps = 2 * np.hypot(*np.gradient(TRUTH))
    # Stereo rounds a roof's edge, so it is moved a little. A 3 x 3 mean would move it by a third.
    moved = errors[steps > 4] / steps[steps > 4]
    assert np.nanmedian(moved) < 0.1 and np.nanquantile(moved, 0.95) < 1 / 3
    assert (errors <= bound).mean() > 0.85


@pytest.mark.parametrize("above", [80, 300])
def test_correct_does_not_raise_the_ground_between_clouds(above, tmp_path):
    heights = noisy(0)
    clear = np.s_[:, 40:88]
    cloudy = heights + above
    cloudy[clear] = heights[clear]
    dsm = write_tif(tmp_path / "cloudy.tif", cloudy, placed(1))
    delemera.correct("base", dsm, tmp_path / "better.tif")
    rises = (read_tif(tmp_path / "better.tif")[0] - heights)[clear]
    assert rises.max() <= 5 and np.median(rises) < 0.5


def test_altitude_and_slope_change_little(dsms, tmp_path):
    hill = (300 + 0.05 * np.arange(128)).astype(np.float32)
    raised = write_tif(tmp_path / "raised.tif", read_tif(dsms[0])[0] + hill, nodata=np.nan)
    maps = []
    for dsm in (dsms[0], raised):
        delemera.predict("base", dsm, tmp_path / "out.tif")
        maps.append(read_tif(tmp_path / "out.tif")[0])
    assert np.nanmean(np.abs(maps[1] - maps[0])) < 0.1 * np.nanmean(maps[0])


def test_its_interval_is_wider_than_its_ties(dsms, tmp_path):
    best = delemera.rate("base", dsms, tmp_path / "rated")[0]
    assert best.expected_error_high / best.expected_error == pytest.approx(1.95, abs=0.02)
    ratings = [
        Rating(str(e), expected_error=e, expected_error_high=1.95 * e) for e in (1, 1.2, 1.4)
    ]
    assert [rating.rank for rating in ranked(ratings, 1.5)] == [1, 1, 3]


def test_pixels_far_from_its_own_are_refused(tmp_path):
    dsm = write_tif(tmp_path / "srtm.tif", TRUTH, placed(30))
    with pytest.raises(delemera.DelemeraError, match=r"srtm\.tif: has pixels of 30 m"):
        delemera.predict("base", dsm, tmp_path / "out.tif")
    assert not (tmp_path / "out.tif").exists()


def test_dsms_within_the_interval_of_the_first_of_their_rank_tie():
    ratings = [
        Rating(str(error), expected_error=error, expected_error_high=1.2 * error)
        for error in (1.3, 1.0, 2.0, 1.1, 1.5)
    ]
    assert [(r.expected_error, r.rank) for r in ranked(ratings)] == [
        (1.0, 1),
        (1.1, 1),
        (1.3, 3),
        (1.5, 3),
        (2.0, 5),
    ]


@pytest.mark.parametrize(("pixel", "share"), [(0.3, 1), (1, 1), (1.5, 0.5), (2, 0), (4, 0)])
def test_what_fine_pixels_taught_it_fades_on_coarse_ones(pixel, share):
    model = delemera.load_model("base")
    inputs = np.zeros((1, len(model.fitted.channels), 64, 64), np.float32)
    added = model.predictor_at(pixel).output(inputs) - model.predictor.output(inputs)
    shifts = np.array(model.description.output_shifts.shifts)
    assert shifts.any()
    assert added[0, : len(shifts), 9, 9].numpy() == pytest.approx(share * shifts, abs=1e-5)
