"""The reproject stage: the truth, the DSM and its orthos on one WGS84 grid."""

from collections.abc import Iterator
from typing import cast

import numpy as np
from rasterio.windows import Window

from delemera.config.geodata import ReprojectSettings
from delemera.core.files import Record, read_record
from delemera.core.layout import Layout, record_of
from delemera.geodata.crs.datums import conversion_knots, offsets_in, unconverted_warnings
from delemera.geodata.crs.ground import near_in_longitude, pixel_metres
from delemera.geodata.crs.reference import ReferenceRecord, describe_unit
from delemera.geodata.crs.scene_grid import forced_crs, scene_grid
from delemera.geodata.raster.geotiff import open_raster, write_raster
from delemera.geodata.raster.grid import Grid
from delemera.geodata.raster.heights import HeightRaster, open_heights
from delemera.geodata.raster.layers import write_surface
from delemera.geodata.raster.warp import warped
from delemera.geodata.stage import run_stage
from delemera.inputs.sources import Source


def _write_truth(layout: Layout, scene: str, site: str, knots: np.ndarray | None) -> int:
    """Returns how many pixels have both heights. None may, until alignment moves the truth."""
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
    return shared


def _unchecked_unit_warnings(dsm: HeightRaster, truth: ReferenceRecord) -> list[str]:
    """Alignment finds a wrong unit by comparing the two. It is blind if both are scaled alike."""
    reference = dsm.reference
    is_forced = reference.z_unit_source == "dsm_z_unit" and reference.z_unit != "m"
    is_doubtful = truth["z_unit"] != "m" and not truth["z_unit_source"].startswith("truth_")
    if not (is_forced and is_doubtful):
        return []
    return [
        f"{dsm.path}: its heights were read in {describe_unit(reference.record())}, and the "
        f"truth's in {describe_unit(truth)}. If the truth is mislabelled and both are in metres, "
        "every error is too small: set `truth_z_unit` to m, and clear `dsm_z_unit`. Otherwise set "
        f"`truth_z_unit` to {truth['z_unit']} to confirm."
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
) -> Record:
    truth = read_record(record_of(layout.truth(site)))

    def work() -> Record:
        with open_heights(source.path, source) as dsm:
            dsm.require_heights()
            grid = scene_grid(source.path, dsm.grid, forced_crs(settings.crs))
            surface = write_surface(dsm, orthos, grid, layout.surface(scene), bands)
        datums = truth["vertical_datum"], dsm.reference.vertical
        knots = conversion_knots(*datums, settings.geoid, grid)
        shared = _write_truth(layout, scene, site, knots)
        warnings = dsm.warnings + surface.warnings
        warnings += _unchecked_unit_warnings(dsm, cast("ReferenceRecord", truth))
        if knots is None:
            warnings += unconverted_warnings(source.path, *datums, settings.geoid)
        as_given = near_in_longitude(dsm.grid).record()
        return {
            "dsm": {"path": source.path, "grid": as_given, **dsm.record()},
            "truth_z_unit": truth["z_unit"],
            "truth_z_unit_source": truth["z_unit_source"],
            "orthos": list(orthos),
            "bands": surface.bands,
            "pixel_size": pixel_metres(grid),
            "overlap_pixels": shared,
            "datum_offsets": None if knots is None else knots.round(4).tolist(),
            "warnings": warnings,
        }

    before = {"id": scene, **{key: truth[key] for key in ("site", "status", "reason", "warnings")}}
    return run_stage(work, [layout.reprojected(scene), layout.surface(scene)], before, strict)
