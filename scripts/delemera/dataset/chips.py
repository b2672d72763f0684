"""The chips stage: every scene's chips in one store, split by ground."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np
from pyproj import CRS
from rasterio.windows import Window

from delemera.config.dataset import ChipSettings
from delemera.core.errors import DelemeraError
from delemera.core.files import Record, atomic, write_record, write_table
from delemera.core.layout import Layout
from delemera.dataset.bands import Chip, LabelledChip
from delemera.dataset.blocks import (
    fitting_block_size,
    kept_block_sizes,
    pixel_reach,
    place_chips,
)
from delemera.dataset.buffer import Box
from delemera.dataset.footprints import (
    footprint,
    require_zones_apart,
    ring_around,
    write_footprints,
)
from delemera.dataset.loose_pairs import open_loose_pairs
from delemera.dataset.losses import cause_of_loss, main_loss
from delemera.dataset.pair_groups import name_blocks, outline, why_groups_fail
from delemera.dataset.scene_reader import (
    MappedScene,
    SceneReader,
    open_scene,
    stored_bands,
    usable_scenes,
)
from delemera.dataset.splits import SPLITS, Split
from delemera.dataset.store import ChipLabels, StoreWriter
from delemera.geodata.align.pose import aligned_ground
from delemera.geodata.crs.ground import utm_zone
from delemera.geodata.pairs.records import PairRecord
from delemera.geodata.raster.geotiff import open_raster, read_padded
from delemera.geodata.raster.grid import Grid
from delemera.inputs.sources import PAIRS_SITE

logger = logging.getLogger(__name__)
_NO_BOX = (np.nan, np.nan, np.nan, np.nan)
_DROPPED = ("dropped_too_few_valid", "dropped_larger_than_block", "dropped_unaligned")


@dataclass
class Tally:
    counts: Counter[str] = field(default_factory=Counter)
    fullest_dropped: float = 0.0
    lost: Counter[str] = field(default_factory=Counter)
    main_loss: str | None = None
    blocks: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))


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


def _grid_of(path: Path) -> Grid:
    with open_raster(path) as raster:
        return Grid.of(raster)


def _zones(layout: Layout, scenes: list[MappedScene]) -> dict[str, CRS]:
    """By scene. A site's zone is its truth's, or else that of its first pair."""
    by_site: dict[str, CRS] = {}
    zones = {}
    for scene in sorted(scenes, key=lambda scene: scene.is_pair):
        if scene.site not in by_site or (scene.is_pair and scene.site == PAIRS_SITE):
            path = layout.pairs().surface(scene.id) if scene.is_pair else layout.truth(scene.site)
            grid = _grid_of(path)
            by_site[scene.site] = utm_zone(grid.crs, *grid.centre)
        zones[scene.id] = by_site[scene.site]
    return zones


def _labelled(chip: Chip, error: np.ndarray, counts: tuple[int, int]) -> LabelledChip:
    counted = np.zeros(error.shape, bool)
    counted[: counts[0], : counts[1]] = True
    return LabelledChip(chip.bands, chip.water, chip.pixel_size, error, counted)


def _cause(reader: SceneReader, window: Window, least: float) -> str | None:
    columns = np.clip([window.col_off, window.col_off + window.width], 0, reader.surface.width)
    rows = np.clip([window.row_off, window.row_off + window.height], 0, reader.surface.height)
    inside = float(np.ptp(columns) * np.ptp(rows) / (window.width * window.height))
    in_dsm = float(np.isfinite(read_padded(reader.surface, window)).mean())
    return cause_of_loss(inside, in_dsm, least)


def _cut_scene(
    layout: Layout,
    scene: MappedScene,
    zone: CRS,
    settings: ChipSettings,
    bands: list[str],
    tally: Tally,
) -> Iterator[CutChip]:
    assert settings.block_size is not None
    with open_scene(layout, scene, bands) as reader:
        ground = aligned_ground(reader.grid, asdict(scene))
        for place in place_chips(ground, zone, settings.block_size, settings.size):
            if place is None or not scene.trains:
                tally.counts["dropped_unaligned" if place else "dropped_larger_than_block"] += 1
                tally.lost["block_size"] += place is None
                continue
            error = reader.error(place.window)
            share = float(np.isfinite(error).mean())
            if share < settings.min_valid or share == 0:
                tally.counts["dropped_too_few_valid"] += 1
                tally.fullest_dropped = max(tally.fullest_dropped, share)
                if cause := _cause(reader, place.window, settings.min_valid):
                    tally.lost[cause] += 1
                continue
            chip = _labelled(reader.chip(place.window), error, place.counted)
            where = place.block.name, place.window, place.box, ring_around(ground, place.window)
            yield CutChip(scene.id, scene.site, chip, *where)
    if scene.trains:
        tally.main_loss = main_loss(tally.counts["kept"], tally.lost, scene.excluded_share)
    logger.info("%s: %s", scene.id, dict(tally.counts))


def _cut_loose_pairs(
    layout: Layout,
    pairs: list[PairRecord],
    settings: ChipSettings,
    bands: list[str],
    split: Split,
    tallies: dict[str, Tally],
) -> Iterator[CutChip]:
    with open_loose_pairs(layout, bands) as read:
        cuts = {pair.id: list(read(pair).cuts(settings)) for pair in pairs}
        kept = {name: [cut for cut in found if cut.is_kept] for name, found in cuts.items()}
        blocks = name_blocks(pairs, {name: len(found) for name, found in kept.items()}, split)
        for pair in pairs:
            reader, tally = read(pair), tallies[pair.id]
            dropped = [cut.share for cut in cuts[pair.id] if not cut.is_kept]
            tally.counts["dropped_too_few_valid"] = len(dropped)
            tally.fullest_dropped = max(dropped, default=0.0)
            for cut, block in zip(kept[pair.id], blocks.get(pair.id, ()), strict=True):
                chip = _labelled(reader.chip(cut.window), reader.error(cut.window), cut.counted)
                ring = outline(pair, cut.window.flatten()) if pair.corners else None
                yield CutChip(pair.id, pair.chip_site, chip, block, cut.window, _NO_BOX, ring)


def _why_no_chips(
    missing: list[str], tallies: list[Tally], settings: ChipSettings, loose: list[PairRecord]
) -> str:
    total = sum((tally.counts for tally in tallies), Counter[str]())
    size, least = settings.size, settings.min_valid
    lines = ["No chips are left."]
    if total["kept"]:
        kept = ", ".join(f"{total[split]} {split}" for split in SPLITS)
        lines = [f"No chips for the {' or '.join(missing)} split (kept: {kept})."]
    if loose:
        lines += why_groups_fail(loose, size)
    if count := total["dropped_too_few_valid"]:
        rule = "the paper's no-holes rule" if least == 1 else f"{least:.0%} valid pixels"
        fullest = int(1000 * max(tally.fullest_dropped for tally in tallies)) / 10
        lines.append(
            f"`chips.min_valid: {least:g}` ({rule}) dropped {count} chips with holes; the fullest "
            f"was {fullest}% valid. Lower `chips.min_valid`."
        )
    if total["dropped_larger_than_block"]:
        lines.append(
            f"A chip of {size} pixels does not fit in a block of {settings.block_size:g} m. "
            "Raise `chips.block_size`."
        )
    if count := total["dropped_unaligned"]:
        lines.append(
            f"{count} chips belong to scenes that could not be aligned. scenes.csv gives each "
            "one's reason."
        )
    if len(loose) < len(tallies):
        lines.append(
            f"Splits are made of {settings.block_size:g} m blocks, and need about 3 x 2 of them. "
            f"On a small site, lower `chips.size` (now {size})."
        )
    return "\n".join(lines)


def cut_chips(
    layout: Layout,
    scene_ids: list[str],
    settings: ChipSettings,
    split: Split,
    pairs: Sequence[PairRecord] = (),
) -> None:
    scenes, loose = usable_scenes(layout, scene_ids, pairs), [p for p in pairs if p.is_loose]
    bands, zones = stored_bands(scenes, pairs), _zones(layout, scenes)
    pixels = [pixel_reach(_grid_of(s.home(layout).surface(s.id)), zones[s.id]) for s in scenes]
    is_open = scenes and not settings.block_size
    chosen = kept_block_sizes(layout, settings.size, pixels) if is_open else {}
    # Loose pairs lie in no block of ground, so on their own any size will do.
    block_size = settings.block_size or chosen.get(str(settings.size), float(settings.size))
    settings = replace(settings, block_size=block_size)
    tallies = {name: Tally() for name in [*scene_ids, *(pair.id for pair in pairs)]}

    def all_chips() -> Iterator[CutChip]:
        for scene in scenes:
            yield from _cut_scene(
                layout, scene, zones[scene.id], settings, bands, tallies[scene.id]
            )
        if loose:
            yield from _cut_loose_pairs(layout, loose, settings, bands, split, tallies)

    features: list[Record] = []
    with atomic(layout.chips()) as partial:
        store = StoreWriter(partial, settings.size)
        for cut in all_chips():
            part, tally = split.of_chip(cut.block, cut.scene, cut.site), tallies[cut.scene]
            where = cut.block, cut.window.row_off, cut.window.col_off, cut.chip.pixel_size, *cut.box
            store.add(cut.chip, ChipLabels(cut.scene, cut.site, part, *where))
            about = {"chip": len(features), "scene": cut.scene, "split": part, "block": cut.block}
            features.append(footprint(cut.ring, about))
            tally.blocks[part].append(cut.block)
            tally.counts.update(["kept", part])
        if missing := [s for s in SPLITS if not any(t.counts[s] for t in tallies.values())]:
            usable = [tallies[one] for one in (*zones, *(pair.id for pair in loose))]
            why = _why_no_chips(missing, usable, settings, loose)
            if split.hold_out:
                why += "\nWhat `hold_out` names must have chips, and so must the scenes it leaves."
            if chosen and block_size != fitting_block_size(settings.size, pixels):
                why += (
                    f"\nThat size of block is kept from an earlier run, in {layout.block_sizes()}. "
                    "Delete that file to choose it again."
                )
            raise DelemeraError(why)
        require_zones_apart([f for f in features if f["properties"]["scene"] in zones], block_size)
        store.finish(settings, split)

    trained = {b for t in tallies.values() for b in (*t.blocks["train"], *t.blocks["validation"])}
    for tally in tallies.values():
        tally.counts["test_on_trained_ground"] = sum(b in trained for b in tally.blocks["test"])
    columns = ("kept", *SPLITS, *_DROPPED, "test_on_trained_ground")
    rows = (
        {"id": name, **{c: tally.counts[c] for c in columns}, "lost_to": tally.main_loss}
        for name, tally in tallies.items()
    )
    write_table(layout.chip_table(), ("id", *columns, "lost_to"), rows)
    write_footprints(layout.chip_footprints(), features)
    if chosen:
        write_record(layout.block_sizes(), chosen)
