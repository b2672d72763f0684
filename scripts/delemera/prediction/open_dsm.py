"""A DSM that has no LiDAR, with its orthos, water and context, read as training's chips were."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from rasterio.windows import Window

from delemera.dataset.companions import Candidate, open_companions
from delemera.dataset.copies import is_derived
from delemera.dataset.fitted import FittedVariant
from delemera.dataset.scene_reader import SceneReader
from delemera.geodata.crs.ground import pixel_metres
from delemera.geodata.masks import open_water
from delemera.geodata.raster.geotiff import open_raster, write_raster
from delemera.geodata.raster.grid import Grid
from delemera.geodata.raster.heights import open_heights
from delemera.geodata.raster.layers import write_surface
from delemera.geodata.raster.warp import on_grid
from delemera.inputs.sources import Source
from delemera.prediction.filled_holes import FilledHoles


@dataclass(frozen=True)
class OpenDsm:
    """A DSM that is ready to be rated. It is also the layer that companions are registered to."""

    path: str
    grid: Grid
    pixel_size: tuple[float, float]
    warnings: list[str]
    reader: SceneReader
    filled_holes: FilledHoles | None = None

    def read(self, window: Window) -> np.ndarray:
        return self.reader.heights(window)


def _write_water(path: str, grid: Grid, scratch: Path) -> Path:
    with open_water(path, grid) as given, on_grid(given, grid, scratch / "given.tif") as read:
        blocks = ((window, read(window) > 0) for window in grid.blocks())
        mask = scratch / "water.tif"
        write_raster(mask, grid, blocks, ["water"], "uint8")
    return mask


@contextmanager
def open_surface(
    source: Source,
    orthos: dict[str, str],
    water: str | None,
    scratch: Path,
    bands: dict[str, str] | None = None,
) -> Iterator[OpenDsm]:
    """The CRS that a model was trained in does not matter here.

    Training's grid kept each DSM's pixel size on the ground, and its crops were flipped and turned.
    """
    with open_heights(source.path, source) as dsm:
        dsm.require_surface()
        written = write_surface(dsm, orthos, dsm.grid, scratch / "surface.tif", bands)
    warnings = dsm.warnings + written.warnings
    with ExitStack() as stack:
        layers = stack.enter_context(open_raster(scratch / "surface.tif"))
        mask = None
        if water is not None:
            mask = stack.enter_context(open_raster(_write_water(water, dsm.grid, scratch)))
        pixel_size = pixel_metres(dsm.grid)
        reader = SceneReader.of_rasters(layers, float(np.mean(pixel_size)), mask)
        yield OpenDsm(source.path, dsm.grid, pixel_size, warnings, reader)


def candidate_of(name: str, source: Source, grid: Grid | None = None) -> Candidate:
    """A DSM that may accompany others. Given its `grid`, it is not opened until it is tried."""
    if grid is None:
        with open_heights(source.path, source, glance=True) as dsm:
            dsm.require_surface()
            grid = dsm.grid
    return Candidate(
        name, grid, partial(open_heights, source.path, source, glance=True), source.path
    )


@contextmanager
def with_context(
    surface: OpenDsm, fitted: FittedVariant, others: Sequence[Candidate] = ()
) -> Iterator[OpenDsm]:
    """`others` may hold the DSM itself, copies of it, and DSMs of other places."""
    with ExitStack() as stack:
        reader = surface.reader
        # A `surface` model reads an ortho that is not there as void.
        absent = [side for side in fitted.orthos if side not in fitted.needed_orthos]
        reader = reader.with_bands([*reader.bands, *absent])
        if "local" in fitted.context:
            reader = reader.with_surroundings()
        if fitted.reads_others:
            others = () if is_derived(surface.path) else others
            companions = stack.enter_context(open_companions(surface, others))
            reader = replace(reader, companions=companions)
        yield replace(surface, reader=reader)
