"""A glance at each input and ready-made pair, by the code that the stages read them with."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np
from rasterio.windows import Window

from delemera.config.settings import Settings
from delemera.core.errors import InputError
from delemera.core.layout import Layout
from delemera.core.spelling import band_column
from delemera.core.text import name_some
from delemera.dataset import pair_groups
from delemera.dataset.bands import column_of
from delemera.dataset.scene_reader import SceneReader
from delemera.dataset.splits import SPLITS, Split
from delemera.geodata.control import cannot_train, sparse_points
from delemera.geodata.crs.datums import require_one_datum
from delemera.geodata.crs.ground import metres_per_unit, pixel_metres
from delemera.geodata.crs.reference import Reference, describe_unit
from delemera.geodata.lidar.reading import GLANCE_POINTS, as_tile, open_clouds, typical_place
from delemera.geodata.pairs.loose import read_loose_pair
from delemera.geodata.pairs.records import PairRecord, unsigned_share
from delemera.geodata.pairs.stage import open_error_map, reading_many_files
from delemera.geodata.raster.grid import Grid
from delemera.geodata.raster.heights import GLANCE, HeightRaster, open_heights
from delemera.geodata.raster.warp import Layer
from delemera.geodata.tile_units import Tile, tile_unit_warnings
from delemera.geodata.truth import warnings_by_name
from delemera.inputs.scene_table import Pair, SceneTable
from delemera.inputs.sources import Source, is_cloud, require_tiles
from delemera.project.forecast import Coverage, Forecast, blocks_by_split
from delemera.project.pairing import is_named_as_ortho

_BYTES_A_LINE = 30


@dataclass
class InputSummary:
    """What a glance at an input shows. `coverage` is empty if only reading it whole would tell."""

    columns: dict[str, str] = field(default_factory=dict)
    coverage: list[Coverage] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    points: int = 0

    @property
    def footprints(self) -> list[Grid]:
        """The grid of each tile."""
        return [part.grid for part in self.coverage]


def _reference_columns(reference: Reference) -> dict[str, str]:
    return {
        "CRS": reference.record()["crs"],
        "heights": describe_unit(reference.z_unit, reference.z_unit_source),
    }


def describe_raster(raster: HeightRaster) -> InputSummary:
    """Summarise an open raster of heights."""
    record = raster.record()
    voids = f"{1 - record.valid_share:.0%}"
    if raster.is_sampled:
        voids = f"about {voids}"
    columns = {
        **_reference_columns(raster.reference),
        "voids": f"{voids} (untagged)" if record.untagged_voids else voids,
        "density": f"{max(pixel_metres(raster.grid)):.2f} m pixels",
    }
    return InputSummary(columns, [Coverage.of(raster)], list(raster.warnings))


def require_no_image(dsm: HeightRaster) -> list[str]:
    """Refuse an ortho that is given as a DSM. With one sign of that and not two, only warn."""
    is_named_so = is_named_as_ortho(dsm.path)
    remedy = "If it is an ortho, move it to `left`."
    if is_named_so and dsm.unscaled_type in ("uint8", "uint16"):
        cause = "is named as an ortho and holds whole numbers, so it looks like no DSM"
        raise InputError(dsm.path, cause, f"{remedy} If it is a DSM, add `dsm` to its name.")
    if dsm.unscaled_type == "uint8":
        return [f"{dsm.path}: holds whole numbers from 0 to 255, as an image does. {remedy}"]
    return []


def _look_at_clouds(tiles: list[str], source: Source) -> InputSummary:
    clouds = open_clouds(tiles, source)
    seen = InputSummary(_reference_columns(clouds[0].reference))
    seen.warnings = tile_unit_warnings([as_tile(cloud) for cloud in clouds], source)
    area = 0.0
    is_known = True
    for cloud in clouds:
        cloud.require_last_point()
        for points in filter(len, islice(cloud.chunks(Counter(), GLANCE_POINTS), 1)):
            x, y = typical_place(cloud, points)
            west, south, east, north = cloud.bounds or (0, 0, 0, 0)
            if not (west < x < east and south < y < north):
                is_known = False
                continue
            size = (east - west, north - south)
            crs = cloud.reference.crs
            footprint = Grid.covering(crs, np.array([west, east]), np.array([south, north]), size)
            seen.coverage.append(Coverage(footprint))
            area += float(np.prod(size) * np.prod(metres_per_unit(crs, x, y)))
    seen.points = sum(c.count or c.path.stat().st_size // _BYTES_A_LINE for c in clouds)
    if is_known and area:
        seen.columns["density"] = f"{seen.points / area:.3g} points/m2"
    else:
        seen.coverage = []
    return seen


def _look_at_rasters(tiles: list[str], source: Source) -> InputSummary:
    seen = InputSummary()
    references = {}
    heights = 0
    for tile in tiles:
        with open_heights(tile, source, GLANCE) as raster:
            heights += raster.survey.heights
            if not heights and tile == tiles[-1]:
                raster.require_heights()
            description = describe_raster(raster)
            references[raster.path] = raster.reference
        seen.columns = seen.columns or description.columns
        seen.coverage += description.coverage
        seen.warnings += description.warnings
    require_one_datum(references)
    units = tile_unit_warnings([Tile(*pair, None) for pair in references.items()], source)
    seen.warnings = list(dict.fromkeys(seen.warnings + units))
    return seen


def look_at_truth(source: Source) -> InputSummary:
    """Glance at a site's clouds, rasters or sparse points. Raises InputError if it is unusable."""
    tiles = require_tiles(source)
    control = sparse_points(source)
    if control and not control.cell:
        told = [*control.warnings, str(cannot_train(source.path, control.description))]
        return InputSummary({"CRS": control.crs.name}, warnings=told, points=len(control))
    seen = (_look_at_clouds if is_cloud(tiles[0]) else _look_at_rasters)(tiles, source)
    seen.warnings += warnings_by_name(source.path, tiles)
    return seen


