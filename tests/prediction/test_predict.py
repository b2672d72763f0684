"""`delemera.predict`, against the stored chips, the error maps and arithmetic."""

import json
import re
import shutil
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import rasterio
import torch
from affine import Affine
from pyproj import Geod

import delemera
from delemera.config.variants import ClaheSettings
from delemera.core import progress
from delemera.dataset.bands import Moments
from delemera.model.folder import load_model, save_model
from delemera.network.tiramisu.layers import Tiramisu
from tests.support.files import placed, read_tif, stereo_like, town, write_tif
from tests.support.tasks import saved_model, task

CLAHE = {"normalize": "clahe", "clahe": ClaheSettings(2.0, 4)}


@cache
def _dsm():
    return stereo_like(town(200), 7)[:90, :110]


def dsm():
    return _dsm().copy()


@pytest.fixture(scope="module")
def champion(small_project, tmp_path_factory):
    folder = tmp_path_factory.mktemp("champion") / "model"
    return folder, saved_model(task(small_project, steps_per_epoch=60), folder)


class Rater:
    """Predicts with the champion, or with a copy that has other preprocessing."""

    def __init__(self, model, folder):
        self.model, self.folder, self.output = model, folder, folder / "out.tif"

    def change(self, network=None, fields=None, **preprocessing):
        model = load_model(self.model)
        fitted = replace(model.fitted, **preprocessing)
        description = replace(model.description, preprocessing=fitted, **fields or {})
        self.model = self.folder / "changed"
        save_model(self.model, description, network or model.network, self.folder / "no code")
        return self

    def with_an_ortho(self):
        model = load_model(self.model)
        torch.manual_seed(0)
        return self.change(
            Tiramisu(model.genome, 3),
            inputs=["dsm", "left"],
            channels=["dsm", "left", "valid"],
            moments=model.fitted.moments | {"left": Moments(100, 30, (0, 255))},
        )

    def __call__(self, heights, profile=None, **options):
        path = write_tif(self.folder / "dsm.tif", heights, **profile or {})
        self.warnings = delemera.predict(self.model, path, self.output, **options)
        with rasterio.open(self.output) as made, rasterio.open(path) as given:
            assert (made.transform, made.shape) == (given.transform, given.shape)
            assert given.crs is None or made.crs == given.crs
            assert json.loads(made.tags()["DELEMERA_WARNINGS"]) == self.warnings
            self.names, self.units = made.descriptions, made.units
            return made.read()


@pytest.fixture
def rate(champion, tmp_path):
    return Rater(champion[0], tmp_path)


def test_on_test_ground_band_1_has_the_champions_error_and_band_2_holds(
    small_project, champion, rate
):
    chips = delemera.open_chips(small_project.layout.root).load()
    samples = []
    for scene in "ab":
        heights, transform = read_tif(small_project.folder / f"{scene}.tif")
        error = np.abs(read_tif(small_project.layout.errors(scene))[0])
        bands, is_test = rate(heights, {"transform": transform}), np.zeros(error.shape, bool)
        own = chips.isel(chip=((chips.split == "test") & (chips.scene == scene)).values)
        for top, left in zip(own.row.values, own.column.values, strict=True):
            is_test[max(top, 0) : top + 32, max(left, 0) : left + 32] = True
        samples.append(np.stack([*bands, error])[:, is_test & np.isfinite(error)])
        assert rate.warnings == []
    said, bound, error = np.concatenate(samples, axis=1)
    assert np.abs(said - error).mean() == pytest.approx(champion[1].mae, rel=0.05)
    for part in (said < np.median(said), said > np.quantile(said, 0.9)):
        assert 0.85 < np.mean(error[part] <= bound[part]) < 0.95
    assert rate.names == ("median absolute error (m)", "90% upper bound of absolute error (m)")


def test_the_file_is_cloud_optimised_and_voids_stay_void(rate):
    heights = np.full((40, 600), -9999, np.float32)
    heights[:, :110], heights[5:9, 7:30] = dsm()[:40], np.nan
    bands = rate(heights)
    assert (np.isfinite(bands) == (heights > 0)).all()
    assert "untagged void" in rate.warnings[0]
    with rasterio.open(rate.output) as made:
        assert made.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert (made.overviews(1), made.units) == ([2], ("m", "m"))
        assert np.isnan(made.nodata)
    assert {path.name for path in rate.folder.iterdir()} == {"dsm.tif", "out.tif", "out.qml"}


