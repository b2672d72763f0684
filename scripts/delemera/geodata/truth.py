"""The grid stage: one LiDAR DSM and a water mask for a site, from point clouds or rasters."""

import math
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from rasterio.windows import Window, intersect, union

from delemera.config.geodata import GridSettings
from delemera.core.errors import InputError
from delemera.core.files import scratch_folder
from delemera.core.layout import Layout
from delemera.geodata.control import COARSE_METRES, cannot_train, sparse_points
from delemera.geodata.crs.datums import require_one_datum
from delemera.geodata.crs.ground import near_in_longitude, pixel_metres, window_around
from delemera.geodata.lidar.cell_size import choose_cells
from delemera.geodata.lidar.gridding import Gridder
from delemera.geodata.lidar.parallel import map_in_threads
from delemera.geodata.lidar.points import (
    NOISE_CLASSES,
    WATER_CLASS,
    Tops,
    dropped_warnings,
    kept_warnings,
)
from delemera.geodata.lidar.reading import as_tile, choose_frame, open_clouds, spill_clouds
from delemera.geodata.lidar.spill import open_spill
from delemera.geodata.masks import write_water
from delemera.geodata.raster.geotiff import open_raster, write_raster
from delemera.geodata.raster.grid import Grid, Reader, require_size_within_limits
from delemera.geodata.raster.heights import open_heights
from delemera.geodata.raster.rasters import open_image
from delemera.geodata.raster.warp import ComputedLayer, save_layer, warp
from delemera.geodata.records import TruthRecord
from delemera.geodata.skips import run_stage
from delemera.geodata.tile_units import Tile, require_even_seams, tile_unit_warnings
from delemera.geodata.unreached import write_cover
from delemera.inputs.sources import Source, class_raster, is_cloud, require_tiles

# In English, French, German, Spanish and Italian. "DEM" is used for surfaces too.
_TERRAIN = re.compile(
    r"(?<![a-z])(dtm|mnt|dgm|mdt|terrain|bare[ _-]?earth|ground(?![ _-]?truth))(?![a-z])"
)
_SURFACE = re.compile(r"(?<![a-z])(dsm|mns|dom|mds|surface|(non|above)[ _-]?ground)(?![a-z])")
# Ground, model key points, water, road and ignored ground, as ASPRS numbers them.
_GROUND_CLASSES = [2, 8, 9, 11, 20]


def _warning(path: str, sign: str) -> str:
    return (
        f"{path}: looks like bare earth, because {sign}. Buildings and trees in the DSM would "
        "then count as its error. Give `truth` a surface model, or a cloud with all its returns."
    )


def warnings_by_name(truth: str, tiles: list[str]) -> list[str]:
    """Warn of a bare-earth truth, if every tile's name says so, or else their folder's does."""
    names = [Path(tile).stem.lower() for tile in tiles]
    if any(map(_SURFACE.search, names)):
        return []
    signs = [_TERRAIN.search(name) for name in names]
    if not all(signs) and truth not in tiles:
        folder = Path(os.path.commonpath([Path(tile).parent for tile in tiles]))
        signs = [_TERRAIN.search(folder.name.lower())]
    if all(signs) and signs[0]:
        return [_warning(truth, f"its name says `{signs[0][0]}`")]
    return []


def _warnings_by_class(truth: str, points_by_class: np.ndarray) -> list[str]:
    share = points_by_class[_GROUND_CLASSES].sum() / max(points_by_class.sum(), 1)
    if share < 0.999:
        return []
    return [_warning(truth, "all its points are classed as ground or water")]


@dataclass
class _Totals:
    filled: int = 0
    isolated: int = 0
    has_water: bool = False
    tops: Tops = field(default_factory=Tops)


def _write_surface(gridder: Gridder, truth: Path, water: Path, scratch: Path) -> _Totals:
    grid = gridder.grid
    totals = _Totals()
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

        def unpacked(window: Window) -> np.ndarray:
            return np.unpackbits(np.load(water_file), count=window.width * window.height)

        write_raster(truth, grid, heights(), ["height_m"])
        water_file.seek(0)
        write_water(water, grid, unpacked if totals.has_water else None)
    return totals


def _far_point_warnings(path: str, stray: int, isolated: int) -> list[str]:
    counts = [f"{n:,} {kind}" for kind, n in (("stray", stray), ("isolated", isolated)) if n]
    if not counts:
        return []
    return [f"{path}: dropped {' and '.join(counts)} points that lie far from all others."]


def _grid_clouds(
    tiles: list[str], source: Source, settings: GridSettings, truth: Path, water: Path
) -> TruthRecord:
    clouds = open_clouds(tiles, source)
    frame = choose_frame(clouds, source)
    is_automatic = settings.drop_classes is None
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
            artefacts = totals.tops.artefacts if is_automatic else []
            if artefacts:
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
        warnings=[
            *_far_point_warnings(source.path, read.dropped["stray"], totals.isolated),
            *dropped_warnings(source.path, artefacts, read.by_class),
            *kept_warnings(source.path, doubtful, totals.tops, totals.filled),
            *_warnings_by_class(source.path, read.by_class),
            *tile_unit_warnings(placed, source),
        ],
    )


