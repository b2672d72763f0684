"""A DSM with no georeferencing, read as training's loose pairs were."""

from pathlib import Path

from affine import Affine
from pyproj import CRS

from delemera.core.errors import InputError
from delemera.core.spelling import spelt
from delemera.dataset.fitted import FittedVariant
from delemera.dataset.scene_reader import SceneReader
from delemera.geodata.pairs.loose import read_inputs, read_mask
from delemera.geodata.pairs.metres import reference_of
from delemera.geodata.pairs.pixels import is_array, read_pixels
from delemera.geodata.pairs.records import ASSUMED_PIXEL_METRES
from delemera.geodata.raster.grid import Grid
from delemera.geodata.raster.rasters import opened
from delemera.inputs.scene_table import Scene
from delemera.inputs.sources import Source
from delemera.prediction.surface import OpenDsm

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


def read_unplaced(scene: Scene, fitted: FittedVariant) -> OpenDsm:
    size, dsm = _pixel_size(scene, fitted), read_pixels(scene.dsm)
    inputs, (rows, columns) = read_inputs(scene, dsm, reference_of(dsm, scene.dsm)), dsm.shape
    grid = Grid(_NOWHERE, Affine(size, 0, _EASTING, 0, -size, 0), columns, rows)
    warnings = [f"{scene.dsm.path}: {warning}" for warning in inputs.warnings]
    reader = SceneReader.of_arrays(inputs.layers, size, read_mask("water", scene.water, dsm))
    return OpenDsm(scene.dsm.path, grid, (size, size), warnings, reader)
