"""The chips stage: every scene's chips in one store, split by ground."""

import json
import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from pyproj import CRS
from rasterio.windows import Window
from scipy.spatial import KDTree

from delemera.config.dataset import ChipSettings
from delemera.core.errors import DelemeraError
from delemera.core.files import Record, atomic, read_table, write_record, write_table, write_text
from delemera.core.layout import Layout
from delemera.core.text import listed, name_some
from delemera.core.warnings import warn
from delemera.dataset.blocks import fitting_block_size, kept_block_sizes, pixel_reach, place_chips
from delemera.dataset.given_predictions import check_predictions
from delemera.dataset.pair_groups import (
    Twins,
    earlier_numbers,
    group_pairs,
    name_blocks,
    outline,
    twins_of,
    why_groups_fail,
)
from delemera.dataset.scene_reader import ChipWindow, SceneReader, TrainingScenes
from delemera.dataset.splits import SPLITS, UNUSED, Box, Split, ground_of, is_loose
from delemera.dataset.store import ChipLabels, ChipStore, StoreWriter
from delemera.geodata.align.pose import labelled_ground
from delemera.geodata.crs.ground import LONLAT, convert, utm_zone
from delemera.geodata.pairs.records import PairRecord
from delemera.geodata.raster.geotiff import grid_of
from delemera.geodata.raster.grid import Grid, apply
from delemera.geodata.records import SceneRecord
from delemera.inputs.sources import PAIRS_SITE

logger = logging.getLogger(__name__)

_EARTH_METRES = 6_378_137
_NO_BOX = (np.nan, np.nan, np.nan, np.nan)
_DROPPED = ("dropped_too_few_valid", "dropped_larger_than_block", "dropped_unaligned")
_COUNTS = ("kept", *SPLITS, *_DROPPED, "test_on_trained_ground", UNUSED)


def _ring_around(ground: Grid, window: Window) -> np.ndarray:
    """Give a window's outline, as a closed ring of longitudes and latitudes."""
    columns = window.col_off + window.width * np.array([0, 0, 1, 1, 0])
    rows = window.row_off + window.height * np.array([0, 1, 1, 0, 0])
    ring = np.column_stack(convert(ground.crs, LONLAT, *apply(ground.transform, columns, rows)))
    # A chip on longitude 180 keeps one sign, or it would reach around the Earth.
    ring[:, 0] = np.unwrap(ring[:, 0], period=360)
    return ring


def _write_footprints(path: Path, chips: list[ChipLabels], rings: dict[int, np.ndarray]) -> None:
    """Write GeoJSON, with a chip on each line. One with no ring has no geometry."""
    features = []
    for index, chip in enumerate(chips):
        about = {"chip": index, "scene": chip.scene, "split": chip.split, "block": chip.block}
        geometry = None
        if index in rings:
            geometry = {"type": "Polygon", "coordinates": [rings[index].round(9).tolist()]}
        features.append(json.dumps({"type": "Feature", "properties": about, "geometry": geometry}))
    lines = ",\n".join(features)
    write_text(path, f'{{"type": "FeatureCollection", "format": 1, "features": [\n{lines}\n]}}\n')


def _require_zones_apart(
    chips: list[ChipLabels], rings: dict[int, np.ndarray], block_size: float
) -> None:
    """Refuse nearby chips of two splits in different UTM zones, whose blocks may overlap."""
    on_ground = [index for index, chip in enumerate(chips) if not is_loose(chip.block)]
    zones = [chips[index].block.split("_")[0] for index in on_ground]
    if len(set(zones)) <= 1:
        return
    lon, lat = np.radians([rings[index][:4] for index in on_ground]).transpose(2, 0, 1)
    corners = np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], axis=2)
    centres = _EARTH_METRES * corners.mean(axis=1)
    for first, second in KDTree(centres).query_pairs(1.5 * block_size):
        one = chips[on_ground[first]]
        other = chips[on_ground[second]]
        if zones[first] != zones[second] and one.split != other.split:
            raise DelemeraError(
                f"Scenes {one.scene} and {other.scene} touch, but their sites lie in "
                "different UTM zones, so the same ground could fall in two splits. Make them one "
                "site: give both a `truth` folder or glob that holds both surveys, or give "
                "ready-made pairs one `site`."
            )


