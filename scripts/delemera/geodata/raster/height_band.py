"""Which band of a raster, or variable of a NetCDF or HDF file, holds the heights."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rasterio.enums import ColorInterp
from rasterio.io import DatasetReader

from delemera.core.errors import InputError
from delemera.core.spelling import spelt
from delemera.core.text import listed
from delemera.geodata.raster.rasters import opened, variables_of
from delemera.inputs.sources import Source

# The likeliest first. PDAL calls the surface `max`, and writes it after `min`.
_HEIGHT_NAMES = ("dsm", "surface", "max", "height", "height_m", "elevation", "z")


@dataclass(frozen=True)
class HeightBand:
    dataset: DatasetReader
    number: int
    warnings: list[str]


def _spelt_out(names: list[str]) -> str:
    return ", ".join(listed([f"{n} {name}".strip() for n, name in enumerate(names, start=1)], 12))


def _choice(source: Source) -> str:
    return spelt(f"{source.role}_band")


def asked_for(path: Path, source: Source, names: list[str], kind: str) -> int | None:
    """Counted from 1."""
    if source.band is None:
        return None
    lower = [name.lower() for name in names]
    if source.band.lower() in lower:
        return lower.index(source.band.lower()) + 1
    number = re.fullmatch(r"(?:band\s*)?([0-9]{1,5})(?:[.,]0*)?", source.band.lower())
    if number and 1 <= int(number[1]) <= len(names):
        return int(number[1])
    cause = f"has no {kind} `{source.band}`; it has {_spelt_out(names)}"
    raise InputError(path, cause, f"Set {_choice(source)} to the number or name of one.")


def _named_as_heights(names: list[str]) -> int | None:
    lower = [name.lower() for name in names]
    if lower[0] in _HEIGHT_NAMES:
        return 1
    return next((lower.index(name) + 1 for name in _HEIGHT_NAMES if name in lower), None)


def _guessed(path: Path, source: Source, names: list[str], number: int, kind: str) -> str:
    chosen = f"{kind} {number} {names[number - 1]}".strip()
    return (
        f"{path}: {chosen} was read as the heights, of the {kind}s {_spelt_out(names)}. "
        f"Set {_choice(source)} to confirm or correct it."
    )


def _choose_band(path: Path, dataset: DatasetReader, source: Source) -> HeightBand:
    only_variable = dataset.tags(1).get("NETCDF_VARNAME", "") if dataset.count == 1 else ""
    names = [description or only_variable for description in dataset.descriptions]
    if number := asked_for(path, source, names, "band"):
        return HeightBand(dataset, number, [])
    number = _named_as_heights(names)
    if number == 1 or sum(kind != ColorInterp.alpha for kind in dataset.colorinterp) <= 1:
        return HeightBand(dataset, 1, [])
    return HeightBand(dataset, number or 1, [_guessed(path, source, names, number or 1, "band")])


@contextmanager
def open_height_band(path: Path, source: Source) -> Iterator[HeightBand]:
    with opened(path, source.role, may_hold_variables=True) as dataset:
        if dataset.count:
            yield _choose_band(path, dataset, source)
            return
        variables = variables_of(dataset)
    names = list(variables)
    number = asked_for(path, source, names, "variable") or _named_as_heights(names)
    if number is None:
        cause = f"holds several variables ({_spelt_out(names)})"
        raise InputError(path, cause, f"Name the one with the heights in {_choice(source)}.")
    warnings = [] if source.band else [_guessed(path, source, names, number, "variable")]
    with opened(path, source.role, variable=variables[names[number - 1]]) as dataset:
        if dataset.count > 1:
            warnings.append(f"{path}: read the first of its variable's {dataset.count} layers.")
        yield HeightBand(dataset, 1, warnings)
