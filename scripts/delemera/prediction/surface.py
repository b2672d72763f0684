"""A DSM with its orthos and water on the DSM's own pixels, read as training's chips were."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from rasterio.windows import Window

from delemera.dataset.bands import HEIGHTS, Chip
from delemera.dataset.companions import Companions, StoredHeights
from delemera.dataset.surroundings import Surroundings
from delemera.geodata.crs.ground import pixel_metres
from delemera.geodata.raster.geotiff import open_raster, read_padded, write_raster
from delemera.geodata.raster.grid import Grid
from delemera.geodata.raster.heights import open_heights
from delemera.geodata.raster.layers import write_surface
from delemera.geodata.raster.warp import Reader, on_grid
from delemera.geodata.raster.water import open_water
from delemera.inputs.sources import Source


@dataclass(frozen=True)
class Surface:
    path: str
    grid: Grid
    pixel_size: tuple[float, float]
    warnings: list[str]
    layers: Any
    water: Any | None
    surroundings: Surroundings | None = None
    companions: Companions | None = None

    @property
    def heights(self) -> StoredHeights:
        return StoredHeights(self.layers, self.grid)

    def _readers(self) -> dict[str, Reader]:
        names = enumerate(self.layers.descriptions, start=1)
        return {name: partial(read_padded, self.layers, band=band) for band, name in names}

    def survey(self) -> Surroundings:
        """A pass over the whole DSM."""
        shape = self.grid.height, self.grid.width
        return Surroundings.of(self._readers(), shape, float(np.mean(self.pixel_size)))

    def read(self, window: Window) -> Chip:
        """The bands of a chip in the store. Beyond the raster, all is void."""
        bands = {name: read(window) for name, read in self._readers().items()}
        dry = np.zeros(bands[HEIGHTS].shape, bool)
        water = dry if self.water is None else read_padded(self.water, window) > 0
        return Chip(bands, water, float(np.mean(self.pixel_size)))

    def read_with_context(self, window: Window) -> Chip:
        chip = self.read(window)
        context = self.surroundings.read(window) if self.surroundings else {}
        if self.companions:
            context |= self.companions.summary_of(chip.heights, window)
        return replace(chip, context=context)


def _write_water(path: str, grid: Grid, scratch: Path) -> Path:
    with open_water(path, grid) as given, on_grid(given, grid, scratch / "given.tif") as read:
        blocks = ((window, read(window) > 0) for window in grid.blocks())
        write_raster(mask := scratch / "water.tif", grid, blocks, ["water"], "uint8")
    return mask


@contextmanager
def open_surface(
    source: Source,
    orthos: dict[str, str],
    water: str | None,
    scratch: Path,
    bands: dict[str, str] | None = None,
) -> Iterator[Surface]:
    """The CRS that a model was trained in does not matter here.

    Training's grid kept each DSM's pixel size on the ground, and its crops were flipped and turned.
    """
    with open_heights(source.path, source) as dsm:
        dsm.require_heights()
        written = write_surface(dsm, orthos, dsm.grid, scratch / "surface.tif", bands)
    warnings = dsm.warnings + written.warnings
    with ExitStack() as stack:
        layers, mask = stack.enter_context(open_raster(scratch / "surface.tif")), None
        if water is not None:
            mask = stack.enter_context(open_raster(_write_water(water, dsm.grid, scratch)))
        yield Surface(source.path, dsm.grid, pixel_metres(dsm.grid), warnings, layers, mask)
