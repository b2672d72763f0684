"""The chips stage: every scene's chips in one store, split by ground."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field

import numpy as np

from delemera.core.errors import DelemeraError
from delemera.core.files import Record, atomic, read_record, write_record, write_table
from delemera.core.layout import Layout, record_of
from delemera.dataset.blocks import Placement, kept_block_sizes, place_chips
from delemera.dataset.footprints import footprint, require_zones_apart, write_footprints
from delemera.dataset.store import SPLITS, Chip, StoreWriter
from delemera.geodata.crs.ground import true_ground, utm_zone
from delemera.geodata.raster.geotiff import is_placeholder, open_raster, read_padded
from delemera.geodata.raster.grid import Grid

logger = logging.getLogger(__name__)
_DROPPED = ("dropped_too_few_valid", "dropped_larger_than_block", "dropped_unaligned")


@dataclass
class Tally:
    counts: Counter[str] = field(default_factory=Counter)
    fullest_dropped: float = 0.0


def _cut_scene(
    layout: Layout, scene: Record, settings: Record, orthos: list[str], tally: Tally
) -> Iterator[tuple[Chip, Placement, Grid]]:
    size = settings["size"]
    with ExitStack() as stack:
        surface, errors, water, truth = (
            stack.enter_context(open_raster(path))
            for path in (
                layout.surface(scene["id"]), layout.errors(scene["id"]),
                layout.aligned_water(scene["id"]), layout.truth(scene["site"]),
            )
        )  # fmt: skip
        ground, site = true_ground(Grid.of(surface), scene["dx"], scene["dy"]), Grid.of(truth)
        bands = {name: band for band, name in enumerate(surface.descriptions, start=1)}
        has_water, void = not is_placeholder(water), np.full((size, size), np.nan, np.float32)
        for place in place_chips(
            ground, utm_zone(site.crs, *site.centre), settings["block_size"], size
        ):
            if place is None or not scene["trains"]:
                tally.counts["dropped_unaligned" if place else "dropped_larger_than_block"] += 1
                continue
            error = read_padded(errors, place.window)
            share = float(np.isfinite(error).mean())
            counted = np.zeros((size, size), bool)
            counted[: place.counted[0], : place.counted[1]] = True
            if share < settings["min_valid"] or share == 0:
                tally.counts["dropped_too_few_valid"] += 1
                tally.fullest_dropped = max(tally.fullest_dropped, share)
                continue
            chip = {
                name: read_padded(surface, place.window, bands[name]) if name in bands else void
                for name in ("dsm", *orthos)
            }
            chip |= {
                "error": error,
                "valid": np.isfinite(chip["dsm"]),
                "water": (read_padded(water, place.window) if has_water else void) > 0,
                "counted": counted,
            }
            yield chip, place, ground


def _why_no_chips(missing: list[str], tallies: list[Tally], settings: Record) -> str:
    total = sum((tally.counts for tally in tallies), Counter[str]())
    size, least = settings["size"], settings["min_valid"]
    lines = [
        f"No chips for the {' or '.join(missing)} split (kept: "
        + ", ".join(f"{total[split]} {split}" for split in SPLITS)
        + ")."
        if total["kept"] else "No chips are left."
    ]  # fmt: skip
    if count := total["dropped_too_few_valid"]:
        rule = "the paper's no-holes rule" if least == 1 else f"{least:.0%} valid pixels"
        fullest = int(1000 * max(tally.fullest_dropped for tally in tallies)) / 10
        lines.append(
            f"`chips.min_valid: {least:g}` ({rule}) dropped {count} chips with holes; the fullest "
            f"was {fullest}% valid. Lower `chips.min_valid`."
        )
    if total["dropped_larger_than_block"]:
        lines.append(
            f"A chip of {size} pixels does not fit in a block of {settings['block_size']:g} m. "
            "Raise `chips.block_size`."
        )
    if count := total["dropped_unaligned"]:
        lines.append(
            f"{count} chips belong to scenes that could not be aligned (see scenes.csv). Check "
            "their truth, or raise `align.max_shift`."
        )
    lines.append(
        f"Splits are made of {settings['block_size']:g} m blocks, and need about 3 x 2 of them. "
        f"On a small site, lower `chips.size` (now {size})."
    )
    return "\n".join(lines)


def cut_chips(layout: Layout, scene_ids: list[str], settings: Record, seed: int) -> None:
    records = [read_record(record_of(layout.errors(scene))) for scene in scene_ids]
    # In the order of their ids, so that sorting the table does not start a new search.
    scenes = sorted((r for r in records if r["status"] != "skipped"), key=lambda r: r["id"])
    orthos = sorted({side for scene in scenes if scene["trains"] for side in scene["orthos"]})
    pixels, is_automatic = [max(s["pixel_size"]) for s in scenes], settings["block_size"] is None
    chosen = kept_block_sizes(layout, settings["size"], pixels)
    settings = {**settings, "block_size": settings["block_size"] or chosen[str(settings["size"])]}

    tallies = {scene: Tally() for scene in scene_ids}
    features: list[Record] = []
    with atomic(layout.chips()) as partial:
        store = StoreWriter(partial, settings["size"])
        for scene in scenes:
            tally = tallies[scene["id"]]
            for chip, place, ground in _cut_scene(layout, scene, settings, orthos, tally):
                split = place.block.split(settings["split"], seed)
                labels = {"scene": scene["id"], "split": split, "block": place.block.name}
                features.append(footprint(ground, place.window, {"chip": len(features), **labels}))
                where = {"row": place.window.row_off, "column": place.window.col_off}
                pixel_size = round(float(np.mean(scene["pixel_size"])), 6)
                store.add(chip, {**labels, **where, "pixel_size": pixel_size})
                tally.counts.update(["kept", split])
            logger.info("%s: %s", scene["id"], dict(tally.counts))
        if missing := [s for s in SPLITS if not any(t.counts[s] for t in tallies.values())]:
            raise DelemeraError(_why_no_chips(missing, list(tallies.values()), settings))
        require_zones_apart(features, settings["block_size"])
        store.finish({**settings, "seed": seed})

    columns = ("kept", *SPLITS, *_DROPPED)
    rows = ({"id": s, **{c: tally.counts[c] for c in columns}} for s, tally in tallies.items())
    write_table(layout.chip_table(), ("id", *columns), rows)
    write_footprints(layout.chip_footprints(), features)
    if is_automatic:
        write_record(layout.block_sizes(), chosen)
