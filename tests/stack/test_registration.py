"""Registration and votes, against what was planted, through `fuse median`."""

import json

import numpy as np
import pytest
import rasterio
from affine import Affine
from rasterio.warp import reproject, transform

import delemera
from delemera.stack import adjustment, links, sources
from tests.support.files import NORTH, SHARED, UTM, WEST, needs_real_data, placed, town, write_tif
from tests.support.stacks import fused, moves, noise, registered
from tests.support.tables import write_rows

TRUTH = town(200)


def noisy(seed, truth=TRUTH):
    return truth + noise(seed, truth.shape)


def written(folder, **dsms):
    """Each is heights, or heights with a transform."""
    pairs = {name: dsm if isinstance(dsm, tuple) else (dsm,) for name, dsm in dsms.items()}
    return [write_tif(folder / f"{name}.tif", *dsm, nodata=np.nan) for name, dsm in pairs.items()]


@pytest.mark.parametrize("pixel", [0.05, 0.5, 30])
def test_shifts_of_parts_of_a_pixel_are_found_at_any_pixel_size(tmp_path, pixel):
    truth = TRUTH * max(pixel / 2, 0.2)
    shifts = [(0, 0, 0), (4.4, -2.3, 5), (-3.7, 0.45, -2)]
    dsms = {
        f"d{n}": (
            truth + noise(n, truth.shape, 0.03) + up,
            placed(pixel, pixel * east, pixel * north),
        )
        for n, (east, north, up) in enumerate(shifts)
    }
    result = fused(written(tmp_path, **dsms), tmp_path / "fused.tif")
    found = np.array(list(map(moves, result.offsets.values()))) / [pixel, pixel, 1]
    np.testing.assert_allclose(found, shifts, atol=0.06)


def test_dsms_on_both_sides_of_longitude_180_are_one_stack(tmp_path):
    step = 0.5 / 111_300
    files = [
        write_tif(
            tmp_path / f"{n}.tif", noisy(n) + n, Affine(step, 0, west, 0, -step, 0), "EPSG:4326"
        )
        for n, west in enumerate([180 - 100 * step, -180 - 96 * step])
    ]
    result = fused(files, tmp_path / "fused.tif")
    assert moves(result.offsets["1"]) == pytest.approx([2, 0, 1], abs=0.05)
    assert (result.count[:, :200] == 2).all()


def test_a_dsm_in_a_turned_crs_is_moved_along_the_stacks_axes(tmp_path):
    polar = "EPSG:3031"
    (x,), (y,) = transform(UTM, polar, [WEST + 50], [NORTH - 50])
    grid, turned = Affine(0.8, 0, x - 100, 0, -0.8, y + 100), np.full((250, 250), np.nan, "f4")
    source = {"src_transform": placed(east=4, north=-3), "src_crs": UTM, "dst_nodata": np.nan}
    reproject(noisy(2) + 2, turned, dst_transform=grid, dst_crs=polar, **source)
    files = written(tmp_path, a=noisy(0), b=noisy(1), turned=(turned, grid, polar))
    stack = registered(files)
    assert moves(vars(stack.by_id["turned"].offset)) == pytest.approx([4, -3, 2], abs=0.1)
    alone = fused(files, tmp_path / "fused.tif")
    assert np.nanmedian(alone.spread[alone.count == 3]) < 0.2


def test_what_is_read_to_register_does_not_grow_with_the_rasters(tmp_path, monkeypatch):
    monkeypatch.setattr(links, "_WINDOWS_TIED", (6, 6))
    read = sources.Dsm.read
    pixels = []

    def counted(dsm, window):
        pixels[-1] += window.width * window.height
        return read(dsm, window)

    monkeypatch.setattr(sources.Dsm, "read", counted)
    for repeats in (4, 8):
        pixels.append(0)
        truth = np.tile(town(256), (repeats, repeats))
        stack = registered(
            written(tmp_path, a=noisy(0, truth), b=(noisy(1, truth), placed(east=2)))
        )
        assert stack.by_id["b"].offset.dx == pytest.approx(2, abs=0.03)
    assert pixels[1] < 1.3 * pixels[0] < truth.size


