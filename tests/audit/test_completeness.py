"""Completeness is a share of the dry LiDAR, whatever the extent of the DSM's file."""

import json

import numpy as np
import pytest

from delemera.audit.accuracy import GroundFiles, assess_scene
from delemera.mending.draft import write_exclusions
from tests.support.files import UTM, placed, town, write_tif
from tests.support.stages import Stages

TRUTH = town(300)


def assessed(stages, name, dsm, water=None, exclude=None, classes=None):
    path = write_tif(stages.folder / f"{name}.tif", dsm)
    files = GroundFiles(*(file and str(file) for file in (classes, water, exclude)))
    record = stages.errors(path, name, water, row={"exclude": files.exclude})
    accuracy = assess_scene(stages.layout, name, files, strict=True)
    assert accuracy.whole.completeness == record["statistics"]["completeness"]
    assert accuracy.whole.completeness == record["after"]["completeness"]
    return accuracy


def of_groups(accuracy):
    groups = accuracy.groups.items()
    return {(by, name): own.completeness for by, each in groups for name, own in each.items()}


def columns(path, first, last, side=300):
    marks = np.zeros((side, side), "u1")
    marks[:, first:last] = 1
    return write_tif(path, marks)


def test_a_cropped_file_scores_as_a_padded_one(stages, tmp_path):
    stages.grid(write_tif(tmp_path / "truth.tif", TRUTH))
    classes = columns(tmp_path / "classes.tif", 60, 300)
    padded = np.where(np.arange(300) < 120, TRUTH, np.float32(np.nan))
    one = assessed(stages, "cropped", TRUTH[:, :120], classes=classes)
    other = assessed(stages, "padded", padded, classes=classes)
    assert one.whole.completeness == other.whole.completeness == 0.4
    assert of_groups(one) == pytest.approx(of_groups(other), abs=0.002)
    assert (of_groups(one)["class", "0"], of_groups(one)["class", "1"]) == (1, 60 / 240)


@pytest.mark.parametrize("column", ["water", "exclude"])
@pytest.mark.parametrize("over_it", [np.nan, 0, 9])
def test_masked_ground_counts_neither_for_nor_against(stages, tmp_path, column, over_it):
    """The mask reaches 20 columns into the DSM, and 80 past it."""
    stages.grid(write_tif(tmp_path / "truth.tif", TRUTH))
    dsm = TRUTH[:, :120].copy()
    dsm[:, 100:] += over_it
    accuracy = assessed(stages, "a", dsm, **{column: columns(tmp_path / "mask.tif", 100, 200)})
    assert accuracy.whole.completeness == pytest.approx(100 / 200, abs=0.002)


def polygon(path, *boxes):
    """An outline and its holes, each as left, top, right and bottom in the truth's pixels."""
    rings = [
        [placed() @ corner for corner in ((a, b), (c, b), (c, d), (a, d), (a, b))]
        for a, b, c, d in boxes
    ]
    shape = {"type": "Polygon", "coordinates": rings}
    named = {"type": "name", "properties": {"name": UTM}}
    features = [{"type": "Feature", "properties": {}, "geometry": shape}]
    path.write_text(json.dumps({"type": "FeatureCollection", "crs": named, "features": features}))
    return path


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """2,400 x 1,800 pixels of LiDAR, of which the lowest 200 rows are classed as water."""
    stages = Stages(tmp_path_factory.mktemp("large"))
    truth = np.tile(TRUTH, (8, 8))
    truth[1800:] = np.nan
    classes = np.where(np.indices(truth.shape)[0] >= 1600, 9, 2).astype("u1")
    write_tif(stages.folder / "X_CLS.tif", classes)
    stages.grid(write_tif(stages.folder / "X_DSM.tif", truth))
    return stages


@pytest.mark.parametrize(
    ("column", "boxes", "dry_pixels", "tolerance"),
    [
        (None, [], 2400 * 1600, 1e-3),
        ("water", [(1600, 0, 2400, 2400)], 1600 * 1800, 0.01),
        ("exclude", [(0, 1800, 2400, 2400)], 2400 * 1600, 1e-3),
        ("exclude", [(-50, -50, 2450, 2450), (-9, -9, 410, 370)], 410 * 370, 1e-4),
    ],
)
def test_a_lidar_far_larger_than_the_dsm(large, tmp_path, column, boxes, dry_pixels, tolerance):
    masks = {column: polygon(tmp_path / "mask.geojson", *boxes)} if column else {}
    accuracy = assessed(large, "a", TRUTH, **masks)
    assert accuracy.whole.completeness == pytest.approx(300**2 / dry_pixels, rel=tolerance)
    by_height = accuracy.groups["height"].values()
    in_groups = sum(own.pixels / own.completeness for own in by_height if own.completeness)
    assert in_groups == pytest.approx(dry_pixels, rel=0.02)


@pytest.mark.parametrize("kind", ["polygons", "raster"])
def test_fix_keeps_what_the_user_excluded_far_from_the_dsm(stages, tmp_path, kind):
    stages.grid(write_tif(tmp_path / "truth.tif", TRUTH))
    own = columns(tmp_path / "own.tif", 100, 300)
    if kind == "polygons":
        own = polygon(tmp_path / "own.geojson", (100, -9, 309, 309))
    assert assessed(stages, "a", TRUTH[:, :120], exclude=own).whole.completeness == 1
    joined = write_exclusions(stages.layout, "a", (), str(own), max_shift=5)
    assert assessed(stages, "a", TRUTH[:, :120], exclude=joined).whole.completeness == 1


def test_tiles_that_overlap_count_their_ground_once(stages, tmp_path):
    write_tif(tmp_path / "t" / "west.tif", np.where(np.arange(170) < 30, np.nan, TRUTH[:, :170]))
    write_tif(tmp_path / "t" / "east.tif", TRUTH[:, 140:], placed(east=70))
    assert stages.grid(tmp_path / "t")["valid_share"] == pytest.approx(0.9)
