"""`delemera evaluate`, against arithmetic on planted errors."""

import json
from dataclasses import replace

import numpy as np
import pytest
import rasterio
from scipy import ndimage

import delemera
from delemera.dataset.trained_blocks import TrainedBlocks
from delemera.scoring.pixel_sample import PixelSample
from tests.support.files import NORTH, WEST, placed, town, write_tif
from tests.support.tables import read_rows, row, write_rows

SIDE = 128
SCALES = {"a": 0.3, "b": 0.6, "far": 1.2}


def planted(name):
    """The predicted error, and a signed error whose median size that is."""
    rng = np.random.default_rng(list(name.encode()))
    said = np.broadcast_to(SCALES[name] * np.linspace(0.1, 2, SIDE), (SIDE, SIDE))
    error = rng.exponential(said / np.log(2)) * rng.choice([-1, 1], said.shape)
    return said, error - np.median(error)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("sites"), []
    for name, site, east in [("a", "near", 0), ("b", "near", 0), ("far", "far", 5000)]:
        truth, (said, error) = town(SIDE, seed=east), planted(name)
        write_tif(folder / f"{site}_lidar.tif", truth, placed(east=east))
        columns = {"truth": f"{site}_lidar.tif", "site": site, "align_dx": 1, "align_dy": 0}
        rows.append(row(folder, name, truth + error + 7, said, placed(east=east + 1), **columns))
    noise = np.random.default_rng(0).normal(20, 10, (SIDE, SIDE))
    rows.append(row(folder, "noise", noise, 5, truth="near_lidar.tif"))
    rows.append(row(folder, "alone", town(40), 1))
    return write_rows(folder / "table.csv", rows)


def test_scores_are_against_each_sites_own_constant(echo, table, tmp_path, command):
    status, printed = command("evaluate", echo, table, "-o", tmp_path, "--trust-code")
    assert status == 0 and "3 of 5 DSMs" in printed
    assert {file.name for file in tmp_path.iterdir()} == {"scores.json", "scores.csv"}
    scores, rows = (
        json.loads((tmp_path / "scores.json").read_text()),
        read_rows(tmp_path / "scores.csv"),
    )
    said, true = np.abs([planted(name) for name in SCALES]).swapaxes(0, 1)
    constants = np.array([np.median(true[:2]), np.median(true[:2]), np.median(true[2])])
    own, dull = (np.abs(one - true).mean(axis=(1, 2)) for one in (said, constants[:, None, None]))
    expected = {
        "skill": 1 - own / dull,
        "mae": own,
        "coverage": (true <= said + 1).mean(axis=(1, 2)),
        "true_error": true.mean(axis=(1, 2)),
        "expected_error": said.mean(axis=(1, 2)) + 0.5,
        "dz": [7, 7, 7],
    }
    for column, values in expected.items():
        found = [float(rows[name][column]) for name in SCALES]
        np.testing.assert_allclose(found, values, atol=2e-3, err_msg=column)
    assert scores["skill"] == pytest.approx(1 - own.sum() / dull.sum(), abs=1e-3)
    assert scores["interval"][0] < scores["skill"] < scores["interval"][1]
    assert scores["sites"]["far"]["constant"] == pytest.approx(constants[2], abs=2e-3)
    assert (scores["pixels"], scores["rank_correlation"]) == (3 * SIDE**2, 1)
    assert "could not be aligned" in rows["noise"]["reason"] and rows["noise"]["skill"] == ""
    assert "no `truth`" in rows["alone"]["reason"]


def test_a_recalibrated_copy_has_the_same_band_1_and_a_bound_that_holds(echo, table, tmp_path):
    before, new = (echo / "model.json").read_bytes(), tmp_path / "new"
    model = delemera.load_model(echo, trust_code=True)
    found = delemera.evaluate(model, table, tmp_path / "scores", recalibrate=new)
    assert found.coverage < 0.85 and found.recalibrated.coverage == pytest.approx(0.9, abs=0.02)
    bands = {"cost": table.with_name("b_cost.tif")}
    delemera.predict(
        new, table.with_name("b.tif"), tmp_path / "b.tif", bands=bands, trust_code=True
    )
    with rasterio.open(tmp_path / "b.tif") as raster:
        said, bound = raster.read()
    np.testing.assert_allclose(said, planted("b")[0], rtol=1e-4)
    # An exponential's ninth decile is log2(10) medians.
    assert np.median(bound / said) == pytest.approx(np.log2(10), rel=0.05)
    for taken in (echo, new, table):
        with pytest.raises(delemera.DelemeraError, match="exists, and would be lost"):
            delemera.evaluate(model, table, tmp_path / "scores", recalibrate=taken)
    assert (echo / "model.json").read_bytes() == before