def _mosaic_grid(grids: list[Grid]) -> Grid:
    finest = min(grids, key=lambda grid: round(math.prod(pixel_metres(grid)), 4))
    return finest.part(union([window_around(finest, grid) for grid in grids]))


def _is_another_layer(added: np.ndarray, values: np.ndarray) -> bool:
    """Tell whether a tile has other heights for the same ground, as a DTM or a hillshade has."""
    gaps = (added - values)[np.isfinite(added + values)]
    if gaps.size <= max(1000, 0.5 * np.isfinite(added).sum()):
        return False  # A shared edge is no conflict.
    fewer, more = sorted([np.count_nonzero(gaps > 1), np.count_nonzero(gaps < -1)])
    # Two surveys differ both ways. On open land, terrain differs in few places, but one way.
    return bool(fewer + more > 0.1 * gaps.size or more > max(20 * fewer, 0.002 * gaps.size, 20))


def _mosaic(grid: Grid, copies: dict[Path, Grid], names: dict[Path, str] | None = None) -> Reader:
    """Read tiles as one. The first with a value wins. With `names`, overlaps must agree."""
    places = {copy: window_around(grid, tile) for copy, tile in copies.items()}

    def read(window: Window) -> np.ndarray:
        values = np.full((window.height, window.width), np.nan, np.float32)
        near = [copy for copy, place in places.items() if intersect(window, place)]
        for number, copy in enumerate(near):
            with open_raster(copy) as tile:
                added = warp(tile, grid.part(window))
            if names and _is_another_layer(added, values):
                others = ", ".join(Path(names[other]).name for other in near[:number])
                cause = f"covers the same ground as {others}, with other heights"
                remedy = "Give `truth` a glob that takes the DSM alone."
                raise InputError(names[copy], cause, remedy)
            values = np.where(np.isnan(values), added, values)
        return values

    return read


def _copy_rasters(tiles: list[str], source: Source, truth: Path, water: Path) -> TruthRecord:
    heights: dict[Path, Grid] = {}
    classes: dict[Path, Grid] = {}
    seen: list[Tile] = []
    warnings: list[str] = []
    valid = 0
    untagged = 0
    with scratch_folder(truth) as scratch:
        for index, tile in enumerate(tiles):
            with open_heights(tile, source) as raster:
                valid += raster.survey.heights
                if not valid and tile == tiles[-1]:
                    raster.require_heights()
                copy = truth if len(tiles) == 1 else scratch / f"{index}.tif"
                grid = near_in_longitude(raster.grid, seen[0].footprint if seen else None)
                save_layer(ComputedLayer(grid, raster.read), copy, "height_m")
                heights[copy] = grid
                seen.append(Tile(raster.path, raster.reference, grid))
                untagged += raster.record().untagged_voids
                warnings += raster.warnings
            cover = class_raster(Path(tile))
            if cover and cover.is_file():
                with open_image(cover, "truth", grid) as image:
                    save_layer(image, scratch / f"{index}_classes.tif")
                    classes[scratch / f"{index}_classes.tif"] = image.grid
        require_one_datum({tile.path: tile.reference for tile in seen})
        if len(tiles) > 1:
            grid = _mosaic_grid(list(heights.values()))
            remedy = "Make distant tiles separate sites."
            require_size_within_limits(source.path, grid.width, grid.height, remedy)
            mosaic = _mosaic(grid, heights, names=dict(zip(heights, tiles, strict=True)))
            save_layer(ComputedLayer(grid, mosaic), truth, "height_m")
            require_even_seams(seen, truth)
        classified = _mosaic(grid, classes)
        write_water(water, grid, (lambda w: classified(w) == WATER_CLASS) if classes else None)
    return TruthRecord(
        **seen[0].reference.record(),
        tiles=len(tiles),
        cell_size=max(pixel_metres(grid)),
        untagged_voids=untagged,
        warnings=list(dict.fromkeys(warnings + tile_unit_warnings(seen, source))),
    )


def grid_site(
    layout: Layout, site: str, source: Source, settings: GridSettings, strict: bool
) -> TruthRecord:
    """Grid a site's clouds or join its rasters, and write its heights, its water and its cover."""
    truth = layout.truth(site)
    water = layout.water(site)

    def work() -> TruthRecord:
        tiles = require_tiles(source)
        # Whether wide cells are too coarse depends on each DSM, and is judged in its scene.
        has_wide_cells = (settings.cell_size or 0) >= COARSE_METRES and is_cloud(tiles[0])
        control = None if has_wide_cells else sparse_points(source)
        if control and not control.cell:
            raise cannot_train(source.path, control.description)
        if is_cloud(tiles[0]):
            record = _grid_clouds(tiles, source, settings, truth, water)
        else:
            record = _copy_rasters(tiles, source, truth, water)
        valid_share = write_cover(truth, water, layout.cover(site))
        warnings = record.warnings + warnings_by_name(source.path, tiles)
        return replace(record, site=site, valid_share=valid_share, warnings=warnings)

    return run_stage(work, [truth, water, layout.cover(site)], TruthRecord(site=site), strict)
