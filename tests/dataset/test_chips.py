import csv
import json

import dask.array
import numpy as np
import pytest
from affine import Affine
from pyproj import Transformer
from rasterio.features import rasterize
from scipy.ndimage import map_coordinates

import delemera
from delemera.config.dataset import SplitShares
from delemera.core.errors import DelemeraError
from delemera.core.files import read_table
from delemera.dataset.chips import loss_warnings
from delemera.dataset.splits import Split
from tests.support.files import NORTH, UTM, WEST, placed, read_tif, stereo_like, town, write_tif

TOWN = town(300)


def chip_warnings(layout):
    return loss_warnings(read_table(layout.chip_table()))


def seen_on(transform, shape, crs=UTM):
    """The town's heights on another grid, and the town's pixel under each."""
    row, column = np.mgrid[: shape[0], : shape[1]] + 0.5
    x, y = transform.c + transform.a * column, transform.f + transform.e * row
    x, y = Transformer.from_crs(crs, UTM, always_xy=True).transform(x, y)
    at = np.array([(NORTH - y) * 2 - 0.5, (x - WEST) * 2 - 0.5])
    return map_coordinates(TOWN, at, order=0, cval=np.nan), at.round().astype(int)


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """Three grids, each misregistered by 15 m, with the true ground of every pixel."""
    from tests.support.stages import Stages

    stages, ground = Stages(tmp_path_factory.mktemp("mixed")), {}
    stages.grid(write_tif(stages.folder / "truth.tif", TOWN))
    lon, lat = Transformer.from_crs(UTM, 4326, always_xy=True).transform(WEST, NORTH)
    for scene, transform, side, crs, (east, north) in [
        ("half", placed(0.5, 3, -2), 290, UTM, (15, 0)),
        ("fine", placed(0.3, 0.7, -0.1), 480, UTM, (-9, 12)),
        ("degrees", Affine(5e-6, 0, lon, 0, -4e-6, lat), 320, "EPSG:4326", (0, -15 / 110_900)),
    ]:
        heights, ground[scene] = seen_on(transform, (side, side), crs)
        t = transform
        moved = Affine(t.a, 0, t.c + east, 0, t.e, t.f + north)
        assert stages.errors(write_tif(stages.folder / "d.tif", heights, moved, crs), scene)[
            "trains"
        ]
    return stages, ground


def features(stages):
    return json.loads(stages.layout.chip_footprints().read_text())["features"]


def test_no_ground_lies_in_two_splits(mixed):
    stages, ground = mixed
    stages.chips(ground, size=32)
    chips = delemera.open_chips(stages.layout.root)
    assert set(chips.scene.values) == set(ground)
    used = {split: set() for split in ("train", "validation", "test")}
    labels = (chips[name].values for name in ("scene", "split", "row", "column"))
    for scene, split, row, column in zip(*labels, strict=True):
        pixels = ground[scene][:, max(row, 0) : row + 32, max(column, 0) : column + 32]
        used[split] |= set(map(tuple, pixels.reshape(2, -1).T.tolist()))
    assert all(len(pixels) > 5000 for pixels in used.values())
    assert sum(map(len, used.values())) == len(set.union(*used.values()))

    to_utm = Transformer.from_crs(4326, UTM, always_xy=True)
    for split, pixels in used.items():
        rings = [
            f["geometry"]["coordinates"][0]
            for f in features(stages)
            if f["properties"]["split"] == split
        ]
        shapes = [{"type": "Polygon", "coordinates": [list(to_utm.itransform(r))]} for r in rings]
        drawn = rasterize(shapes, TOWN.shape, transform=placed(), all_touched=True)
        inside = np.array([pixel for pixel in pixels if 0 <= min(pixel) <= max(pixel) < 300])
        assert drawn[tuple(inside.T)].mean() > 0.999


def test_a_scenes_chips_do_not_depend_on_the_others(mixed):
    stages, ground = mixed

    def of_fine(scenes):
        stages.layout.block_sizes().unlink(missing_ok=True)
        stages.chips(scenes, size=32)
        mine = (f for f in features(stages) if f["properties"]["scene"] == "fine")
        return [(f["geometry"], f["properties"]["split"]) for f in mine]

    assert of_fine(["fine"]) == of_fine(ground)


