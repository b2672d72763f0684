"""What is told of each DSM in a table: a row of a CSV file, and its warnings."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

from delemera.core.files import write_table

_DECIMALS = 6


class Row(Protocol):
    @property
    def id(self) -> str: ...

    @property
    def reason(self) -> str: ...

    @property
    def warnings(self) -> list[str]: ...


def row_warnings(rows: Sequence[Row]) -> list[str]:
    """Skips come first. A model's own warnings come with every DSM, and are told once."""
    skips = [f"{row.id} was skipped: {row.reason}" for row in rows if row.reason]
    return list(dict.fromkeys([*skips, *(warning for row in rows for warning in row.warnings)]))


def _cell(value: object) -> object:
    if isinstance(value, list):
        return " | ".join(value)
    return round(value, _DECIMALS) if isinstance(value, float) else value


def write_rows(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    cells = ({column: _cell(value) for column, value in row.items()} for row in rows)
    write_table(path, list(rows[0]), cells)
