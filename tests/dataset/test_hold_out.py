"""Held-out scenes and sites, and the buffer around test blocks."""

from dataclasses import replace

import numpy as np
import pytest
import shapely

from delemera.config.dataset import HoldOut
from delemera.core.errors import DelemeraError
from delemera.dataset.store import ChipStore
from delemera.workflow.project import Project
from tests.support.files import NORTH, WEST
from tests.support.stages import settings


def test_a_held_out_scene_is_tested_only_where_nothing_trains(small_project):
    plain = ChipStore(small_project.layout.chips())
    held = ChipStore(plain.path, replace(plain.split, hold_out=HoldOut(scenes=("b",))))
    tested = held.splits == "test"
    assert set(held.scenes[tested]) == {"b"}
    assert tested[(held.scenes == "b") & (plain.splits == "test")].all()
    seen = held.blocks[np.isin(held.splits, ["train", "validation"])]
    assert not set(seen) & set(held.blocks[tested])
    kept = held.scenes == "a"
    assert ((held.splits == "validation") == (plain.splits == "validation"))[kept].all()


def test_the_buffer_takes_the_targets_within_its_distance_of_test_blocks_and_no_others(
    small_project,
):
    plain = ChipStore(small_project.layout.chips())
    buffered = ChipStore(plain.path, replace(plain.split, buffer=6.0))
    side = plain.block_size
    corners = [np.array(b.split("_")[1:], int) * side for b in plain.blocks[plain.indices("test")]]
    tested = shapely.union_all([shapely.box(*corner, *corner + side) for corner in corners])
    own, lost = np.flatnonzero(plain.scenes == "a"), 0
    for index, before, after in zip(own, plain.chips(own), buffered.chips(own), strict=True):
        rows, columns = np.indices((32, 32)) + plain.corners[index][:, None, None] + 0.5
        distance = shapely.distance(shapely.points(WEST + columns / 2, NORTH - rows / 2), tested)
        is_lost = np.isfinite(before.error) & np.isnan(after.error)
        lost += is_lost.sum()
        assert not is_lost[(distance > 6.2) | (plain.splits[index] != "train")].any()
        assert plain.splits[index] != "train" or np.isnan(after.error[distance < 5.8]).all()
    assert lost > 1000


@pytest.mark.parametrize(
    ("hold_out", "cause"),
    [
        ({"sites": ["twon"]}, "names `twon`, .* are town"),
        ({"sites": ["town"]}, "no scene to train"),
    ],
)
def test_a_hold_out_that_cannot_work_is_refused_at_the_start(tmp_path, hold_out, cause):
    (table := tmp_path / "scenes.csv").write_text("id,dsm,truth,site\na,a.tif,t.tif,town\n")
    with pytest.raises(DelemeraError, match=cause):
        Project(settings(scenes=str(table), hold_out=hold_out))
