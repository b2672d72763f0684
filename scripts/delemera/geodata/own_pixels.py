"""A DSM's own pixels, where the scene's grid is another.

Nearest neighbour moves each height by up to half a pixel. On a slope or at a wall that would count
as error, so the truth is read at the DSM's own pixels, and then takes the same way as the DSM.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from affine import Affine
from rasterio.io import DatasetReader
from rasterio.windows import Window

from delemera.core.layout import Layout
from delemera.geodata.align.resample import Resampler
from delemera.geodata.crs.ground import convert_as_gdal
from delemera.geodata.raster.geotiff import is_placeholder, open_raster, read_padded
from delemera.geodata.raster.grid import Grid, Reader, apply
from delemera.geodata.raster.warp import ComputedLayer, layer_of, on_grid, save_layer

# Gives a raster's values on any grid.
GridReader = Callable[[Grid], np.ndarray]


class OwnPixels:
    """A DSM on its own grid as `dsm`, and on the scene's as `surface`. They may be one raster."""

    def __init__(self, dsm: DatasetReader, surface: DatasetReader) -> None:
        self.dsm = dsm
        self.surface = surface
        self.grid = Grid.of(dsm)
        self.scene_grid = Grid.of(surface)
        self.are_resampled = replace(self.grid, crs=self.scene_grid.crs) != self.scene_grid

    def on(self, ground: Grid, by_way_of: Grid) -> Grid:
        """Place the DSM's own grid where it really is, given the scene's grid on its `ground`.

        The shifts between three datums need not add up, so the answer holds for a raster in the
        CRS of `by_way_of`.
        """
        own = self.grid
        if not self.are_resampled:
            return replace(ground, crs=own.crs)
        # The centre, and the middles of the right and the bottom edge.
        columns = own.width * np.array([0.5, 1, 0.5])
        rows = own.height * np.array([0.5, 0.5, 1])
        places = convert_as_gdal(own.crs, ground, *apply(own.transform, columns, rows))
        moved = apply(ground.transform, *apply(~self.scene_grid.transform, *places))
        on_the_way = convert_as_gdal(ground.crs, by_way_of, *moved)
        centre, right, bottom = convert_as_gdal(by_way_of.crs, own, *on_the_way).T
        if ground.is_north_up:
            return own.moved(*(centre - own.centre).tolist())
        across = (right - centre) / columns[0]
        down = (bottom - centre) / rows[0]
        corner = centre - across * columns[0] - down * rows[0]
        transform = np.column_stack([across, down, corner]).ravel().tolist()
        return replace(own, transform=Affine(*transform))

    def carried(
        self, read: GridReader, truth: Grid, ground: Grid, copy: Path
    ) -> AbstractContextManager[Reader]:
        """Read the truth at the DSM's own pixels, and warp that as the DSM was warped.

        `truth` is the grid of what `read` reads, and `ground` is where the scene's really is.
        """
        own_ground = self.on(ground, by_way_of=truth)
        layer = ComputedLayer(self.grid, lambda window: read(own_ground.part(window)))
        return on_grid(layer, self.scene_grid, copy)

    @contextmanager
    def truth_under(
        self, read: GridReader, truth: Grid, ground_of: Callable[[Grid], Grid], copy: Path
    ) -> Iterator[Reader]:
        """Read the truth on the scene's grid, at the place where each height was measured.

        `ground_of` gives where a part of the scene really is.
        """

        def at_centres(window: Window) -> np.ndarray:
            return read(ground_of(self.scene_grid.part(window)))

        if not self.are_resampled:
            yield at_centres
            return
        on_own_grid = copy.with_stem(f"{copy.stem}_on_own_grid")
        with self.carried(read, truth, ground_of(self.scene_grid), on_own_grid) as carried:

            def under(window: Window) -> np.ndarray:
                # The scene's corners lie outside the DSM's own grid.
                is_void = np.isnan(read_padded(self.surface, window))
                heights = carried(window)
                return np.where(is_void, at_centres(window), heights) if is_void.any() else heights

            # Alignment reads it twice, and the exact warp is slow.
            save_layer(ComputedLayer(self.scene_grid, under), copy)
        with open_raster(copy) as raster:
            yield partial(read_padded, raster)

    @contextmanager
    def in_place(self, copy: Path) -> Iterator[DatasetReader]:
        """Open the DSM on the scene's grid, interpolated so that nothing moves, for the fit."""
        if not self.are_resampled:
            yield self.surface
            return
        dsm = Resampler(layer_of(self.dsm))
        scene = self.scene_grid

        def interpolated(window: Window) -> np.ndarray:
            return dsm.averaged(scene.part(window), min(dsm.cell))

        save_layer(ComputedLayer(scene, interpolated), copy)
        with open_raster(copy) as raster:
            yield raster


@contextmanager
def open_own_pixels(layout: Layout, scene: str) -> Iterator[OwnPixels]:
    """Open what the reproject stage kept of a scene's DSM."""
    with open_raster(layout.surface(scene)) as dsm, open_raster(layout.own_pixels(scene)) as own:
        yield OwnPixels(dsm if is_placeholder(own) else own, surface=dsm)
