"""Where a grid lies on the Earth, and how large its pixels are there."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
import rasterio.warp
from pyproj import CRS, Geod, Transformer
from rasterio.windows import Window

from delemera.geodata.raster.grid import Grid, apply

LONLAT = CRS.from_epsg(4326)
ELLIPSOID = Geod(ellps="WGS84")


@lru_cache(maxsize=32)
def transformer(source: CRS, target: CRS) -> Transformer:
    """Make a transformer that takes easting or longitude first. It is cached."""
    return Transformer.from_crs(source, target, always_xy=True)


def convert(source: CRS, target: CRS, x: Any, y: Any) -> tuple[Any, Any]:
    """Convert coordinates to another CRS, always easting or longitude first."""
    return transformer(source, target).transform(x, y)


def convert_as_gdal(source: CRS, onto: Grid, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Convert points to a grid's CRS, as (2, ...), by the datum shift that GDAL warps rasters by.

    pyproj may choose another. Longitudes are those nearest to the grid's.
    """
    places = np.array([x, y])
    if source != onto.crs:
        flat = rasterio.warp.transform(source.srs, onto.crs.srs, x.ravel(), y.ravel())
        places = np.reshape(flat, places.shape)
    if onto.crs.is_geographic:
        places[0] -= 360 * np.round((places[0] - onto.centre[0]) / 360)
    return places


def utm_zone(crs: CRS, x: float, y: float) -> CRS:
    """Find the WGS84 UTM zone that holds a point."""
    lon, lat = convert(crs, LONLAT, x, y)
    return CRS.from_epsg((32600 if lat >= 0 else 32700) + int((lon + 180) % 360 // 6) + 1)


def metres_per_unit(crs: CRS, x: float, y: float) -> tuple[float, float]:
    """Measure the ground metres in one unit along x and along y, at this place."""
    step = 1e-5 if crs.is_geographic else 1.0
    lon, lat = convert(crs, LONLAT, np.array([x, x + step, x]), np.array([y, y, y + step]))
    along_x, along_y = (ELLIPSOID.inv(lon[0], lat[0], lon[i], lat[i])[2] / step for i in (1, 2))
    unit = crs.axis_info[0].unit_conversion_factor
    # A UTM or national grid's metre counts as a metre. Web Mercator's does not.
    if not crs.is_geographic and max(abs(along_x / unit - 1), abs(along_y / unit - 1)) < 0.005:
        return unit, unit
    return along_x, along_y


def pixel_metres(grid: Grid) -> tuple[float, float]:
    """Measure a pixel's width and height on the ground, at the grid's centre."""
    east, north = metres_per_unit(grid.crs, *grid.centre)
    t = grid.transform
    return math.hypot(t.a * east, t.d * north), math.hypot(t.b * east, t.e * north)


def near_in_longitude(grid: Grid, other: Grid | None = None) -> Grid:
    """Move a grid in degrees by whole turns, to lie nearest to `other`, or else to longitude 0."""
    if not grid.crs.is_geographic:
        return grid
    wanted = other.centre[0] if other and other.crs.is_geographic else 0.0
    turns = round((wanted - grid.centre[0]) / 360)
    return grid.moved(360 * turns, 0) if turns else grid


def true_ground(grid: Grid, dx: float, dy: float) -> Grid:
    """Place a DSM's grid where it really is, if it lies dx metres east and dy north of that."""
    east, north = metres_per_unit(grid.crs, *grid.centre)
    return grid.moved(-dx / east, -dy / north)


def window_around(grid: Grid, other: Grid) -> Window:
    """Find the pixels of `grid`, inside it or not, that `other` touches."""
    columns, rows = apply(~grid.transform, *convert(other.crs, grid.crs, *other.outline()))
    left = math.floor(columns.min() + 1e-4)
    top = math.floor(rows.min() + 1e-4)
    right = math.ceil(columns.max() - 1e-4)
    bottom = math.ceil(rows.max() - 1e-4)
    return Window(left, top, right - left, bottom - top)
