"""What an input's coordinates and heights mean: CRS, height unit and vertical datum."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

from pyproj import CRS
from pyproj.crs import GeographicCRS
from pyproj.exceptions import ProjError

from delemera.core.errors import InputError
from delemera.core.files import Record
from delemera.core.spelling import spelt, spelt_with_place
from delemera.geodata.crs.ground import ELLIPSOID, LONLAT, convert
from delemera.inputs.sources import Source
from delemera.inputs.units import METRES, metres_in, unit_named

ELLIPSOIDAL = "ellipsoid"


@dataclass(frozen=True)
class Declared:
    """What a file's header says. `fault` is why its CRS could not be used."""

    crs: CRS | None = None
    fault: str = "has no CRS"
    z_unit: str | None = None
    z_unit_source: str = ""
    xy_metres: float | None = None
    vertical: CRS | None = None


@dataclass(frozen=True)
class Reference:
    """How to read a file. `xy_scale` converts x and y to the CRS's unit, `z_scale` z to metres.

    If the stored coordinates are in a `geocentric` CRS, `crs` is the geographic one on its datum.
    """

    crs: CRS
    xy_scale: float
    z_scale: float
    z_unit: str
    z_unit_source: str
    vertical: str | None
    geocentric: CRS | None = None

    def record(self) -> Record:
        """Give the fields that a truth's or a DSM's record keeps of it."""
        name = self.crs.name if self.crs.name != "unknown" else self.crs.srs[:60]
        return {
            "crs": name,
            "z_unit": self.z_unit,
            "z_unit_source": self.z_unit_source,
            "vertical_datum": self.vertical,
        }


def unbound(crs: CRS) -> CRS:
    """Strip a CRS of any datum shift that is bound to it."""
    return crs.source_crs if crs.is_bound and crs.source_crs else crs


def _height_part(crs: CRS | None) -> CRS | None:
    """Find the part of a CRS whose last axis is height: a vertical CRS, or a 3D one."""
    if crs is None:
        return None
    if crs.is_compound:
        return unbound(crs.sub_crs_list[1])
    return crs if len(crs.axis_info) == 3 else None


def _axis_unit(crs: CRS, axis: int) -> tuple[str, float]:
    info = crs.axis_info[axis]
    # The name wins: some writers give the foot a factor of 1.
    unit = unit_named(info.unit_name)
    if unit:
        return unit, METRES[unit]
    return info.unit_name, info.unit_conversion_factor


def _height_unit(
    path: Path, source: Source, declared: Declared, given: CRS | None, horizontal: CRS
) -> tuple[str, float, str]:
    """Decide the heights' unit: its name, its length in metres, and where it came from."""
    column = f"{source.role}_z_unit"
    if source.z_unit is not None:
        metres = metres_in(source.z_unit)
        if metres is None:
            cause = f"{spelt(column)} is {source.z_unit!r}, which is no known unit"
            remedy = f"Use one of {', '.join(METRES)}, or the metres in one unit."
            raise InputError(path, cause, remedy)
        return unit_named(source.z_unit) or source.z_unit, metres, column
    part = _height_part(given)
    if part:
        return *_axis_unit(part, -1), f"{source.role}_crs"
    if declared.z_unit is not None:
        unit = unit_named(declared.z_unit)
        if unit is None:
            cause = f"its heights are in {declared.z_unit!r}, which is no known unit"
            raise InputError(path, cause, f"Set {spelt_with_place(column)}.")
        return unit, METRES[unit], declared.z_unit_source
    part = _height_part(declared.crs) or declared.vertical
    if part:
        return *_axis_unit(part, -1), "vertical CRS"
    if horizontal.is_projected:
        name, metres = _axis_unit(horizontal, 0)
        if given is None and declared.xy_metres not in (None, metres):
            metres = declared.xy_metres or metres
            name = min(METRES, key=lambda unit: abs(METRES[unit] - metres))
        if metres != 1:
            return name, metres, "assumed from the horizontal unit"
    return "m", 1.0, "assumed"


def vertical_datum_of(vertical: CRS) -> Record:
    """Give a vertical CRS's datum as PROJJSON. pyproj's `datum` is None for an ensemble."""
    content = vertical.to_json_dict()
    return content.get("datum") or content["datum_ensemble"]


def _vertical_datum(*candidates: CRS | None) -> str | None:
    part = next((crs for crs in candidates if crs is not None), None)
    if part is None:
        return None
    if not part.is_vertical:
        return ELLIPSOIDAL
    name = vertical_datum_of(part)["name"].lower()
    is_named_so = "ellipsoid" in name + part.name.lower()
    if is_named_so or re.match(r"(world geodetic system|wgs)[ _]?(19)?84", name):
        return ELLIPSOIDAL
    return None if "unknown" in name and "id" not in part.to_json_dict() else part.to_wkt()


