"""No ground, site or row is in two splits."""

import csv
from collections import Counter, defaultdict
from itertools import product

import numpy as np
import pytest
import rasterio

from delemera.core.errors import DelemeraError
from delemera.dataset.context import write_context
from delemera.dataset.pair_groups import group_pairs, name_blocks
from delemera.dataset.same_ground import Glimpse, same_ground
from delemera.dataset.splits import SPLITS, Split
from delemera.dataset.store import ChipStore
from delemera.geodata.pairs.records import PairRecord, read_pairs
from delemera.geodata.raster.grid import Grid
from delemera.geodata.raster.warp import warp
from delemera.project.check import check_project
from delemera.project.init import add_pairs
from delemera.project.listing import FirstTable
from delemera.project.own_code import check_own_code
from delemera.reporting.maps import splits
from delemera.reporting.results import Results
from tests.support.files import SHARED, needs_real_data, placed, stereo_like, town, write_tif
from tests.support.stages import Stages, settings

TOWN = town(200)


def add_arrays(pairs, count, side=16, sites=0):
    for number in range(count):
        truth = town(64, seed=number)[:side, :side]
        np.save(pairs.folder / f"{number}.npy", dsm := stereo_like(truth, number))
        np.save(pairs.folder / f"{number}_e.npy", dsm - truth)
        site = {"site": f"s{number % sites}"} if sites else {}
        pairs.add(number, dsm=f"{number}.npy", error_map=f"{number}_e.npy", **site)


def add_placed(pairs, name, top=0, left=0, side=200, seed=0, **cells):
    truth, where = TOWN[top : top + side, left : left + side], placed(0.5, left / 2, -top / 2)
    write_tif(pairs.folder / f"{name}.tif", dsm := stereo_like(truth, seed), where)
    write_tif(pairs.folder / f"{name}_e.tif", dsm - truth, where)
    pairs.add(name, dsm=f"{name}.tif", error_map=f"{name}_e.tif", **cells)


def splits_by(keys, store):
    found = defaultdict(set)
    for key, split in zip(keys, store.splits, strict=True):
        found[key].add(split)
    return found


def is_kept_apart(keys, store):
    return set(store.splits) == set(SPLITS) and all(
        len(s) == 1 for s in splits_by(keys, store).values()
    )


def test_rows_are_cut_whole(pairs):
    add_arrays(pairs, 20, side=40)
    store = pairs.store()
    assert is_kept_apart(store.scenes, store)
    assert len(store.splits) == 180
    pieced = np.full((40, 40), np.nan)
    indices = np.flatnonzero(store.scenes == "3")
    for (row, column), chip in zip(store.corners[indices], store.chips(indices), strict=True):
        part = pieced[row : row + 16, column : column + 16]
        assert np.isnan(part[chip.counted]).all()
        part[chip.counted] = chip.error[chip.counted]
    np.testing.assert_array_equal(pieced, np.load(pairs.folder / "3_e.npy"))


@pytest.mark.parametrize("sites", [3, 4, 5, 11])
def test_every_seed_gives_each_split_whole_sites_and_enough_blocks(sites):
    rows = [PairRecord(id=str(n), site=f"s{n % sites}", dsm="") for n in range(330)]
    tested = set()
    for seed in range(10):
        split = Split.of(settings(seed=seed))
        blocks, _ = name_blocks(rows, {row.id: 1 for row in rows}, split, {}, {})
        places = {(row.site, split.of_block(*blocks[row.id])) for row in rows}
        assert (len(places), {part for _, part in places}) == (sites, set(SPLITS))
        assert len({b for (b,) in blocks.values() if split.of_block(b) == "test"}) >= 10
        tested |= {site for site, part in places if part == "test"}
    assert len(tested) == sites


def test_a_held_out_site_is_the_test_split(pairs):
    add_arrays(pairs, 9, sites=3)
    store = pairs.store(hold_out={"sites": ["s1"]})
    assert is_kept_apart(store.sites, store)
    assert set(store.sites[store.splits == "test"]) == {"s1"}


