"""Tilt, rotation, scale, sub-pixel and far shifts, and masks, on ground that is a formula."""

import json
import math

import numpy as np
import pytest
from affine import Affine
from pyproj import Transformer

import delemera
from delemera.geodata.align.resample import interpolate
from delemera.geodata.align.shift import Windows, refine_shift, search_shift
from delemera.geodata.raster.grid import apply
from tests.support.files import NORTH, UTM, WEST, placed, read_tif, stereo_like, town, write_tif

TOWN, NOISE, SIDE, PIXEL = town(160), 0.15, 200, 2.0


def hills(east, north):
    ridges = 5 * np.sin(east / 41 + north / 67) + 2 * np.cos(north / 23 - east / 31)
    return 300 + 0.08 * east + 18 * np.sin(east / 130 + 1) * np.cos(north / 170) + ridges


def centres(side, pixel):
    """Metres east and north of a raster's middle."""
    along = (np.arange(side) + 0.5 - side / 2) * pixel
    return np.meshgrid(along, -along)


def centred(folder, name, heights, pixel=PIXEL):
    half = len(heights) * pixel / 2
    return write_tif(folder / name, heights.astype("f4"), placed(pixel, -half, half))


def posed_hills(stages, dx=4.0, dy=-2.0, tilt=(0, 0), degrees=0.0, scale=1.0, cell=PIXEL):
    """Grids the truth, and returns a DSM that is 1 m too high at its middle."""
    side = round(1.2 * SIDE * PIXEL / cell)
    stages.grid(centred(stages.folder, "truth.tif", hills(*centres(side, cell)), cell))
    east, north = centres(SIDE, PIXEL)
    x, y = apply(Affine.rotation(-degrees), east, north)
    heights = 301 + scale * (hills(x - dx, y - dy) - 300)
    heights += (tilt[0] * east + tilt[1] * north) / 1000
    heights += np.random.default_rng(0).normal(0, NOISE, heights.shape)
    return centred(stages.folder, "a.tif", heights)


def shift_of(record):
    assert record["status"] == "ok", record["reason"]
    return record["dx"], record["dy"]


def in_town(stages, dsm=None, truth=TOWN, east=2.0, north=-1.0, **options):
    stages.grid(write_tif(stages.folder / "truth.tif", truth.astype("f4")))
    heights = stereo_like(TOWN) if dsm is None else dsm.astype("f4")
    path = write_tif(stages.folder / "a.tif", heights, placed(0.5, east, north))
    return stages.errors(path, **options)


@pytest.mark.parametrize(
    ("name", "planted", "expected"),
    [
        ("tilt", {"tilt": (5, -8)}, {"tilt_east": 5, "tilt_north": -8}),
        ("rotation", {"degrees": 1.5}, {"rotation": 1.5}),
        ("scale", {"scale": 1.15}, {"height_scale": 1.15}),
    ],
)
def test_each_fault_is_measured_and_removed_on_request(stages, name, planted, expected):
    dsm = posed_hills(stages, **planted)
    sound = {"tilt_east": 0, "tilt_north": 0, "rotation": 0, "height_scale": 1}
    kept, removed = stages.errors(dsm), stages.errors(dsm, align={"remove": [name]})
    for record in (kept, removed):
        assert shift_of(record) == pytest.approx((4, -2), abs=0.05)
        assert {key: record[key] for key in sound} == pytest.approx(sound | expected, abs=0.03)
    assert kept["warnings"] == [], "the audit judges what is left in"
    assert kept["statistics"]["nmad"] > 2 * NOISE
    assert (removed["removed"], removed["warnings"]) == ([name], [])
    assert removed["statistics"]["nmad"] == pytest.approx(NOISE, abs=0.01)