# By the code in the column `lost_to` of chips.csv.
_EXPLANATIONS = {
    "block_size": "a chip does not fit in a block, because the pixels are coarse or turned against "
    "the site's UTM zone. Raise `chips.block_size`",
    "dsm_voids": "the DSM has too many voids. Lower `chips.min_valid`",
    "truth_voids": "the truth has holes there, or does not reach that far. Check `truth`, or for "
    "small holes lower `chips.min_valid`",
    "exclude": "`exclude` covers that ground",
    "scene_size": "too little of the DSM lies in any one block. Lower `chips.size`",
}


def _main_loss(kept: int, lost: Counter[str], excluded_share: float) -> str | None:
    """Name the main cause of a scene's lost chips, or None if it kept at least half."""
    if not lost:
        return None if kept else "scene_size"
    if lost.total() <= kept:
        return None
    ((cause, count),) = lost.most_common(1)
    is_excluded = cause == "truth_voids" and excluded_share > count / (kept + lost.total()) / 2
    return "exclude" if is_excluded else cause


def loss_warnings(rows: list[dict[str, str]]) -> list[str]:
    """Word the warnings of lost and unused chips, from the rows of chips.csv."""
    warnings = []
    for cause, explanation in _EXPLANATIONS.items():
        scenes = [f"{r['id']} ({r['kept']} kept)" for r in rows if r.get("lost_to") == cause]
        if scenes:
            names = ", ".join(listed(scenes))
            warnings.append(f"most chips are lost from {names}: {explanation}.")
    unused = {row["id"]: int(row[UNUSED]) for row in rows if int(row.get(UNUSED) or 0)}
    if unused:
        warnings.append(
            f"{sum(unused.values()):,} chips of {name_some(list(unused))} are in no split, so that "
            "nothing trains on the ground that is scored."
        )
    return warnings


def _zones(layout: Layout, scenes: TrainingScenes) -> dict[str, CRS]:
    """Choose each scene's UTM zone: that of its site's truth, or else of its site's first pair."""
    by_site: dict[str, CRS] = {}
    zones = {}
    for scene in sorted(scenes.on_ground.values(), key=lambda scene: scene.id in scenes.pairs):
        is_pair = scene.id in scenes.pairs
        if scene.site not in by_site or (is_pair and scene.site == PAIRS_SITE):
            grid = scenes.grid(scene.id) if is_pair else grid_of(layout.truth(scene.site))
            by_site[scene.site] = utm_zone(grid.crs, *grid.centre)
        zones[scene.id] = by_site[scene.site]
    return zones


def _cause_of_loss(reader: SceneReader, window: Window, min_valid: float) -> str | None:
    """Name why a chip has too few known errors. Ground beyond the DSM's outline is no loss."""
    columns = np.clip([window.col_off, window.col_off + window.width], 0, reader.shape[1])
    rows = np.clip([window.row_off, window.row_off + window.height], 0, reader.shape[0])
    in_raster = float(np.ptp(columns) * np.ptp(rows) / (window.width * window.height))
    with_height = float(np.isfinite(reader.heights(window)).mean())
    if with_height == 0 or in_raster < min_valid:
        return None
    return "dsm_voids" if with_height < min_valid else "truth_voids"