def require_last_pixel(layer: Layer) -> None:
    """Read a raster's last pixel, which fails if the file is truncated."""
    layer.read(Window(layer.grid.width - 1, layer.grid.height - 1, 1, 1))


def look_at_error_map(pair: Pair) -> InputSummary:
    """Glance at the error map of a pair that is split by ground."""
    source = pair.scene.dsm
    with (
        open_heights(source.path, source, GLANCE) as dsm,
        open_error_map(pair.error_map, dsm) as errors,
    ):
        errors.read(next(errors.grid.blocks()))
        require_last_pixel(errors)
    warnings = [f"{pair.scene.id}: {warning}" for warning in errors.warnings]
    return InputSummary(coverage=[Coverage(errors.grid)], warnings=warnings)


@dataclass
class PairsSummary:
    """What reading the ready-made pairs shows. `chips` counts each loose pair's."""

    loose: list[PairRecord] = field(default_factory=list)
    chips: dict[str, int] = field(default_factory=dict)
    on_ground: list[Pair] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    twins: pair_groups.Twins = field(default_factory=dict)

    def row(self) -> dict[str, str]:
        """Give the one line of the printed table that stands for all the loose pairs."""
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
        """Name each column whose files differ in their bands, since a channel has one meaning."""
        firsts: dict[str, dict[int, str]] = defaultdict(dict)
        for pair in self.loose:
            for column, count in Counter(map(column_of, pair.layers)).items():
                firsts[column].setdefault(count, f"{count} bands in pair {pair.id}")
        return [
            f"`{band_column(column)}` has {name_some(list(first.values()))}. "
            "Give all the same bands."
            for column, first in firsts.items()
            if len(first) > 1
        ]

    def describe(self) -> str:
        """Say whether the errors have a sign, and how the pairs are split."""
        names = pair_groups.group_pairs(self.loose, self.twins)
        kinds = Counter(name.partition(" ")[0] for name in names)
        units = {"ground": "groups that share ground", "site": "sites", "row": "rows"}
        groups = " and ".join(f"{count:,} {units[kind]}" for kind, count in kinds.items())
        sign = "absolute" if unsigned_share(self.loose) > 0.5 else "signed"
        how = "the column `split` says" if any(pair.split for pair in self.loose) else groups
        return f"The pairs' errors are {sign}. They are split as {how}."

    def forecast(self, settings: Settings) -> tuple[Forecast, list[str]]:
        """Count the chips and test blocks, and say why these pairs alone leave any split empty."""
        split = Split.of(settings)
        size = settings.chips.size
        earlier = pair_groups.earlier_numbers(Layout(Path(settings.results)), split)
        blocks, _ = pair_groups.name_blocks(self.loose, self.chips, split, self.twins, earlier)
        labels = [
            (b, pair.id, pair.chip_site) for pair in self.loose for b in blocks.get(pair.id, ())
        ]
        counts = blocks_by_split(labels, split)
        why = []
        if missing := [part for part in SPLITS if not counts[part]]:
            causes = pair_groups.why_groups_fail(self.loose, self.twins, size)
            why = [f"The pairs give no {' or '.join(missing)} chips."]
            why += causes or ["Lower `chips.min_valid`."]
        return Forecast(size, self.chips, counts["test"]), why


def look_at_pairs(table: SceneTable, settings: Settings) -> PairsSummary:
    """Read each loose pair as the pairs stage will, and list those that are split by ground."""
    seen = PairsSummary()
    side = table.largest_loose_side(settings.chips.size)
    glimpses = {}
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
            if not loose.record.corners:
                glimpses[name] = reader.glimpse()
            places = reader.chip_windows(settings.chips.size)
            seen.chips[name] = sum(place.is_kept(settings.chips) for place in places)
    if seen.on_ground:
        seen.on_ground += [table.pairs[pair.id] for pair in seen.loose if pair.corners]
        seen.loose = [pair for pair in seen.loose if not pair.corners]
        seen.chips = {pair.id: seen.chips[pair.id] for pair in seen.loose}
    seen.twins = pair_groups.twins_of(seen.loose, glimpses)
    return seen