def test_overlapping_chips_count_each_pixel_once(mixed):
    stages, _ = mixed
    stages.chips(["fine"], size=32)
    chips = delemera.open_chips(stages.layout.root)
    covered, counted = np.zeros((2, 600, 600), int)
    for row, column, mask in zip(
        chips.row.values, chips.column.values, chips.counted.values, strict=True
    ):
        window = np.s_[row + 50 : row + 82, column + 50 : column + 82]
        covered[window] += 1
        counted[window] += mask
    assert covered.max() > 1
    np.testing.assert_array_equal(counted, covered > 0)


def test_a_coarser_dsm_added_later_moves_no_block(stages, tmp_path):
    stages.grid(write_tif(tmp_path / "truth.tif", TOWN))
    stages.errors(write_tif(tmp_path / "a.tif", TOWN), "a", max_shift=2)
    stages.errors(write_tif(tmp_path / "b.tif", seen_on(placed(1), (150, 150))[0], placed(1)), "b")
    stages.chips("a", size=32)
    before = features(stages)
    stages.chips("ab", size=32)
    assert features(stages) == before
    coarse = list(csv.DictReader(stages.layout.chip_table().read_text().splitlines()))[1]
    assert int(coarse["dropped_larger_than_block"]) > int(coarse["kept"]) == 0
    assert "lost from b (0 kept): a chip does not fit" in chip_warnings(stages.layout)[0]
    stages.chips("ab", size=32, block_size=36)
    assert {feature["properties"]["scene"] for feature in features(stages)} == {"a", "b"}


def test_xarray_opens_the_store_lazily_and_it_holds_the_rasters(small_project):
    chips = delemera.open_chips(small_project.layout.root)
    assert isinstance(chips.dsm.data, dask.array.Array)
    assert chips.error.dims == ("chip", "y", "x")
    inner = (chips.scene == "b") & (chips.row > 0) & (chips.column > 0)
    chip = chips.isel(chip=int(np.argmax(inner.values)))
    window = np.s_[int(chip.row) : int(chip.row) + 32, int(chip.column) : int(chip.column) + 32]
    np.testing.assert_array_equal(chip.dsm, read_tif(small_project.folder / "b.tif")[0][window])
    np.testing.assert_array_equal(chip.error, read_tif(small_project.layout.errors("b"))[0][window])


def test_no_chips_names_the_setting_and_keeps_the_old_store(stages, tmp_path):
    dsm = stereo_like(TOWN)
    dsm[::20, ::20] = np.nan
    stages.grid(write_tif(tmp_path / "truth.tif", TOWN))
    stages.errors(write_tif(tmp_path / "a.tif", dsm), max_shift=2)
    stages.chips("a", size=32)
    with pytest.raises(DelemeraError, match=r"no-holes rule.*Lower `chips.min_valid`"):
        stages.chips("a", size=32, min_valid=1)
    with pytest.raises(DelemeraError, match=r"lower `chips.size` \(now 256\)"):
        stages.chips("a")
    assert delemera.open_chips(stages.layout.root).sizes["x"] == 32


def test_splits_have_their_shares_and_five_seeds_test_all_the_ground():
    blocks = [f"32721_{east}_{north}" for east in range(40) for north in range(40)]
    shares = {"train": 0.7, "validation": 0.2, "test": 0.1}
    splits = [Split(SplitShares(**shares), 3).of_block(block) for block in blocks]
    assert {name: splits.count(name) / 1600 for name in shares} == pytest.approx(shares, abs=0.02)
    for block in blocks[:50]:
        assert [Split(SplitShares(), seed).of_block(block) for seed in range(5)].count("test") == 1


def test_a_kept_block_size_goes_with_the_data_that_called_for_it(stages, tmp_path):
    stages.grid(write_tif(tmp_path / "truth.tif", TOWN))
    stages.errors(write_tif(tmp_path / "a.tif", TOWN), "a", max_shift=2)
    stages.errors(write_tif(tmp_path / "b.tif", seen_on(placed(1), (150, 150))[0], placed(1)), "b")
    stages.chips("b", size=32)
    assert delemera.open_chips(stages.layout.root).attrs["block_size"] >= 32
    stages.chips("a", size=32)
    assert delemera.open_chips(stages.layout.root).attrs["block_size"] < 20


