"""A DSM with no georeferencing, read as training's loose pairs were."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
from affine import Affine
from pyproj import CRS
from rasterio.io import DatasetReader
from rasterio.windows import Window

from delemera.core.errors import InputError
from delemera.core.spelling import spelt
from delemera.dataset.fitted import FittedVariant
from delemera.geodata.pairs.loose import read_inputs, read_mask
from delemera.geodata.pairs.metres import Unit
from delemera.geodata.pairs.pixels import is_array, read_pixels
from delemera.geodata.pairs.records import ASSUMED_PIXEL_METRES
from delemera.geodata.raster.geotiff import open_raster, write_raster
from delemera.geodata.raster.grid import Grid
from delemera.geodata.raster.rasters import opened
from delemera.inputs.scene_table import Scene
from delemera.inputs.sources import Source
from delemera.prediction.surface import Surface

# The code that predicts needs a grid in metres. This one lies in the ocean, by no other DSM.
_NOWHERE, _EASTING = CRS.from_epsg(32631), 500_000


def is_unplaced(dsm: Source) -> bool:
    if is_array(dsm.path):
        return True
    with opened(path := Path(dsm.path), "dsm", may_hold_variables=True) as dataset:
        lacks_transform = dataset.count > 0 and dataset.transform.is_identity
    return lacks_transform and not (dsm.crs and path.with_suffix(".txt").is_file())


def _pixel_size(scene: Scene, fitted: FittedVariant) -> float:
    """A model that was trained with no pixel size needs none."""
    if scene.pixel_size is None and set(fitted.pixel_size_range) != {ASSUMED_PIXEL_METRES}:
        remedy = (
            f"Give its pixels' size in metres as {spelt('dsm_pixel_size')}, or georeference it. "
            f"A DFC2019 sidecar needs {spelt('dsm_crs')}."
        )
        raise InputError(scene.dsm.path, "has no geotransform", remedy)
    return scene.pixel_size or ASSUMED_PIXEL_METRES


@contextmanager
def open_unplaced(scene: Scene, fitted: FittedVariant, scratch: Path) -> Iterator[Surface]:
    size, dsm = _pixel_size(scene, fitted), read_pixels(scene.dsm)
    inputs, (rows, columns) = read_inputs(scene, dsm, Unit()), dsm.shape
    grid = Grid(_NOWHERE, Affine(size, 0, _EASTING, 0, -size, 0), columns, rows)
    warnings = [f"{scene.dsm.path}: {warning}" for warning in inputs.warnings]
    with ExitStack() as stack:
        rasters: list[DatasetReader] = []
        for layers in (inputs.layers, {"water": read_mask("water", scene.water, dsm)}):
            block = Window(0, 0, columns, rows), np.stack(list(layers.values()))
            write_raster(path := scratch / f"{len(rasters)}.tif", grid, [block], list(layers))
            rasters.append(stack.enter_context(open_raster(path)))
        yield Surface(scene.dsm.path, grid, (size, size), warnings, rasters[0], rasters[1])
