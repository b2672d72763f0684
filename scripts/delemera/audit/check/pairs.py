"""What `check` learns of ready-made pairs. Loose ones are small, so each is read whole."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np
from rasterio.windows import Window

from delemera.audit.check.coverage import Coverage
from delemera.audit.check.forecast import Forecast
from delemera.audit.check.inputs import Seen
from delemera.config.settings import Settings
from delemera.core.errors import InputError
from delemera.core.text import name_some
from delemera.dataset.bands import column_of
from delemera.dataset.pair_groups import group_pairs, name_blocks, why_groups_fail
from delemera.dataset.scene_reader import SceneReader
from delemera.dataset.splits import SPLITS, Split
from delemera.geodata.pairs.loose import read_loose_pair
from delemera.geodata.pairs.on_ground import open_error_map
from delemera.geodata.pairs.records import PairRecord, unsigned_share
from delemera.geodata.pairs.stage import reading_many_files
from delemera.geodata.raster.heights import open_heights
from delemera.inputs.scene_table import Pair, SceneTable


def look_at_error_map(pair: Pair) -> Seen:
    """For a pair that is split by ground. Its last pixel shows whether a file is truncated."""
    source = pair.scene.dsm
    with (
        open_heights(source.path, source, glance=True) as dsm,
        open_error_map(pair.error_map, dsm) as errors,
    ):
        grid = errors.grid
        errors.read(next(grid.blocks()))
        errors.read(Window(grid.width - 1, grid.height - 1, 1, 1))
    warnings = [f"{pair.scene.id}: {warning}" for warning in errors.warnings]
    return Seen(coverage=[Coverage(grid)], warnings=warnings)


@dataclass
class SeenPairs:
    """`chips` counts each loose pair's."""

    loose: list[PairRecord] = field(default_factory=list)
    chips: dict[str, int] = field(default_factory=dict)
    on_ground: list[Pair] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def row(self) -> dict[str, str]:
        """One line of the printed table stands for them all."""
        pixels = sorted({pair.pixel_size for pair in self.loose if pair.pixel_size})
        sizes = dict.fromkeys(f"{size:.2f}" for size in pixels[:1] + pixels[-1:])
        known = sum(pair.statistics["pixels"] for pair in self.loose)
        total = sum(int(np.prod(pair.shape)) for pair in self.loose)
        return {
            "input": f"{len(self.loose) + len(self.problems):,} pairs",
            "voids": f"{1 - known / max(total, 1):.0%}",
            "density": f"{' to '.join(sizes)} m pixels" if pixels else "pixel size unknown",
            "chips": str(sum(self.chips.values())),
            "state": "PROBLEM" if self.problems else "ok",
        }

    def band_problems(self) -> list[str]:
        """Each channel has one meaning, so a column's files need the same bands."""
        firsts: dict[str, dict[int, str]] = defaultdict(dict)
        for pair in self.loose:
            for column, count in Counter(map(column_of, pair.layers)).items():
                firsts[column].setdefault(count, f"{count} bands in pair {pair.id}")
        return [
            f"`band_{column}` has {name_some(list(found.values()))}. Give all the same bands."
            for column, found in firsts.items()
            if len(found) > 1
        ]

    def describe(self) -> str:
        kinds = Counter(name.partition(" ")[0] for name in group_pairs(self.loose))
        units = {"ground": "groups that share ground", "site": "sites", "row": "rows"}
        groups = " and ".join(f"{count:,} {units[kind]}" for kind, count in kinds.items())
        sign = "absolute" if unsigned_share(self.loose) > 0.5 else "signed"
        return f"The pairs' errors are {sign}. They are split as {groups}."

    def forecast(self, settings: Settings) -> tuple[Forecast, list[str]]:
        """Also why these pairs alone would leave a split empty, if they would."""
        split, size = Split.of(settings), settings.chips.size
        blocks = name_blocks(self.loose, self.chips, split)
        found = {
            (block, split.of_chip(block, pair.id, pair.chip_site))
            for pair in self.loose
            for block in blocks.get(pair.id, ())
        }
        counts, why = Counter(part for _, part in found), []
        if missing := [part for part in SPLITS if not counts[part]]:
            why = [f"The pairs give no {' or '.join(missing)} chips."]
            why += why_groups_fail(self.loose, size) or ["Lower `chips.min_valid`."]
        return Forecast(size, self.chips, counts["test"]), why


def look_at_pairs(table: SceneTable, settings: Settings) -> SeenPairs:
    seen, side = SeenPairs(), table.largest_loose_side(settings.chips.size)
    with reading_many_files():
        for name, pair in sorted(table.pairs.items()):
            try:
                loose = read_loose_pair(pair, side)
            except InputError as error:
                seen.problems.append(f"pair {name}: {error}")
                continue
            if loose is None:
                seen.on_ground.append(pair)
                continue
            seen.loose.append(loose.record)
            reader = SceneReader.of_loose_pair(loose.record, loose.stack)
            places = reader.chip_windows(settings.chips.size)
            seen.chips[name] = sum(place.is_kept(settings.chips) for place in places)
    if seen.on_ground:
        seen.on_ground += [table.pairs[pair.id] for pair in seen.loose if pair.corners]
        seen.loose = [pair for pair in seen.loose if not pair.corners]
        seen.chips = {pair.id: seen.chips[pair.id] for pair in seen.loose}
    return seen
