"""Raster truth: the same pixels, in metres and with NaN for voids. Tiles become one mosaic."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from rasterio.windows import Window, intersect

from delemera.core.errors import InputError
from delemera.core.files import scratch_folder
from delemera.geodata.crs.datums import require_one_datum
from delemera.geodata.crs.ground import convert, near_in_longitude, pixel_metres
from delemera.geodata.lidar.classes import WATER_CLASS
from delemera.geodata.raster.geotiff import open_raster, write_placeholder, write_raster
from delemera.geodata.raster.grid import Grid, apply, require_size_within_limits
from delemera.geodata.raster.heights import open_heights
from delemera.geodata.raster.layers import Placed
from delemera.geodata.raster.rasters import open_image
from delemera.geodata.raster.warp import save_layer, warp
from delemera.geodata.records import TruthRecord
from delemera.geodata.tile_units import Tile, require_even_seams, tile_unit_warnings
from delemera.inputs.sources import Source, class_raster


def window_around(grid: Grid, other: Grid) -> Window:
    """The pixels of `grid`, inside it or not, that `other` touches."""
    columns, rows = apply(~grid.transform, *convert(other.crs, grid.crs, *other.outline()))
    left, top = math.floor(columns.min() + 1e-4), math.floor(rows.min() + 1e-4)
    right, bottom = math.ceil(columns.max() - 1e-4), math.ceil(rows.max() - 1e-4)
    return Window(left, top, right - left, bottom - top)


def _mosaic_grid(grids: list[Grid]) -> Grid:
    finest = min(grids, key=lambda grid: round(math.prod(pixel_metres(grid)), 4))
    windows = [window_around(finest, grid) for grid in grids]
    left, top = min(w.col_off for w in windows), min(w.row_off for w in windows)
    right = max(w.col_off + w.width for w in windows)
    bottom = max(w.row_off + w.height for w in windows)
    return finest.part(Window(left, top, right - left, bottom - top))


def _is_another_layer(added: np.ndarray, values: np.ndarray) -> bool:
    """A shared edge is no conflict. A terrain model or a hillshade of the same ground is."""
    gaps = (added - values)[np.isfinite(added + values)]
    if gaps.size <= max(1000, 0.5 * np.isfinite(added).sum()):
        return False
    fewer, more = sorted([np.count_nonzero(gaps > 1), np.count_nonzero(gaps < -1)])
    # Two surveys differ both ways. On open land, terrain differs in few places, but one way.
    return bool(fewer + more > 0.1 * gaps.size or more > max(20 * fewer, 0.002 * gaps.size, 20))


def _mosaic(
    grid: Grid, copies: dict[Path, Grid], names: dict[Path, str] | None = None
) -> Iterator[tuple[Window, np.ndarray]]:
    """Where tiles overlap, the first with a value wins. With `names`, they must agree there."""
    places = {copy: window_around(grid, tile) for copy, tile in copies.items()}
    for window in grid.blocks():
        values = np.full((window.height, window.width), np.nan, np.float32)
        earlier: list[Path] = []
        for copy in (copy for copy, place in places.items() if intersect(window, place)):
            with open_raster(copy) as tile:
                added = warp(tile, grid.part(window))
            if names and _is_another_layer(added, values):
                others = ", ".join(Path(names[other]).name for other in earlier)
                cause = f"covers the same ground as {others}, with other heights"
                raise InputError(
                    names[copy], cause, "Give `truth` a glob that takes the DSM alone."
                )
            values = np.where(np.isnan(values), added, values)
            earlier.append(copy)
        yield window, values


def copy_rasters(tiles: list[str], source: Source, truth: Path, water: Path) -> TruthRecord:
    heights: dict[Path, Grid] = {}
    classes: dict[Path, Grid] = {}
    seen: list[Tile] = []
    warnings: list[str] = []
    valid, untagged = 0, 0
    with scratch_folder(truth) as scratch:
        for index, tile in enumerate(tiles):
            with open_heights(tile, source) as raster:
                valid += raster.survey.heights
                if not valid and tile == tiles[-1]:
                    raster.require_heights()
                copy = truth if len(tiles) == 1 else scratch / f"{index}.tif"
                grid = near_in_longitude(raster.grid, seen[0].footprint if seen else None)
                save_layer(Placed(raster, grid), copy, "height_m")
                heights[copy] = grid
                seen.append(Tile(raster.path, raster.reference, grid))
                untagged += raster.record().untagged_voids
                warnings += raster.warnings
            if (cover := class_raster(Path(tile))) and cover.is_file():
                with open_image(cover, "truth", grid) as image:
                    save_layer(image, scratch / f"{index}_classes.tif")
                    classes[scratch / f"{index}_classes.tif"] = image.grid
        require_one_datum({tile.path: tile.reference for tile in seen})
        if len(tiles) > 1:
            grid = _mosaic_grid(list(heights.values()))
            remedy = "Make distant tiles separate sites."
            require_size_within_limits(source.path, grid.width, grid.height, remedy)
            write_raster(
                truth,
                grid,
                _mosaic(grid, heights, dict(zip(heights, tiles, strict=True))),
                ["height_m"],
            )
            require_even_seams(seen, truth)
        if classes:
            masks = ((window, cover == WATER_CLASS) for window, cover in _mosaic(grid, classes))
            write_raster(water, grid, masks, ["water"], "uint8")
        else:
            write_placeholder(water)
    return TruthRecord(
        **seen[0].reference.record(),
        tiles=len(tiles),
        cell_size=max(pixel_metres(grid)),
        valid_share=min(1.0, valid / (grid.width * grid.height)),
        untagged_voids=untagged,
        warnings=list(dict.fromkeys(warnings + tile_unit_warnings(seen, source))),
    )
