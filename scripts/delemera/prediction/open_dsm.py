"""A DSM that has no LiDAR, made ready for a model and read as training's chips were."""

from collections.abc import Iterator, Mapping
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
from delemera.dataset.bands import HEIGHTS, ORTHOS, Moments, column_of
from delemera.dataset.fitted import FittedVariant
from delemera.dataset.ground import Ground, Surroundings
from delemera.dataset.scene_reader import SceneReader
from delemera.geodata.crs.ground import pixel_metres
from delemera.geodata.masks import open_water
from delemera.geodata.pairs.loose import is_array, read_inputs, read_mask, read_pixels, reference_of
from delemera.geodata.pairs.records import ASSUMED_PIXEL_METRES
from delemera.geodata.raster.geotiff import open_raster, write_raster
from delemera.geodata.raster.grid import BLOCK, Grid, Reader
from delemera.geodata.raster.heights import open_height_band, open_heights
from delemera.geodata.raster.layers import write_surface
from delemera.geodata.raster.rasters import opened
from delemera.geodata.raster.warp import Layer, on_grid
from delemera.inputs.scene_table import Scene
from delemera.inputs.sources import Source
from delemera.model.folder import Model
from delemera.prediction.adaptation import FilledHoles, Lift, adapt
from delemera.prediction.input_warnings import dsm_warnings, model_warnings, stack_warnings
from delemera.stack.companions import Companions
from delemera.stack.members import Member

_SURFACE = "surface.tif"
_WATER = "water.tif"
_GROUND = "ground.npy"


@dataclass(frozen=True)
class OpenDsm:
    """A DSM's inputs on its own `grid`, and the warnings from reading them."""

    grid: Grid
    warnings: list[str]
    reader: SceneReader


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


def is_unplaced(dsm: Source) -> bool:
    """Tell whether a DSM has no georeferencing, in its own file or in a sidecar."""
    if is_array(dsm.path):
        return True
    with opened(path := Path(dsm.path), "dsm", may_hold_variables=True) as dataset:
        lacks_transform = dataset.transform.is_identity
        if not dataset.count:
            with open_height_band(path, dsm) as band:
                lacks_transform = band.dataset.transform.is_identity
    return lacks_transform and not (dsm.crs and path.with_suffix(".txt").is_file())


def _write_unplaced(scene: Scene, fitted: FittedVariant, folder: Path) -> tuple[Grid, list[str]]:
    # A model that was trained with no pixel size needs none.
    if scene.pixel_size is None and set(fitted.pixel_size_range) != {ASSUMED_PIXEL_METRES}:
        remedy = (
            f"Give its pixels' size in metres as {spelt('dsm_pixel_size')}, or georeference it. "
            f"A DFC2019 sidecar needs {spelt('dsm_crs')}."
        )
        raise InputError(scene.dsm.path, "has no geotransform", remedy)
    size = scene.pixel_size or ASSUMED_PIXEL_METRES
    dsm = read_pixels(scene.dsm)
    inputs = read_inputs(scene, dsm, reference_of(dsm, scene.dsm))
    rows, columns = dsm.shape
    # The code that predicts needs a grid in metres. This one lies in the ocean, by no other DSM.
    grid = Grid(CRS.from_epsg(32631), Affine(size, 0, 500_000, 0, -size, 0), columns, rows)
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
def _open_inputs(folder: Path, grid: Grid, fitted: FittedVariant) -> Iterator[SceneReader]:
    """Open what `open_dsm` left in a folder."""
    with ExitStack() as stack:
        layers = stack.enter_context(open_raster(folder / _SURFACE))
        water = None
        if (folder / _WATER).exists():
            water = stack.enter_context(open_raster(folder / _WATER))
        reader = SceneReader.of_rasters(layers, float(np.mean(pixel_metres(grid))), water)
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
    with _open_inputs(folder, grid, fitted) as reader:
        _require_channels(fitted, reader, scene.bands)
        if "local" in fitted.context:
            reader = reader.with_surroundings()
        yield OpenDsm(grid, warnings, reader)


@dataclass(frozen=True)
class Prepared:
    """What a look over a whole DSM found, and the `folder` that has its inputs and its ground.

    It is small, since every tile's task gets a copy. With no `member`, it is on no map.
    """

    id: str
    path: str
    folder: Path
    member: Member | None
    companions: Companions
    grid: Grid
    warnings: list[str]
    filled_holes: FilledHoles | None
    ground_side: int | None = None
    orthos: dict[str, Moments] | None = None
    altitude: float | None = None

    @property
    def placed_grid(self) -> Grid:
        """Its pixels, where the stack lies."""
        return self.member.grid if self.member else self.grid

    def least_errors(self, read: Reader, window: Window) -> np.ndarray:
        """Give the least error to assume, in metres: above 0 only in holes that were filled."""
        if self.filled_holes:
            return self.filled_holes.errors(read, window)
        return np.zeros((window.height, window.width), np.float32)

    @contextmanager
    def open(self, model: Model, layers: Mapping[str, Layer]) -> Iterator[SceneReader]:
        """Open the DSM as `adapt` left it. `layers` reads its companions, by id."""
        with _open_inputs(self.folder, self.grid, model.fitted) as reader:
            if self.ground_side:
                ground = Ground(np.load(self.folder / _GROUND, mmap_mode="r"), self.ground_side)
                if self.orthos is not None:
                    reader = replace(reader, surroundings=Surroundings(ground, self.orthos))
                if self.altitude is not None:
                    reader = replace(reader, lift=Lift(ground, self.altitude))
            if model.fitted.reads_others:
                reader = replace(reader, companions=self.companions.reader(layers))
            yield reader


def prepare_for_pass(model: Model, member: Member, others: Companions, folder: Path) -> Prepared:
    """Prepare a DSM whose map comes from a pass over its stack, without reading all of it."""
    dsm = member.dsm
    path = dsm.source.path
    model.require_known_pixels(path, dsm.pixel_size)
    own = [f"{path}: {warning}" for warning in stack_warnings(model, dsm.pixel, others)]
    warnings = [*dsm.warnings, *own, *model_warnings(model)]
    # In company, the other DSMs tell where a height was made up.
    holes = None if others.kept else FilledHoles.of([dsm.read(Window(*dsm.fullest, BLOCK, BLOCK))])
    return Prepared(dsm.id, path, folder, member, others, dsm.grid, warnings, holes)


def prepare_for_chips(model: Model, scene: Scene, others: Companions, folder: Path) -> Prepared:
    """Prepare a DSM that the model reads chip by chip. Its inputs are written into `folder`."""
    path = scene.dsm.path
    with open_dsm(scene, model.fitted, folder) as dsm:
        model.require_known_pixels(path, dsm.reader.pixel_size)
        companions = others.reader() if model.fitted.reads_others else None
        probes, holes = adapt(replace(dsm.reader, companions=companions), dsm.grid, model)
        own = [f"{path}: {warning}" for warning in dsm_warnings(probes, pixel_metres(dsm.grid))]
    warnings = [*dsm.warnings, *own, *model_warnings(model)]
    found = Prepared(scene.id, path, folder, others.member, others, dsm.grid, warnings, holes)
    ground = None
    if isinstance(lift := probes.reader.lift, Lift):
        ground = lift.ground
        found = replace(found, altitude=lift.altitude)
    if around := probes.reader.surroundings:
        ground = around.ground
        found = replace(found, orthos=around.orthos)
    if ground is None:
        return found
    np.save(folder / _GROUND, ground.levels)
    return replace(found, ground_side=ground.side)
