"""A DSM moved onto its LiDAR. It keeps its own pixels, so no height is interpolated."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
from rasterio.windows import Window

from delemera.core.files import scratch_folder
from delemera.core.layout import Layout
from delemera.geodata.align.pose import MetricGrid, labelled_ground
from delemera.geodata.crs.datums import offsets_in, with_datum
from delemera.geodata.own_pixels import open_own_pixels
from delemera.geodata.raster.geotiff import open_raster, write_cog
from delemera.geodata.raster.grid import Grid
from delemera.geodata.raster.warp import ComputedLayer, on_grid, warp
from delemera.geodata.records import SceneRecord, TruthRecord
from delemera.geodata.statistics import ErrorStatistics


def _added_to_truth(scene: SceneRecord, grid: Grid) -> ComputedLayer:
    """The metres that alignment added for the vertical datum, and for a tilt that it removed."""
    frame = MetricGrid(grid, (scene.centre[0], scene.centre[1]))
    knots = np.array(scene.datum_offsets) if scene.datum_offsets else None

    def added(window: Window) -> np.ndarray:
        metres = np.zeros((window.height, window.width), np.float32)
        metres += offsets_in(knots, grid, window)
        if "tilt" in scene.removed:
            east, north = frame.metres(grid.part(window))
            metres += (scene.tilt_east or 0) / 1000 * east
            metres += (scene.tilt_north or 0) / 1000 * north[:, None]
        return metres

    return ComputedLayer(grid, added)


def write_registered(layout: Layout, scene: SceneRecord) -> None:
    """Write registered/{id}.tif, by undoing on the DSM what alignment did to the truth."""
    output = layout.registered(scene.id)
    scale = (scene.height_scale or 1) if "scale" in scene.removed else 1
    with ExitStack() as stack:
        scratch = stack.enter_context(scratch_folder(output))
        aligned = stack.enter_context(open_raster(layout.aligned(scene.id)))
        truth = stack.enter_context(open_raster(layout.truth(scene.site)))
        own = stack.enter_context(open_own_pixels(layout, scene.id))
        ground = labelled_ground(scene, own.scene_grid)
        added = _added_to_truth(scene, own.scene_grid)

        levels = ErrorStatistics()
        for window in ground.blocks():
            undone = (aligned.read(1, window=window) - added.read(window)) / scale
            levels.add(undone - warp(truth, ground.part(window)))
        level = levels.median() or 0

        # It is smooth, so it may be interpolated, which is far faster between two CRSs.
        on_own_grid = on_grid(added, own.grid, scratch / "added.tif", "bilinear")
        added_under = stack.enter_context(on_own_grid)

        def blocks() -> Iterator[tuple[Window, np.ndarray]]:
            for window in own.grid.blocks():
                undone = (own.dsm.read(1, window=window) - added_under(window)) / scale
                yield window, undone - level

        placed = own.on(ground, by_way_of=ground)
        datum = TruthRecord.beside(layout.truth(scene.site)).vertical_datum
        placed = replace(placed, crs=with_datum(placed.crs, datum))
        write_cog(output, placed, blocks(), {"height_m": "m"}, scratch)
