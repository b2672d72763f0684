"""The chips stage: every scene's chips in one store, split by ground."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace

import numpy as np
from pyproj import CRS
from rasterio.windows import Window

from delemera.config.dataset import ChipSettings
from delemera.core.errors import DelemeraError
from delemera.core.files import atomic, write_record, write_table
from delemera.core.layout import Layout
from delemera.dataset.bands import LabelledChip
from delemera.dataset.blocks import (
    Placement,
    fitting_block_size,
    kept_block_sizes,
    pixel_reach,
    place_chips,
)
from delemera.dataset.footprints import footprint, require_zones_apart, write_footprints
from delemera.dataset.losses import cause_of_loss, main_loss
from delemera.dataset.scene_reader import MappedScene, SceneReader, open_scene, stored_bands
from delemera.dataset.splits import SPLITS, Split
from delemera.dataset.store import ChipLabels, StoreWriter
from delemera.geodata.align.pose import aligned_ground
from delemera.geodata.crs.ground import utm_zone
from delemera.geodata.raster.geotiff import open_raster, read_padded
from delemera.geodata.raster.grid import Grid

logger = logging.getLogger(__name__)
_DROPPED = ("dropped_too_few_valid", "dropped_larger_than_block", "dropped_unaligned")


@dataclass
class Tally:
    counts: Counter[str] = field(default_factory=Counter)
    fullest_dropped: float = 0.0
    lost: Counter[str] = field(default_factory=Counter)
    main_loss: str | None = None
    blocks: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))


def _zone_of(layout: Layout, site: str) -> CRS:
    with open_raster(layout.truth(site)) as truth:
        grid = Grid.of(truth)
    return utm_zone(grid.crs, *grid.centre)


def _reach_of(layout: Layout, scene: MappedScene) -> float:
    with open_raster(layout.surface(scene.id)) as surface:
        return pixel_reach(Grid.of(surface), _zone_of(layout, scene.site))


def _cause(reader: SceneReader, window: Window, least: float) -> str | None:
    columns = np.clip([window.col_off, window.col_off + window.width], 0, reader.surface.width)
    rows = np.clip([window.row_off, window.row_off + window.height], 0, reader.surface.height)
    inside = float(np.ptp(columns) * np.ptp(rows) / (window.width * window.height))
    in_dsm = float(np.isfinite(read_padded(reader.surface, window)).mean())
    return cause_of_loss(inside, in_dsm, least)


def _cut_scene(
    layout: Layout, scene: MappedScene, settings: ChipSettings, bands: list[str], tally: Tally
) -> Iterator[tuple[LabelledChip, Placement, Grid]]:
    assert settings.block_size is not None
    size, zone = settings.size, _zone_of(layout, scene.site)
    with open_scene(layout, scene, bands) as reader:
        ground = aligned_ground(reader.grid, asdict(scene))
        for place in place_chips(ground, zone, settings.block_size, size):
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
            counted = np.zeros((size, size), bool)
            counted[: place.counted[0], : place.counted[1]] = True
            chip = reader.chip(place.window)
            yield (
                LabelledChip(chip.bands, chip.water, chip.pixel_size, error, counted),
                place,
                ground,
            )


def _why_no_chips(missing: list[str], tallies: list[Tally], settings: ChipSettings) -> str:
    total = sum((tally.counts for tally in tallies), Counter[str]())
    size, least = settings.size, settings.min_valid
    lines = ["No chips are left."]
    if total["kept"]:
        kept = ", ".join(f"{total[split]} {split}" for split in SPLITS)
        lines = [f"No chips for the {' or '.join(missing)} split (kept: {kept})."]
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
    lines.append(
        f"Splits are made of {settings.block_size:g} m blocks, and need about 3 x 2 of them. "
        f"On a small site, lower `chips.size` (now {size})."
    )
    return "\n".join(lines)


def cut_chips(layout: Layout, scene_ids: list[str], settings: ChipSettings, split: Split) -> None:
    # In the order of their ids, so that sorting the table does not start a new search.
    records = [MappedScene.read(layout, scene) for scene in sorted(scene_ids)]
    scenes = [record for record in records if record.status != "skipped"]
    bands, pixels = stored_bands(scenes), [_reach_of(layout, scene) for scene in scenes]
    chosen = {} if settings.block_size else kept_block_sizes(layout, settings.size, pixels)
    block_size = settings.block_size or chosen[str(settings.size)]
    settings = replace(settings, block_size=block_size)

    tallies = {scene: Tally() for scene in scene_ids}
    features: list[dict[str, object]] = []
    with atomic(layout.chips()) as partial:
        store = StoreWriter(partial, settings.size)
        for scene in scenes:
            tally = tallies[scene.id]
            for chip, place, ground in _cut_scene(layout, scene, settings, bands, tally):
                block, window = place.block.name, place.window
                part = split.of_chip(block, scene.id, scene.site)
                corner = window.row_off, window.col_off
                where = block, *corner, chip.pixel_size, *place.box
                store.add(chip, ChipLabels(scene.id, scene.site, part, *where))
                tally.blocks[part].append(block)
                properties = {
                    "chip": len(features),
                    "scene": scene.id,
                    "split": part,
                    "block": block,
                }
                features.append(footprint(ground, window, properties))
                tally.counts.update(["kept", part])
            if scene.trains:
                tally.main_loss = main_loss(tally.counts["kept"], tally.lost, scene.excluded_share)
            logger.info("%s: %s", scene.id, dict(tally.counts))
        if missing := [s for s in SPLITS if not any(t.counts[s] for t in tallies.values())]:
            why = _why_no_chips(missing, list(tallies.values()), settings)
            if split.hold_out:
                why += "\nWhat `hold_out` names must have chips, and so must the scenes it leaves."
            if chosen and block_size != fitting_block_size(settings.size, pixels):
                why += (
                    f"\nThat size of block is kept from an earlier run, in {layout.block_sizes()}. "
                    "Delete that file to choose it again."
                )
            raise DelemeraError(why)
        require_zones_apart(features, block_size)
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
