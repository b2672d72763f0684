"""The grid stage: one LiDAR DSM for a site, from clouds or rasters."""

from dataclasses import replace
from pathlib import Path

from delemera.config.geodata import GridSettings
from delemera.core.layout import Layout
from delemera.geodata.bare_earth import warnings_by_name
from delemera.geodata.lidar.cloud_truth import grid_clouds
from delemera.geodata.raster.raster_truth import copy_rasters
from delemera.geodata.records import TruthRecord
from delemera.geodata.stage import run_stage
from delemera.inputs.sources import CLOUD_SUFFIXES, TEXT_SUFFIXES, Source, require_tiles


def is_cloud(tile: str) -> bool:
    return Path(tile).suffix.lower() in CLOUD_SUFFIXES + TEXT_SUFFIXES


def grid_site(
    layout: Layout, site: str, source: Source, settings: GridSettings, strict: bool
) -> TruthRecord:
    truth, water = layout.truth(site), layout.water(site)

    def work() -> TruthRecord:
        tiles = require_tiles(source)
        if is_cloud(tiles[0]):
            record = grid_clouds(tiles, source, settings, truth, water)
        else:
            record = copy_rasters(tiles, source, truth, water)
        warnings = record.warnings + warnings_by_name(source.path, tiles)
        return replace(record, site=site, warnings=warnings)

    return run_stage(work, [truth, water], TruthRecord(site=site), strict)