def test_the_sparse_solver_of_large_stacks_agrees_with_the_dense_one(tmp_path, monkeypatch):
    files = written(tmp_path, **{f"d{n}": (noisy(n) + n, placed(east=n)) for n in range(4)})
    dense = [list(vars(member.offset).values()) for member in registered(files).members]
    monkeypatch.setattr(adjustment, "_MOST_DENSE_UNKNOWNS", 0)
    sparse = [list(vars(member.offset).values()) for member in registered(files).members]
    np.testing.assert_allclose(np.array(sparse, float), np.array(dense, float), atol=2e-4)


def test_a_bent_dsm_is_outvoted_and_of_two_both_are_named(tmp_path):
    rows, columns = np.indices(TRUTH.shape, np.float32) / 100 - 1
    files = written(tmp_path, bowl=noisy(0) + 2 * (rows**2 + columns**2), a=noisy(1), b=noisy(2))
    for model in ("median", "base"):
        result = fused(files, tmp_path / "fused.tif", model)
        sound = fused(files[1:], tmp_path / "sound.tif", model)
        assert np.median(np.abs(result.heights - sound.heights)) < 0.01
        assert "Only gaps were filled from bowl. It is bent by 3." in result.warnings
    assert "bowl is bent by 3." in fused(files[:2], tmp_path / "fused.tif").warnings


@pytest.mark.parametrize("how", ["exclude", "water", "option", "polygons"])
def test_ground_that_changed_is_fused_and_moves_nothing(tmp_path, how):
    has_changed = np.broadcast_to(np.arange(200) >= 60, TRUTH.shape)
    late = noisy(1) - has_changed * np.linspace(3, 9, 200, dtype="f4")[:, None]
    written(tmp_path, early=noisy(0), late=late, mask=has_changed.astype("f4"))
    ring = [
        [WEST + x, NORTH - y] for x, y in [(30, -9), (120, -9), (120, 120), (30, 120), (30, -9)]
    ]
    crs = {"type": "name", "properties": {"name": UTM}}
    polygon = {"type": "Polygon", "crs": crs, "coordinates": [ring]}
    (tmp_path / "mask.geojson").write_text(json.dumps(polygon))
    column = {how: "mask.tif"} if how in ("exclude", "water") else {}
    rows = [{"id": name, "dsm": f"{name}.tif", **column} for name in ("early", "late")]
    table = write_rows(tmp_path / "t.csv", rows)
    exclude = {"option": tmp_path / "mask.tif", "polygons": tmp_path / "mask.geojson"}.get(how)
    result = fused(table, tmp_path / "fused.tif", exclude=exclude)
    assert moves(result.offsets["late"]) == pytest.approx([0, 0, 0], abs=0.05)
    assert np.abs(result.heights - (noisy(0) + late) / 2).mean() < 0.05 and not result.warnings
    unmasked = fused([tmp_path / "early.tif", tmp_path / "late.tif"], tmp_path / "fused.tif")
    assert abs(unmasked.offsets["late"]["dz"]) > 1


def test_no_mask_or_column_is_ignored_in_silence(tmp_path):
    written(tmp_path, a=noisy(0), b=noisy(1), mask=(0 * TRUTH + 1, placed(east=9000)))
    rows = [{"id": n, "dsm": f"{n}.tif", "weight": 2, "align_remove": "scale"} for n in "ab"]
    table, output = write_rows(tmp_path / "t.csv", rows), tmp_path / "fused.tif"
    warnings = fused(table, output, exclude=tmp_path / "mask.tif").warnings
    assert "`weight` is ignored" in warnings and "`align_remove` is ignored" in warnings
    assert "mask.tif: lies on none of its DSMs" in warnings
    with pytest.raises(delemera.DelemeraError, match=r"^\S*absent\.tif: no such file"):
        fused(table, output, exclude=tmp_path / "absent.tif")


def test_a_rows_known_shift_pins_the_stack(tmp_path):
    written(
        tmp_path,
        rtk=(noisy(0), placed(east=50)),
        a=(noisy(1) + 6, placed(east=2)),
        b=(noisy(2) + 8, placed(east=3)),
    )
    rows = [{"id": name, "dsm": f"{name}.tif"} for name in ("a", "b", "rtk")]
    rows[-1] |= {"align_dx": 50, "align_dy": 0}
    result = fused(write_rows(tmp_path / "t.csv", rows), tmp_path / "fused.tif")
    found = [moves(result.offsets[name]) for name in ("rtk", "a", "b")]
    np.testing.assert_allclose(found, [[50, 0, 0], [2, 0, 6], [3, 0, 8]], atol=0.03)
    assert result.transform == placed() and np.abs(result.heights[:, :200] - TRUTH).mean() < 0.1


