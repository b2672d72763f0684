"""A new kind of target is one class. This one has two outputs and negative values."""

import shutil

import numpy as np
import pytest
import rasterio
import torch

import delemera
from delemera.config.variants import ClaheSettings, Variant
from delemera.dataset.normalize import fit_variant
from delemera.dataset.store import ChipStore
from delemera.diagnosis.records import Order, Trial
from delemera.diagnosis.tasks import run_trial
from delemera.targets.kinds import TARGETS, Target
from tests.support.files import read_tif
from tests.support.stages import Stages
from tests.support.tasks import RESOURCES, saved_model, task


@pytest.fixture(scope="module")
def signed(small_project, tmp_path_factory):
    class SignedError(Target):
        """A Laplace distribution's middle, and the logarithm of its width."""

        name = "signed"
        quantity = "signed error"
        unit = "m"
        label = "signed error (m)"
        outputs = 2
        has_bound = False

        def values(self, error, pixel_size):
            return error

        def outputs_for(self, constant):
            return [constant, 0.0]

        def losses(self, output, targets, loss):
            return (output[:, 0] - targets).abs() * (-output[:, 1]).exp() + output[:, 1]

        def read_out(self, output, largest):
            return torch.stack([output[:, 0], output[:, 1].exp()], dim=1)

        def band_units(self, loss, bound):
            return {"signed error (m)": "m", "its width (m)": "m"}

        def bands(self, layers, bound):
            return layers

    folder = tmp_path_factory.mktemp("signed")
    project = Stages(folder)
    shutil.copytree(small_project.layout.root, project.layout.root)
    fit_variant(project.layout, Variant("signed", target=SignedError.name), ClaheSettings())
    yield task(project, variant="signed", steps_per_epoch=300)
    del TARGETS[SignedError.name]


def test_it_trains_is_saved_and_predicts_all_its_bands(signed, small_project, tmp_path):
    scores = saved_model(signed, tmp_path / "model")
    assert scores.skill > 0.3
    assert 0 < scores.ause < 0.3
    store = ChipStore(small_project.layout.chips())
    tested = np.concatenate(
        [chip.error[chip.counted] for chip in store.chips(store.indices("test"))]
    )
    assert scores.iou_always_yes == pytest.approx(np.mean(np.abs(tested[np.isfinite(tested)]) > 1))
    delemera.predict(tmp_path / "model", small_project.folder / "a.tif", tmp_path / "out.tif")
    with rasterio.open(tmp_path / "out.tif") as raster:
        assert raster.descriptions == ("signed error (m)", "its width (m)")
        middle, width = raster.read()
    error = read_tif(small_project.layout.errors("a"))[0]
    known = np.isfinite(error)
    assert np.corrcoef(middle[known], error[known])[0, 1] > 0.6
    assert middle.min() < -0.5
    assert np.corrcoef(width[known], np.abs(middle - error)[known])[0, 1] > 0.2
    table = tmp_path / "scenes.csv"
    table.write_text(f"id,dsm\na,{small_project.folder / 'a.tif'}\n")
    with pytest.raises(delemera.DelemeraError, match="predicts the signed error"):
        delemera.fuse(tmp_path / "model", table, tmp_path / "fused.tif")


def test_the_diagnosis_controls_it_and_its_rivals_learn_it(signed):
    def run(role):
        trial = Trial(role, signed.genome, signed.budget, seed=0, most_chips=None)
        return run_trial(Order(trial, signed.data), RESOURCES)

    assert run("fits_one_batch").validation.skill > 0.25
    assert run("learns_planted_target").validation.skill > 0.25
    assert run("no_skill_when_shuffled").validation.skill < 0.05
    champion = run("champion")
    assert champion.references["trees"].scores.skill > 0.3
    assert champion.reliability[0].observed < 0 < champion.reliability[-1].observed
