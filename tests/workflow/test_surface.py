"""A project's own `surface` models, from the workflow to a fusion."""

import numpy as np
import pytest

import delemera
from delemera.dataset.stack_summary import StackSummary
from delemera.diagnosis.measurements import score_fusions
from delemera.training.birth import variant_data
from delemera.training.tasks import DataFiles
from tests.support.files import read_tif, stereo_like, town, write_tif
from tests.support.workflow import Workflow

TRUTH = town(200)
STARTED = {"target": "surface", "start": "base"}
VARIANTS = [
    {"name": "stack", "inputs": ["dsm", "others"], **STARTED},
    {"name": "orthos", "inputs": ["dsm", "left", "right", "others"], **STARTED},
]


def raised_roofs(seed):
    """A habit that all the DSMs share, which only LiDAR can teach."""
    is_roof = np.hypot(*np.gradient(TRUTH)) > 1
    return stereo_like(TRUTH, seed) + np.float32(seed % 2 * 3) * is_roof


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("surface")
    search = {"births": 2, "champion_factor": 12, "genes": {"learning_rate": [0.003, 0.003]}}
    workflow = Workflow(folder, scenes="", variants=VARIANTS, search=search)
    workflow.config["scenes"] = "scenes.csv"
    workflow.columns += ["left", "right"]
    write_tif(folder / "lidar.tif", TRUTH)
    write_tif(folder / "ortho.tif", (6 * TRUTH).astype("u1"))
    for seed, name in enumerate("abcd"):
        write_tif(folder / f"{name}.tif", raised_roofs(seed))
        truth = "" if name == "d" else "lidar.tif"
        workflow.rows.append([name, f"{name}.tif", truth, "ortho.tif", "ortho.tif"])
    workflow.output = workflow.run()
    return workflow


@pytest.mark.parametrize("variant", ["stack", "orthos"])
def test_the_verdict_and_a_whole_fusion_agree_that_the_lidar_paid(trained, variant, tmp_path):
    fusion = delemera.read_verdict(trained.results).variants[variant].fusion
    assert fusion.error < min(1, fusion.base_error)
    errors = []
    for model in (trained.results / "search" / variant / "model", "base"):
        delemera.fuse(model, trained.folder / "scenes.csv", tmp_path / "fused.tif")
        misses = read_tif(tmp_path / "fused.tif")[0] - TRUTH
        errors.append(np.nanmean(np.abs(misses - np.nanmedian(misses))))
    assert errors[0] < errors[1]


@pytest.mark.parametrize("variant", ["stack", "orthos"])
def test_a_row_with_no_truth_gets_a_map_that_follows_its_error(trained, variant):
    said = read_tif(trained.results / "predictions" / variant / "d.tif")[0]
    errors = np.abs(raised_roofs(3) - TRUTH)
    assert np.corrcoef(said.ravel(), errors.ravel())[0, 1] > 0.5


def test_the_verdict_compares_with_the_base_model_as_fuse_adjusts_it(trained, monkeypatch):
    results = trained.results
    files = DataFiles(str(results / "chips.zarr"), str(results / "normalized/stack.json"))
    scored = delemera.load_model(results / "search/stack/model").predictor
    # An adjustment that flattens the base model's fusion must show in its error.
    monkeypatch.setattr(StackSummary, "drawn_to_the_dsms", lambda _, heights: 0 * heights)
    errors = score_fusions(scored, variant_data(files, None))
    assert sum(errors["base"].values()) > 2 * sum(errors["median"].values())
