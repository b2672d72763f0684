"""A variant is not scored on ground that the model in its `start` has seen."""

import json
import shutil
from dataclasses import replace

import pytest
import shapely

import delemera
from delemera.core.errors import DelemeraError
from delemera.core.warnings import collecting_warnings
from delemera.diagnosis.comparisons import paired_gains
from delemera.diagnosis.cross_validation import cross_validate
from delemera.diagnosis.records import FindTravelFolds, Order
from delemera.diagnosis.tasks import find_travel_folds
from delemera.geodata.raster.geotiff import grid_of
from delemera.training.birth import data_source
from delemera.training.data import VariantData
from tests.support.files import placed, stereo_like, town, write_tif
from tests.support.stages import Stages, settings
from tests.support.tasks import RESOURCES, data_files, saved_model, task
from tests.support.trials import paired_runs


def project(folder, scenes="a", **chips):
    """Scene `a` lies on the parent's ground, and `b` 300 m east of it."""
    stages = Stages(folder)
    for scene in scenes:
        place = placed(east=300 * (scene == "b"))
        stages.grid(write_tif(folder / f"{scene}_truth.tif", town(300), place), site=scene)
        dsm = write_tif(folder / f"{scene}.tif", stereo_like(town(300)), place)
        stages.errors(dsm, scene, site=scene, row={"known_shift": (0, 0)})
    stages.chips(scenes, **{"size": 16} | chips)
    return stages


def trained(stages, start=None):
    """Returns the saved model, the splits that it was trained and scored with, and any warnings."""
    with collecting_warnings() as warnings:
        stages.fit({"name": "global", "start": start and str(start)})
    model = stages.folder / "model"
    saved_model(task(stages, epochs=1, steps_per_epoch=2), model)
    return model, VariantData(data_source(data_files(stages), None)).store.splits, warnings


def ground(stages, splits, *names):
    """The footprints of these splits' chips, by chips.geojson."""
    chips = json.loads(stages.layout.chip_footprints().read_text())["features"]
    rings = [
        c["geometry"]["coordinates"][0] for c, s in zip(chips, splits, strict=True) if s in names
    ]
    return shapely.union_all(shapely.polygons(rings))


def overlap(one, other):
    return one.intersection(other).area / one.area


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    stages = project(tmp_path_factory.mktemp("parent"))
    stages.model, stages.splits, _ = trained(stages)
    return stages


@pytest.mark.parametrize(("scenes", "chips"), [("a", {"seed": 5}), ("ab", {"size": 24})])
def test_no_chip_is_scored_where_the_start_has_been(parent, tmp_path, scenes, chips):
    child = project(tmp_path, scenes, **chips)
    model, splits, warnings = trained(child, parent.model)
    seen = ground(parent, parent.splits, "train", "validation")
    as_dealt = delemera.open_chips(child.layout.root).split.values
    assert overlap(ground(child, as_dealt, "test"), seen) > 0.2
    assert overlap(ground(child, splits, "test"), seen) < 1e-3
    assert (
        overlap(ground(child, splits, "validation"), ground(parent, parent.splits, "train")) < 1e-3
    )
    assert ((splits == "train") == (as_dealt == "train")).all()
    assert "scored only on the rest" in warnings[0]

    blocks = delemera.load_model(model).description.trained_blocks
    theirs = delemera.load_model(parent.model).description.trained_blocks
    grid = grid_of(parent.layout.errors("a"))
    assert blocks.covers(grid)[theirs.covers(grid)].all()
    assert not blocks.covers(grid).all() or scenes == "ab"


def test_with_the_starts_own_split_nothing_is_lost(parent, tmp_path):
    _, splits, warnings = trained(project(tmp_path, min_valid=0.9), parent.model)
    assert (splits == parent.splits).all() and not warnings


def test_a_grandchild_does_not_validate_where_its_grandparent_trained(parent, tmp_path):
    child, *_ = trained(project(tmp_path / "child", seed=5), parent.model)
    grandchild = project(tmp_path / "grandchild", seed=5)
    _, splits, _ = trained(grandchild, child)
    seen = ground(parent, parent.splits, "train")
    assert overlap(ground(grandchild, splits, "test", "validation"), seen) < 1e-3


def test_with_no_unseen_ground_the_remedy_is_the_starts_split(parent, tmp_path):
    remedy = "all of its test ground.*`seed: 0`, `chips.size: 16`, `chips.block_size: 10`"
    with pytest.raises(DelemeraError, match=remedy):
        trained(project(tmp_path, seed=1), parent.model)


def test_the_starts_own_site_cannot_be_held_out_as_new(parent, tmp_path):
    with pytest.raises(DelemeraError, match="trained on a, so that is no new site"):
        trained(project(tmp_path, "ab", hold_out={"sites": ["a"]}), parent.model)


def test_folds_that_the_start_has_seen_are_known_before_any_training(parent, tmp_path):
    child = project(tmp_path, "ab")
    variant = {"name": "global", "start": str(parent.model)}
    child.fit(variant)
    travel = find_travel_folds(Order(FindTravelFolds(), data_files(child)), RESOURCES)
    assert ([fold.tested for fold in travel.folds], travel.untested) == ([("b",)], ["a"])
    config = settings(variants=[variant], results=str(child.layout.root))
    with pytest.raises(DelemeraError, match=r"cannot be cross-validated.* fold 1 is scored on"):
        cross_validate(config, None, 1, None)


def test_a_start_with_no_record_of_its_ground_draws_a_warning(parent, tmp_path):
    old = shutil.copytree(parent.model, tmp_path / "old")
    description = json.loads((old / "model.json").read_text())
    del description["trained_blocks"]
    (old / "model.json").write_text(json.dumps(description))
    *_, warnings = trained(project(tmp_path, "b"), old)
    assert "does not record which places" in warnings[0]


def test_variants_are_compared_on_the_blocks_that_both_are_scored_on():
    whole = paired_runs(0.2)
    fewer = [
        replace(run, errors={"all": dict(list(run.errors["all"].items())[:8])})
        for run in paired_runs(0.3)
    ]
    for sign, pair in ((1, (fewer, whole)), (-1, (whole, fewer))):
        gains, scales = paired_gains(*pair, "all")
        assert gains.mean(axis=0).sum() / scales.sum() == pytest.approx(0.1 * sign)
        assert len(scales) == 8
