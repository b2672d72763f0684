"""The grid stage: one LiDAR DSM for a site, from clouds or rasters."""

from pathlib import Path

from delemera.config.geodata import GridSettings
from delemera.core.errors import InputError
from delemera.core.files import Record
from delemera.core.layout import Layout
from delemera.geodata.lidar.cloud_truth import grid_clouds
from delemera.geodata.raster.raster_truth import copy_rasters
from delemera.geodata.stage import run_stage
from delemera.inputs.sources import CLOUD_SUFFIXES, TEXT_SUFFIXES, Source, find_tiles


def require_tiles(source: Source) -> list[str]:
    if tiles := find_tiles(source.path):
        return tiles
    remedy = "Correct `truth` in the scene table; a relative path starts at the table."
    raise InputError(source.path, "no such file, and no cloud or raster matches it", remedy)


def is_cloud(tile: str) -> bool:
    return Path(tile).suffix.lower() in CLOUD_SUFFIXES + TEXT_SUFFIXES


def grid_site(
    layout: Layout, site: str, source: Source, settings: GridSettings, strict: bool
) -> Record:
    truth, water = layout.truth(site), layout.water(site)

    def work() -> Record:
        tiles = require_tiles(source)
        if is_cloud(tiles[0]):
            return grid_clouds(tiles, source, settings, truth, water)
        return copy_rasters(tiles, source, truth, water)

    return run_stage(work, [truth, water], {"site": site}, strict)