def parse_crs(text: str, may_be_geocentric: bool = False) -> CRS:
    """Parse a CRS, and raise ProjError unless it places points on a map."""
    crs = CRS.from_user_input(text)
    if not (crs.is_projected or crs.is_geographic or (may_be_geocentric and crs.is_geocentric)):
        raise ProjError(f"{crs.name} is neither projected nor geographic")
    return crs


def _require_earth(path: Path, crs: CRS) -> None:
    """Refuse another planet: voids are told by the Earth's heights, and metres by its ellipsoid."""
    radius = crs.ellipsoid.semi_major_metre if crs.ellipsoid else ELLIPSOID.a
    if not math.isclose(radius, ELLIPSOID.a, rel_tol=0.01):
        cause = (
            f"its CRS is for a body with a radius of {radius / 1000:,.0f} km, and delemera "
            "supports only the Earth"
        )
        remedy = "If the data are of the Earth, correct the file's CRS with `gdal_edit -a_srs`."
        raise InputError(path, cause, remedy)


def resolve_reference(
    path: Path, source: Source, declared: Declared, is_cloud: bool = False
) -> Reference:
    """Decide a file's CRS, units and vertical datum. The user's overrides beat its header."""
    column = f"{source.role}_crs"
    remedy = f"Set {spelt_with_place(column)} to its CRS, written like EPSG:32721."
    try:
        given = parse_crs(source.crs, is_cloud) if source.crs else None
    except ProjError as error:
        cause = f"{spelt(column)} {source.crs!r} is not a usable CRS"
        raise InputError(path, cause, remedy) from error
    for stated in filter(None, [declared.crs, given]):
        _require_earth(path, stated)
    crs = given or declared.crs
    if crs is None:
        raise InputError(path, declared.fault, remedy)
    if crs.is_geocentric:
        degrees = GeographicCRS(crs.name, datum=crs.datum)
        return Reference(degrees, 1.0, 1.0, "m", "geocentric CRS", ELLIPSOIDAL, crs)
    horizontal = crs.sub_crs_list[0] if crs.is_compound else crs.to_2d()
    xy_scale = 1.0
    if given is None and declared.xy_metres and horizontal.is_projected:
        ratio = declared.xy_metres / horizontal.axis_info[0].unit_conversion_factor
        xy_scale = 1.0 if math.isclose(ratio, 1, rel_tol=1e-9) else ratio
    z_unit, z_scale, z_source = _height_unit(path, source, declared, given, horizontal)
    vertical = _vertical_datum(_height_part(given), _height_part(declared.crs), declared.vertical)
    return Reference(horizontal, xy_scale, z_scale, z_unit, z_source, vertical)


def is_in_range(crs: CRS, x: float, y: float) -> bool:
    """Tell whether a point lies where its CRS could be in use."""
    try:
        lon, lat = convert(crs, LONLAT, x, y)
        if crs.is_geographic:
            return abs(x) <= 360 and abs(y) <= 90
        back = convert(LONLAT, crs, lon, lat)
    except ProjError:
        return False
    if not (math.isfinite(lon) and math.isfinite(lat)) or math.dist(back, (x, y)) > 100:
        return False
    area = unbound(crs).area_of_use
    if area is None:
        return True
    slack = 12  # Degrees. UTM and national grids are used well past their official bounds.
    span = (area.east - area.west) % 360 or 360
    within_lon = (lon - area.west + slack) % 360 <= span + 2 * slack
    # A northern UTM zone is often used south of the equator, with negative northings.
    within_lat = unbound(crs).utm_zone or area.south - slack <= lat <= area.north + slack
    return bool(within_lon and within_lat)


def require_in_range(path: str | Path, role: str, crs: CRS, x: float, y: float) -> None:
    """Refuse a file with a point that lies far outside the range of its CRS."""
    if not is_in_range(crs, x, y):
        cause = f"its coordinates ({x:,.2f}, {y:,.2f}) lie far outside the range of {crs.name}"
        raise InputError(path, cause, f"Set {spelt_with_place(f'{role}_crs')} to its real CRS.")


def describe_unit(z_unit: str, z_unit_source: str) -> str:
    """Name a height unit with its source, for a message."""
    return f"{z_unit} ({z_unit_source})"


def unit_warnings(path: Path, source: Source, reference: Reference) -> list[str]:
    """Warn if the heights' unit was assumed from a horizontal one that is not the metre."""
    if not reference.z_unit_source.startswith("assumed from"):
        return []
    return [
        f"{path}: declares no height unit, so {reference.z_unit} was assumed from its CRS. "
        f"Set {spelt(f'{source.role}_z_unit')} to confirm or correct it."
    ]
