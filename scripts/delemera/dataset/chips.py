"""The chips stage: every scene's chips in one store, split by ground."""

import json
import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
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
from delemera.dataset.bands import LabelledChip
from delemera.dataset.blocks import (
    fitting_block_size,
    kept_block_sizes,
    pixel_reach,
    place_chips,
)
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
from delemera.dataset.splits import SPLITS, UNUSED, Box, Split, ground_of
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


def ring_around(ground: Grid, window: Window) -> np.ndarray:
    """Give a window's outline, as a closed ring of longitudes and latitudes."""
    columns = window.col_off + window.width * np.array([0, 0, 1, 1, 0])
    rows = window.row_off + window.height * np.array([0, 1, 1, 0, 0])
    ring = np.column_stack(convert(ground.crs, LONLAT, *apply(ground.transform, columns, rows)))
    # A chip on longitude 180 keeps one sign, or it would reach around the Earth.
    ring[:, 0] = np.unwrap(ring[:, 0], period=360)
    return ring


def footprint(ring: np.ndarray | None, properties: Record) -> Record:
    """Make a chip's GeoJSON feature. With no georeferencing it has no geometry."""
    geometry = None
    if ring is not None:
        geometry = {"type": "Polygon", "coordinates": [ring.round(9).tolist()]}
    return {"type": "Feature", "properties": properties, "geometry": geometry}


def write_footprints(path: Path, features: list[Record]) -> None:
    """Write GeoJSON, with a feature on each line."""
    lines = ",\n".join(json.dumps(feature) for feature in features)
    write_text(path, f'{{"type": "FeatureCollection", "format": 1, "features": [\n{lines}\n]}}\n')