def recalibrated(model, folder, errors):
    """How often the saved model's band 2 holds once it is loaded, and how often it was said to."""
    truth = town(160)
    write_tif(folder / "lidar.tif", truth)
    dsm = write_tif(folder / "a.tif", (truth + errors).astype("f4"))
    known = {"id": "a", "dsm": "a.tif", "truth": "lidar.tif", "align_dx": 0, "align_dy": 0}
    table = write_rows(folder / "t.csv", [known])
    found = delemera.evaluate(model, table, folder / "scores", recalibrate=folder / "new")
    delemera.predict(folder / "new", dsm, folder / "map.tif")
    with rasterio.open(folder / "map.tif") as raster:
        held = np.mean(np.abs(errors - np.median(errors)) <= raster.read(2))
    return held, found.recalibrated.coverage


def test_the_base_models_recalibrated_bound_holds_as_reported_once_loaded(tmp_path):
    noise = np.random.default_rng(0).standard_normal((160, 160))
    unseen = ndimage.gaussian_filter(noise, 3)
    unseen /= unseen.std()
    held, said = recalibrated("base", tmp_path / "hard", unseen)
    assert (held, said) == pytest.approx((0.9, 0.9), abs=0.015)
    # Here band 1 alone is mostly above the error, and the bound is never under band 1.
    held, said = recalibrated("base", tmp_path / "easy", 0.3 * noise)
    assert 0.89 < held == pytest.approx(said, abs=0.01)
    held, said = recalibrated(tmp_path / "easy/new", tmp_path / "again", unseen)
    assert (held, said) == pytest.approx((0.9, 0.9), abs=0.015)
    # The fit to the easy DSM leaves no trace in the bound of a corrected DSM.
    bounds = []
    for folder in (tmp_path / "hard", tmp_path / "again"):
        delemera.correct(folder / "new", folder / "a.tif", folder / "corrected.tif")
        with rasterio.open(folder / "corrected.tif") as raster:
            bounds.append(raster.read(2))
    np.testing.assert_allclose(*bounds, rtol=1e-3)


def test_a_table_without_truth_is_sent_to_rate(echo, tmp_path):
    table = write_rows(tmp_path / "t.csv", [{"id": "a", "dsm": "a.tif"}])
    with pytest.raises(delemera.DelemeraError, match=r"no row has a `truth`.* use `rate`"):
        delemera.evaluate(echo, table, tmp_path / "scores")


def test_a_full_sample_favours_neither_early_pixels_nor_late_ones():
    sample = PixelSample(most=20_000)
    for part in range(40):
        sample.add(np.ones(10_000, bool), np.full(10_000, part))
    (kept,) = sample.layers()
    assert 10_000 <= len(kept) <= 20_000
    np.testing.assert_allclose(np.bincount(kept.astype(int) // 10), len(kept) / 4, rtol=0.07)


def test_ground_that_the_model_trained_on_is_not_scored(echo, table, tmp_path):
    model = delemera.load_model(echo, trust_code=True)
    west = TrainedBlocks(
        20.0, [f"32721_{int(WEST // 20)}_{int(NORTH // 20) - n}" for n in range(20)]
    )
    model = replace(model, description=replace(model.description, trained_blocks=west))
    scenes = {scene.id: scene for scene in delemera.evaluate(model, table, tmp_path).scenes}
    assert scenes["far"].pixels == SIDE**2
    assert scenes["a"].pixels == SIDE * (SIDE - 40)
    assert "only the rest is scored" in scenes["a"].warnings[-1]
