"""Points as text, streamed: clouds, laser altimetry and surveyed check points."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, pairwise
from pathlib import Path

import numpy as np
from pyproj import CRS

from delemera.core.errors import InputError
from delemera.core.text import detect_encoding, plain_number
from delemera.geodata.crs.ground import LONLAT
from delemera.geodata.crs.reference import Declared, resolve_reference
from delemera.geodata.lidar.points import CHUNK, CloudFile, Points, usable_points
from delemera.inputs.failures import unreadable
from delemera.inputs.sources import Source
from delemera.inputs.units import unit_named

# Of ICESat-2 and GEDI, as SlideRule and icepyx name them. All are above the ellipsoid.
_ALTIMETRY = "h_mean|h_li|h_te_best_fit|h_te_median|h_ph|elev_lowestmode|elevation_lm"
_AXIS_NAMES = (
    r"x|e|east(ing)?|lon(g|gitude)?",
    r"y|n|north(ing)?|lat(itude)?",
    rf"{_ALTIMETRY}|z|h|height|elev(ation)?|alt(itude)?",
)
_OTHER_QUANTITY = re.compile(r"sigma|err|rms|std|dev|atc|photon|canopy|antenna|robust|prec|qual")
_WKT_POINT = re.compile(r"POINT ?Z? ?\(([^ ()]+) ([^ ()]+)(?: ([^ ()]+))?\)")
_VOID_WORDS = {"", "na", "n/a", "#n/a", "null", "none", "-"}
# A spreadsheet's error, such as #REF!, starts no comment.
_COMMENT = re.compile(r"\s*(//|#(?![A-Z][A-Z/0]+[!?]|N/A))")
_REMEDY = (
    "Each line must hold x, y and z as plain numbers with no thousands separator, and with spaces, "
    "tabs, commas or semicolons between them."
)


def column_of(axis: int, names: Sequence[str]) -> int | None:
    """Find the column of x, y or z: one that has a usual name, or else one that starts with it."""
    lower = [name.lower() for name in names]
    for pattern in (_AXIS_NAMES[axis], rf"({_AXIS_NAMES[axis]})[(\[_ ].*"):
        for index, name in enumerate(lower):
            if re.fullmatch(pattern, name) and not _OTHER_QUANTITY.search(name):
                return index
    return None


def declared_by_name(height: str, declared: Declared) -> Declared:
    """Add what the name of a column of heights says of their unit and datum."""
    if re.fullmatch(_ALTIMETRY, height.lower()):
        return replace(declared, vertical=LONLAT.to_3d())
    unit = unit_named("".join(re.split(r"[(\[_ ]", height.lower(), maxsplit=1)[1:]))
    return replace(declared, z_unit=unit, z_unit_source="header")


def _without_wkt(line: str, delimiter: str | None) -> str:
    """Turn the geometry that geopandas writes, such as POINT (1 2), into cells."""
    if "POINT" not in line:
        return line
    unquoted = re.sub(r'"(POINT[^"]*)"', r"\1", line)
    return _WKT_POINT.sub(lambda xyz: (delimiter or " ").join(filter(None, xyz.groups())), unquoted)


def _cells(line: str, delimiter: str | None) -> list[str]:
    line = _without_wkt(line, delimiter)
    parts = (
        next(csv.reader([line], skipinitialspace=True))
        if delimiter == "," and '"' in line
        else line.split(delimiter)
    )
    cells = [cell.strip().strip('"').strip() for cell in parts]
    if not line.isascii():
        cells = [plain_number(cell) for cell in cells]
    return cells if delimiter == "," else [cell.replace(",", ".") for cell in cells]


def _is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True


def _is_blank(line: str) -> bool:
    return not line.strip(' \t\r\n,;|"\x1a\xa0') or bool(_COMMENT.match(line))


def _column_names(header: str, first: str, delimiter: str | None) -> list[str]:
    """Name the cells of the `first` line of points."""
    names = _cells(re.sub(r"\s+(?=[(\[])", "", header.lstrip("#/ ").lower()), delimiter)
    point = _WKT_POINT.search(first)
    geometry = next((name for name in names if name in ("geometry", "geom", "wkt")), None)
    if point and geometry:
        is_in_degrees = max(abs(float(point[1])), abs(float(point[2]))) <= 360
        axes = ["lon", "lat"] if is_in_degrees else ["x", "y"]
        at = names.index(geometry)
        names[at : at + 1] = axes + ["z"] * bool(point[3])
    return names


def _named_columns(names: list[str]) -> list[int]:
    """Find the columns of x, y and z, or give none."""
    found = [column for axis in range(3) if (column := column_of(axis, names)) is not None]
    return found if len(found) == 3 else []


class XyzFile(CloudFile):
    def __init__(self, path: Path, source: Source, assumed: CRS | None = None) -> None:
        """With no CRS given, it is in degrees if its header says so, or else in `assumed`."""
        self.path = path
        self._nodata = source.nodata
        try:
            with path.open("rb") as stream:
                self._encoding = detect_encoding(stream.read(65536))
        except OSError as error:
            raise unreadable(path, error, f"cannot be read ({error.strerror})") from error
        with path.open(encoding=self._encoding, errors="replace") as text:
            head = text.read(65536).split("\n")[:200]
        named = self._find_header(head)
        self._first_line, self._delimiter = named or self._find_first_point(head)
        above = (line for line in reversed(head[: self._first_line]) if line.strip(",;\t "))
        first = head[self._first_line]
        names = _column_names(next(above, ""), first, self._delimiter)
        by_name = _named_columns(names)
        self._columns = by_name or self._unnamed_columns(first)
        declared = Declared(assumed, fault="is text, which has no CRS")
        self.is_crs_assumed = not source.crs
        if by_name:
            declared = declared_by_name(names[self._columns[2]], declared)
            if names[self._columns[0]].startswith("lon"):
                declared = replace(declared, crs=LONLAT)
                self.is_crs_assumed = False
        self.reference = resolve_reference(path, source, declared, is_cloud=True)

    @staticmethod
    def _find_header(head: list[str]) -> tuple[int, str | None] | None:
        """Give the line after one that names x, y and z, since a title may hold numbers too."""
        filled = [index for index, line in enumerate(head) if not _is_blank(line)]
        for index, following in pairwise(filled):
            for delimiter in (";", "|", "\t", ","):
                is_alike = delimiter in head[index] and delimiter in head[following]
                names = _column_names(head[index], head[following], delimiter)
                if is_alike and _named_columns(names) and re.search(r"\d", head[following]):
                    return following, delimiter
        return None

    def _find_first_point(self, head: list[str]) -> tuple[int, str | None]:
        for index, line in enumerate(head):
            # Commas come last: beside any other separator they are decimal commas.
            for delimiter in (";", "|", "\t", None, ","):
                cells = _cells(line, delimiter)
                if delimiter is None and re.search(r",\s|\s,", line.strip()):
                    continue
                numbers = sum(map(_is_number, cells))
                has_void = any(cell and cell.lower() in _VOID_WORDS for cell in cells)
                if numbers + (has_void or (len(cells) == 3 and not cells[2])) >= 3:
                    return self._first_row_like(head, index, delimiter), delimiter
        raise InputError(self.path, "holds no line of three numbers", _REMEDY)

    @staticmethod
    def _first_row_like(head: list[str], index: int, delimiter: str | None) -> int:
        """Step back over damaged points above the first whole one, lest they pass as a header."""
        while index and not _is_blank(head[index - 1]):
            cells = _cells(head[index - 1], delimiter)
            if len(cells) < 3 or sum(map(_is_number, cells)) < len(cells) - 1:
                break
            index -= 1
        return index

    def _unnamed_columns(self, first: str) -> list[int]:
        """Take the first three numbers in a row, after any name or number of the point."""
        cells = _cells(first, self._delimiter)
        filled = list(filter(None, cells))
        if self._delimiter == "," and len(filled) == 6 and "." not in first:
            cause = "has six whole numbers a line, which may be x, y and z with decimal commas"
            raise InputError(self.path, cause, "Use decimal points, or add the header x,y,z.")
        start = next(index for index, cell in enumerate(cells) if _is_number(cell))
        rest = cells[start + 1 : start + 4]
        has_fractions = len(rest) == 3 and all("." in cell and _is_number(cell) for cell in rest)
        start += cells[start].isdigit() and has_fractions
        return [start, start + 1, start + 2]

    def _parse_line(self, line: str, number: int) -> list[float]:
        cells = _cells(line, self._delimiter)
        try:
            x, y, z = (cells[column] for column in self._columns)
            return [float(x), float(y), np.nan if z.lower() in _VOID_WORDS else float(z)]
        except (ValueError, IndexError) as error:
            cause = f"line {number} is not a point: {line.strip()[:60]!r}"
            raise InputError(self.path, cause, _REMEDY) from error

    def _parse(self, lines: list[str], first_number: int) -> np.ndarray:
        filled = [_without_wkt(line, self._delimiter) for line in lines if line.strip()]
        if self._delimiter != ",":
            filled = [line.replace(",", ".") for line in filled]
        try:
            if filled:
                options = {"delimiter": self._delimiter, "usecols": self._columns, "ndmin": 2}
                return np.loadtxt(filled, comments=None, quotechar='"', **options)  # type: ignore[call-overload]
        except ValueError:
            pass  # Line by line is slower, but knows void words and can name a bad line.
        numbered = enumerate(lines, start=first_number)
        rows = [self._parse_line(line, number) for number, line in numbered if not _is_blank(line)]
        return np.array(rows, np.float64).reshape(-1, 3)

    def chunks(
        self, dropped: Counter[str], size: int = CHUNK, part: range | None = None
    ) -> Iterator[Points]:
        with self.path.open(encoding=self._encoding, errors="replace") as text:
            remaining = islice(text, self._first_line, None)
            number = self._first_line + 1
            while lines := list(islice(remaining, size)):
                x, y, z = self._parse(lines, number).T
                number += len(lines)
                stored = Points(x, y, z, np.zeros(len(x), np.uint8))
                yield usable_points(stored, self.reference, self._nodata, dropped)
