"""Rows of a delimited table, however a spreadsheet saved it."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from delemera.core import limits
from delemera.core.errors import InputError
from delemera.core.text import decode

_ROWS_ABOVE_HEADER = 20


def _records(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        yield reader.line_num, [cell.replace("\u200b", "").strip() for cell in cells]


def _column_name(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", cell.lower())


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > limits.TABLE_BYTES:
            cause = f"is over the limit of {limits.TABLE_BYTES // 2**20} MB for a table"
            raise InputError(path, cause, "Check that `scenes` names the scene table.")
        content = path.read_bytes()
    except OSError as error:
        remedy = "`scenes` is taken from the working folder; check it."
        raise InputError(path, f"cannot be read ({error.strerror})", remedy) from error
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(path, "is a workbook", "Save the sheet as CSV.")
    return decode(content)


def _find_header(path: Path, text: str, required: list[str]) -> tuple[str, int, list[str]]:
    for delimiter in ",;\t|":
        for line, cells in islice(_records(text, delimiter), _ROWS_ABOVE_HEADER):
            names = [_column_name(cell) for cell in cells]
            if set(required) <= set(names):
                return delimiter, line, names
    cause = f"has no header row with the columns {', '.join(required)}"
    raise InputError(path, cause, "Add one; docs/inputs.md lists the columns.")


def read_rows(
    path: Path, required: list[str], is_used: Callable[[str], bool]
) -> dict[int, dict[str, str]]:
    """Each row's filled cells by column name, keyed by line number. Every cell stays text."""
    text = _read_text(path)
    rows: dict[int, dict[str, str]] = {}
    try:
        delimiter, header_line, names = _find_header(path, text, required)
        if doubled := [name for name in names if is_used(name) and names.count(name) > 1]:
            raise InputError(path, f"has two columns named `{doubled[0]}`", "Remove one.")
        for line, cells in _records(text, delimiter):
            is_comment = bool(cells) and cells[0].startswith("#") and not any(cells[1:])
            if line <= header_line or is_comment or [_column_name(c) for c in cells] == names:
                continue
            if any(cells[len(names) :]):
                cause = f"line {line} has more cells than the header"
                raise InputError(path, cause, f"Put quotes around a cell that holds {delimiter!r}.")
            if row := {name: cell for name, cell in zip(names, cells, strict=False) if cell}:
                rows[line] = row
            if len(rows) > limits.TABLE_ROWS:
                cause = f"has more than the limit of {limits.TABLE_ROWS:,} rows"
                raise InputError(path, cause, "Split it into several runs.")
    except csv.Error as error:
        raise InputError(path, f"is not a table ({error})", "Save it as CSV.") from error
    return rows
