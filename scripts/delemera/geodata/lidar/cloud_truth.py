"""A site's point clouds, streamed into one LiDAR DSM and a water mask."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from rasterio.windows import Window

from delemera.config.geodata import GridSettings
from delemera.core.files import scratch_folder
from delemera.geodata.bare_earth import warnings_by_class
from delemera.geodata.lidar.cell_size import choose_cells
from delemera.geodata.lidar.classes import NOISE_CLASSES, Tops, dropped_warnings, kept_warnings
from delemera.geodata.lidar.gridding import Gridder
from delemera.geodata.lidar.parallel import map_in_threads
from delemera.geodata.lidar.reading import as_tile, choose_frame, open_clouds, spill_clouds
from delemera.geodata.lidar.spill import open_spill
from delemera.geodata.raster.geotiff import write_placeholder, write_raster
from delemera.geodata.raster.grid import require_size_within_limits
from delemera.geodata.records import TruthRecord
from delemera.geodata.tile_units import require_even_seams, tile_unit_warnings
from delemera.inputs.sources import Source


@dataclass
class Totals:
    filled: int = 0
    isolated: int = 0
    has_water: bool = False
    tops: Tops = field(default_factory=Tops)


def _write_surface(gridder: Gridder, truth: Path, water: Path, scratch: Path) -> Totals:
    grid, totals = gridder.grid, Totals()
    with (scratch / "water").open("w+b") as water_file:

        def heights() -> Iterator[tuple[Window, np.ndarray]]:
            made = map_in_threads(gridder.block, grid.blocks())
            for window, block in zip(grid.blocks(), made, strict=True):
                totals.filled += int(np.count_nonzero(np.isfinite(block.heights)))
                totals.isolated += block.isolated
                totals.has_water |= bool(block.water.any())
                totals.tops.add(block.tops)
                np.save(water_file, np.packbits(block.water))
                yield window, block.heights

        def masks() -> Iterator[tuple[Window, np.ndarray]]:
            water_file.seek(0)
            for window in grid.blocks():
                yield window, np.unpackbits(np.load(water_file), count=window.width * window.height)

        write_raster(truth, grid, heights(), ["height_m"])
        if totals.has_water:
            write_raster(water, grid, masks(), ["water"], "uint8")
        else:
            write_placeholder(water)
    return totals


def _far_point_warnings(path: str, stray: int, isolated: int) -> list[str]:
    counts = [f"{n:,} {kind}" for kind, n in (("stray", stray), ("isolated", isolated)) if n]
    if not counts:
        return []
    return [f"{path}: dropped {' and '.join(counts)} points that lie far from all others."]


def grid_clouds(
    tiles: list[str], source: Source, settings: GridSettings, truth: Path, water: Path
) -> TruthRecord:
    clouds = open_clouds(tiles, source)
    frame, is_automatic = choose_frame(clouds, source), settings.drop_classes is None
    drop_classes = NOISE_CLASSES if settings.drop_classes is None else settings.drop_classes
    with scratch_folder(truth) as scratch:
        read = spill_clouds(clouds, source, frame, drop_classes, scratch)
        with open_spill(np.concatenate(read.runs), scratch) as spill:
            read.dropped["stray"] += spill.drop_strays()
            cells = choose_cells(spill, settings.cell_size)
            gridder = Gridder(spill, frame, cells, settings)
            grid = gridder.grid
            remedy = "Raise `grid.cell_size`, or make distant tiles separate sites."
            require_size_within_limits(source.path, grid.width, grid.height, remedy)
            totals = _write_surface(gridder, truth, water, scratch)
            # What a producer's own class holds shows only in the surface that it makes.
            if artefacts := totals.tops.artefacts if is_automatic else []:
                gridder = Gridder(spill, frame, cells, settings, artefacts)
                totals = _write_surface(gridder, truth, water, scratch)
    placed = [as_tile(cloud) for cloud in clouds]
    require_even_seams(placed, truth)

    left_out = int(read.by_class[artefacts].sum())
    read.dropped.update(noise=left_out, isolated=totals.isolated)
    kept = spill.count - left_out - totals.isolated
    doubtful = totals.tops.common(totals.filled) if is_automatic else totals.tops.artefacts
    return TruthRecord(
        **clouds[0].reference.record(),
        tiles=len(clouds),
        points=kept,
        dropped_points=dict(+read.dropped),
        cell_size=max(axis.size for axis in cells),
        points_per_m2=kept / max(totals.filled, 1) / (cells[0].size * cells[1].size),
        valid_share=totals.filled / (grid.width * grid.height),
        warnings=[
            *_far_point_warnings(source.path, read.dropped["stray"], totals.isolated),
            *dropped_warnings(source.path, artefacts, read.by_class),
            *kept_warnings(source.path, doubtful, totals.tops, totals.filled),
            *warnings_by_class(source.path, read.by_class),
            *tile_unit_warnings(placed, source),
        ],
    )
