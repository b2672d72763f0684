"""The grid that a fusion is delivered on, as the user chose it."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from affine import Affine
from pyproj import CRS
from pyproj.exceptions import ProjError

from delemera.config.geodata import FuseSettings
from delemera.core.errors import DelemeraError, InputError
from delemera.core.spelling import spelt
from delemera.geodata.crs.ground import convert, metres_per_unit, pixel_metres, window_around
from delemera.geodata.crs.reference import Declared, is_in_range, parse_crs, resolve_reference
from delemera.geodata.masks import Polygons
from delemera.geodata.raster.grid import Grid, require_size_within_limits
from delemera.geodata.raster.rasters import declared_by, opened, placement
from delemera.inputs.sources import Source, is_vector_file
from delemera.stack.tiles import box_of, box_on, overlaps_of, shared_areas, window_of


def _grid_of(path: str, role: str) -> tuple[Grid, str | None]:
    """Read a raster's grid and vertical datum. Its values do not matter."""
    with opened(Path(path), role) as raster:
        declared = replace(declared_by(raster), z_unit=None)
        reference = resolve_reference(Path(path), Source(role, path), declared)
        grid = Grid(reference.crs, placement(Path(path), raster), raster.width, raster.height)
    return grid, reference.vertical


def _named_crs(text: str, ground: Grid) -> tuple[CRS, str | None]:
    try:
        named = resolve_reference(Path(), Source("fuse", ""), Declared(parse_crs(text)))
    except ProjError as error:
        example = "Write it like EPSG:32721, or EPSG:32721+5773 with a vertical datum."
        raise DelemeraError(f"{spelt('crs')} {text!r} is not a usable CRS. {example}") from error
    if not is_in_range(named.crs, *convert(ground.crs, named.crs, *ground.centre)):
        cause = f"The DSMs lie far outside the range of {named.crs.name}."
        raise DelemeraError(f"{cause} Name another in {spelt('crs')}.")
    return named.crs, named.vertical


def _lattice(crs: CRS, metres: float, ground: Grid) -> Grid:
    """Make one pixel of a grid whose edges lie on multiples of its pixel."""
    if crs.is_geographic:
        per_degree = metres_per_unit(crs, *convert(ground.crs, crs, *ground.centre))
        width, height = (metres / each for each in per_degree)
    else:
        width = height = metres / crs.axis_info[0].unit_conversion_factor
    return Grid(crs, Affine(width, 0, 0, 0, -height, 0), 1, 1)


def _require_overlap(path: str, grid: Grid, ground: Grid) -> None:
    if not shared_areas(box_on(ground, grid), box_of(ground.whole)) > 0:
        raise InputError(path, "lies on none of the DSMs", "Check its CRS.")


def _area(path: str, ground: Grid) -> Polygons | Grid:
    if not is_vector_file(path):
        return _grid_of(path, "aoi")[0]
    polygons = Polygons(Path(path), ground, "aoi")
    if next(polygons.rings(), None) is None:
        raise InputError(path, "lies on none of the DSMs", "Check its CRS.")
    return polygons


def _box_around(area: Polygons | Grid) -> Grid:
    if isinstance(area, Grid):
        return area
    x, y = np.vstack([rings[0] for rings in area.rings()]).T
    return Grid.covering(area.grid.crs, x, y, (np.ptp(x), np.ptp(y)))


def _over(lattice: Grid, ground: Grid) -> Grid:
    return lattice.part(window_around(lattice, ground))


@dataclass(frozen=True)
class TargetGrid:
    """`vertical` is the datum that was asked for. Outside any `polygons`, the result is void."""

    grid: Grid
    vertical: str | None = None
    polygons: Polygons | None = None

    @classmethod
    def of(cls, settings: FuseSettings, fused: Grid) -> Self:
        """Choose the grid. The fusion's own stays wherever the settings are silent."""
        grid = fused
        vertical = None
        if settings.like:
            grid, vertical = _grid_of(settings.like, "like")
            _require_overlap(settings.like, grid, fused)
        crs = grid.crs
        if settings.crs:
            crs, named = _named_crs(settings.crs, fused)
            vertical = named or vertical
        if settings.resolution or not crs.equals(grid.crs, ignore_axis_order=True):
            if settings.like:
                others = f"{spelt('resolution')}, and any {spelt('crs')} but its own"
                raise DelemeraError(f"{spelt('like')} gives the pixels. Leave out {others}.")
            usual = float(f"{math.sqrt(math.prod(pixel_metres(fused))):.3g}")
            grid = _over(_lattice(crs, settings.resolution or usual, fused), fused)
        polygons = None
        if settings.aoi:
            area = _area(settings.aoi, _over(grid, fused))
            _require_overlap(settings.aoi, _box_around(area), fused)
            polygons = area if isinstance(area, Polygons) else None
            grid = grid if settings.like else _over(grid, _box_around(area))
            if settings.like and not polygons:
                remedy = f"With {spelt('like')}, which gives the extent, it must be polygons."
                raise InputError(settings.aoi, "is a raster", remedy)
        remedy = f"Raise {spelt('resolution')}, or name a smaller {spelt('aoi')}."
        require_size_within_limits("the fusion", grid.width, grid.height, remedy)
        return cls(grid, vertical, polygons)

    @property
    def area(self) -> Grid:
        """The part of the grid that can have heights."""
        if self.polygons is None:
            return self.grid
        box = overlaps_of(box_on(self.grid, _box_around(self.polygons)), box_of(self.grid.whole))
        return self.grid.part(window_of(box))
