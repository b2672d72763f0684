"""Point clouds as XYZ text, streamed."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from delemera.core.errors import InputError
from delemera.core.text import detect_encoding, plain_number
from delemera.geodata.crs.reference import Declared, resolve_reference
from delemera.geodata.lidar.points import CHUNK, Points, usable_points
from delemera.inputs.failures import unreadable
from delemera.inputs.sources import Source
from delemera.inputs.units import unit_named

_AXIS_NAMES = (
    r"x|e|east(ing)?|lon(g|gitude)?",
    r"y|n|north(ing)?|lat(itude)?",
    r"z|h|height|elev(ation)?|alt(itude)?",
)
_VOID_WORDS = {"", "na", "n/a", "#n/a", "null", "none", "-"}
_HEAD_LINES = 200
# A spreadsheet's error, such as #REF!, starts no comment.
_COMMENT = re.compile(r"\s*(//|#(?![A-Z][A-Z/0]+[!?]|N/A))")
_REMEDY = (
    "Each line must hold x, y and z as plain numbers with no thousands separator, and with spaces, "
    "tabs, commas or semicolons between them."
)


def _cells(line: str, delimiter: str | None) -> list[str]:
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


class XyzFile:
    count: int | None = None
    bounds: tuple[float, float, float, float] | None = None

    def __init__(self, path: Path, source: Source) -> None:
        self.path = path
        self._nodata = source.nodata
        try:
            with path.open("rb") as stream:
                self._encoding = detect_encoding(stream.read(65536))
        except OSError as error:
            raise unreadable(path, error, f"cannot be read ({error.strerror})") from error
        with path.open(encoding=self._encoding, errors="replace") as text:
            head = text.read(65536).split("\n")[:_HEAD_LINES]
        self._first_line, self._delimiter = self._find_first_point(head)
        header = next(
            (line for line in reversed(head[: self._first_line]) if line.strip(",;\t ")), ""
        )
        self._columns, unit = self._read_header(header, head[self._first_line])
        declared = Declared(fault="is text, which has no CRS", z_unit=unit, z_unit_source="header")
        self.reference = resolve_reference(path, source, declared, is_cloud=True)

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
        """A damaged point above the first whole one is no header, and must not pass as one."""
        while index and not _is_blank(head[index - 1]):
            cells = _cells(head[index - 1], delimiter)
            if len(cells) < 3 or sum(map(_is_number, cells)) < len(cells) - 1:
                break
            index -= 1
        return index

    def _read_header(self, header: str, first: str) -> tuple[list[int], str | None]:
        """Which columns hold x, y and z, and the height unit if the header names one."""
        header = re.sub(r"\s+(?=[(\[])", "", header.lstrip("#/ ").lower())
        names = [re.split(r"[(\[_ ]", cell, maxsplit=1) for cell in _cells(header, self._delimiter)]
        matches = [
            [index for index, name in enumerate(names) if re.fullmatch(pattern, name[0])]
            for pattern in _AXIS_NAMES
        ]
        if all(matches):
            columns = [indices[0] for indices in matches]
            return columns, unit_named("".join(names[columns[2]][1:]))
        cells = [cell for cell in _cells(first, self._delimiter) if cell]
        if self._delimiter == "," and len(cells) == 6 and "." not in first:
            cause = "has six whole numbers a line, which may be x, y and z with decimal commas"
            raise InputError(self.path, cause, "Use decimal points, or add the header x,y,z.")
        start = next(i for i, cell in enumerate(_cells(first, self._delimiter)) if cell)
        return [start, start + 1, start + 2], None

    def _parse_line(self, line: str, number: int) -> list[float]:
        cells = _cells(line, self._delimiter)
        try:
            x, y, z = (cells[column] for column in self._columns)
            return [float(x), float(y), np.nan if z.lower() in _VOID_WORDS else float(z)]
        except (ValueError, IndexError) as error:
            cause = f"line {number} is not a point: {line.strip()[:60]!r}"
            raise InputError(self.path, cause, _REMEDY) from error

    def _parse(self, lines: list[str], first_number: int) -> np.ndarray:
        filled = [line for line in lines if line.strip()]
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

    def require_last_point(self) -> None:
        """Text has no count to hold it to."""

    def parts(self) -> list[range | None]:
        return [None]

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