@pytest.mark.parametrize("preprocessing", [{}, CLAHE, {"normalize": "centred"}])
def test_chips_are_predicted_as_in_training_and_tiles_change_nothing(rate, preprocessing):
    model, heights = load_model(rate.change(**preprocessing).model), dsm()
    heights[3:6, 20:70] = np.nan
    whole = rate(heights)
    for size in (16, 47):
        np.testing.assert_allclose(rate(heights, tile_size=size), whole, rtol=1e-4, atol=1e-6)
    first, second = (model.predict_chip(heights[:32, left : left + 32]) for left in (0, 24))
    fade = np.sin(np.pi * (np.arange(8) + 0.5) / 16) ** 2
    blend = (1 - fade) * first[:16, 24:] + fade * second[:16, :8]
    expected = np.hstack([first[:16, :24], blend])
    np.testing.assert_allclose(whole[0, :16, :32], expected, rtol=1e-4, atol=1e-6)


def test_other_forms_of_one_dsm_give_the_same_map_on_their_own_grids(rate):
    plain = rate(dsm())
    east, north = (Geod(ellps="WGS84").fwd(-58, -34, azimuth, 0.5) for azimuth in (90, 0))
    degrees = Affine(east[0] + 58, 0, -58, 0, -34 - north[1], -34)
    for heights, profile, options in [
        (dsm(), {"crs": "EPSG:4326", "transform": degrees}, {}),
        (dsm(), {"crs": "EPSG:2154", "transform": Affine(0.5, 0, 7e5, 0, -0.5, 66e5)}, {}),
        (dsm(), {"transform": Affine(0.4, 0.3, 354e3, 0.3, -0.4, 6182e3)}, {}),
        (dsm() / 0.3048, {"crs": None}, {"dsm_crs": "EPSG:32721", "dsm_z_unit": "ft"}),
    ]:
        np.testing.assert_allclose(rate(heights, profile, **options), plain, rtol=1e-3, atol=1e-5)
        assert rate.warnings == []
    assert np.isnan(rate(np.where(dsm() > 30, 55, dsm()), dsm_nodata=55)[0, dsm() > 30]).all()


@pytest.mark.parametrize(
    ("preprocessing", "heights", "pixel", "warning"),
    [
        ({}, np.where(dsm() > 30, 90, dsm()), 0.5, "of its heights lie outside the height range"),
        ({"normalize": "centred"}, dsm() * 10, 0.5, "times rougher than the DSMs"),
        ({}, dsm(), 2.0, "pixel size is 2 x 2 m, and the model saw 0.5 m"),
        ({}, dsm()[:3, :50], 0.5, "narrower than the model's chips"),
        ({"mask_water": True}, dsm(), 0.5, "has no `water` mask"),
    ],
)
def test_input_unlike_training_is_rated_with_a_warning(
    rate, caplog, preprocessing, heights, pixel, warning
):
    assert np.isfinite(rate.change(**preprocessing)(heights, {"transform": placed(pixel)})).all()
    (given,) = rate.warnings
    assert warning in given and "dsm.tif" in given and given in caplog.text


@pytest.mark.parametrize("rise", [10, 1500, 300 + 0.05 * np.arange(110, dtype="f4")])
def test_a_model_that_reads_altitude_gets_the_dsm_at_trainings(rate, rise):
    plain = rate(dsm())[0]
    raised = rate(dsm() + rise)[0]
    assert "at training's altitude" in rate.warnings[0]
    assert np.nanmean(np.abs(raised - plain)) < 0.25 * np.nanmean(plain)


def test_a_hole_that_was_filled_is_not_trusted(rate):
    heights = dsm()
    filled = heights.copy()
    filled[30:60, 30:60] = np.linspace(heights[29, 45], heights[60, 45] + 1, 30)[:, None]
    inside = np.s_[0, 34:56, 34:56]
    assert rate(filled)[inside].min() > 2 * np.nanmedian(rate(heights)[inside])


def test_a_mask_is_no_dsm(rate):
    with pytest.raises(
        delemera.DelemeraError, match="is no DSM: it holds only values from -1 to 1"
    ):
        rate((dsm() > 25).astype("f4"), dsm_nodata=np.nan)


def test_a_model_that_ignores_altitude_does_not_warn_of_it(rate):
    rate.change(normalize="centred")(dsm() + 1500)
    assert rate.warnings == []


