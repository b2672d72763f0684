"""The model in the package, on DSMs with planted noise and blunders."""

import csv
import subprocess
import sys

import numpy as np
import pytest
import rasterio
from scipy import ndimage

import delemera
from delemera.locations import BASE_MODEL
from delemera.prediction.ranking import Rating, ranked
from tests.support.files import placed, read_tif, stereo_like, town, write_tif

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


def test_pixels_far_from_its_own_are_refused(tmp_path):
    dsm = write_tif(tmp_path / "srtm.tif", TRUTH, placed(30))
    with pytest.raises(delemera.DelemeraError, match=r"srtm\.tif: has pixels of 30 m"):
        delemera.predict("base", dsm, tmp_path / "out.tif")
    assert not (tmp_path / "out.tif").exists()


def test_a_dsm_ties_with_the_first_of_its_rank_unless_it_is_clearly_worse():
    ratings = [Rating(str(error), expected_error=error) for error in (1.3, 1.0, 2.0, 1.1, 1.5)]
    in_order = ranked(ratings, lambda one, first: one.badness > 1.2 * first.badness)
    ranks = {rating.expected_error: rating.rank for rating in in_order}
    assert ranks == {1.0: 1, 1.1: 1, 1.3: 3, 1.5: 3, 2.0: 5}


def written(folder, **heights):
    return [write_tif(folder / f"{n}.tif", h, nodata=np.nan) for n, h in heights.items()]


def test_equal_dsms_tie_and_a_noisier_one_does_not(tmp_path):
    worse = TRUTH + 4 * (noisy(9) - TRUTH)
    files = written(tmp_path, a=noisy(1), b=noisy(2), c=noisy(3), worse=worse)
    ratings = {rating.id: rating for rating in delemera.rate("base", files, tmp_path / "rated")}
    assert [ratings[name].rank for name in ("a", "b", "c", "worse")] == [1, 1, 1, 4]
    true_error = np.abs(noisy(1) - TRUTH).mean()
    assert ratings["a"].expected_error == pytest.approx(true_error, rel=0.5)


def test_a_copy_adds_nothing_to_a_fusion_and_the_only_dsm_of_some_ground_does(tmp_path, command):
    west = {name: noisy(seed) for seed, name in enumerate("abc")}
    for heights in west.values():
        heights[:, 90:] = np.nan
    files = written(tmp_path, **west, copy=west["a"] + 1, whole=noisy(5))
    status, printed = command("rate", *files, "-o", tmp_path / "rated")
    with (tmp_path / "rated/ratings.csv").open() as table:
        adds = {row["id"]: row["adds_to_fusion"] for row in csv.DictReader(table)}
    assert status == 0 and (adds["copy"], adds["whole"], adds["b"]) == ("False", "True", "True")
    assert "as good without any one of these: copy." in printed


def test_a_blurred_copy_ranks_below_its_source(tmp_path):
    files = written(tmp_path, source=noisy(1), blurred=ndimage.gaussian_filter(noisy(1), 4))
    first, second = delemera.rate("base", files, tmp_path / "rated")
    assert (first.id, second.rank) == ("source", 2)


def test_what_all_dsms_show_stays_and_good_ones_fuse_as_well_as_their_median(tmp_path):
    chimney = np.zeros_like(TRUTH)
    chimney[30:33, 30:33] = 40
    heights = {str(seed): noisy(seed) + chimney for seed in range(4)}
    delemera.fuse("base", written(tmp_path, **heights), tmp_path / "fused.tif")
    errors = np.abs(read_tif(tmp_path / "fused.tif")[0] - TRUTH - chimney)
    assert errors[30:33, 30:33].max() < 2
    assert errors.mean() <= np.abs(np.median([*heights.values()], 0) - TRUTH - chimney).mean()


def test_one_dsm_fuses_to_itself(dsms, tmp_path):
    delemera.fuse("base", dsms[:1], tmp_path / "fused.tif")
    np.testing.assert_array_equal(read_tif(tmp_path / "fused.tif")[0], read_tif(dsms[0])[0])


def test_the_bound_reaches_a_building_that_two_of_six_dsms_show(tmp_path):
    new = np.zeros_like(TRUTH)
    new[BLUNDER] = 24
    files = written(tmp_path, **{str(seed): noisy(seed) + new * (seed > 3) for seed in range(6)})
    delemera.fuse("base", files, tmp_path / "fused.tif")
    heights, _, bound, _ = bands_of(tmp_path / "fused.tif")
    assert (np.abs(heights - TRUTH - new) <= bound)[BLUNDER].mean() > 0.95
    assert np.median(bound) < 1


def test_correct_does_not_loosen_a_fusions_bound(dsms, tmp_path):
    delemera.fuse("base", dsms, tmp_path / "fused.tif")
    delemera.correct("base", tmp_path / "fused.tif", tmp_path / "better.tif")
    assert (bands_of(tmp_path / "better.tif")[1] <= bands_of(tmp_path / "fused.tif")[2]).all()


def test_no_seam_shows_between_the_networks_blocks(tmp_path, monkeypatch):
    files = written(tmp_path, **{str(seed): stereo_like(town(256), seed) for seed in range(3)})
    fusions = []
    for block in (544, 128):
        monkeypatch.setattr("delemera.prediction.one_pass._BLOCK", block)
        delemera.fuse("base", files, tmp_path / "fused.tif")
        fusions.append(read_tif(tmp_path / "fused.tif")[0])
    whole, in_blocks = (np.abs(fused - town(256))[124:132].mean() for fused in fusions)
    assert in_blocks != whole and in_blocks < 1.05 * whole


def test_it_is_rebuilt_from_generated_ground(tmp_path):
    command = "-m", "delemera.simulation.base_model", tmp_path / "ground", "--sites=1", "--steps=3"
    subprocess.run([sys.executable, *command, "--output", tmp_path / "model"], check=True)
    rebuilt, packed = map(delemera.load_model, (tmp_path / "model", "base"))
    assert (rebuilt.genome, rebuilt.fitted) == (packed.genome, packed.fitted)
