"""Each input's header and a glance at its content, read by the code that the stages use."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from delemera.audit.check.coverage import Coverage, coverage_of
from delemera.core.errors import InputError
from delemera.geodata.bare_earth import warnings_by_name
from delemera.geodata.crs.datums import require_one_datum
from delemera.geodata.crs.ground import metres_per_unit, pixel_metres
from delemera.geodata.crs.reference import Reference, describe_unit
from delemera.geodata.lidar.reading import GLANCE_POINTS, as_tile, open_clouds, typical_place
from delemera.geodata.raster.grid import Grid
from delemera.geodata.raster.heights import HeightRaster, open_heights
from delemera.geodata.tile_units import Tile, tile_unit_warnings
from delemera.geodata.truth import is_cloud
from delemera.inputs.pairing import is_named_as_ortho
from delemera.inputs.sources import Source, require_tiles

_BYTES_A_LINE = 30


@dataclass
class Seen:
    """`coverage` is empty where only reading the whole file would tell."""

    columns: dict[str, str] = field(default_factory=dict)
    coverage: list[Coverage] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    points: int = 0

    @property
    def footprints(self) -> list[Grid]:
        return [part.grid for part in self.coverage]


def _reference_columns(reference: Reference) -> dict[str, str]:
    return {
        "CRS": reference.record()["crs"],
        "heights": describe_unit(reference.z_unit, reference.z_unit_source),
    }


def describe_raster(raster: HeightRaster) -> Seen:
    record = raster.record()
    voids = f"{1 - record.valid_share:.0%}"
    if raster.is_sampled:
        voids = f"about {voids}"
    columns = {
        **_reference_columns(raster.reference),
        "voids": f"{voids} (untagged)" if record.untagged_voids else voids,
        "density": f"{max(pixel_metres(raster.grid)):.2f} m pixels",
    }
    return Seen(columns, [coverage_of(raster)], list(raster.warnings))


def require_no_image(dsm: HeightRaster) -> list[str]:
    """Refuses an ortho that is given as a DSM. With one sign of that and not two, it warns."""
    is_named_so, remedy = is_named_as_ortho(dsm.path), "If it is an ortho, move it to `left`."
    if is_named_so and dsm.unscaled_type in ("uint8", "uint16"):
        cause = "is named as an ortho and holds whole numbers, so it looks like no DSM"
        raise InputError(dsm.path, cause, f"{remedy} If it is a DSM, add `dsm` to its name.")
    if dsm.unscaled_type == "uint8":
        return [f"{dsm.path}: holds whole numbers from 0 to 255, as an image does. {remedy}"]
    return []


def _look_at_clouds(tiles: list[str], source: Source) -> Seen:
    clouds = open_clouds(tiles, source)
    seen = Seen(_reference_columns(clouds[0].reference))
    seen.warnings = tile_unit_warnings([as_tile(cloud) for cloud in clouds], source)
    area, is_known = 0.0, True
    for cloud in clouds:
        cloud.require_last_point()
        for points in filter(len, islice(cloud.chunks(Counter(), GLANCE_POINTS), 1)):
            x, y = typical_place(cloud, points)
            west, south, east, north = cloud.bounds or (0, 0, 0, 0)
            if not (west < x < east and south < y < north):
                is_known = False
                continue
            size, crs = (east - west, north - south), cloud.reference.crs
            footprint = Grid.covering(crs, np.array([west, east]), np.array([south, north]), size)
            seen.coverage.append(Coverage(footprint))
            area += float(np.prod(size) * np.prod(metres_per_unit(crs, x, y)))
    seen.points = sum(c.count or c.path.stat().st_size // _BYTES_A_LINE for c in clouds)
    if is_known and area:
        seen.columns["density"] = f"{seen.points / area:.3g} points/m2"
    else:
        seen.coverage = []
    return seen


def _look_at_rasters(tiles: list[str], source: Source) -> Seen:
    seen, references, heights = Seen(), {}, 0
    for tile in tiles:
        with open_heights(tile, source, glance=True) as raster:
            heights += raster.survey.heights
            if not heights and tile == tiles[-1]:
                raster.require_heights()
            found, references[raster.path] = describe_raster(raster), raster.reference
        seen = Seen(
            seen.columns or found.columns,
            seen.coverage + found.coverage,
            seen.warnings + found.warnings,
        )
    require_one_datum(references)
    units = tile_unit_warnings([Tile(*pair, None) for pair in references.items()], source)
    seen.warnings = list(dict.fromkeys(seen.warnings + units))
    return seen


def look_at_truth(source: Source) -> Seen:
    tiles = require_tiles(source)
    seen = (_look_at_clouds if is_cloud(tiles[0]) else _look_at_rasters)(tiles, source)
    seen.warnings += warnings_by_name(source.path, tiles)
    return seen