def test_a_model_that_saw_no_voids_says_so(rate):
    rate.change(Tiramisu(load_model(rate.model).genome, 1), channels=["dsm"])
    rate(np.where(np.eye(90, 110), np.nan, dsm()), {"nodata": np.nan})
    assert "has 90 void pixels, and the model saw none" in rate.warnings[0]


def test_a_bound_that_failed_on_test_ground_is_pointed_out(rate):
    rate.change(
        fields={"bound": replace(load_model(rate.model).description.bound, test_coverage=0.8)}
    )(dsm())
    assert "Band 2 held for only 80%" in rate.warnings[0]


def test_water_on_another_grid_is_void_only_for_a_model_that_masks_it(rate):
    mask = np.zeros((45, 55), np.uint8)
    mask[10:20, 5:30] = 9
    water = write_tif(rate.folder / "water.tif", mask, placed(1.0))
    assert np.isfinite(rate(dsm(), water=water)).all()
    bands = rate.change(mask_water=True)(dsm(), water=water)
    assert (np.isnan(bands) == (np.kron(mask, np.ones((2, 2))) > 0)).all()


def test_orthos_are_needed_used_and_checked(rate):
    model = load_model(rate.with_an_ortho().model)
    with pytest.raises(delemera.DelemeraError, match=r"dsm.tif: lacks an ortho .* Give `left`"):
        rate(dsm())
    ortho = np.random.default_rng(0).integers(50, 150, (90, 110), np.uint16)
    bands = rate(dsm(), left=write_tif(left := rate.folder / "left.tif", ortho))
    expected = model.predict_chip(dsm()[:32, :32], ortho[:32, :32])
    np.testing.assert_allclose(bands[0, :16, :16], expected[:16, :16], rtol=1e-4)
    assert rate.warnings == []
    for changed, warning in [(ortho * 256, "bit depth"), (ortho[:45], "void over 50%")]:
        rate(dsm(), left=write_tif(left, changed))
        assert warning in rate.warnings[0]


def test_other_targets_and_losses_name_their_own_quantity(small_project, rate):
    rate.change(target="gradient")(dsm())
    assert (rate.names[0], rate.units) == ("median gradient error (m/m)", ("m/m", "m/m"))
    rate.change(fields={"genome": load_model(rate.model).genome | {"loss": "mse"}})(dsm())
    assert rate.names[0] == "mean gradient error (m/m)"
    assert "not a median" in rate.warnings[0]

    project = type(small_project)(shutil.copytree(small_project.folder, rate.folder / "project"))
    project.fit({"name": "large", "target": "class", "threshold": 0.5})
    saved_model(task(project, variant="large"), rate.model)
    (chance,) = rate(dsm())
    assert (rate.names, rate.warnings) == (("probability of absolute error above 0.5 m",), [])
    assert 0 < chance[dsm() < 22].mean() < 0.2 < chance[dsm() > 27].mean() < 1


def test_nothing_but_an_earlier_prediction_is_replaced(rate):
    rate(dsm())
    path, other = rate.folder / "dsm.tif", write_tif(rate.folder / "other.tif", dsm())
    (rate.folder / "link.tif").symlink_to(path)
    (rate.folder / "folder").mkdir()
    before = {file: file.read_bytes() for file in (path, other, rate.output)}
    for output, cause in [
        (path, "also an input"),
        (rate.folder / "link.tif", "also an input"),
        (other, "not an earlier prediction"),
        (rate.folder / "folder", "is a folder"),
        (other / "below.tif", "not a folder that you can write in"),
    ]:
        with pytest.raises(delemera.DelemeraError, match=cause):
            delemera.predict(rate.model, path, output)
    with pytest.raises(delemera.DelemeraError, match="is not a model"):
        delemera.predict(rate.folder, path, rate.output)
    with pytest.raises(delemera.DelemeraError, match=r"no such file.* Correct `dsm`\.$"):
        delemera.predict(rate.model, rate.folder / "absent.tif", rate.output)
    assert before == {file: file.read_bytes() for file in before}


def test_progress_counts_up_to_the_whole(rate, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    rate(dsm(), tile_size=90)
    shares = re.findall(r"computing tiles: +(\d+)%", capsys.readouterr().err)
    assert (shares[0], shares[-1]) == ("0", "100")
