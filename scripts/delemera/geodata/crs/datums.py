"""Vertical datums: what to add to the truth's heights to put them on the DSM's datum."""

import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
from pyproj import CRS, Transformer
from pyproj.crs import CompoundCRS
from pyproj.exceptions import ProjError
from rasterio.windows import Window

from delemera.core.errors import InputError
from delemera.geodata.crs.ground import LONLAT, convert
from delemera.geodata.crs.reference import ELLIPSOIDAL, Reference
from delemera.geodata.raster.geotiff import read_padded
from delemera.geodata.raster.grid import Grid, apply
from delemera.geodata.raster.rasters import opened

# Takes longitudes and latitudes, and gives metres.
Offsets = Callable[[np.ndarray, np.ndarray], np.ndarray]
_KNOTS = 17


def datum_name(vertical: str) -> str:
    datum = None if vertical == ELLIPSOIDAL else CRS.from_wkt(vertical).datum
    return datum.name if datum else "the ellipsoid"


def datums_differ(first: str | None, second: str | None) -> bool:
    return first is not None and second is not None and datum_name(first) != datum_name(second)


def require_one_datum(tiles: dict[Path, Reference]) -> None:
    declared = [(path, ref.vertical) for path, ref in tiles.items() if ref.vertical]
    for path, vertical in declared[1:]:
        if datums_differ(declared[0][1], vertical):
            cause = (
                f"has heights above {datum_name(vertical)}, and {declared[0][0].name} above "
                f"{datum_name(declared[0][1])}"
            )
            raise InputError(path, cause, "Convert the tiles to one datum, or make two sites.")


def _with_heights(vertical: str) -> CRS:
    if vertical == ELLIPSOIDAL:
        return LONLAT.to_3d()
    return CompoundCRS("heights", [LONLAT, CRS.from_wkt(vertical)])


def _by_proj(source: str, target: str) -> Offsets | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            # With a ballpark allowed, PROJ returns the heights unchanged when it lacks the grid.
            transformer = Transformer.from_crs(
                _with_heights(source), _with_heights(target), always_xy=True, allow_ballpark=False
            )
    except ProjError:
        return None
    metres = _with_heights(target).axis_info[-1].unit_conversion_factor
    return lambda lon, lat: transformer.transform(lon, lat, np.zeros_like(lon))[2] * metres


def _by_geoid_file(path: Path, sign: int) -> Offsets:
    def offsets(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        with opened(path, "reproject.geoid") as geoid:
            if geoid.crs and geoid.crs.is_projected:
                x, y = convert(LONLAT, Grid.of(geoid).crs, lon, lat)
            else:
                west = min(geoid.bounds.left, geoid.bounds.right)
                x, y = (lon - west) % 360 + west, lat
            column, row = (index - 0.5 for index in apply(~geoid.transform, x, y))
            left, top = int(np.floor(column.min())), int(np.floor(row.min()))
            size = int(column.max()) - left + 2, int(row.max()) - top + 2
            heights = read_padded(geoid, Window(left, top, *size)).astype(np.float64)
            heights[heights == geoid.nodata] = np.nan
            heights = heights * geoid.scales[0] + geoid.offsets[0]
        from scipy.ndimage import map_coordinates  # It takes longer than most scenes do.

        result: np.ndarray = sign * map_coordinates(heights, [row - top, column - left], order=1)
        if not (np.abs(result) < 150).all():
            remedy = "Set `reproject.geoid` to a grid of geoid heights that covers it."
            raise InputError(path, "gives no geoid height for this scene", remedy)
        return result

    return offsets


def conversion_knots(
    truth: str | None, dsm: str | None, geoid: str | None, grid: Grid
) -> np.ndarray | None:
    """Offsets on a coarse lattice over the scene, or None if there is no way to convert."""
    if truth is None or dsm is None or not datums_differ(truth, dsm):
        return None
    if geoid and ELLIPSOIDAL in (truth, dsm):
        offsets: Offsets | None = _by_geoid_file(Path(geoid), 1 if dsm == ELLIPSOIDAL else -1)
    else:
        offsets = _by_proj(truth, dsm)
    if offsets is None:
        return None
    columns, rows = np.meshgrid(
        *(np.linspace(0, side, _KNOTS) for side in (grid.width, grid.height))
    )
    knots = offsets(*convert(grid.crs, LONLAT, *apply(grid.transform, columns, rows)))
    return knots if np.isfinite(knots).all() else None


def offsets_in(knots: np.ndarray | None, grid: Grid, window: Window) -> np.ndarray | float:
    """The knots, interpolated at a window's pixels. A geoid is smooth over kilometres."""
    if knots is None:
        return 0.0

    def weights(start: int, count: int, side: int) -> np.ndarray:
        place = ((start + np.arange(count) + 0.5) / side * (_KNOTS - 1)).clip(0, _KNOTS - 1)
        return np.maximum(0, 1 - np.abs(place[:, None] - np.arange(_KNOTS)))

    down = weights(window.row_off, window.height, grid.height)
    offsets: np.ndarray = down @ knots @ weights(window.col_off, window.width, grid.width).T
    return offsets.astype(np.float32)
