"""Vertical datums: what to add to the truth's heights to put them on the DSM's datum."""

import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from pyproj import CRS, Transformer
from pyproj.crs import CompoundCRS, Datum, VerticalCRS
from pyproj.exceptions import ProjError
from rasterio.windows import Window

from delemera.core.errors import InputError
from delemera.core.spelling import current_spelling, spelt
from delemera.geodata.crs.ground import LONLAT, convert
from delemera.geodata.crs.reference import ELLIPSOIDAL, Reference, vertical_datum_of
from delemera.geodata.raster.geotiff import read_padded
from delemera.geodata.raster.grid import Grid, apply
from delemera.geodata.raster.rasters import opened

_KNOTS = 17


@cache
def _registered(vertical: str) -> CRS:
    """Take the registry's own definition, if the CRS has a code. Files spell names as they like."""
    crs = CRS.from_wkt(vertical)
    code = crs.to_json_dict().get("id")
    if code:
        with suppress(ProjError):
            known = CRS.from_authority(code["authority"], code["code"])
            if known.is_vertical and not known.is_compound:
                return known
    return crs


def _official_name(datum: dict[str, Any]) -> str:
    """Name a datum by its code, or by an alias such as NAVD88. The geoid model is no part of it."""
    plain = re.sub(r"\W+geoid ?\d+[a-z]?\W*$", "", datum["name"], flags=re.IGNORECASE)
    with suppress(ProjError):
        code = datum.get("id")
        if code:
            return str(Datum.from_authority(code["authority"], code["code"]).name)
    for spelling in (plain, re.sub(r"[\s_]+", "", plain), re.sub(r"[\s_]of[\s_]", " ", plain)):
        with suppress(ProjError):
            # pyproj's stubs lack this documented argument.
            found = Datum.from_name(spelling, datum_type="VERTICAL_REFERENCE_FRAME")  # type: ignore[call-arg]
            return str(found.name)
    return str(datum["name"])


@cache
def _names(vertical: str) -> list[str]:
    """List the datum's name, and then its members' if it is an ensemble."""
    if vertical == ELLIPSOIDAL:
        return ["the ellipsoid"]
    datum = vertical_datum_of(_registered(vertical))
    return [_official_name(datum), *(member["name"] for member in datum.get("members", []))]


def datum_name(vertical: str) -> str:
    """Name a vertical datum, which is given as WKT or as `ELLIPSOIDAL`."""
    return _names(vertical)[0]


def _spellings(vertical: str) -> set[str]:
    return {re.sub(r"ensemble$|[\W_]", "", name.lower()) for name in _names(vertical)}


def datums_differ(first: str | None, second: str | None) -> bool:
    """Tell whether both vertical datums are declared, and differ in more than spelling."""
    if first is None or second is None or first == second:
        return False
    return _spellings(first).isdisjoint(_spellings(second))


def is_on(datum: str | None, vertical: str | None) -> bool:
    """Tell whether both are declared, and are one datum."""
    return bool(datum and vertical) and not datums_differ(datum, vertical)


def commonest_datum(verticals: Sequence[str | None]) -> str | None:
    """Choose the vertical datum that most of these declare. Of equals, it takes the first."""
    declared = [vertical for vertical in verticals if vertical]
    kinds = list(dict.fromkeys(declared))
    return min(kinds, key=lambda kind: sum(datums_differ(kind, v) for v in declared), default=None)


def unconverted_warnings(
    path: str, truth: str | None, dsm: str | None, geoid: str | None
) -> list[str]:
    """Warn of an unconverted truth, if the datums differ or `reproject.geoid` went unused."""
    if truth and dsm and datums_differ(truth, dsm):
        remedy = "That takes PROJ's own grids: `reproject.geoid` converts only to the ellipsoid."
        if ELLIPSOIDAL in (truth, dsm):
            remedy = "Name one in `reproject.geoid` to convert."
        return [
            f"{path}: its heights are above {datum_name(dsm)} and the truth's above "
            f"{datum_name(truth)}. No geoid grid was found, so the offset is left to alignment. "
            f"{remedy}"
        ]
    if not geoid or (truth and dsm):
        return []
    silent = [role for role, datum in (("dsm", dsm), ("truth", truth)) if datum is None]
    return [
        f"{path}: `reproject.geoid` was not applied, because no vertical datum is declared for "
        f"the {' or the '.join(silent)}. Declare it in `{'_crs` and `'.join(silent)}_crs`, like "
        "EPSG:32721+5773 for a geoid or EPSG:32721+4979 for the ellipsoid."
    ]


def require_one_datum(tiles: dict[Path, Reference]) -> None:
    """Refuse tiles that declare different vertical datums."""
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
    return CompoundCRS("heights", [LONLAT, _registered(vertical)])


