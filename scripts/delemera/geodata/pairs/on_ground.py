"""A georeferenced pair, written as the rasters that a scene with LiDAR has."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
from pyproj import CRS
from rasterio.io import DatasetReader
from rasterio.windows import Window

from delemera.core.files import scratch_folder
from delemera.core.layout import Layout
from delemera.geodata.crs.ground import near_in_longitude, pixel_metres
from delemera.geodata.crs.scene_grid import require_overlap, scene_grid
from delemera.geodata.pairs.metres import Unit, errors_in_metres
from delemera.geodata.pairs.pixels import read_window
from delemera.geodata.pairs.records import PairRecord
from delemera.geodata.pairs.summary import Summary
from delemera.geodata.raster.geotiff import open_raster, write_placeholder, write_raster
from delemera.geodata.raster.grid import Grid
from delemera.geodata.raster.heights import HeightRaster, open_heights
from delemera.geodata.raster.layers import Placed, write_surface
from delemera.geodata.raster.rasters import Image, opened
from delemera.geodata.raster.warp import Layer, Reader, on_grid
from delemera.geodata.raster.water import open_water
from delemera.inputs.scene_table import Pair
from delemera.inputs.sources import Source


class ErrorMap:
    """What its header lacks is taken from its DSM. `warnings` grow as it is read."""

    def __init__(self, source: Source, dataset: DatasetReader, dsm: HeightRaster) -> None:
        self._source, self._dataset = source, dataset
        self._dsm_unit = Unit(dsm.reference.z_unit, dsm.reference.z_scale)
        self.grid = Image(Path(source.path), dataset, dsm.grid, dsm.tagged_crs).grid
        self.warnings: dict[str, None] = {}
        require_overlap(source.path, source.role, self.grid, dsm.grid)

    def read(self, window: Window) -> np.ndarray:
        band = read_window(self._dataset, window).only_band(self._source)
        errors = errors_in_metres(band, self._source, self._dsm_unit)
        self.warnings |= dict.fromkeys(errors.warnings)
        return errors.values


@contextmanager
def open_error_map(source: Source, dsm: HeightRaster) -> Iterator[ErrorMap]:
    with opened(Path(source.path), source.role) as dataset:
        yield ErrorMap(source, dataset, dsm)


def _error_blocks(
    surface: DatasetReader, errors: Reader, excluded: Reader | None, summary: Summary
) -> Iterator[tuple[Window, np.ndarray]]:
    for window in Grid.of(surface).blocks():
        layers = dict(zip(surface.descriptions, surface.read(window=window), strict=True))
        error = np.where(np.isfinite(layers["dsm"]), errors(window), np.float32(np.nan))
        if excluded:
            error[excluded(window) > 0] = np.nan
        summary.add(layers, error)
        yield window, error


def write_pair_on_ground(layout: Layout, pair: Pair, forced: CRS | None) -> PairRecord:
    scene, summary = pair.scene, Summary()
    with ExitStack() as stack:
        scratch = stack.enter_context(scratch_folder(layout.errors(scene.id)))
        dsm = stack.enter_context(open_heights(scene.dsm.path, scene.dsm))
        dsm.require_heights()
        grid = scene_grid(scene.dsm.path, dsm.grid, forced)

        def on_the_grid(layer: Layer, name: str) -> Reader:
            placed = Placed(layer, near_in_longitude(layer.grid, grid))
            return stack.enter_context(on_grid(placed, grid, scratch / f"{name}.tif"))

        masks = {
            column: on_the_grid(stack.enter_context(open_water(path, dsm.grid, column)), column)
            for column, path in (("water", scene.water), ("exclude", scene.exclude))
            if path
        }
        error_map = stack.enter_context(open_error_map(pair.error_map, dsm))
        written = write_surface(dsm, scene.orthos, grid, layout.surface(scene.id), scene.bands)
        surface = stack.enter_context(open_raster(layout.surface(scene.id)))
        errors = on_the_grid(error_map, "errors")
        blocks = _error_blocks(surface, errors, masks.get("exclude"), summary)
        write_raster(layout.errors(scene.id), grid, blocks, ["error_m"])
        if water := masks.get("water"):
            wet = ((window, water(window) > 0) for window in grid.blocks())
            write_raster(layout.aligned_water(scene.id), grid, wet, ["water"], "uint8")
        else:
            write_placeholder(layout.aligned_water(scene.id))
    record = PairRecord(
        id=scene.id,
        site=scene.site,
        dsm=scene.dsm.path,
        on_ground=True,
        shape=(grid.height, grid.width),
        pixel_size=round(float(np.mean(pixel_metres(grid))), 6),
        warnings=(*dsm.warnings, *written.warnings, *error_map.warnings),
    )
    return summary.added_to(record, pair.error_map.path)
