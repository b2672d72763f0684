"""The errors stage: DSM minus aligned truth."""

from dataclasses import replace

import numpy as np
from rasterio.windows import Window

from delemera.core.layout import Layout
from delemera.geodata.raster.geotiff import open_raster
from delemera.geodata.raster.grid import Grid
from delemera.geodata.raster.warp import ComputedLayer, save_layer
from delemera.geodata.records import SceneRecord
from delemera.geodata.skips import run_stage
from delemera.geodata.statistics import ErrorStatistics


def map_errors(layout: Layout, scene: str) -> SceneRecord:
    """Write a scene's DSM minus its aligned truth, in metres, and record its statistics."""
    before = SceneRecord.beside(layout.aligned(scene))

    def work() -> SceneRecord:
        statistics = ErrorStatistics()
        with open_raster(layout.surface(scene)) as dsm, open_raster(layout.aligned(scene)) as truth:

            def subtracted(window: Window) -> np.ndarray:
                errors = dsm.read(1, window=window) - truth.read(1, window=window)
                statistics.add(errors)
                return errors

            layer = ComputedLayer(Grid.of(dsm), subtracted)
            save_layer(layer, layout.errors(scene), "dsm_minus_truth_m")
        # Completeness is of dry ground, and alignment knows where that is.
        found = replace(statistics.record(), completeness=before.after.completeness)
        return replace(before, statistics=found, warnings=[])

    return run_stage(work, [layout.errors(scene)], before, strict=False)
