"""Companions, against planted shifts and offsets."""

from dataclasses import replace

import numpy as np
import pytest
from rasterio.windows import Window

from delemera.dataset import others, scene_reader
from delemera.stack import companions
from delemera.stack.companions import companions_of
from delemera.stack.members import Stack
from tests.support.files import placed, town, write_tif
from tests.support.stacks import noise, registered

TRUTH = town(160)
WHOLE = Window(0, 0, 160, 160)


def noisy(seed):
    return TRUTH + noise(seed, TRUTH.shape, 0.1)


def company(folder, dsms):
    """Of the DSM `own`. Each is given as its heights and its transform."""
    stack = registered(write_tif(folder / f"{name}.tif", *dsm) for name, dsm in dsms.items())
    return companions_of(stack, stack.by_id["own"])


def test_others_are_read_at_the_dsms_own_place_and_level_and_copies_are_left_out(tmp_path):
    moved = noisy(1) + 40, placed(east=3, north=-2)
    found = company(
        tmp_path,
        {
            "own": (noisy(0) + 7, placed(east=-1)),
            "moved": moved,
            "moved again": moved,
            "coarse": (noisy(2)[::2, ::2], placed(1)),
            "itself, raised": (noisy(0) + 12, placed()),
            "far": (noisy(3), placed(east=9000)),
        },
    )
    assert {member.id for member in found.kept} == {"coarse", "moved"}
    assert sorted(found.repeats) == ["itself, raised", "moved again"]
    assert (np.nanmedian(np.abs(found.reader().read(WHOLE) - TRUTH - 7), axis=(1, 2)) < 0.12).all()


def test_of_1500_dsms_only_enough_are_chosen_whatever_their_order(tmp_path, monkeypatch):
    monkeypatch.setattr(companions, "ENOUGH", 3)
    (own,) = registered([write_tif(tmp_path / "own.tif", noisy(0))]).members
    many = [replace(own, dsm=replace(own.dsm, id=str(number))) for number in range(1500)]

    def chosen(members):
        return [member.id for member in companions_of(Stack([own, *members]), own).kept]

    assert len(chosen(many)) == 3 and chosen(many) == chosen(many[::-1])


def test_the_summary_is_arithmetic_and_strips_do_not_change_it(tmp_path, monkeypatch):
    stack = np.array([10, 10.5, 14, np.nan], np.float32).reshape(4, 1, 1)
    found = others.summary(np.full((1, 1), 10.2, np.float32), stack)
    expected = {"median": 10.5, "spread": 0.5, "count": 3, "agreeing": 2}
    expected |= {"lowest": 10, "low": 10, "high": 14, "highest": 14}
    assert {name: values.item() for name, values in found.items()} == expected

    monkeypatch.setattr(scene_reader, "_STRIP_PIXELS", 160 * 47)
    theirs = company(tmp_path, {"own": [noisy(0)], "one": (noisy(1), placed(east=1))}).reader()
    reader = scene_reader.SceneReader.of_arrays({"dsm": TRUTH}, 0.5, 0 * TRUTH)
    in_strips = replace(reader, companions=theirs).chip(WHOLE).context
    np.testing.assert_equal(in_strips, others.summary(TRUTH, theirs.read(WHOLE)))


def test_a_companions_tilt_is_removed(tmp_path):
    tilted = noisy(1) + 0.005 * np.arange(160, dtype="f4")
    found = company(tmp_path, {"own": [noisy(0)], "tilted": [tilted]})
    tilt = found.kept[0].offset.tilt_east - found.member.offset.tilt_east
    assert tilt == pytest.approx(10, abs=0.5)
    assert np.abs((found.reader().read(WHOLE)[0] - TRUTH).mean(axis=0)).max() < 0.05
