"""Prediction derives, with no LiDAR, the context that training stored."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import rasterio
from rasterio.windows import Window

import delemera
from delemera.dataset.store import ChipStore
from delemera.inputs.scene_table import Scene
from delemera.model.folder import load_model, save_model
from delemera.prediction.open_dsm import open_dsm
from delemera.stack.companions import companions_of
from delemera.training.birth import run_training, variant_data
from delemera.training.champion import describe
from tests.support.files import read_tif, write_tif
from tests.support.stacks import registered
from tests.support.tasks import RESOURCES, task


@pytest.fixture(scope="module")
def project(small_project, tmp_path_factory):
    folder = shutil.copytree(small_project.folder, tmp_path_factory.mktemp("context") / "project")
    project = type(small_project)(folder)
    project.scenes = ["a", "b"]
    project.fit({"name": "both", "normalize": "local", "inputs": ["dsm", "others"]})
    trained = run_training(training := task(project, variant="both"), RESOURCES)
    data = variant_data(training.data, None)
    description = describe(training.genome, trained.predictor, data)
    save_model(folder / "model", description, trained.predictor.network, folder / "no code")
    return project


def rated(project, output, dsm, others=()):
    warnings = delemera.predict(project.folder / "model", dsm, output, others=others)
    with rasterio.open(output) as made:
        return made.read(1), " ".join(warnings)


def test_a_dsm_alone_gives_the_network_the_inputs_that_its_chips_did(project, tmp_path):
    model = load_model(project.folder / "model")
    store = ChipStore(project.layout.chips(), context=model.fitted.context)
    stack = registered(project.folder / f"{name}.tif" for name in "ab")
    member = stack.by_id["b"]
    with open_dsm(Scene("b", "", member.dsm.source), model.fitted, tmp_path) as bare:
        reader = replace(bare.reader, companions=companions_of(stack, member).reader())
        own = np.flatnonzero(store.scenes == "b")
        for (row, column), stored in zip(store.corners[own], store.chips(own), strict=True):
            derived = reader.chip(Window(int(column), int(row), 32, 32))
            inputs = [model.pipeline.inputs(chip) for chip in (derived, stored)]
            np.testing.assert_allclose(*inputs, atol=1e-4)


def test_altitude_and_slope_leave_a_local_models_map_as_it_was(project, tmp_path):
    heights, transform = read_tif(project.folder / "a.tif")
    hillside = heights + np.float32(300) + 0.05 * np.arange(200, dtype=np.float32)
    plain, _ = rated(project, tmp_path / "out.tif", project.folder / "a.tif")
    moved, _ = rated(
        project, tmp_path / "out.tif", write_tif(tmp_path / "up.tif", hillside, transform)
    )
    assert np.abs(moved - plain).mean() < 0.02 * plain.std()


@pytest.mark.parametrize(("noise", "is_warned"), [(0, True), (10, False)])
def test_a_tower_taller_than_any_in_training_is_warned_of_and_a_blunder_is_not(
    project, tmp_path, noise, is_warned
):
    heights, transform = read_tif(project.folder / "a.tif")
    heights[80:120, 80:120] = np.random.default_rng(0).normal(
        np.nanmax(heights) + 60, noise, (40, 40)
    )
    _, warning = rated(
        project, tmp_path / "out.tif", write_tif(tmp_path / "t.tif", heights, transform)
    )
    assert ("far taller" in warning) == is_warned


def test_companions_count_and_a_dsm_cannot_vouch_for_itself(project, tmp_path):
    dsm, output = project.folder / "a.tif", tmp_path / "out.tif"
    alone, warning = rated(project, output, dsm)
    assert "rated alone" in warning
    np.testing.assert_array_equal(rated(project, output, dsm, [dsm])[0], alone)
    helped, warning = rated(project, output, dsm, [project.folder / "b.tif"])
    error = np.abs(read_tif(project.layout.errors("a"))[0])
    assert np.nanmean(np.abs(helped - error)) < np.nanmean(np.abs(alone - error))
    assert "rated alone" not in warning


def test_one_chip_is_refused_by_a_model_that_needs_more(project):
    with pytest.raises(delemera.DelemeraError, match="uses `local` and `others`"):
        load_model(project.folder / "model").predict_chip(np.zeros((32, 32)))