class _Cutter:
    """Cuts chips into a store. By row, it keeps the counts and the main loss for chips.csv.

    `rings` are the footprints in degrees of the georeferenced chips, by their index.
    """

    def __init__(self, scenes: TrainingScenes, settings: ChipSettings, store: StoreWriter) -> None:
        self._scenes = scenes
        self._settings = settings
        self._store = store
        self._fullest_dropped = 0.0
        self._twins: Twins = {}
        self.counts = defaultdict[str, Counter[str]](Counter)
        self.lost_to: dict[str, str | None] = {}
        self.rings: dict[int, np.ndarray] = {}

    def _keeps(self, row: str, place: ChipWindow) -> bool:
        """Count a chip as kept or dropped, and tell which."""
        is_kept = place.is_kept(self._settings)
        self.counts[row]["kept" if is_kept else "dropped_too_few_valid"] += 1
        if not is_kept:
            self._fullest_dropped = max(self._fullest_dropped, place.known_share)
        return is_kept

    def _add(
        self, reader: SceneReader, place: ChipWindow, scene: str, site: str, block: str, box: Box
    ) -> None:
        corner = place.window.row_off, place.window.col_off
        labels = ChipLabels(scene, site, "", block, *corner, reader.pixel_size, *box)
        self._store.add(reader.labelled_chip(place), labels)

    def cut_scene(self, scene: SceneRecord, zone: CRS, block_size: float) -> None:
        """Cut a scene's chips inside the blocks of this UTM zone."""
        counts = self.counts[scene.id]
        lost = Counter[str]()
        ground = labelled_ground(scene, self._scenes.grid(scene.id))
        with self._scenes.open(scene.id) as reader:
            for placed in place_chips(ground, zone, block_size, self._settings.size):
                if placed is None:
                    counts["dropped_larger_than_block"] += 1
                    lost["block_size"] += 1
                    continue
                if not scene.trains:
                    counts["dropped_unaligned"] += 1
                    continue
                place = reader.chip_window(placed.window, placed.counted)
                if self._keeps(scene.id, place):
                    self.rings[len(self._store.labels)] = _ring_around(ground, place.window)
                    self._add(reader, place, scene.id, scene.site, placed.block.name, placed.box)
                elif cause := _cause_of_loss(reader, place.window, self._settings.min_valid):
                    lost[cause] += 1
        if scene.trains:
            self.lost_to[scene.id] = _main_loss(counts["kept"], lost, scene.excluded_share)
        logger.info("%s: %s", scene.id, dict(counts))

    def cut_loose_pairs(self, split: Split, earlier: dict[str, int]) -> Record:
        """Cut the pairs that lie on no grid, and give the record of their groups."""
        pairs = self._scenes.loose
        kept = {}
        glimpses = {}
        for pair in pairs:
            with self._scenes.open(pair.id) as reader:
                if not pair.corners:
                    glimpses[pair.id] = reader.glimpse()
                places = reader.chip_windows(self._settings.size)
                kept[pair.id] = [place for place in places if self._keeps(pair.id, place)]
        self._twins = twins_of(pairs, glimpses)
        counts = {name: len(places) for name, places in kept.items()}
        blocks, numbers = name_blocks(pairs, counts, split, self._twins, earlier)
        for pair in pairs:
            with self._scenes.open(pair.id) as reader:
                for place, block in zip(kept[pair.id], blocks.get(pair.id, ()), strict=True):
                    if pair.corners:
                        self.rings[len(self._store.labels)] = outline(pair, place.window.flatten())
                    self._add(reader, place, pair.id, pair.chip_site, block, _NO_BOX)
        groups = group_pairs(pairs, self._twins)
        by_kind = Counter(name.partition(" ")[0] for name in groups for _ in groups[name])
        return {"seed": split.seed, "numbers": numbers, "pairs_by_kind": by_kind}

    def deal(self, split: Split) -> list[str]:
        """Assign and count the chips' splits, and name the splits that got none."""
        self._store.deal(split)
        chips = self._store.labels
        trained = {ground_of(chip.block) for chip in chips if chip.split in ("train", "validation")}
        for chip in chips:
            self.counts[chip.scene][chip.split] += 1
            if chip.split == "test" and ground_of(chip.block) in trained:
                self.counts[chip.scene]["test_on_trained_ground"] += 1
        return [part for part in SPLITS if not any(chip.split == part for chip in chips)]

    def why_missing(self, missing: list[str], block_size: float) -> str:
        """Explain why these splits have no chips, and what to change."""
        total = sum(self.counts.values(), Counter[str]())
        size = self._settings.size
        least = self._settings.min_valid
        lines = ["No chips are left."]
        if total["kept"]:
            kept = ", ".join(f"{total[split]} {split}" for split in SPLITS)
            lines = [f"No chips for the {' or '.join(missing)} split (kept: {kept})."]
        if self._scenes.loose:
            lines += why_groups_fail(self._scenes.loose, self._twins, size)
        if count := total["dropped_too_few_valid"]:
            rule = "the paper's no-holes rule" if least == 1 else f"{least:.0%} valid pixels"
            fullest = int(1000 * self._fullest_dropped) / 10
            lines.append(
                f"`chips.min_valid: {least:g}` ({rule}) dropped {count} chips with holes; the "
                f"fullest was {fullest}% valid. Lower `chips.min_valid`."
            )
        if total["dropped_larger_than_block"]:
            lines.append(
                f"A chip of {size} pixels does not fit in a block of {block_size:g} m. "
                "Raise `chips.block_size`."
            )
        if count := total["dropped_unaligned"]:
            lines.append(
                f"{count} chips belong to scenes that could not be aligned. scenes.csv gives each "
                "one's reason."
            )
        if self._scenes.on_ground:
            lines.append(
                f"Splits are made of {block_size:g} m blocks, and need about 3 x 2 of them. "
                f"On a small site, lower `chips.size` (now {size})."
            )
        return "\n".join(lines)

    def write_counts(self, path: Path, rows: list[str]) -> None:
        """Write chips.csv, with a line for each of these rows."""
        zeros = dict.fromkeys(_COUNTS, 0)
        lines = [{"id": r, **zeros, **self.counts[r], "lost_to": self.lost_to.get(r)} for r in rows]
        write_table(path, ("id", *_COUNTS, "lost_to"), lines)


