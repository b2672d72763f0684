"""Completeness is a share of the dry LiDAR, whatever the extent of the DSM's file."""

import json

import numpy as np
import pytest

from delemera.audit.accuracy import GroundFiles, assess_scene
from tests.support.files import NORTH, UTM, WEST, placed, town, write_tif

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


def test_a_lidar_far_larger_than_the_dsm_is_sampled_with_its_distant_water(stages, tmp_path):
    truth = np.tile(TRUTH, (8, 8))
    truth[1800:] = np.nan
    stages.grid(write_tif(tmp_path / "truth.tif", truth))
    east = [WEST + 800, WEST + 1200]
    ring = [[east[0], NORTH], [east[1], NORTH], [east[1], NORTH - 1200], [east[0], NORTH - 1200]]
    lake = {"type": "Polygon", "coordinates": [[*ring, ring[0]]]}
    named = {"type": "name", "properties": {"name": UTM}}
    features = [{"type": "Feature", "properties": {}, "geometry": lake}]
    water = tmp_path / "water.geojson"
    water.write_text(json.dumps({"type": "FeatureCollection", "crs": named, "features": features}))
    assert assessed(stages, "dry", TRUTH).whole.completeness == round(300**2 / (1800 * 2400), 5)
    found = assessed(stages, "wet", TRUTH, water).whole.completeness
    assert found == pytest.approx(300**2 / (1800 * 1600), rel=0.05)


def test_tiles_that_overlap_count_their_ground_once(stages, tmp_path):
    write_tif(tmp_path / "t" / "west.tif", np.where(np.arange(170) < 30, np.nan, TRUTH[:, :170]))
    write_tif(tmp_path / "t" / "east.tif", TRUTH[:, 140:], placed(east=70))
    assert stages.grid(tmp_path / "t")["valid_share"] == pytest.approx(0.9)