def test_chips_of_a_turned_dsm_are_placed_on_the_true_ground(stages):
    stages.errors(posed_hills(stages, degrees=1.5), align={"remove": ["rotation"]})
    stages.chips("a", size=16)
    chips = delemera.open_chips(stages.layout.root)
    to_utm = Transformer.from_crs(4326, UTM, always_xy=True)
    features = json.loads(stages.layout.chip_footprints().read_text())["features"]
    for feature, row, column in zip(features, chips.row.values, chips.column.values, strict=True):
        x, y = to_utm.transform(*np.transpose(feature["geometry"]["coordinates"][0]))
        found = (x.min() + x.max()) / 2 - WEST, (y.min() + y.max()) / 2 - NORTH
        in_dsm = PIXEL * (column + 8 - SIDE / 2), PIXEL * (SIDE / 2 - row - 8)
        expected = np.subtract(apply(Affine.rotation(-1.5), *in_dsm), (4, -2))
        assert math.dist(found, expected) < 0.2


def test_a_rows_list_takes_the_place_of_the_settings(stages):
    dsm = posed_hills(stages, tilt=(5, 0))
    assert stages.errors(dsm, align={"remove": ["tilt"]}, row={"remove": ()})["removed"] == []
    assert stages.errors(dsm, row={"remove": ("tilt",)})["statistics"]["nmad"] < 1.1 * NOISE


def test_part_of_a_pixel_is_applied_unless_the_nearest_is_asked_for(stages):
    dsm = posed_hills(stages, 0.9, -0.9)
    record = stages.errors(dsm)
    assert (*shift_of(record), record["dz"]) == pytest.approx((0.9, -0.9, 1), abs=0.03)
    assert record["statistics"]["nmad"] == pytest.approx(NOISE, abs=0.005)
    assert math.dist(shift_of(record), (0.9, -0.9)) < 4 * record["uncertainty"]["shift"] < 0.2

    nearest = stages.errors(dsm, align={"resampling": "nearest"})
    truth = read_tif(stages.layout.truth("site"))[0][20:-20, 20:-20]
    moved = read_tif(stages.layout.aligned("a"))[0]
    np.testing.assert_allclose(moved - nearest["dz"], truth, atol=1e-3)


def test_open_slopes_correct_walls_that_are_all_displaced_alike(stages):
    def houses(east, north):
        return 8.0 * ((east % 40 < 13) & (north % 50 < 17))

    east, north = centres(320, 0.5)
    truth = hills(east, north) + houses(east, north)
    # The walls lie 0.2 m past a pixel's edge, which no pixel's centre can show.
    dsm = hills(east - 0.2, north) + houses(east - 0.2, north)
    dsm += np.random.default_rng(0).normal(0, NOISE, dsm.shape)
    assert shift_of(in_town(stages, dsm, truth)) == pytest.approx((2.2, -1), abs=0.05)


def test_interpolation_follows_slopes_and_crosses_no_wall_or_void():
    row, column = np.indices((12, 12), np.float32)
    heights = 0.2 * column + 0.1 * row + 9 * (column >= 6)
    heights[4, 3] = np.nan
    at = column[3:9, 2:9] + 0.4, row[3:9, 2:9] - 0.3
    expected = heights[3:9, 2:9] + 0.2 * 0.4 - 0.1 * 0.3
    np.testing.assert_allclose(interpolate(heights, (0.5, 0.5), *at), expected, atol=1e-5)


def test_a_coarse_truth_is_interpolated_and_warned_of(stages, monkeypatch):
    # These hills are at four times the scale at which such a truth still trains.
    monkeypatch.setattr("delemera.geodata.control.COARSE_METRES", 20)
    dsm = posed_hills(stages, cell=10)
    record = stages.errors(dsm)
    assert shift_of(record) == pytest.approx((4, -2), abs=0.1)
    assert "coarse, with cells 5.0 times as wide" in record["warnings"][0]
    staircase = stages.errors(dsm, align={"resampling": "nearest"})
    assert record["statistics"]["nmad"] < 1.1 * NOISE < staircase["statistics"]["nmad"] / 2


def test_a_truth_with_scattered_voids_aligns(stages):
    truth = np.where(np.random.default_rng(0).random(TOWN.shape) < 0.15, np.nan, TOWN)
    assert shift_of(in_town(stages, truth=truth)) == pytest.approx((2, -1), abs=0.05)