def _by_proj(source: str, target: str, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    """Ask PROJ for the metres to add at these places. They are NaN if it has no way."""
    try:
        with warnings.catch_warnings(action="ignore"):
            # With a ballpark allowed, PROJ returns the heights unchanged when it lacks the grid.
            transformer = Transformer.from_crs(
                _with_heights(source), _with_heights(target), always_xy=True, allow_ballpark=False
            )
    except ProjError:
        return np.full_like(lon, np.nan)
    metres = _with_heights(target).axis_info[-1].unit_conversion_factor
    return transformer.transform(lon, lat, np.zeros_like(lon))[2] * metres


def _geoid_heights(path: Path, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    from scipy.ndimage import map_coordinates  # It takes longer than most scenes do.

    option = "reproject.geoid" if current_spelling() == "column" else "geoid"
    with opened(path, option) as geoid:
        if geoid.crs and geoid.crs.is_projected:
            x, y = convert(LONLAT, Grid.of(geoid).crs, lon, lat)
        else:
            west = min(geoid.bounds.left, geoid.bounds.right)
            x = (lon - west) % 360 + west
            y = lat
        column, row = (index - 0.5 for index in apply(~geoid.transform, x, y))
        left = int(np.floor(column.min()))
        top = int(np.floor(row.min()))
        size = int(column.max()) - left + 2, int(row.max()) - top + 2
        stored = read_padded(geoid, Window(left, top, *size)).astype(np.float64)
        stored[stored == geoid.nodata] = np.nan
        metres = stored * geoid.scales[0] + geoid.offsets[0]
    heights = map_coordinates(metres, [row - top, column - left], order=1)
    if not (np.abs(heights) < 150).all():
        remedy = f"Set {spelt(option)} to a grid of geoid heights that covers it."
        raise InputError(path, "gives no geoid height for this scene", remedy)
    return heights


def conversion_knots(
    truth: str | None, dsm: str | None, geoid: str | None, grid: Grid
) -> np.ndarray | None:
    """Find the metres to add to the truth, on a lattice over the grid, if it can be converted."""
    if truth is None or dsm is None or not datums_differ(truth, dsm):
        return None
    lattice = np.meshgrid(np.linspace(0, grid.width, _KNOTS), np.linspace(0, grid.height, _KNOTS))
    lon, lat = convert(grid.crs, LONLAT, *apply(grid.transform, *lattice))
    if geoid and ELLIPSOIDAL in (truth, dsm):
        knots = _geoid_heights(Path(geoid), lon, lat) * (1 if dsm == ELLIPSOIDAL else -1)
    else:
        knots = _by_proj(truth, dsm, lon, lat)
    return knots if np.isfinite(knots).all() else None


def _knot_weights(places: np.ndarray, side: int) -> np.ndarray:
    along = (places / side * (_KNOTS - 1)).clip(0, _KNOTS - 1)
    return np.asarray(np.maximum(0, 1 - np.abs(along[:, None] - np.arange(_KNOTS))))


def knots_at(knots: np.ndarray, grid: Grid, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Interpolate the knots at scattered places of the grid."""
    by_row = _knot_weights(rows, grid.height) @ knots
    return np.asarray((by_row * _knot_weights(columns, grid.width)).sum(axis=1))


def offsets_in(knots: np.ndarray | None, grid: Grid, window: Window) -> np.ndarray | float:
    """Interpolate the knots at a window's pixels. A geoid is smooth over kilometres."""
    if knots is None:
        return 0.0
    down = _knot_weights(window.row_off + np.arange(window.height) + 0.5, grid.height)
    across = _knot_weights(window.col_off + np.arange(window.width) + 0.5, grid.width)
    return np.asarray(down @ knots @ across.T, np.float32)


def _heights_above(name: str) -> CRS:
    """Make a vertical CRS in metres that has no code. A GeoTIFF keeps only its name."""
    return VerticalCRS(name, {"type": "VerticalReferenceFrame", "name": name})


def _in_metres(vertical: str) -> CRS:
    crs = _registered(vertical)
    if crs.axis_info[0].unit_conversion_factor == 1:
        return crs
    # The registry names the two alike: "NAVD88 height (ftUS)" and "NAVD88 height".
    with suppress(ProjError):
        metric = CRS(crs.name.partition(" (")[0])
        is_metric = metric.is_vertical and metric.axis_info[0].unit_conversion_factor == 1
        if is_metric and is_on(vertical, metric.to_wkt()):
            return metric
    return _heights_above(datum_name(vertical))


def with_datum(crs: CRS, vertical: str | None) -> CRS:
    """Give a horizontal CRS heights in metres, above this vertical datum.

    With none it stays as it is, unless it is in feet, where a reader would take heights for feet.
    """
    if vertical == ELLIPSOIDAL and crs.is_geographic:
        return crs.to_3d()
    if vertical == ELLIPSOIDAL:
        # GDAL would keep a projected 3D CRS only in a sidecar, and leave the file with none.
        heights = _heights_above("ellipsoidal height")
    elif vertical:
        heights = _in_metres(vertical)
    elif crs.is_projected and crs.axis_info[0].unit_conversion_factor != 1:
        heights = _heights_above("unknown")
    else:
        return crs
    return CompoundCRS(f"{crs.name} + {heights.name}", [crs, heights])
