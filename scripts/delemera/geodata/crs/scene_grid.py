"""The grid that a scene is worked on."""

import math

import numpy as np
from pyproj import CRS
from pyproj.exceptions import ProjError

from delemera.core.errors import DelemeraError, InputError
from delemera.core.spelling import for_a_table, spelt_with_place
from delemera.geodata.crs.ground import (
    LONLAT,
    convert,
    metres_per_unit,
    near_in_longitude,
    pixel_metres,
    utm_zone,
)
from delemera.geodata.crs.reference import parse_crs, unbound
from delemera.geodata.raster.grid import Grid, apply, require_size_within_limits, widened

_WGS84_NAMES = ("world geodetic system 1984", "wgs 84", "wgs84", "wgs 1984", "d wgs 1984")


def forced_crs(text: str | None) -> CRS | None:
    """Parse `reproject.crs`, if it is set."""
    try:
        return parse_crs(text).to_2d() if text else None
    except ProjError as error:
        message = f"`reproject.crs` {text!r} is not a usable CRS. Write it like EPSG:4326."
        raise DelemeraError(message) from error


def _default_crs(dsm: Grid) -> CRS:
    """Choose the DSM's own CRS by its code, if it is WGS84 UTM or degrees, or else its UTM zone."""
    own = unbound(dsm.crs)
    datum = own.datum.name.lower().replace("_", " ") if own.datum else ""
    if datum.startswith(_WGS84_NAMES):
        if own.is_geographic:
            return LONLAT
        zone = own.utm_zone
        if zone:
            return CRS.from_epsg((32600 if zone[-1] == "N" else 32700) + int(zone[:-1]))
    return utm_zone(dsm.crs, *dsm.centre)


def scene_grid(path: str, dsm: Grid, forced: CRS | None) -> Grid:
    """Choose a scene's grid: the DSM's own pixels, or else north-up ones that are as large."""
    dsm = near_in_longitude(dsm)
    crs = forced or _default_crs(dsm)
    x, y = convert(dsm.crs, crs, *dsm.outline())
    if not np.isfinite([x, y]).all():
        raise InputError(path, f"lies outside {crs.name}", "Change `reproject.crs`.")
    t = dsm.transform
    if np.allclose([x, y], dsm.outline(), rtol=0, atol=1e-6 * math.hypot(t.a, t.d)):
        if dsm.is_north_up:
            return Grid(crs, t, dsm.width, dsm.height)
        x, y = dsm.outline()
        size = (math.hypot(t.a, t.d), math.hypot(t.b, t.e))
    else:
        east, north = metres_per_unit(crs, float(x.mean()), float(y.mean()))
        width, height = pixel_metres(dsm)
        size = width / east, height / north
    is_on_its_side = abs(t.b) > abs(t.a)
    grid = Grid.covering(crs, x, y, size[::-1] if is_on_its_side else size)
    require_size_within_limits(path, grid.width, grid.height, "Change `reproject.crs`.")
    return grid


def _share_within(grid: Grid, others: list[Grid], steps: int = 64) -> float:
    along = (np.arange(steps) + 0.5) / steps
    x, y = apply(grid.transform, *np.meshgrid(along * grid.width, along * grid.height))
    places = {crs: convert(grid.crs, crs, x, y) for crs in {other.crs for other in others}}
    inside = np.zeros(x.shape, bool)
    for other in others:
        with np.errstate(invalid="ignore"):
            column, row = apply(~other.transform, *places[other.crs])
        inside |= (column >= 0) & (column < other.width) & (row >= 0) & (row < other.height)
    return float(inside.mean())


def overlap_share(scene: Grid, footprints: list[Grid]) -> float:
    """Estimate the share of a scene within the footprints. It is above 0 even for a tiny one."""
    scene = near_in_longitude(scene)
    footprints = [near_in_longitude(footprint, scene) for footprint in footprints]
    share = _share_within(scene, footprints)
    return share or 1e-4 * any(_share_within(footprint, [scene], 8) for footprint in footprints)


def can_reach(scene: Grid, footprints: list[Grid], metres: float) -> bool:
    """Tell whether a shift of up to `metres` along each axis could lay a scene over a footprint."""
    margin = math.ceil(metres / min(pixel_metres(scene)))
    wider = scene.part(widened(scene.whole, margin))
    return any(overlap_share(grid, footprints) for grid in (scene, wider))


def _footprint(grid: Grid) -> str:
    lon, lat = convert(grid.crs, LONLAT, *grid.outline())
    return (
        f"longitude {lon.min():.5f} to {lon.max():.5f}, latitude {lat.min():.5f} to {lat.max():.5f}"
    )


def no_overlap(path: str, scene: Grid, truth: Grid) -> InputError:
    """Make the error for a DSM that misses its truth, saying where each lies."""
    cause = (
        f"has no overlap with the truth's heights: the DSM covers {_footprint(scene)}, "
        f"and the truth {_footprint(truth)}"
    )
    remedy = (
        "Check `truth`, `dsm_crs` and `truth_crs` on its row. If the DSM is only misplaced, raise "
        "`align.max_shift`, or give `align_dx` and `align_dy`."
    )
    return InputError(path, cause, remedy)


def require_overlap(path: str, role: str, image: Grid, dsm: Grid) -> None:
    """Refuse an ortho, a mask or another raster that lies wholly beside its DSM."""
    if not overlap_share(dsm, [image]):
        remedy = f"Correct {spelt_with_place(role)}{for_a_table(', or leave it empty')}."
        raise InputError(path, "does not overlap its DSM", remedy)