def require_zones_apart(features: list[Record], block_size: float) -> None:
    """Refuse nearby chips of two splits in different UTM zones, whose blocks may overlap."""
    zones = np.array([feature["properties"]["block"].split("_")[0] for feature in features])
    if len(set(zones)) <= 1:
        return
    rings = np.array([feature["geometry"]["coordinates"][0][:4] for feature in features])
    lon = np.radians(rings[:, :, 0])
    lat = np.radians(rings[:, :, 1])
    corners = np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], axis=2)
    centres = _EARTH_METRES * corners.mean(axis=1)
    for first, second in KDTree(centres).query_pairs(1.5 * block_size):
        one = features[first]["properties"]
        other = features[second]["properties"]
        if zones[first] != zones[second] and one["split"] != other["split"]:
            raise DelemeraError(
                f"Scenes {one['scene']} and {other['scene']} touch, but their sites lie in "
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


def main_loss(kept: int, lost: Counter[str], excluded_share: float) -> str | None:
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


_NO_BOX = (np.nan, np.nan, np.nan, np.nan)
_DROPPED = ("dropped_too_few_valid", "dropped_larger_than_block", "dropped_unaligned")


@dataclass
class ChipCounts:
    counts: Counter[str] = field(default_factory=Counter)
    fullest_dropped: float = 0.0
    lost: Counter[str] = field(default_factory=Counter)
    main_loss: str | None = None

    def drop(self, place: ChipWindow) -> None:
        """Count a chip that has too few valid pixels."""
        self.counts["dropped_too_few_valid"] += 1
        self.fullest_dropped = max(self.fullest_dropped, place.known_share)


@dataclass(frozen=True)
class CutChip:
    """`ring` is its footprint in degrees. A loose pair has no `box`, and may have no ring."""

    scene: str
    site: str
    chip: LabelledChip
    block: str
    window: Window
    box: Box
    ring: np.ndarray | None


def _zones(layout: Layout, scenes: TrainingScenes) -> dict[str, CRS]:
    """Each scene's UTM zone: that of its site's truth, or else of its site's first pair."""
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
    """Why a chip has too few known errors. Ground beyond the DSM's outline is no loss."""
    columns = np.clip([window.col_off, window.col_off + window.width], 0, reader.shape[1])
    rows = np.clip([window.row_off, window.row_off + window.height], 0, reader.shape[0])
    in_raster = float(np.ptp(columns) * np.ptp(rows) / (window.width * window.height))
    with_height = float(np.isfinite(reader.heights(window)).mean())
    if with_height == 0 or in_raster < min_valid:
        return None
    return "dsm_voids" if with_height < min_valid else "truth_voids"


def _cut_scene(
    scenes: TrainingScenes, scene: SceneRecord, zone: CRS, settings: ChipSettings, own: ChipCounts
) -> Iterator[CutChip]:
    assert settings.block_size is not None
    ground = labelled_ground(scene, scenes.grid(scene.id))
    with scenes.open(scene.id) as reader:
        for placement in place_chips(ground, zone, settings.block_size, settings.size):
            if placement is None:
                own.counts["dropped_larger_than_block"] += 1
                own.lost["block_size"] += 1
                continue
            if not scene.trains:
                own.counts["dropped_unaligned"] += 1
                continue
            place = reader.chip_window(placement.window, placement.counted)
            if not place.is_kept(settings):
                own.drop(place)
                cause = _cause_of_loss(reader, place.window, settings.min_valid)
                if cause:
                    own.lost[cause] += 1
                continue
            own.counts["kept"] += 1
            chip = reader.labelled_chip(place)
            ring = ring_around(ground, place.window)
            block = placement.block.name
            yield CutChip(scene.id, scene.site, chip, block, place.window, placement.box, ring)
    if scene.trains:
        own.main_loss = main_loss(own.counts["kept"], own.lost, scene.excluded_share)
    logger.info("%s: %s", scene.id, dict(own.counts))


class _LoosePairs:
    """Pairs that lie on no grid. Those that show the same ground get the same block."""

    def __init__(
        self, scenes: TrainingScenes, settings: ChipSettings, counts_of: dict[str, ChipCounts]
    ) -> None:
        self._scenes = scenes
        self._kept: dict[str, list[ChipWindow]] = {pair.id: [] for pair in scenes.loose}
        glimpses = {}
        for pair in scenes.loose:
            with scenes.open(pair.id) as reader:
                if not pair.corners:
                    glimpses[pair.id] = reader.glimpse()
                for place in reader.chip_windows(settings.size):
                    if place.is_kept(settings):
                        self._kept[pair.id].append(place)
                        counts_of[pair.id].counts["kept"] += 1
                    else:
                        counts_of[pair.id].drop(place)
        self.twins = twins_of(scenes.loose, glimpses)
        self.counts = {name: len(places) for name, places in self._kept.items()}

    def cut(self, blocks: dict[str, list[str]]) -> Iterator[CutChip]:
        """Read the chips that are kept. `blocks` has a block for each chip of each pair."""
        for pair in self._scenes.loose:
            with self._scenes.open(pair.id) as reader:
                for place, block in zip(self._kept[pair.id], blocks.get(pair.id, ()), strict=True):
                    chip = reader.labelled_chip(place)
                    ring = outline(pair, place.window.flatten()) if pair.corners else None
                    yield CutChip(pair.id, pair.chip_site, chip, block, place.window, _NO_BOX, ring)

    def count_by_kind(self) -> Counter[str]:
        """Count the pairs in each kind of group."""
        by_kind = Counter[str]()
        for name, members in group_pairs(self._scenes.loose, self.twins).items():
            by_kind[name.partition(" ")[0]] += len(members)
        return by_kind


def _why_no_chips(
    missing: list[str],
    counts_of: list[ChipCounts],
    settings: ChipSettings,
    loose: list[PairRecord],
    twins: Twins,
) -> str:
    total = sum((own.counts for own in counts_of), Counter[str]())
    size = settings.size
    least = settings.min_valid
    lines = ["No chips are left."]
    if total["kept"]:
        kept = ", ".join(f"{total[split]} {split}" for split in SPLITS)
        lines = [f"No chips for the {' or '.join(missing)} split (kept: {kept})."]
    if loose:
        lines += why_groups_fail(loose, twins, size)
    count = total["dropped_too_few_valid"]
    if count:
        rule = "the paper's no-holes rule" if least == 1 else f"{least:.0%} valid pixels"
        fullest = int(1000 * max(own.fullest_dropped for own in counts_of)) / 10
        lines.append(
            f"`chips.min_valid: {least:g}` ({rule}) dropped {count} chips with holes; the fullest "
            f"was {fullest}% valid. Lower `chips.min_valid`."
        )
    if total["dropped_larger_than_block"]:
        lines.append(
            f"A chip of {size} pixels does not fit in a block of {settings.block_size:g} m. "
            "Raise `chips.block_size`."
        )
    count = total["dropped_unaligned"]
    if count:
        lines.append(
            f"{count} chips belong to scenes that could not be aligned. scenes.csv gives each "
            "one's reason."
        )
    if len(loose) < len(counts_of):
        lines.append(
            f"Splits are made of {settings.block_size:g} m blocks, and need about 3 x 2 of them. "
            f"On a small site, lower `chips.size` (now {size})."
        )
    return "\n".join(lines)


def _store_chips(store: StoreWriter, cuts: Iterable[CutChip], split: Split) -> list[Record]:
    """Write the chips and assign their splits. Returns their footprints."""
    features: list[Record] = []
    for cut in cuts:
        where = cut.block, cut.window.row_off, cut.window.col_off, cut.chip.pixel_size, *cut.box
        store.add(cut.chip, ChipLabels(cut.scene, cut.site, "", *where))
        about = {"chip": len(features), "scene": cut.scene, "split": "", "block": cut.block}
        features.append(footprint(cut.ring, about))
    for feature, part in zip(features, store.deal(split), strict=True):
        feature["properties"]["split"] = part
    return features


def _count_splits(features: list[Record], counts_of: dict[str, ChipCounts]) -> None:
    chips = [feature["properties"] for feature in features]
    trained = {ground_of(c["block"]) for c in chips if c["split"] in ("train", "validation")}
    for chip in chips:
        counts = counts_of[chip["scene"]].counts
        counts[chip["split"]] += 1
        if chip["split"] == "test" and ground_of(chip["block"]) in trained:
            counts["test_on_trained_ground"] += 1


def _write_counts(path: Path, counts_of: dict[str, ChipCounts]) -> None:
    columns = ("kept", *SPLITS, *_DROPPED, "test_on_trained_ground", UNUSED)
    rows = (
        {"id": name, **{c: own.counts[c] for c in columns}, "lost_to": own.main_loss}
        for name, own in counts_of.items()
    )
    write_table(path, ("id", *columns, "lost_to"), rows)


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
    settings = replace(settings, block_size=block_size)
    counts_of = {name: ChipCounts() for name in [*scene_ids, *(pair.id for pair in pairs)]}

    with scenes, atomic(layout.chips()) as partial:
        store = StoreWriter(partial, settings.size)
        loose = _LoosePairs(scenes, settings, counts_of)
        earlier = earlier_numbers(layout, split)
        blocks, numbers = name_blocks(scenes.loose, loose.counts, split, loose.twins, earlier)
        on_ground = [
            _cut_scene(scenes, scene, zones[name], settings, counts_of[name])
            for name, scene in scenes.on_ground.items()
        ]
        features = _store_chips(store, chain(*on_ground, loose.cut(blocks)), split)
        _count_splits(features, counts_of)
        missing = [s for s in SPLITS if not any(own.counts[s] for own in counts_of.values())]
        if missing:
            usable = [counts_of[name] for name in (*zones, *(pair.id for pair in scenes.loose))]
            why = _why_no_chips(missing, usable, settings, scenes.loose, loose.twins)
            if split.hold_out:
                why += "\nWhat `hold_out` names must have chips, and so must the scenes it leaves."
            if block_sizes and block_size != fitting_block_size(settings.size, pixels):
                why += (
                    f"\nThat size of block is kept from an earlier run, in {layout.block_sizes()}. "
                    "Delete that file to choose it again."
                )
            raise DelemeraError(why)
        require_zones_apart([f for f in features if f["properties"]["scene"] in zones], block_size)
        store.finish(settings, split)

    _write_counts(layout.chip_table(), counts_of)
    warn(*loss_warnings(read_table(layout.chip_table())))
    check_predictions(ChipStore(layout.chips()), layout.prediction_checks())
    write_footprints(layout.chip_footprints(), features)
    if block_sizes:
        write_record(layout.block_sizes(), block_sizes)
    if numbers:
        groups = {"seed": split.seed, "numbers": numbers, "pairs_by_kind": loose.count_by_kind()}
        write_record(layout.pair_groups(), groups)
