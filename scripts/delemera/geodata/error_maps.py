"""The errors stage: DSM minus aligned truth."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from rasterio.windows import Window

from delemera.core.layout import Layout
from delemera.geodata.raster.geotiff import open_raster, write_raster
from delemera.geodata.raster.grid import Grid
from delemera.geodata.records import SceneRecord
from delemera.geodata.skips import run_stage
from delemera.geodata.statistics import ErrorStatistics


def map_errors(layout: Layout, scene: str) -> SceneRecord:
    before = SceneRecord.beside(layout.aligned(scene))

    def work() -> SceneRecord:
        statistics = ErrorStatistics()
        with open_raster(layout.surface(scene)) as dsm, open_raster(layout.aligned(scene)) as truth:
            grid = Grid.of(dsm)

            def blocks() -> Iterator[tuple[Window, np.ndarray]]:
                for window in grid.blocks():
                    errors = dsm.read(1, window=window) - truth.read(1, window=window)
                    statistics.add(errors)
                    yield window, errors

            write_raster(layout.errors(scene), grid, blocks(), ["dsm_minus_truth_m"])
        # Completeness is of dry ground, and alignment knows where that is.
        found = replace(statistics.record(), completeness=before.after.completeness)
        return replace(before, statistics=found, warnings=[])

    return run_stage(work, [layout.errors(scene)], before, strict=False)