def test_a_known_shift_is_taken_as_it_is_even_with_no_overlap(stages):
    record = in_town(stages, east=500, north=0, row={"known_shift": (500.0, 0.0)})
    assert (*shift_of(record), record["shift_source"]) == (500, 0, "table")
    errors = read_tif(stages.layout.errors("a"))[0]
    np.testing.assert_allclose(errors, stereo_like(TOWN) - TOWN, atol=0.01)
    assert shift_of(in_town(stages, row={"known_shift": (0.5, 0.0)})) == (0.5, 0)
    assert "at its known shift" in in_town(stages, row={"known_shift": (300.0, 0.0)})["reason"]


def test_a_far_shift_is_refused_with_advice_that_works(stages):
    truth = town(400)
    refused = in_town(stages, stereo_like(truth), truth, 43.2, -31.7)
    assert not refused["trains"]
    assert "Raise `align.max_shift` to 49" in refused["warnings"][0]
    found = stages.errors(stages.folder / "a.tif", max_shift=49)
    assert shift_of(found) == pytest.approx((43.2, -31.7), abs=0.05)


def test_a_dsm_that_lies_wholly_beside_its_truth_is_found_within_the_reach(stages):
    truth = town(400)
    refused = in_town(stages, stereo_like(truth), truth, 503.3, -120.4)
    assert "no overlap" in refused["reason"] and "`align.max_shift`" in refused["reason"]
    found = stages.errors(stages.folder / "a.tif", max_shift=600)
    assert shift_of(found) == pytest.approx((503.3, -120.4), abs=0.05)


@pytest.mark.parametrize(("share", "deviation"), [(0, 8), (1, 20)], ids=["sheer", "mostly"])
def test_noise_is_left_out(stages, share, deviation):
    noise = np.random.default_rng(0).normal(0, deviation, TOWN.shape)
    record = in_town(stages, share * TOWN + noise)
    assert (record["status"], record["trains"]) == ("undetermined", False)
    assert "mostly noise" in record["warnings"][0]


def test_excluded_ground_has_no_labels_and_no_say(stages, tmp_path):
    is_rebuilt = np.indices(TOWN.shape)[1] < 100
    dsm = np.where(is_rebuilt, np.roll(TOWN, 8, axis=0) + 4, TOWN + 1)
    row = {"exclude": str(write_tif(tmp_path / "exclude.tif", is_rebuilt.astype("u1")))}
    record = in_town(stages, dsm, row=row)
    assert (*shift_of(record), record["dz"]) == pytest.approx((2, -1, 1), abs=0.03)
    assert record["excluded_share"] == pytest.approx(100 / 160)
    np.testing.assert_array_equal(np.isnan(read_tif(stages.layout.errors("a"))[0]), is_rebuilt)
    write_tif(tmp_path / "exclude.tif", np.ones(TOWN.shape, "u1"))
    assert "outside `exclude`" in in_town(stages, row=row)["reason"]


@pytest.mark.parametrize("marks_land", [True, False])
def test_a_water_mask_whose_ones_are_land_is_inverted(stages, tmp_path, marks_land):
    is_lake = np.indices(TOWN.shape)[1] < 60
    truth = np.where(is_lake, 15, TOWN)
    waves = np.random.default_rng(0).normal(0, 5, TOWN.shape) * is_lake
    water = write_tif(tmp_path / "water.tif", (is_lake ^ marks_land).astype("u1"))
    record = in_town(stages, truth + waves, truth, water=water)
    assert shift_of(record) == pytest.approx((2, -1), abs=0.03)
    assert any("marks the land" in warning for warning in record["warnings"]) == marks_land
    np.testing.assert_array_equal(read_tif(stages.layout.aligned_water("a"))[0], is_lake)


def test_one_array_is_registered_to_another():
    def shift(heights, reference):
        both = Windows(heights[None], reference[None], np.zeros((1, 2)), (0.5, 0.5))
        return refine_shift(both, search_shift(both, 20), 20)

    reference, heights = TOWN[10:-10, 10:-10], stereo_like(TOWN)[13:-7, 5:-15] + 2
    assert shift(heights, reference) == pytest.approx((2.5, 1.5), abs=0.03)
    assert shift(0 * reference + 3, 0 * reference) is None
