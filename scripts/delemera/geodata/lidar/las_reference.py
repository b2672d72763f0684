"""The CRS and units that a LAS header declares, by WKT or by GeoKeys."""

import re
import struct
import warnings
from dataclasses import replace
from typing import Any

import rasterio
from pyproj import CRS
from pyproj.database import get_units_map
from pyproj.exceptions import ProjError
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from delemera.geodata.crs.reference import Declared, parse_crs

_WKT, _KEYS, _DOUBLES, _ASCII = 2112, 34735, 34736, 34737
_MODEL, _GEOGRAPHIC_CRS, _PROJECTED_CRS = 1024, 2048, 3072
_LINEAR_UNIT, _VERTICAL_CRS, _VERTICAL_UNIT = 3076, 4096, 4099
_USER_DEFINED = 32767
# GeoTIFF 1.0's own codes for vertical datums, which EPSG numbers differently.
_OLD_VERTICAL_CODES = {5101: 5701, 5102: 7968, 5103: 5703, 5104: 5736, 5105: 5705}
_VERTICAL_WKT_UNIT = re.compile(r'VERT_?CS\s*\[.*?UNIT\s*\[\s*"([^"]+)"', re.DOTALL)


def _one_pixel_geotiff(keys: list[tuple[int, ...]], doubles: bytes, text: bytes) -> bytes:
    directory = struct.pack(f"<{4 * len(keys) + 4}H", 1, 1, 0, len(keys), *sum(keys, ()))
    short, long, double, ascii_text = (3, 2), (4, 4), (12, 8), (2, 1)
    one, pixel_offset = struct.pack("<H", 1), struct.pack("<I", 8)
    tags = [
        (256, short, one), (257, short, one), (258, short, struct.pack("<H", 8)),
        (262, short, one), (273, long, pixel_offset), (279, long, struct.pack("<I", 1)),
        (_KEYS, short, directory), (_DOUBLES, double, doubles or bytes(8)),
        (_ASCII, ascii_text, text.replace(b"\0", b"|") + b"\0"),
    ]  # fmt: skip
    body, entries = bytes(2), b""
    for tag, (kind, size), data in tags:
        value = data.ljust(4, b"\0") if len(data) <= 4 else struct.pack("<I", 8 + len(body))
        body += data + bytes(len(data) % 2)
        entries += struct.pack("<HHI", tag, kind, len(data) // size) + value
    header = b"II*\0" + struct.pack("<I", 8 + len(body))
    return header + body + struct.pack("<H", len(tags)) + entries + bytes(4)


def _user_defined_crs(keys: list[tuple[int, ...]], records: dict[int, bytes]) -> CRS:
    """GDAL knows every projection that GeoKeys can spell out, but only reads them from a TIFF."""
    tiff = _one_pixel_geotiff(keys, records.get(_DOUBLES, b""), records.get(_ASCII, b""))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        with rasterio.MemoryFile(tiff) as file, file.open() as dataset:
            return parse_crs(dataset.crs.to_wkt() if dataset.crs else "")


def _linear_unit(code: int | None) -> Any:
    units = get_units_map(auth_name="EPSG", category="linear").values()
    return next((unit for unit in units if unit.code == str(code)), None)


def _vertical_crs(code: int) -> CRS | None:
    try:
        crs = CRS.from_epsg(_OLD_VERTICAL_CODES.get(code, code))
    except ProjError:
        return None
    return crs if crs.is_vertical else None


def _from_geokeys(records: dict[int, bytes]) -> Declared:
    data = records[_KEYS][8:]
    keys = [key for key in struct.iter_unpack("<4H", data[: len(data) // 8 * 8]) if key[0]]
    codes = {key: value for key, location, _, value in keys if location == 0}
    is_projected = _PROJECTED_CRS in codes or codes.get(_MODEL) == 1
    code = codes.get(_PROJECTED_CRS if is_projected else _GEOGRAPHIC_CRS, _USER_DEFINED)
    try:
        is_spelt_out = code in (0, _USER_DEFINED)
        crs = _user_defined_crs(keys, records) if is_spelt_out else parse_crs(f"EPSG:{code}")
    except (ProjError, RasterioError):
        crs = None
    xy_unit, z_unit = _linear_unit(codes.get(_LINEAR_UNIT)), _linear_unit(codes.get(_VERTICAL_UNIT))
    return Declared(
        crs,
        fault="has GeoKeys that define no CRS",
        z_unit=z_unit.name if z_unit else None,
        z_unit_source=f"GeoKey {_VERTICAL_UNIT}",
        xy_metres=xy_unit.conv_factor if xy_unit else None,
        vertical=_vertical_crs(codes.get(_VERTICAL_CRS, 0)),
    )


def _from_wkt(wkt: str) -> Declared:
    # PROJ drops a vertical part that is nested wrongly, or the whole text for one bad bracket.
    match = _VERTICAL_WKT_UNIT.search(wkt)
    declared = Declared(z_unit=match[1] if match else None, z_unit_source="WKT")
    try:
        return replace(declared, crs=parse_crs(wkt))
    except ProjError:
        return replace(declared, fault="has a WKT CRS that does not parse")


def declared_by_las(header: Any) -> Declared:
    records = {
        record.record_id: bytes(record.record_data_bytes())
        for record in [*header.vlrs, *(header.evlrs or [])]
        if record.user_id == "LASF_Projection"
    }
    wkt = records.get(_WKT, b"").decode(errors="replace").strip("\0 \n'\"")
    found = [_from_wkt(wkt)] if wkt else []
    if _KEYS in records:
        found.insert(len(found) if header.global_encoding.wkt else 0, _from_geokeys(records))
    found.sort(key=lambda declared: declared.crs is None)
    if not found:
        return Declared()
    first, other = found[0], found[-1]
    if first.z_unit is None and other.z_unit is not None:
        first = replace(first, z_unit=other.z_unit, z_unit_source=other.z_unit_source)
    other_vertical = other.crs.sub_crs_list[1] if other.crs and other.crs.is_compound else None
    return replace(first, vertical=first.vertical or other.vertical or other_vertical)
