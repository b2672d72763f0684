"""The reproject stage: the truth, the DSM and its orthos on one WGS84 grid."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from rasterio.windows import Window

from delemera.core.errors import InputError
from delemera.core.files import Record, read_record, scratch_folder
from delemera.core.layout import Layout, record_of
from delemera.geodata.crs.datums import conversion_knots, datum_name, datums_differ, offsets_in
from delemera.geodata.crs.ground import pixel_metres
from delemera.geodata.crs.scene_grid import forced_crs, no_overlap, scene_grid
from delemera.geodata.raster.geotiff import open_raster, write_raster
from delemera.geodata.raster.grid import Grid
from delemera.geodata.raster.heights import HeightRaster, open_heights
from delemera.geodata.raster.rasters import open_image
from delemera.geodata.raster.warp import on_grid, warped
from delemera.geodata.stage import run_stage
from delemera.inputs.sources import Source


def write_surface(dsm: HeightRaster, orthos: dict[str, str], grid: Grid, path: Path) -> None:
    """The DSM and its orthos as named bands of one raster."""
    filled = Counter[str]()
    with scratch_folder(path) as scratch, ExitStack() as stack:
        readers = {"dsm": stack.enter_context(on_grid(dsm, grid, scratch / "dsm.tif"))}
        for side, file in orthos.items():
            image = stack.enter_context(open_image(file, side, dsm.grid, dsm.tagged_crs))
            # An ortho that shares the DSM's pixels must keep sharing them.
            resampling = "nearest" if image.grid == dsm.grid else "bilinear"
            copy = scratch / f"{side}.tif"
            readers[side] = stack.enter_context(on_grid(image, grid, copy, resampling))

        def blocks() -> Iterator[tuple[Window, np.ndarray]]:
            for window in grid.blocks():
                bands = {name: read(window) for name, read in readers.items()}
                filled.update({name: int(np.isfinite(band).sum()) for name, band in bands.items()})
                yield window, np.stack(list(bands.values()))

        write_raster(path, grid, blocks(), list(readers))
    for side, file in orthos.items():
        if not filled[side]:
            remedy = f"Correct `{side}` in the scene table, or leave it empty."
            raise InputError(file, "has no valid pixel on the DSM's ground", remedy)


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
    settings: Record,
    strict: bool,
) -> Record:
    truth = read_record(record_of(layout.truth(site)))

    def work() -> Record:
        with open_heights(source.path, source) as dsm:
            dsm.require_heights()
            grid = scene_grid(source.path, dsm.grid, forced_crs(settings["crs"]))
            write_surface(dsm, orthos, grid, layout.surface(scene))
        datums = truth["vertical_datum"], dsm.reference.vertical
        knots = conversion_knots(*datums, settings["geoid"], grid)
        shared = _write_truth(layout, scene, site, source.path, knots)
        warnings = dsm.warnings
        if knots is None and datums_differ(*datums):
            warnings.append(
                f"{source.path}: its heights are above {datum_name(datums[1] or '')} and the "
                f"truth's above {datum_name(datums[0])}. No geoid grid was found, so the offset "
                "is left to alignment. Name one in `reproject.geoid` to convert."
            )
        return {
            "dsm": {"path": source.path, "grid": dsm.grid.record(), **dsm.record()},
            "orthos": list(orthos),
            "pixel_size": pixel_metres(grid),
            "overlap_pixels": shared,
            "datum_offsets": None if knots is None else knots.round(4).tolist(),
            "warnings": warnings,
        }

    before = {"id": scene, **{key: truth[key] for key in ("site", "status", "reason", "warnings")}}
    return run_stage(work, [layout.reprojected(scene), layout.surface(scene)], before, strict)
