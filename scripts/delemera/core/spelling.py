"""How a message names an input: as a table's column, a flag, an argument or a key of `fuse`.

The same readers serve all four. Their caller says which, and they ask as they word a message.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

Spelling = Literal["column", "flag", "argument", "key"]
BAND_COLUMN = "band_"
# The chips keep the column `prediction_NAME` as a band whose name no `band_NAME` can have.
PREDICTION_BAND = "prediction-"
PREDICTION_COLUMN = "prediction_"
# Outside a table these have no option, and are mended in the file itself.
_IN_THE_FILE = {
    "z_unit": "its unit with `gdal_edit -units`",
    "nodata": "its nodata with `gdal_edit -a_nodata`",
    "band": "`-b` of `gdal_translate`",
    "crs": "`gdal_edit -a_srs`",
}
_current: ContextVar[Spelling] = ContextVar("spelling", default="column")


@contextmanager
def spelling(kind: Spelling) -> Iterator[None]:
    """Make messages name inputs as columns, flags, arguments or keys, within this context."""
    token = _current.set(kind)
    try:
        yield
    finally:
        _current.reset(token)


def current_spelling() -> Spelling:
    """Give the way that messages name inputs now."""
    return _current.get()


def band_column(name: str) -> str:
    """Name the table's column for one of a scene's bands."""
    if name.startswith(PREDICTION_BAND):
        return PREDICTION_COLUMN + name.removeprefix(PREDICTION_BAND)
    return BAND_COLUMN + name


def band_name(column: str) -> str:
    """Name the band that a `band_NAME` or `prediction_NAME` column holds."""
    if column.startswith(PREDICTION_COLUMN):
        return PREDICTION_BAND + column.removeprefix(PREDICTION_COLUMN)
    return column.removeprefix(BAND_COLUMN)


def spelt(column: str) -> str:
    """Name an input or option as this user gave it, in backticks."""
    kind = _current.get()
    band = column.removeprefix(BAND_COLUMN) if column.startswith(BAND_COLUMN) else None
    role, _, detail = column.partition("_")
    is_option = kind != "column" and role in ("truth", "reference", "like", "aoi", "background")
    if is_option and detail and column not in ("truth_crs", "reference_crs"):
        return _IN_THE_FILE[detail]
    if kind == "key":
        return f"`fuse.{column}`"
    if kind == "flag":
        return f"`--band {band}=FILE`" if band else f"`--{column.replace('_', '-')}`"
    return f'`bands["{band}"]`' if band and kind == "argument" else f"`{column}`"


def for_a_table(words: str) -> str:
    """Give this advice if the user gave a scene table, and otherwise an empty string."""
    return words if _current.get() == "column" else ""


def spelt_with_place(column: str) -> str:
    """Name an input as `spelt` does, and say so if it is in the scene table."""
    return spelt(column) + for_a_table(" in the scene table")
