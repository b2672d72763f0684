"""One DSM's accuracy at sparse points, or at the cells of a coarse DEM."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from delemera.audit.figures import Accuracy, Figures
from delemera.core.errors import InputError
from delemera.core.files import Record, scratch_folder, write_table
from delemera.core.layout import Layout
from delemera.geodata.align.to_control import CLOUD_METRES, heights_at, place_on
from delemera.geodata.control import Control, read_control
from delemera.geodata.crs.datums import unconverted_warnings, with_datum
from delemera.geodata.crs.ground import pixel_metres, true_ground
from delemera.geodata.raster.geotiff import write_cog
from delemera.geodata.raster.style import HEIGHT_BAND
from delemera.geodata.raster.warp import ComputedLayer
from delemera.inputs.scene_table import Scene
from delemera.inputs.sources import Source
from delemera.stack.sources import Dsm, open_mask_near, surveyed

_MOST_DRAWN = 3000
_COLUMNS = ("x", "y", "truth", "delivered_error", "aligned_error")


@dataclass(frozen=True)
class SparseRow:
    """A row's two inputs, with the settings that apply to them. `reach` is the largest shift."""

    dsm: Source
    truth: Source
    known_shift: tuple[float, float] | None
    geoid: str | None
    reach: float

    @classmethod
    def of(cls, order: Record) -> Self:
        """Rebuild a row from a job's parameters."""
        dsm = Source(**order["dsm"])
        truth = Source(**order["truth"])
        return cls(dsm, truth, order["known_shift"], order["geoid"], order["reach"])


def _outside_masks(control: Control, dsm: Dsm) -> Control:
    for path, column in dsm.masks.items():
        with open_mask_near(path, column, dsm.grid) as mask:
            if mask:
                control = control.only(~(heights_at(mask, control, np.zeros((1, 2)))[:, 0] >= 0.5))
    if not len(control):
        raise InputError(control.path, "lies wholly in `exclude`", "Give heights on other ground.")
    return control


def _write_registered(layout: Layout, dsm: Dsm, record: Accuracy, vertical: str | None) -> None:
    output = layout.registered(dsm.id)
    grid = true_ground(dsm.grid, record.dx or 0, record.dy or 0)
    blocks = ((window, dsm.read(window) - record.dz) for window in grid.blocks())
    with scratch_folder(output) as scratch:
        declared = replace(grid, crs=with_datum(grid.crs, vertical))
        write_cog(output, declared, blocks, {HEIGHT_BAND: "m"}, scratch)


def _write_errors(layout: Layout, name: str, control: Control, errors: np.ndarray) -> None:
    cells = np.column_stack([control.x, control.y, control.z.round(4), errors.round(4)])
    rows = np.where(np.isnan(cells), np.array(None), cells).tolist()
    named = (dict(zip(_COLUMNS, row, strict=True)) for row in rows)
    write_table(layout.errors(name).with_suffix(".csv"), _COLUMNS, named)


def assess_at_control(
    layout: Layout, row: SparseRow, exclude: str | None, skipped: Accuracy
) -> Accuracy:
    """Measure a DSM at its control, and write it moved there. A dense truth stays `skipped`."""
    dsm = surveyed(Scene(skipped.id, "", row.dsm, exclude=exclude, known_shift=row.known_shift))
    control = read_control(row.truth, dsm.grid)
    if control is None:
        return replace(skipped, warnings=[])
    control = _outside_masks(control.on_datum(dsm.vertical, row.geoid, dsm.grid), dsm)
    as_known = ComputedLayer(dsm.known_grid, dsm.read)
    placement = place_on(as_known, control, 0 if row.known_shift else row.reach).placement
    dx, dy = row.known_shift or (placement.dx, placement.dy)

    errors = heights_at(dsm, control, np.array([[0, 0], [dx, dy]])) - control.z[:, None]
    is_cloud = np.fmax.reduce(errors, axis=1) - placement.dz < -CLOUD_METRES
    errors -= [0, placement.dz]
    _write_errors(layout, dsm.id, control, errors)
    delivered, aligned = np.where(is_cloud, np.nan, errors.T)
    told = [*dsm.warnings, *control.warnings]
    told += unconverted_warnings(row.dsm.path, control.vertical, dsm.vertical, row.geoid)
    if is_cloud.any():
        told.append(
            f"{control.path}: left out {is_cloud.sum():,} heights that lie over {CLOUD_METRES:g} m "
            f"above {dsm.id}, as returns from cloud do."
        )
    known = np.isfinite(aligned)
    metres = control.places_on(dsm.grid).T * pixel_metres(dsm.grid) * [1, -1]
    places = np.column_stack([metres - metres.min(axis=0), aligned])[known]
    record = Accuracy(
        id=dsm.id,
        warnings=told,
        dx=dx,
        dy=dy,
        dz=placement.dz,
        pixel_size=dsm.pixel_size,
        whole=Figures.of(aligned[known], None),
        delivered=Figures.of(delivered[np.isfinite(delivered)], None),
        truth="cells" if control.cell else "points",
        placement=placement,
        places=places[:: len(places) // _MOST_DRAWN + 1].round(2).tolist(),
    )
    _write_registered(layout, dsm, record, control.vertical)
    return record.with_histogram(aligned[known])
