"""`delemera fuse`, against planted shifts and blunders."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import rasterio
from affine import Affine
from rasterio.warp import reproject, transform
from scipy import ndimage

import delemera
from delemera.geodata.statistics import weighted_median
from tests.support.files import NORTH, UTM, WEST, placed, read_tif, town
from tests.support.tables import row, write_rows

TRUTH = town(200)


def fused(echo, folder, rows):
    table, output = write_rows(folder / "t.csv", rows), folder / "fused.tif"
    warnings = delemera.fuse(echo, table, output, trust_code=True)
    with rasterio.open(output) as raster:
        assert json.loads(raster.tags()["DELEMERA_WARNINGS"]) == warnings
        return (
            raster.read(),
            raster.transform,
            json.loads(raster.tags()["DELEMERA_OFFSETS"]),
            warnings,
        )


def noisy(seed):
    return TRUTH + np.random.default_rng(seed).normal(0, 0.02, TRUTH.shape)


def test_one_trusted_dsm_outvotes_two_that_share_a_blunder(echo, tmp_path, command):
    blunder = np.zeros(TRUTH.shape)
    blunder[50:80, 60:100] = 15
    holed = noisy(0)
    holed[:4, :4] = np.nan
    rows = [row(tmp_path, "a", holed, 0.4)]
    rows += [row(tmp_path, f"b{n}", noisy(n) + blunder, 0.2 + blunder / 3) for n in (1, 2)]
    table, output = write_rows(tmp_path / "t.csv", rows), tmp_path / "fused.tif"
    for _ in range(2):
        status, printed = command("fuse", echo, table, "-o", output, "--trust-code")
        assert status == 0 and "Fused 3 DSMs" in printed and f"Wrote {output}." in printed
    with rasterio.open(output) as raster:
        (heights, count, doubt, _), place = raster.read(), raster.transform
    assert place == placed() and np.abs(heights - TRUTH).max() < 0.12
    assert (count == 3 - np.isnan(holed)).all()
    np.testing.assert_allclose(doubt, np.where(blunder, 0.4, 0.2), atol=1e-3)
    assert "is also an input" in command("fuse", echo, table, "-o", tmp_path / "a.tif")[1]


def test_shifted_dsms_in_other_grids_and_units_land_on_their_median_position(echo, tmp_path):
    (lon,), (lat,) = transform(UTM, "EPSG:4326", [WEST + 15], [NORTH - 15])
    degrees, in_degrees = Affine(8e-6, 0, lon, 0, -7e-6, lat), np.empty((90, 90), np.float32)
    source = {"src_transform": placed(), "src_crs": UTM}
    reproject(TRUTH, in_degrees, dst_transform=degrees, dst_crs="EPSG:4326", **source)
    rows = [
        row(tmp_path, "best", noisy(0) + 16, 0.1, placed(east=3, north=-2)),
        row(tmp_path, "plain", noisy(1), 0.2),
        row(tmp_path, "feet", noisy(2) / 0.3048, 0.2, dsm_z_unit="ft"),
        row(tmp_path, "other", noisy(3) - 1, 0.2, placed(east=-4.5, north=1)),
        row(tmp_path, "degrees", in_degrees, 3, degrees, "EPSG:4326"),
    ]
    (heights, count, *_), place, offsets, warnings = fused(echo, tmp_path, rows)
    found = [[offsets[one["id"]][key] for key in ("dx", "dy", "dz")] for one in rows]
    planted = [[3, -2, 16], [0, 0, 0], [0, 0, 0], [-4.5, 1, -1], [0, 0, 0]]
    np.testing.assert_allclose(found, planted, atol=0.15)
    assert place == placed(east=-4.5, north=1) and heights.shape == (206, 215)
    assert np.quantile(np.abs(heights[2:202, 9:209] - TRUTH), 0.999) < 0.1
    assert count[100, 100] == 5 and "best lay 16 m above the others" in warnings[0]


def test_a_chain_of_overlaps_is_one_surface_and_a_stranger_is_named(echo, tmp_path):
    wide = town(400)[:120]
    rows = [
        row(tmp_path, "west", wide[:, :160], 0.1),
        row(tmp_path, "east", wide[:, 240:] + 3, 0.2, placed(east=122)),
        row(tmp_path, "middle", wide[:, 80:320], 0.3, placed(east=40)),
        row(tmp_path, "apart", wide[:40, :40], 0.3, placed(north=-70)),
    ]
    (heights, *_), _, _, (warning,) = fused(echo, tmp_path, rows)
    assert np.abs(heights[:120, :400] - wide).max() < 0.05
    assert np.isnan(heights[120:140]).all() and (heights[140:, :40] == wide[:40, :40]).all()
    assert "2 groups that share no ground, around apart and east" in warning

    rows[-1] = row(tmp_path, "apart", wide[:40, :40], 0.3, placed(east=9000, north=9000))
    (before, *_), _, _, (warning,) = fused(echo, tmp_path, rows)
    np.testing.assert_array_equal(before[:120, :400], heights[:120, :400])
    assert warning.startswith("apart was skipped") and "lies far from the other" in warning
    with pytest.raises(delemera.DelemeraError, match="lie far apart"):
        fused(echo, tmp_path, rows[-2:])
    np.testing.assert_array_equal(read_tif(tmp_path / "fused.tif")[0], before)


def test_the_weighted_median_is_the_median_of_repeated_values():
    rng = np.random.default_rng(0)
    values, weights = rng.normal(size=(6, 200)), rng.integers(1, 4, (6, 200))
    values[0, :50], weights[0, :50] = np.nan, 0
    expected = [np.median(np.repeat(*pair)) for pair in zip(values.T, weights.T, strict=True)]
    np.testing.assert_allclose(weighted_median(values, weights), expected)


def test_a_raised_copy_has_no_vote(echo, tmp_path):
    blundered = noisy(0)
    blundered[50:80, 60:100] += 15
    rows = [row(tmp_path, "a", blundered, 0.2), row(tmp_path, "copy", blundered + 2, 0.2)]
    rows.append(row(tmp_path, "other", noisy(1), 0.1))
    (heights, count, *_), *_ = fused(echo, tmp_path, rows)
    assert np.abs(heights - TRUTH).max() < 0.12
    assert (count == 2).all()


def rough(seed, shape=TRUTH.shape):
    return np.random.default_rng(seed).normal(0, 0.15, shape)


def test_copies_of_a_tilted_dsm_do_not_tilt_the_fusion(echo, tmp_path):
    tilted = TRUTH + rough(0) + 0.01 * 0.5 * np.arange(TRUTH.shape[1])
    rows = [row(tmp_path, f"tilted{up}", tilted + up, 0.2) for up in range(4)]
    rows += [row(tmp_path, f"level{seed}", TRUTH + rough(seed), 0.2) for seed in (1, 2, 3)]
    _, _, offsets, _ = fused(echo, tmp_path, rows)
    assert offsets["tilted0"]["tilt_east"] == pytest.approx(10, abs=2)
    assert offsets["level1"]["tilt_east"] == pytest.approx(0, abs=2)


def test_cloud_fills_no_void_of_the_others_but_a_tower_does(echo, tmp_path):
    cloudy, *clear = (TRUTH + rough(seed) for seed in range(3))
    cloudy[:70, :70] = 320 + rough(3)[:70, :70]
    cloudy[100:110, 120:130] += 80
    for heights in clear:
        heights[30:40, 30:40] = np.nan
        heights[100:110, 120:130] = np.nan
    rows = [row(tmp_path, f"d{n}", heights, 0.2) for n, heights in enumerate([cloudy, *clear])]
    (heights, *_), *_ = fused(echo, tmp_path, rows)
    assert np.isnan(heights[31:39, 31:39]).all() and np.isnan(heights).sum() < 150
    assert (heights - TRUTH)[101:109, 121:129] == pytest.approx(80, abs=1)


def test_cloud_on_most_of_an_overlap_moves_nothing(echo, tmp_path):
    cloudy = (TRUTH + rough(1))[:, 80:]
    rows, columns = np.indices((130, 50))
    cloudy[:130, :50] = 320 + 6 * np.sin(columns / 18) * np.cos(rows / 26)
    table = [row(tmp_path, "clear", (TRUTH + rough(0))[:, :130], 0.3)]
    table.append(row(tmp_path, "cloudy", cloudy, 0.2, placed(east=40)))
    _, _, offsets, _ = fused(echo, tmp_path, table)
    assert max(abs(offset[key]) for offset in offsets.values() for key in ("dx", "dy", "dz")) < 0.1


def test_dsms_whose_middle_is_void_are_registered_by_their_rims(echo, tmp_path):
    wide = town(900)
    rows = []
    for seed, (east, up) in enumerate([(0, 0), (2, 5)]):
        heights = wide + rough(seed, wide.shape) + up
        heights[90:-90, 90:-90] = np.nan
        rows.append(row(tmp_path, f"d{seed}", heights, 0.2 + seed, placed(east=east)))
    _, _, offsets, warnings = fused(echo, tmp_path, rows)
    found = [offsets["d1"][key] for key in ("dx", "dy", "dz", "determined")]
    assert found == pytest.approx([2, 0, 5, True], abs=0.1) and not warnings


def test_a_tilt_is_removed_and_leaves_no_step(echo, tmp_path):
    ramp = 0.01 * np.arange(200)[:, None]
    rows = [row(tmp_path, "level", (TRUTH + rough(0))[:, :140], 0.2)]
    rows.append(row(tmp_path, "tilted", (TRUTH + rough(1) + ramp)[:, 60:], 0.2, placed(east=30)))
    (heights, *_), _, offsets, _ = fused(echo, tmp_path, rows)
    assert offsets["tilted"]["tilt_north"] - offsets["level"]["tilt_north"] == pytest.approx(
        -20, abs=1
    )
    errors = (heights - TRUTH)[:40]
    for edge in (60, 140):
        assert abs(errors[:, edge - 4 : edge].mean() - errors[:, edge : edge + 4].mean()) < 0.06


def test_biases_do_not_add_up_along_a_chain(echo, tmp_path):
    wide = town(800)[:100]
    rows = []
    for number in range(12):
        noise = ndimage.gaussian_filter(rough(number, (100, 76)), 2) * 25
        noise[:, :16] += 0.15
        heights = wide[:, 60 * number :][:, :76] + noise
        rows.append(row(tmp_path, f"d{number}", heights, 0.2, placed(east=30 * number)))
    _, _, offsets, _ = fused(echo, tmp_path, rows)
    assert np.ptp([offset["dz"] for offset in offsets.values()]) < 0.7


def test_its_own_output_has_no_vote(echo, tmp_path):
    rows = [row(tmp_path, f"d{seed}", TRUTH + rough(seed), 0.2) for seed in range(3)]
    (first, *_), *_ = fused(echo, tmp_path, rows)
    (tmp_path / "fused.tif").rename(tmp_path / "old.tif")
    rows.append({"id": "old", "dsm": "old.tif", "band_cost": "d0_cost.tif"})
    (again, count, *_), _, _, (warning,) = fused(echo, tmp_path, rows)
    assert (count == 3).all() and "Only gaps were filled from old" in warning
    assert np.abs(again - first).mean() < 0.01


def test_two_commands_take_turns_at_one_output(echo, tmp_path):
    table = write_rows(tmp_path / "t.csv", [row(tmp_path, "a", noisy(0), 0.2)])
    model = delemera.load_model(echo, trust_code=True)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: delemera.fuse(model, table, tmp_path / "fused.tif"), range(2)))
    np.testing.assert_allclose(read_tif(tmp_path / "fused.tif")[0], noisy(0), atol=1e-4)
    assert not list(tmp_path.glob(".*"))
