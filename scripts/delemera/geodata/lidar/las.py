"""LAS, LAZ and COPC files, streamed, with the CRS and units that their headers declare."""

import multiprocessing
import re
import struct
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import laspy
import lazrs
import numpy as np
import rasterio
from pyproj import CRS
from pyproj.database import Unit, get_units_map
from pyproj.exceptions import ProjError
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from delemera.core.errors import InputError
from delemera.geodata.crs.reference import Declared, parse_crs, resolve_reference
from delemera.geodata.lidar.points import CHUNK, CloudFile, Points, usable_points
from delemera.inputs.failures import unreadable
from delemera.inputs.sources import Source
from delemera.inputs.units import unit_named

_WKT = 2112
_KEYS = 34735
_DOUBLES = 34736
_ASCII = 34737
_MODEL = 1024
_GEOGRAPHIC_CRS = 2048
_PROJECTED_CRS = 3072
_LINEAR_UNIT = 3076
_VERTICAL_CRS = 4096
_VERTICAL_DATUM = 4098
_VERTICAL_UNIT = 4099
_USER_DEFINED = 32767
_VERTICAL_WKT_UNIT = re.compile(r'VERT_?CS\s*\[.*?UNIT\s*\[\s*"([^"]+)"', re.DOTALL)


def _one_pixel_geotiff(keys: list[tuple[int, ...]], doubles: bytes, text: bytes) -> bytes:
    directory = struct.pack(f"<{4 * len(keys) + 4}H", 1, 1, 0, len(keys), *sum(keys, ()))
    short = (3, 2)
    long = (4, 4)
    double = (12, 8)
    ascii_text = (2, 1)
    short_one = struct.pack("<H", 1)
    pixel_offset = struct.pack("<I", 8)
    tags = [
        (256, short, short_one),
        (257, short, short_one),
        (258, short, struct.pack("<H", 8)),
        (262, short, short_one),
        (273, long, pixel_offset),
        (279, long, struct.pack("<I", 1)),
        (_KEYS, short, directory),
        (_DOUBLES, double, doubles or bytes(8)),
        (_ASCII, ascii_text, text.replace(b"\0", b"|") + b"\0"),
    ]
    body = bytes(2)
    entries = b""
    for tag, (kind, size), data in tags:
        value = data.ljust(4, b"\0") if len(data) <= 4 else struct.pack("<I", 8 + len(body))
        body += data + bytes(len(data) % 2)
        entries += struct.pack("<HHI", tag, kind, len(data) // size) + value
    header = b"II*\0" + struct.pack("<I", 8 + len(body))
    return header + body + struct.pack("<H", len(tags)) + entries + bytes(4)


def _read_by_gdal(keys: list[tuple[int, ...]], records: dict[int, bytes]) -> CRS:
    """Turn GeoKeys into a CRS. GDAL knows all that they can say, but only reads a TIFF's."""
    tiff = _one_pixel_geotiff(keys, records.get(_DOUBLES, b""), records.get(_ASCII, b""))
    with (
        warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
        rasterio.Env(GTIFF_REPORT_COMPD_CS="YES"),
        rasterio.MemoryFile(tiff) as file,
        file.open() as dataset,
    ):
        wkt = dataset.crs.to_wkt(version="WKT2_2019") if dataset.crs else ""
    return parse_crs(wkt, may_be_geocentric=True)


def _linear_unit(code: int | None) -> Unit | None:
    if code is None:
        return None
    units = get_units_map(auth_name="EPSG", category="linear").values()
    return next((unit for unit in units if unit.code == str(code)), None)


def _vertical_crs(codes: dict[int, int]) -> CRS | None:
    """Read the keys' vertical CRS, or a 3D one for heights above the ellipsoid."""
    given = {key: codes[key] for key in (_VERTICAL_CRS, _VERTICAL_DATUM) if key in codes}
    if set(given.values()) <= {0, _USER_DEFINED}:
        return None
    # Any map will do, and the file's own may be one that GDAL cannot read.
    keys = {_MODEL: 1, _PROJECTED_CRS: 32631} | given
    try:
        crs = _read_by_gdal([(key, 0, 1, code) for key, code in keys.items()], {})
    except (ProjError, RasterioError):
        # GDAL gives up on a compound CRS's code in this key, where writers do put it.
        try:
            crs = CRS.from_epsg(given.get(_VERTICAL_CRS, 0))
        except ProjError:
            return None
    if crs.is_compound:
        return crs.sub_crs_list[1]
    return crs if len(crs.axis_info) == 3 else None


def _names_no_unit(codes: dict[int, int], vertical: CRS) -> bool:
    """Tell whether the keys give only a datum, whose unit is then GDAL's guess."""
    code = vertical.to_json_dict().get("id", {}).get("code")
    return code != codes.get(_VERTICAL_CRS) and codes.get(_VERTICAL_CRS) != 4979


def _from_geokeys(records: dict[int, bytes]) -> Declared:
    data = records[_KEYS][8:]
    keys = [key for key in struct.iter_unpack("<4H", data[: len(data) // 8 * 8]) if key[0]]
    codes = {key: value for key, location, _, value in keys if location == 0}
    is_projected = _PROJECTED_CRS in codes or codes.get(_MODEL) == 1
    code = codes.get(_PROJECTED_CRS if is_projected else _GEOGRAPHIC_CRS, _USER_DEFINED)
    try:
        is_spelt_out = code in (0, _USER_DEFINED)
        flat = [key for key in keys if key[0] < _VERTICAL_CRS]
        crs = _read_by_gdal(flat, records) if is_spelt_out else parse_crs(f"EPSG:{code}", True)
    except (ProjError, RasterioError):
        crs = None
    xy_unit = _linear_unit(codes.get(_LINEAR_UNIT))
    z_unit = _linear_unit(codes.get(_VERTICAL_UNIT))
    declared = Declared(
        crs,
        fault="has GeoKeys that define no CRS",
        xy_metres=xy_unit.conv_factor if xy_unit else None,
        vertical=(vertical := _vertical_crs(codes)),
    )
    # GDAL lets the vertical CRS's unit win. Surveys in feet often carry NAVD88's code for metres.
    if z_unit:
        return replace(declared, z_unit=z_unit.name, z_unit_source=f"GeoKey {_VERTICAL_UNIT}")
    if crs and crs.is_projected and vertical and _names_no_unit(codes, vertical):
        guess = vertical.axis_info[-1].unit_name
        if unit_named(guess) != unit_named(xy_unit.name if xy_unit else crs.axis_info[0].unit_name):
            return replace(declared, z_unit=guess, z_unit_source="assumed from the vertical datum")
    return declared


def _from_wkt(wkt: str) -> Declared:
    # PROJ drops a vertical part that is nested wrongly, or the whole text for one bad bracket.
    match = _VERTICAL_WKT_UNIT.search(wkt)
    declared = Declared(z_unit=match[1] if match else None, z_unit_source="WKT")
    try:
        return replace(declared, crs=parse_crs(wkt, may_be_geocentric=True))
    except ProjError:
        return replace(declared, fault="has a WKT CRS that does not parse")


def _declared_by(header: laspy.LasHeader) -> Declared:
    """Read the CRS and units of a header. Of its WKT and GeoKeys, one fills the other's gaps."""
    records = {
        record.record_id: bytes(record.record_data_bytes())
        for record in [*header.vlrs, *(header.evlrs or [])]
        if record.user_id == "LASF_Projection"
    }
    wkt = records.get(_WKT, b"").decode(errors="replace").strip("\0 \n'\"")
    declarations = [_from_wkt(wkt)] if wkt else []
    if _KEYS in records:
        declarations.insert(
            len(declarations) if header.global_encoding.wkt else 0, _from_geokeys(records)
        )
    declarations.sort(key=lambda declared: declared.crs is None)
    if not declarations:
        return Declared()
    first = declarations[0]
    other = declarations[-1]
    if first.z_unit is None and other.z_unit is not None:
        first = replace(first, z_unit=other.z_unit, z_unit_source=other.z_unit_source)
    other_vertical = other.crs.sub_crs_list[1] if other.crs and other.crs.is_compound else None
    return replace(first, vertical=first.vertical or other.vertical or other_vertical)


_PART_POINTS = 500_000
_READ_FAILURES = (
    laspy.LaspyException,
    lazrs.LazrsError,
    ValueError,
    OSError,
    EOFError,
    OverflowError,
    struct.error,
)
_FIELDS = (
    laspy.DecompressionSelection.base()
    .decompress_z()
    .decompress_classification()
    .decompress_flags()
)


class PartError(Exception):
    """A part could not be read by itself."""


def _seekable_step(header: laspy.LasHeader) -> int | None:
    """Count the points between places where reading can start. COPC's are uneven."""
    if not header.are_points_compressed:
        return 1
    with suppress(*_READ_FAILURES):
        for record in header.vlrs.get("LasZipVlr"):
            layout = lazrs.LazVlr(record.record_data)
            return None if layout.uses_variable_size_chunks() else int(layout.chunk_size())
    return None


class LasFile(CloudFile):
    def __init__(self, path: Path, source: Source) -> None:
        self.path = path
        self._nodata = source.nodata
        with self._open() as reader:
            header = reader.header
        self.count = header.point_count
        if not header.are_points_compressed:
            end = min(header.start_of_first_evlr or 2**63, path.stat().st_size)
            room = max(end - header.offset_to_point_data, 0) // header.point_format.size
            if room < header.point_count or (room and not header.point_count):
                raise self._miscounted(room)
        self.reference = resolve_reference(path, source, _declared_by(header), is_cloud=True)
        self._step = _seekable_step(header)
        bounds = np.array([*header.mins[:2], *header.maxs[:2]]) * self.reference.xy_scale
        is_known = np.isfinite(bounds).all() and (bounds[2:] > bounds[:2]).all()
        self.bounds = tuple(bounds.tolist()) if is_known and not self.reference.geocentric else None

    @contextmanager
    def _open(self) -> Iterator[laspy.LasReader]:
        # The decoder's own threads do not survive a fork.
        backend = laspy.LazBackend.Lazrs if multiprocessing.parent_process() else None
        try:
            reader = laspy.open(self.path, laz_backend=backend, decompression_selection=_FIELDS)
        except _READ_FAILURES as error:
            cause = f"cannot be opened as LAS or LAZ ({error})"
            raise unreadable(self.path, error, cause) from error
        with reader:
            yield reader

    def _miscounted(self, counted: int, error: Exception | None = None) -> InputError:
        cause = (
            f"is truncated or damaged: its header promises {self.count} points, "
            f"and {counted} could be read"
        )
        return unreadable(self.path, error or EOFError(), cause)

    def require_last_point(self) -> None:
        with self._open() as reader, suppress(*_READ_FAILURES):
            reader.seek(max(reader.header.point_count - 1, 0))
            if len(reader.read_points(1)):
                return
        # Some sound files cannot seek. Reading them through settles it, and gives both counts.
        for _ in self.chunks(Counter()):
            pass

    def parts(self) -> list[range | None]:
        if not self._step or not self.count or self.count <= _PART_POINTS:
            return [None]
        size = max(_PART_POINTS // self._step, 1) * self._step
        return [range(start, min(start + size, self.count)) for start in range(0, self.count, size)]

    def chunks(
        self, dropped: Counter[str], size: int = CHUNK, part: range | None = None
    ) -> Iterator[Points]:
        with self._open() as reader:
            read, end = (part.start, part.stop) if part else (0, reader.header.point_count)
            while read < end:
                try:
                    if reader.points_read != read:
                        reader.seek(read)
                    chunk = reader.read_points(min(size, end - read))
                except _READ_FAILURES as error:
                    raise (PartError() if part else self._miscounted(read, error)) from error
                if len(chunk) == 0:
                    raise PartError() if part else self._miscounted(read)
                read += len(chunk)
                yield self._usable(chunk, dropped)

    def _usable(self, chunk: laspy.ScaleAwarePointRecord, dropped: Counter[str]) -> Points:
        x, y, z = (
            chunk.array[name] * scale for name, scale in zip("XYZ", chunk.scales, strict=True)
        )
        for values, offset in zip((x, y, z), chunk.offsets, strict=True):
            np.add(values, offset, out=values)
        stored = Points(x, y, z, np.ascontiguousarray(chunk.classification))
        stored = stored.without(np.asarray(chunk.withheld, bool), "withheld", dropped)
        return usable_points(stored, self.reference, self._nodata, dropped)