def test_a_coarse_dem_only_fills_gaps_and_one_that_is_skipped_changes_nothing(tmp_path):
    fine = noisy(0)[:160, :160]
    coarse = TRUTH.reshape(10, 20, 10, 20).mean(axis=(1, 3)), placed(10)
    files = written(tmp_path, fine=fine, coarse=coarse)
    filled = fused(files, tmp_path / "fused.tif")
    np.testing.assert_allclose(filled.heights[:160, :160], fine, atol=0.01)
    assert np.isfinite(filled.heights[170:190, 170:190]).all() and "far coarser" in filled.warnings
    skipped, alone = (fused(some, tmp_path / "fused.tif", "base") for some in (files, files[:1]))
    np.testing.assert_array_equal(skipped.heights, alone.heights)
    assert "coarse was skipped" in skipped.warnings and "rated alone" in skipped.warnings


def test_statistics_beside_the_dems_are_not_fused_whatever_they_are_called(tmp_path):
    truth = TRUTH + 300
    dsms = written(tmp_path, **{f"run{n}-DEM": noisy(n, truth) for n in range(3)})
    sound = fused(dsms, tmp_path / "fused.tif")
    difference = noisy(0, truth) - noisy(1, truth)
    named = {"run0-count-DEM": 0 * truth + 3, "all-nmad": abs(difference), "a__b-diff": difference}
    extras = written(tmp_path, **named, unnamed=(difference, placed(east=-9)))
    result = fused([*dsms, *extras], tmp_path / "fused.tif")
    np.testing.assert_array_equal(result.heights, sound.heights)
    assert all(file.name in result.warnings for file in extras)


def test_an_earlier_fusion_counts_for_its_dsms_unless_they_are_given(tmp_path):
    blundered = noisy(9)
    blundered[50:80, 60:100] += 15
    *old, new = written(tmp_path, **{f"d{n}": noisy(n) for n in range(4)}, new=blundered + 2)
    first = fused(old, yesterday := tmp_path / "yesterday.tif")
    for given, count in ([new], 5), ([new, old[0]], 5), (old, 4):
        for model in ("median", "base"):
            result = fused([yesterday, *given], tmp_path / "today.tif", model)
            assert (result.count == count).all()
            assert np.median(np.abs(result.heights - TRUTH)[50:80, 60:100]) < 0.2
            assert np.median(result.spread) == pytest.approx(np.median(first.spread), rel=0.2)
    # Another DSM under an old name is news.
    written(tmp_path, d0=noisy(7))
    assert (fused([yesterday, old[0]], tmp_path / "today.tif").count == 5).all()
    today = fused([yesterday, new], tmp_path / "today.tif")
    again = fused([yesterday, tmp_path / "today.tif", new], tmp_path / "again.tif")
    np.testing.assert_array_equal(again.count, today.count)


@needs_real_data
def test_thin_overlaps_move_no_strips_apart(tmp_path):
    files = []
    for number in range(6):
        with rasterio.open(
            SHARED / f"explorer/sgm/{('36_38', '37_39')[number % 2]}_dsm.tif"
        ) as dsm:
            strip = dsm.read(1, window=((200, 500), (30 + 110 * number, 152 + 110 * number)))
        files.append(
            write_tif(tmp_path / f"{number}.tif", strip, placed(east=55 * number), nodata=-9999)
        )
    found = np.array([moves(vars(member.offset))[:2] for member in registered(files).members])
    assert max(np.hypot(*np.ptp(found[start::2], axis=0)) for start in (0, 1)) < 0.7


@needs_real_data
def test_the_levels_of_cars_are_found_and_drone_flights_stay_in_place():
    quarry = registered(SHARED.glob("stacks/provence_quarry/*.tif"))
    levels = [quarry.by_id[f"cars_{pair}"].offset.dz for pair in ("2_1", "1_3", "2_3")]
    assert np.diff(levels) == pytest.approx([2.41, 2.48], abs=0.1)
    beach = registered(SHARED.glob("stacks/marengo_beach/*.tif"))
    assert np.abs([moves(vars(member.offset)) for member in beach.members]).max() < 0.3
    assert not any(member.standing.why for member in quarry.members + beach.members)