@pytest.mark.parametrize(
    ("sites", "size", "remedy"), [(2, 16, "clear `site`"), (0, 64, "Set `chips.size` to 16")]
)
def test_the_run_and_check_say_why_a_split_is_empty(pairs, sites, size, remedy):
    add_arrays(pairs, 10, sites=sites)
    with pytest.raises(DelemeraError, match=remedy):
        pairs.store(size)
    with pytest.raises(DelemeraError, match=remedy):
        check_project(settings(chips={"size": size}), pairs.table(), pairs.folder / "check.txt")


def test_georeferenced_chips_that_overlap_stay_together(pairs):
    for tile in range(10):
        add_placed(pairs, f"{tile}a", left=16 * tile, side=16)
        add_placed(pairs, f"{tile}b", top=5, left=16 * tile, side=16, seed=1)
    store = pairs.store()
    assert len(store.scenes) == 20
    assert is_kept_apart([name[0] for name in store.scenes], store)
    assert {chip.pixel_size for chip in store.chips(np.arange(20))} == {0.5}


def test_pairs_mix_with_lidar_on_the_same_blocks(pairs, capsys):
    stages = Stages(pairs.folder)
    stages.grid(write_tif(pairs.folder / "truth.tif", TOWN))
    stages.errors(write_tif(pairs.folder / "lidar.tif", stereo_like(TOWN)), "lidar", max_shift=3)
    pairs.add("lidar", dsm="lidar.tif", truth="truth.tif")
    add_placed(pairs, "ready", seed=1)
    add_arrays(pairs, 5, side=32)
    store = pairs.store(32, ["lidar"])
    assert is_kept_apart(store.blocks, store)
    assert set(store.blocks[store.scenes == "ready"]) == set(store.blocks[store.scenes == "lidar"])

    drawn = splits(Results(pairs.layout, ["lidar"], settings().clahe, has_pairs=True))
    assert sum(row["chips"] for row in drawn.rows) == (store.scenes == "lidar").sum()

    for kind in ("local", "others"):
        write_context(pairs.layout, kind, ["lidar"], read_pairs(pairs.layout))
    store = ChipStore(pairs.layout.chips(), context=["local", "others"])
    for name, chip in zip(store.scenes, store.chips(np.arange(len(store.scenes))), strict=True):
        assert np.nanmax(chip.context["count"]) == (name in ("lidar", "ready"))
        assert 15 < chip.context["dsm.level"].mean() < 36
    # Only those two layers were decoded, once for each chunk.
    assert store._context_chunk.cache_info().misses == 2 * -(-len(store.scenes) // store.chunk)

    check_project(settings(chips={"size": 32}), pairs.table(), pairs.folder / "check.txt")
    printed = capsys.readouterr().out
    assert "dsm ready" in printed
    assert "errors are signed. They are split as 5 rows" in printed


def test_check_tries_a_step_on_a_pair(pairs, monkeypatch):
    add_arrays(pairs, 1)
    monkeypatch.chdir(pairs.folder)
    (pairs.folder / "mine.py").write_text("def broken(bands):\n    return 1 / 0\n")
    chosen = settings(chips={"size": 16}, variants=[{"name": "mine", "steps": ["mine.py:broken"]}])
    with pytest.raises(DelemeraError, match="division by zero"):
        check_own_code(chosen, pairs.table(), pairs.folder / "code.txt")


def split_of_rows(names, earlier=None, twins=None, given=None):
    rows = [
        PairRecord(id=name, site="", dsm="", split=(given or {}).get(name, "")) for name in names
    ]
    split = Split.of(settings())
    blocks, numbers = name_blocks(rows, dict.fromkeys(names, 1), split, twins or {}, earlier or {})
    return {name: split.of_block(*blocks[name]) for name in names}, numbers


def test_rows_are_split_in_their_shares_and_no_row_moves_another():
    names = [str(number) for number in range(2000)]
    splits, _ = split_of_rows(names)
    shares = {split: count / 2000 for split, count in Counter(splits.values()).items()}
    assert shares == pytest.approx({"train": 0.6, "validation": 0.2, "test": 0.2}, abs=0.03)
    assert split_of_rows(names[1::7])[0].items() <= splits.items()


def test_a_group_keeps_its_split_when_its_first_row_goes():
    names = [f"{tile}{dsm}" for tile in range(40) for dsm in "ab"]
    splits, numbers = split_of_rows(names, twins={f"{n}a": [f"{n}b"] for n in range(40)})
    assert split_of_rows(names[1::2], numbers)[0].items() <= splits.items()


def test_an_owners_split_is_kept_but_for_rows_that_show_its_test_ground():
    given = {str(n): "train" if n < 70 else "test" for n in range(100)}
    splits, _ = split_of_rows(list(given), twins={"0": ["99"], "99": ["0"]}, given=given)
    assert splits.pop("0") == "unused"
    assert {splits[name] for name in splits if given[name] == "test"} == {"test"}
    assert {splits[name] for name in splits if given[name] == "train"} == {"train", "validation"}


def test_init_honours_folders_that_name_splits(pairs):
    for number in range(12):
        truth = town(64, seed=number)[:16, :16]
        dsm = stereo_like(truth, number)
        for kind, values in {"dsm": dsm, "labels": dsm - truth}.items():
            folder = pairs.folder / ["Train", "val", "test"][number % 3] / kind
            folder.mkdir(parents=True, exist_ok=True)
            np.save(folder / f"{number}.npy", values)
    add_pairs(table := FirstTable(), str(pairs.folder))
    pairs.rows = list(csv.DictReader(table.text(pairs.folder).splitlines()))
    for seed in range(3):
        store = pairs.store(seed=seed)
        assert [name[:3].lower() for name in store.scenes] == [name[:3] for name in store.splits]


def test_other_dsms_and_other_crops_of_one_ground_are_grouped_by_their_content():
    wide = town(640)
    glimpses = {}
    for tile, seed in product(range(30), range(3)):
        truth = wide[64 * (tile // 10) :, 64 * (tile % 10) :][:64, :64]
        dsm = stereo_like(truth, 3 * tile + seed)
        glimpses[f"{tile} {seed}"] = Glimpse.of(dsm + 10 * seed, np.abs(dsm - truth))
    dsm = stereo_like(wide)
    for name, place in {"crop 0": np.s_[400:464, :64], "crop 1": np.s_[420:484, 63::-1]}.items():
        glimpses[name] = Glimpse.of(dsm[place], np.abs(dsm - wide)[place])
    twins = same_ground(glimpses)
    assert all(name.split()[0] == twin.split()[0] for name in twins for twin in twins[name])
    assert twins["crop 0"] == ("crop 1",)
    has_walls = {name for name, glimpse in glimpses.items() if np.ptp(glimpse.heights) > 8}
    assert len(has_walls) > 80 and len(has_walls - twins.keys()) <= 6


@needs_real_data
def test_real_dsms_of_one_tile_are_grouped_and_no_others():
    site = SHARED / "explorer"
    glimpses = {}
    for path in sorted(site.glob("sgm/*_dsm.tif"))[:5]:
        with rasterio.open(path) as dsm, rasterio.open(site / "lidar_dsm.tif") as lidar:
            heights = dsm.read(1, masked=True).astype("f4").filled(np.nan)
            error = heights - warp(lidar, Grid.of(dsm))
        error = np.abs(error - np.nanmedian(error))
        for tile in range(36):
            place = np.s_[100 + 64 * (tile // 6) :, 150 + 64 * (tile % 6) :]
            parts = (values[place][:64, :64] for values in (heights, error))
            glimpses[f"{tile} {path.stem}"] = Glimpse.of(*parts)
    rows = [PairRecord(id=name, site="", dsm="") for name in glimpses]
    groups = group_pairs(rows, same_ground(glimpses)).values()
    assert [len({row.id.split()[0] for row in group}) for group in groups] == [1] * 36
