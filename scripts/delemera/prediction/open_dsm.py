"""A DSM that has no LiDAR, with its orthos, water and context, read as training's chips were."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from affine import Affine
from pyproj import CRS
from rasterio.windows import Window

from delemera.core.errors import InputError
from delemera.core.spelling import spelt
from delemera.core.text import name_some
from delemera.dataset.bands import HEIGHTS, ORTHOS, column_of
from delemera.dataset.fitted import FittedVariant
from delemera.dataset.scene_reader import SceneReader
from delemera.geodata.crs.ground import pixel_metres
from delemera.geodata.masks import open_water
from delemera.geodata.pairs.loose import read_inputs, read_mask
from delemera.geodata.pairs.pixels import is_array, read_pixels, reference_of
from delemera.geodata.pairs.records import ASSUMED_PIXEL_METRES
from delemera.geodata.raster.geotiff import open_raster, write_raster
from delemera.geodata.raster.grid import Grid
from delemera.geodata.raster.heights import open_height_band, open_heights
from delemera.geodata.raster.layers import write_surface
from delemera.geodata.raster.rasters import opened
from delemera.geodata.raster.warp import on_grid
from delemera.inputs.scene_table import Scene
from delemera.inputs.sources import Source
from delemera.prediction.filled_holes import FilledHoles

_SURFACE = "surface.tif"
_WATER = "water.tif"


@dataclass(frozen=True)
class OpenDsm:
    """A DSM that is ready to be rated. It `is_derived` if `fuse` or `correct` made it."""

    path: str
    grid: Grid
    pixel_size: tuple[float, float]
    warnings: list[str]
    reader: SceneReader
    filled_holes: FilledHoles | None = None
    is_derived: bool = False

    def read(self, window: Window) -> np.ndarray:
        return self.reader.heights(window)


def as_read_by(fitted: FittedVariant, scene: Scene) -> Scene:
    """Keep only the files of a row that a model reads, and require all that it needs."""
    columns = dict.fromkeys(map(column_of, fitted.bands))
    names = [name for name in columns if name not in (HEIGHTS, *ORTHOS)]
    lacking = {
        "an ortho": [side for side in fitted.needed_orthos if side not in scene.orthos],
        "a band": [f"band_{name}" for name in names if name not in scene.bands],
    }
    missing = [spelt(column) for kind in lacking.values() for column in kind]
    if missing:
        kinds = name_some([kind for kind, absent in lacking.items() if absent])
        remedy = f"Give {name_some(missing, len(missing))}, or use a model that needs less."
        raise InputError(scene.dsm.path, f"lacks {kinds} that the model was trained with", remedy)
    orthos = {side: scene.orthos[side] for side in fitted.orthos if side in scene.orthos}
    bands = {name: scene.bands[name] for name in names}
    water = scene.water if fitted.mask_water else None
    return replace(scene, orthos=orthos, bands=bands, water=water)


def _require_channels(fitted: FittedVariant, reader: SceneReader, bands: dict[str, str]) -> None:
    for name, file in bands.items():
        wanted = [channel for channel in fitted.bands if column_of(channel) == name]
        channels = [channel for channel in reader.bands if column_of(channel) == name]
        if not set(wanted) <= set(channels):
            cause = f"gives {name_some(channels)}, and the model reads {name_some(wanted)}"
            remedy = f"Give {spelt(f'band_{name}')} a raster with as many bands as training's."
            raise InputError(file, cause, remedy)


# The code that predicts needs a grid in metres. This one lies in the ocean, by no other DSM.
_NOWHERE = CRS.from_epsg(32631)
_EASTING = 500_000


def is_unplaced(dsm: Source) -> bool:
    if is_array(dsm.path):
        return True
    with opened(path := Path(dsm.path), "dsm", may_hold_variables=True) as dataset:
        lacks_transform = dataset.transform.is_identity
        if not dataset.count:
            with open_height_band(path, dsm) as band:
                lacks_transform = band.dataset.transform.is_identity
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


def _write_unplaced(scene: Scene, fitted: FittedVariant, folder: Path) -> tuple[Grid, list[str]]:
    size = _pixel_size(scene, fitted)
    dsm = read_pixels(scene.dsm)
    inputs = read_inputs(scene, dsm, reference_of(dsm, scene.dsm))
    rows, columns = dsm.shape
    grid = Grid(_NOWHERE, Affine(size, 0, _EASTING, 0, -size, 0), columns, rows)
    layers = np.stack(list(inputs.layers.values()))
    write_raster(folder / _SURFACE, grid, [(grid.whole, layers)], list(inputs.layers))
    water = read_mask("water", scene.water, dsm)
    write_raster(folder / _WATER, grid, [(grid.whole, water)], ["water"], "uint8")
    return grid, [f"{scene.dsm.path}: {warning}" for warning in inputs.warnings]


def _write_placed(scene: Scene, folder: Path) -> tuple[Grid, list[str]]:
    with open_heights(scene.dsm.path, scene.dsm) as dsm:
        dsm.require_surface()
        grid = dsm.grid
        written = write_surface(dsm, scene.orthos, grid, folder / _SURFACE, scene.bands)
    if scene.water:
        with (
            open_water(scene.water, grid) as given,
            on_grid(given, grid, folder / "given.tif") as read,
        ):
            blocks = ((window, read(window) > 0) for window in grid.blocks())
            write_raster(folder / _WATER, grid, blocks, ["water"], "uint8")
    return grid, dsm.warnings + written.warnings


@contextmanager
def open_inputs(folder: Path, pixel_size: float, fitted: FittedVariant) -> Iterator[SceneReader]:
    """Open what `open_dsm` left in a folder."""
    with ExitStack() as stack:
        layers = stack.enter_context(open_raster(folder / _SURFACE))
        water = None
        if (folder / _WATER).exists():
            water = stack.enter_context(open_raster(folder / _WATER))
        reader = SceneReader.of_rasters(layers, pixel_size, water)
        # A `surface` model reads an ortho that is not there as void.
        absent = [side for side in fitted.orthos if side not in fitted.needed_orthos]
        yield replace(reader.with_bands([*reader.bands, *absent]), reads_stack=fitted.reads_stack)


@contextmanager
def open_dsm(scene: Scene, fitted: FittedVariant, folder: Path) -> Iterator[OpenDsm]:
    """Write what a model reads of a row into a folder, on the DSM's own grid, and open it.

    The CRS that the model was trained in does not matter here. Training's grid kept each DSM's
    pixel size on the ground, and its crops were flipped and turned.
    """
    scene = as_read_by(fitted, scene)
    if is_unplaced(scene.dsm):
        grid, warnings = _write_unplaced(scene, fitted, folder)
    else:
        grid, warnings = _write_placed(scene, folder)
    pixel_size = pixel_metres(grid)
    with open_inputs(folder, float(np.mean(pixel_size)), fitted) as reader:
        _require_channels(fitted, reader, scene.bands)
        if "local" in fitted.context:
            reader = reader.with_surroundings()
        yield OpenDsm(scene.dsm.path, grid, pixel_size, warnings, reader)
