"""Placing a fusion on its reference, and what the reference then says of its accuracy."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from rasterio.windows import Window

from delemera.audit.figures import Figures
from delemera.config.geodata import FuseSettings, GridSettings
from delemera.core.files import scratch_folder
from delemera.core.layout import Layout
from delemera.geodata.align.to_control import Fit, heights_at
from delemera.geodata.control import Control, cells_of, read_control, require_some_on
from delemera.geodata.raster.geotiff import open_raster
from delemera.geodata.raster.grid import Grid
from delemera.geodata.raster.heights import GLANCE, open_heights
from delemera.geodata.raster.mosaic import Piece
from delemera.geodata.raster.warp import ComputedLayer, Layer, layer_of
from delemera.geodata.records import Placement
from delemera.geodata.truth import grid_site
from delemera.inputs.sources import Source, is_cloud, require_tiles
from delemera.prediction.fused_ground import FusedGround
from delemera.prediction.merging import fuse_tile
from delemera.stack.tiles import around, box_of, shared_areas

_SAMPLED_CELLS = 200_000


def _sample_of_dense(source: Source, area: Grid, output: Path) -> Control:
    tiles = require_tiles(source)
    if len(tiles) == 1 and not is_cloud(tiles[0]):
        with open_heights(tiles[0], source, GLANCE) as raster:
            cells = cells_of(source.path, raster, raster.reference.vertical, area, _SAMPLED_CELLS)
        return replace(cells, cell=None, warnings=raster.warnings)
    with scratch_folder(output) as scratch:
        layout = Layout(scratch)
        site = grid_site(layout, "reference", source, GridSettings(), strict=True)
        with open_raster(layout.truth("reference")) as truth:
            cells = cells_of(
                source.path, layer_of(truth), site.vertical_datum, area, _SAMPLED_CELLS
            )
    return replace(cells, cell=None, warnings=site.warnings)


def read_reference(settings: FuseSettings, fused: Grid, area: Grid, output: Path) -> Control:
    """Read a reference as control. A dense one is sampled, and only within `area`."""
    source = Source("reference", settings.reference or "", settings.reference_crs)
    control = read_control(source, fused)
    return control or require_some_on(_sample_of_dense(source, area, output), fused, source.role)


def with_median_elsewhere(fusion: Layer, pieces: Sequence[Piece], ground: FusedGround) -> Layer:
    """Extend a fusion beyond its tiles by the DSMs' median, so that all the control can serve."""
    fused = np.array([box_of(piece.window) for piece in pieces])
    boxes = np.array([around(member.footprint(ground.grid)) for member in ground.members])

    def read(window: Window) -> np.ndarray:
        heights = fusion.read(window)
        box = box_of(window)
        shared = shared_areas(boxes, box)
        wanted = shared_areas(box_of(ground.grid.whole), box)
        if shared.any() and shared_areas(fused, box).sum() < wanted:
            members = [member for member, area in zip(ground.members, shared, strict=True) if area]
            median = fuse_tile(members, {m.id: m for m in members}, ground.grid.part(window))[0]
            return np.where(np.isnan(heights), median, heights)
        return heights

    return ComputedLayer(fusion.grid, read)


@dataclass(frozen=True)
class AtReference:
    """How a fusion lay against its reference, and its residuals where the fit did not look.

    `kind` describes the reference. `bound_held` is the share of residuals within the bound.
    """

    path: str
    kind: str
    placement: Placement
    residuals: Figures
    bound_held: float | None

    @classmethod
    def of(cls, fit: Fit, bound: Layer) -> Self:
        control = fit.control
        bounds = heights_at(bound, control, np.array([[fit.placement.dx, fit.placement.dy]]))[:, 0]
        # A coarse cell's residual is a mean of many pixels, which no pixel's bound describes.
        is_bounded = np.isfinite(bounds + fit.residuals) & (control.cell is None)
        is_held = (np.abs(fit.residuals) <= bounds)[is_bounded]
        return cls(
            control.path,
            "cells" if control.cell else "points",
            fit.placement,
            Figures.of(fit.residuals[np.isfinite(fit.residuals)], None),
            round(float(is_held.mean()), 3) if is_held.size else None,
        )
