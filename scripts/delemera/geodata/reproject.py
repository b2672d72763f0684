"""The reproject stage: the truth, the DSM and its orthos on one WGS84 grid."""

from collections.abc import Iterator

import numpy as np
from rasterio.windows import Window

from delemera.config.geodata import ReprojectSettings
from delemera.core.files import Record, read_record
from delemera.core.layout import Layout, record_of
from delemera.geodata.crs.datums import conversion_knots, datum_name, datums_differ, offsets_in
from delemera.geodata.crs.ground import pixel_metres
from delemera.geodata.crs.scene_grid import forced_crs, no_overlap, scene_grid
from delemera.geodata.raster.geotiff import open_raster, write_raster
from delemera.geodata.raster.grid import Grid
from delemera.geodata.raster.heights import open_heights
from delemera.geodata.raster.layers import write_surface
from delemera.geodata.raster.warp import warped
from delemera.geodata.stage import run_stage
from delemera.inputs.sources import Source

__all__ = ["reproject_scene", "write_surface"]


def _write_truth(layout: Layout, scene: str, site: str, dsm: str, knots: np.ndarray | None) -> int:
    """Returns how many pixels have both heights."""
    shared = 0
    with open_raster(layout.truth(site)) as truth, open_raster(layout.surface(scene)) as surface:
        grid = Grid.of(surface)

        def blocks() -> Iterator[tuple[Window, np.ndarray]]:
            nonlocal shared
            with warped(truth, grid) as read:
                for window in grid.blocks():
                    heights = read(window) + offsets_in(knots, grid, window)
                    shared += int(np.isfinite(heights + surface.read(1, window=window)).sum())
                    yield window, heights

        write_raster(layout.reprojected(scene), grid, blocks(), ["height_m"])
        if not shared:
            raise no_overlap(dsm, grid, Grid.of(truth))
    return shared


def reproject_scene(
    layout: Layout,
    scene: str,
    site: str,
    source: Source,
    orthos: dict[str, str],
    settings: ReprojectSettings,
    strict: bool,
    bands: dict[str, str] | None = None,
) -> Record:
    truth = read_record(record_of(layout.truth(site)))

    def work() -> Record:
        with open_heights(source.path, source) as dsm:
            dsm.require_heights()
            grid = scene_grid(source.path, dsm.grid, forced_crs(settings.crs))
            surface = write_surface(dsm, orthos, grid, layout.surface(scene), bands)
        datums = truth["vertical_datum"], dsm.reference.vertical
        knots = conversion_knots(*datums, settings.geoid, grid)
        shared = _write_truth(layout, scene, site, source.path, knots)
        warnings = dsm.warnings + surface.warnings
        if knots is None and datums_differ(*datums):
            warnings.append(
                f"{source.path}: its heights are above {datum_name(datums[1] or '')} and the "
                f"truth's above {datum_name(datums[0])}. No geoid grid was found, so the offset "
                "is left to alignment. Name one in `reproject.geoid` to convert."
            )
        return {
            "dsm": {"path": source.path, "grid": dsm.grid.record(), **dsm.record()},
            "orthos": list(orthos),
            "bands": surface.bands,
            "pixel_size": pixel_metres(grid),
            "overlap_pixels": shared,
            "datum_offsets": None if knots is None else knots.round(4).tolist(),
            "warnings": warnings,
        }

    before = {"id": scene, **{key: truth[key] for key in ("site", "status", "reason", "warnings")}}
    return run_stage(work, [layout.reprojected(scene), layout.surface(scene)], before, strict)
