"""The reproject stage: the truth, the DSM and its orthos on one WGS84 grid."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from rasterio.windows import Window

from delemera.config.geodata import ReprojectSettings
from delemera.core.files import scratch_folder
from delemera.core.layout import Layout
from delemera.geodata.control import cannot_train, is_coarse
from delemera.geodata.crs.datums import conversion_knots, offsets_in, unconverted_warnings
from delemera.geodata.crs.ground import near_in_longitude, pixel_metres
from delemera.geodata.crs.reference import describe_unit
from delemera.geodata.crs.scene_grid import forced_crs, scene_grid
from delemera.geodata.own_pixels import open_own_pixels
from delemera.geodata.raster.geotiff import open_raster, write_placeholder, write_raster
from delemera.geodata.raster.grid import Grid
from delemera.geodata.raster.heights import HeightRaster, open_heights
from delemera.geodata.raster.layers import write_surface
from delemera.geodata.raster.warp import ComputedLayer, save_layer, warp, warped
from delemera.geodata.records import SceneRecord, TruthRecord
from delemera.geodata.skips import run_stage
from delemera.inputs.sources import Source


def _keep_own_pixels(dsm: HeightRaster, grid: Grid, path: Path) -> None:
    own = near_in_longitude(dsm.grid, grid)
    if own == grid:
        write_placeholder(path)
    else:
        save_layer(ComputedLayer(own, dsm.read), path, "height_m")


def _write_truth(layout: Layout, scene: str, site: str, knots: np.ndarray | None) -> int:
    """Write the truth on the scene's grid. Count the pixels with both heights, which may be 0."""
    output = layout.reprojected(scene)
    shared = 0
    with ExitStack() as stack:
        truth = stack.enter_context(open_raster(layout.truth(site)))
        own = stack.enter_context(open_own_pixels(layout, scene))
        grid = own.scene_grid
        readers = {"height_m": stack.enter_context(warped(truth, grid, is_exact=True))}
        if own.are_resampled:
            copy = stack.enter_context(scratch_folder(output)) / "truth.tif"
            under = own.carried(partial(warp, truth), Grid.of(truth), grid, copy)
            readers["height_at_dsm_pixel_m"] = stack.enter_context(under)

        def blocks() -> Iterator[tuple[Window, np.ndarray]]:
            nonlocal shared
            for window in grid.blocks():
                heights = np.stack([read(window) for read in readers.values()])
                heights += offsets_in(knots, grid, window)
                shared += int(np.isfinite(heights[-1] + own.surface.read(1, window=window)).sum())
                yield window, heights

        write_raster(output, grid, blocks(), list(readers))
    return shared


def _unchecked_unit_warnings(dsm: HeightRaster, truth: TruthRecord) -> list[str]:
    """Warn if `dsm_z_unit` may copy a mislabelled truth's unit. Alignment cannot detect that."""
    reference = dsm.reference
    is_forced = reference.z_unit_source == "dsm_z_unit" and reference.z_unit != "m"
    is_doubtful = truth.z_unit != "m" and not truth.z_unit_source.startswith("truth_")
    if not (is_forced and is_doubtful):
        return []
    dsm_unit = describe_unit(reference.z_unit, reference.z_unit_source)
    truth_unit = describe_unit(truth.z_unit, truth.z_unit_source)
    return [
        f"{dsm.path}: its heights were read in {dsm_unit}, and the "
        f"truth's in {truth_unit}. If the truth is mislabelled and both are in metres, "
        "every error is too small: set `truth_z_unit` to m, and clear `dsm_z_unit`. Otherwise set "
        f"`truth_z_unit` to {truth.z_unit} to confirm."
    ]


def reproject_scene(
    layout: Layout,
    scene: str,
    site: str,
    source: Source,
    orthos: dict[str, str],
    settings: ReprojectSettings,
    strict: bool,
    bands: dict[str, str] | None = None,
) -> SceneRecord:
    """Write a scene's DSM, orthos, bands and truth on one grid, and on the DSM's datum."""
    truth = TruthRecord.beside(layout.truth(site))
    before = SceneRecord(
        id=scene, site=site, status=truth.status, reason=truth.reason, warnings=truth.warnings
    )

    def work() -> SceneRecord:
        with open_heights(source.path, source) as dsm:
            dsm.require_heights()
            if is_coarse(truth.cell_size, max(pixel_metres(dsm.grid))):
                what = f"a DEM with cells of {truth.cell_size:.3g} m"
                raise cannot_train(f"the truth of {source.path}", what)
            grid = scene_grid(source.path, dsm.grid, forced_crs(settings.crs))
            surface = write_surface(dsm, orthos, grid, layout.surface(scene), bands)
            _keep_own_pixels(dsm, grid, layout.own_pixels(scene))
            as_read = dsm.record()
        datums = truth.vertical_datum, dsm.reference.vertical
        knots = conversion_knots(*datums, settings.geoid, grid)
        shared = _write_truth(layout, scene, site, knots)
        warnings = dsm.warnings + surface.warnings + _unchecked_unit_warnings(dsm, truth)
        if knots is None:
            warnings += unconverted_warnings(source.path, *datums, settings.geoid)
        return replace(
            before,
            dsm=as_read,
            truth_z_unit=truth.z_unit,
            truth_z_unit_source=truth.z_unit_source,
            orthos=list(orthos),
            bands=surface.bands,
            pixel_size=pixel_metres(grid),
            overlap_pixels=shared,
            datum_offsets=None if knots is None else knots.round(4).tolist(),
            warnings=warnings,
        )

    rasters = [layout.reprojected(scene), layout.surface(scene), layout.own_pixels(scene)]
    return run_stage(work, rasters, before, strict)