def test_a_kept_block_size_that_leaves_no_chips_is_named(stages, tmp_path):
    stages.grid(write_tif(tmp_path / "truth.tif", TOWN))
    holed = TOWN.copy()
    holed[::20, ::20] = np.nan
    stages.errors(write_tif(tmp_path / "a.tif", holed), "a", max_shift=2)
    coarse = write_tif(tmp_path / "b.tif", seen_on(placed(1), (150, 150))[0], placed(1))
    stages.errors(coarse, "b", max_shift=2)
    stages.chips("a", size=32)
    with pytest.raises(DelemeraError, match=r"earlier run, in .*blocks.json. Delete that file"):
        stages.chips("ab", size=32, min_valid=1)
    stages.layout.block_sizes().unlink()
    stages.chips("ab", size=32, min_valid=1)
    assert set(delemera.open_chips(stages.layout.root).scene.values) == {"b"}


def site_at(stages, name, lon, lat, crs):
    x, y = Transformer.from_crs(4326, crs, always_xy=True).transform(lon, lat)
    transform = Affine(0.5, 0, round(x) - 75, 0, -0.5, round(y) + 75)
    stages.grid(path := write_tif(stages.folder / f"{name}.tif", TOWN, transform, crs), name)
    stages.errors(path, name, site=name, max_shift=2)


def chip_table(stages):
    rows = csv.DictReader(stages.layout.chip_table().read_text().splitlines())
    return {row["id"]: row for row in rows}


@pytest.mark.parametrize(
    "places", [{"inside": (11.5, 48.1), "over": (12.2, 52.1)}, {"far_east": (20, 69)}]
)
def test_a_site_beyond_its_grids_zone_keeps_its_chips_within_their_blocks(stages, places):
    for name, place in places.items():
        site_at(stages, name, *place, "EPSG:32632")
    stages.chips(places, size=32)
    kept = [int(row["kept"]) for row in chip_table(stages).values()]
    assert min(kept) > 0.8 * max(kept) > 30
    assert chip_warnings(stages.layout) == []
    side = delemera.open_chips(stages.layout.root).attrs["block_size"]
    for feature in features(stages):
        zone, *block = map(int, feature["properties"]["block"].split("_"))
        to_zone = Transformer.from_crs(4326, zone, always_xy=True)
        corners = np.array(list(to_zone.itransform(feature["geometry"]["coordinates"][0])))
        assert np.abs(corners / side - block - 0.5).max() < 0.5001


def test_footprints_on_longitude_180_are_a_chip_wide(stages):
    site_at(stages, "a", 180, -16.8, "EPSG:32760")
    stages.chips("a", size=32)
    longitudes = np.array([f["geometry"]["coordinates"][0] for f in features(stages)])[..., 0]
    assert longitudes.min() < -179 and longitudes.max() > 180
    assert np.ptp(longitudes, axis=1).max() < 17 / 106_000


def test_a_scene_that_loses_most_chips_is_named_with_the_cause(stages, tmp_path):
    holed, framed = TOWN.copy(), np.full_like(TOWN, np.nan)
    holed[90:][np.random.default_rng(0).random((210, 300)) < 0.7] = np.nan
    framed[50:200, 50:200] = TOWN[50:200, 50:200]
    stages.grid(write_tif(tmp_path / "whole.tif", TOWN))
    stages.grid(write_tif(tmp_path / "part.tif", TOWN[:100]), "part")
    stages.errors(write_tif(tmp_path / "holed.tif", holed), "holed", max_shift=2)
    stages.errors(write_tif(tmp_path / "framed.tif", framed), "framed", max_shift=2)
    stages.errors(tmp_path / "whole.tif", "beyond", site="part", max_shift=2)
    fence = write_tif(tmp_path / "fence.tif", (np.indices(TOWN.shape)[0] > 90).astype("u1"))
    stages.errors(tmp_path / "whole.tif", "fenced", max_shift=2, row={"exclude": str(fence)})
    stages.chips(["holed", "framed", "beyond", "fenced"], size=32)
    causes = {name: row["lost_to"] for name, row in chip_table(stages).items()}
    assert list(causes.values()) == ["dsm_voids", "", "truth_voids", "exclude"]
    first, second, third = chip_warnings(stages.layout)
    assert "holed" in first and "the DSM has too many voids" in first
    assert "beyond" in second and "does not reach that far" in second
    assert "fenced" in third and "`exclude` covers" in third