def cut_chips(
    layout: Layout,
    scene_ids: list[str],
    settings: ChipSettings,
    split: Split,
    pairs: Sequence[PairRecord] = (),
) -> None:
    """Cut scenes and pairs into one store of chips, and split it by blocks of ground.

    Also writes the chips' counts and footprints. Fails if a split would have no chip.
    """
    scenes = TrainingScenes(layout, scene_ids, pairs)
    zones = _zones(layout, scenes)
    pixels = [pixel_reach(scenes.grid(name), zones[name]) for name in scenes.on_ground]
    block_sizes = {}
    if scenes.on_ground and not settings.block_size:
        block_sizes = kept_block_sizes(layout, settings.size, pixels)
    # Loose pairs lie in no block of ground, so on their own any size will do.
    block_size = settings.block_size or block_sizes.get(str(settings.size), float(settings.size))
    earlier = earlier_numbers(layout, split)

    with scenes, atomic(layout.chips()) as partial:
        store = StoreWriter(partial, settings.size)
        cutter = _Cutter(scenes, settings, store)
        for name, scene in scenes.on_ground.items():
            cutter.cut_scene(scene, zones[name], block_size)
        groups = cutter.cut_loose_pairs(split, earlier)
        missing = cutter.deal(split)
        if missing:
            why = cutter.why_missing(missing, block_size)
            if split.hold_out:
                why += "\nWhat `hold_out` names must have chips, and so must the scenes it leaves."
            if block_sizes and block_size != fitting_block_size(settings.size, pixels):
                why += (
                    f"\nThat size of block is kept from an earlier run, in {layout.block_sizes()}. "
                    "Delete that file to choose it again."
                )
            raise DelemeraError(why)
        _require_zones_apart(store.labels, cutter.rings, block_size)
        store.finish(replace(settings, block_size=block_size), split)

    cutter.write_counts(layout.chip_table(), [*scene_ids, *scenes.pairs])
    warn(*loss_warnings(read_table(layout.chip_table())))
    check_predictions(ChipStore(layout.chips()), layout.prediction_checks())
    _write_footprints(layout.chip_footprints(), store.labels, cutter.rings)
    if block_sizes:
        write_record(layout.block_sizes(), block_sizes)
    if groups["numbers"]:
        write_record(layout.pair_groups(), groups)
