"""The pairs stage: one job reads every ready-made pair, since there may be many thousands."""

import logging
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import rasterio
from pyproj import CRS
from rasterio.io import DatasetReader
from rasterio.windows import Window

from delemera.config.settings import Settings
from delemera.core.errors import InputError
from delemera.core.files import atomic, scratch_folder
from delemera.core.layout import Layout
from delemera.core.records import save
from delemera.core.text import listed
from delemera.core.warnings import warn
from delemera.geodata.crs.ground import near_in_longitude, pixel_metres
from delemera.geodata.crs.scene_grid import forced_crs, require_overlap, scene_grid
from delemera.geodata.masks import open_water, write_water
from delemera.geodata.pairs.loose import (
    Summary,
    Unit,
    errors_in_metres,
    read_loose_pair,
    read_window,
)
from delemera.geodata.pairs.records import PairRecord, PairRecords, pair_warnings
from delemera.geodata.raster.geotiff import open_raster
from delemera.geodata.raster.grid import Reader
from delemera.geodata.raster.heights import HeightRaster, open_heights
from delemera.geodata.raster.layers import write_surface
from delemera.geodata.raster.rasters import Image, opened
from delemera.geodata.raster.warp import ComputedLayer, Layer, on_grid, save_layer
from delemera.inputs.scene_table import Pair, SceneTable
from delemera.inputs.sources import Source

logger = logging.getLogger(__name__)


class ErrorMap:
    """An error map whose header is completed from its DSM's. `warnings` grow as it is read."""

    def __init__(self, source: Source, dataset: DatasetReader, dsm: HeightRaster) -> None:
        self._source = source
        self._dataset = dataset
        self._dsm_unit = Unit(dsm.reference.z_unit, dsm.reference.z_scale)
        self.grid = Image(Path(source.path), dataset, dsm.grid, dsm.tagged_crs).grid
        self.warnings: dict[str, None] = {}
        require_overlap(source.path, source.role, self.grid, dsm.grid)

    def read(self, window: Window) -> np.ndarray:
        """Read a window of errors in metres, with NaN for voids."""
        band = read_window(self._dataset, window).only_band(self._source)
        errors, warnings = errors_in_metres(band, self._source, self._dsm_unit)
        self.warnings |= dict.fromkeys(warnings)
        return errors


@contextmanager
def open_error_map(source: Source, dsm: HeightRaster) -> Iterator[ErrorMap]:
    """Open the error map of a georeferenced DSM."""
    with opened(Path(source.path), source.role) as dataset:
        yield ErrorMap(source, dataset, dsm)


def _write_on_ground(layout: Layout, pair: Pair, forced: CRS | None) -> PairRecord:
    """Write a georeferenced pair's inputs, errors and water as a scene's are."""
    scene = pair.scene
    summary = Summary()
    with ExitStack() as stack:
        scratch = stack.enter_context(scratch_folder(layout.errors(scene.id)))
        dsm = stack.enter_context(open_heights(scene.dsm.path, scene.dsm))
        dsm.require_heights()
        grid = scene_grid(scene.dsm.path, dsm.grid, forced)

        def on_the_grid(layer: Layer, name: str) -> Reader:
            placed = ComputedLayer(near_in_longitude(layer.grid, grid), layer.read)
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

        def labels(window: Window) -> np.ndarray:
            layers = dict(zip(surface.descriptions, surface.read(window=window), strict=True))
            error = np.where(np.isfinite(layers["dsm"]), errors(window), np.float32(np.nan))
            if "exclude" in masks:
                error[masks["exclude"](window) > 0] = np.nan
            summary.add(layers, error)
            return error

        save_layer(ComputedLayer(grid, labels), layout.errors(scene.id), "error_m")
        write_water(layout.aligned_water(scene.id), grid, masks.get("water"))
    record = PairRecord(
        id=scene.id,
        site=scene.site,
        dsm=scene.dsm.path,
        on_ground=True,
        shape=grid.shape,
        pixel_size=round(float(np.mean(pixel_metres(grid))), 6),
        warnings=(*dsm.warnings, *written.warnings, *error_map.warnings),
    )
    return summary.added_to(record, pair.error_map.path)


def reading_many_files() -> rasterio.Env:
    """Keep GDAL from listing a folder of thousands of files again for each one that it opens."""
    return rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="TRUE")


def _gather(
    pairs: Iterable[Pair], layout: Layout, side: int, archive: zipfile.ZipFile, settings: Settings
) -> Iterator[PairRecord]:
    forced = forced_crs(settings.reproject.crs)
    for pair in pairs:
        scene = pair.scene
        try:
            loose = read_loose_pair(pair, side)
            if loose:
                with archive.open(f"{scene.id}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, loose.stack)
            yield loose.record if loose else _write_on_ground(layout, pair, forced)
        except InputError as error:
            logger.info("%s: skipped. %s", scene.id, error)
            yield PairRecord(id=scene.id, site=scene.site, dsm=scene.dsm.path, reason=str(error))


def gather_pairs(layout: Layout, table: SceneTable, settings: Settings) -> list[PairRecord]:
    """Copy every pair into results/pairs, and record each. A faulty one is skipped."""
    pairs = [table.pairs[name] for name in sorted(table.pairs)]
    side = table.largest_loose_side(settings.chips.size)
    with atomic(layout.pairs().root) as folder, reading_many_files():
        folder.mkdir()
        with zipfile.ZipFile(folder / layout.loose_pairs().name, "w") as archive:
            found = {r.id: r for r in _gather(pairs, Layout(folder), side, archive, settings)}
            if any(record.on_ground for record in found.values()):
                small = [pair for pair in pairs if found[pair.scene.id].corners]
                found |= {r.id: r for r in _gather(small, Layout(folder), 0, archive, settings)}
        records = list(found.values())
        save(folder / layout.pair_records().name, PairRecords(records))
    reasons = [f"{pair.id}: {pair.reason}" for pair in records if not pair.is_usable]
    if reasons:
        heading = f"skipped {len(reasons)} of {len(records)} pairs:"
        warn("\n  - ".join([heading, *listed(reasons, 5)]))
    warn(*pair_warnings(records, variants=[]))
    return records
