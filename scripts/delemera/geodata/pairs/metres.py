"""The unit of a pair's heights and errors, and what its user is told of their decoding."""

from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
from pyproj import CRS

from delemera.core.errors import InputError
from delemera.core.spelling import spelt
from delemera.geodata.crs.reference import (
    METRES,
    Declared,
    Reference,
    metres_in,
    resolve_reference,
    unit_named,
)
from delemera.geodata.pairs.pixels import Pixels
from delemera.geodata.raster.decoding import Decoded, Decoder, StoredBand
from delemera.inputs.sources import Source


@dataclass(frozen=True)
class Unit:
    name: str = "m"
    metres: float = 1.0


@dataclass(frozen=True)
class InMetres:
    """The warnings name no file, since thousands of files may draw the same one."""

    values: np.ndarray
    unit: Unit
    warnings: list[str]


@lru_cache(maxsize=32)
def _reference(wkt: str | None, band_unit: str | None, source: Source) -> Reference:
    """Thousands of chips share a CRS, and parsing it takes longer than reading one."""
    declared = Declared(CRS(wkt) if wkt else None, z_unit=band_unit, z_unit_source="band unit")
    return resolve_reference(Path(), source, declared)


def reference_of(dsm: Pixels, source: Source) -> Reference | None:
    """As a scene's. None if nothing gives the DSM a CRS."""
    if not (dsm.crs or source.crs):
        return None
    try:
        return _reference(dsm.crs, dsm.only_band(source).unit, replace(source, path=""))
    except InputError as error:
        raise InputError(source.path, *error.args[1:]) from error


def _declared_unit(band: StoredBand, source: Source) -> Unit | None:
    text = source.z_unit or band.unit
    if text is None:
        return None
    metres = metres_in(text)
    if metres is None:
        column = spelt(f"{source.role}_z_unit")
        remedy = f"Set {column} to one of {', '.join(METRES)}, or to the metres in one unit."
        raise InputError(source.path, f"is in {text!r}, which is no known unit", remedy)
    return Unit(unit_named(text) or text, metres)


def _with_warnings(band: StoredBand, source: Source, unit: Unit, decoded: Decoded) -> InMetres:
    role = source.role
    warnings = []
    if np.isfinite(band.raw[decoded.untagged]).any():
        warnings.append(
            f"masked fill values in `{role}` that no tag declares. "
            f"Set {spelt(f'{role}_nodata')} to confirm."
        )
    if band.is_whole and unit.name == "m" and not _declared_unit(band, source):
        warnings.append(
            f"`{role}` holds whole numbers, which were read as metres. If they are scaled, every "
            f"figure in metres is too. Set {spelt(f'{role}_z_unit')} to confirm or correct it."
        )
    return InMetres(decoded.metres, unit, warnings)


def heights_in_metres(dsm: Pixels, source: Source, reference: Reference | None) -> InMetres:
    band = dsm.only_band(source)
    if reference:
        unit = Unit(reference.z_unit, reference.z_scale)
    else:
        unit = _declared_unit(band, source) or Unit()
    decoder = Decoder(unit.metres, source.nodata, bool(dsm.transform or source.crs))
    return _with_warnings(band, source, unit, decoder.heights(band, decoder.survey([band])))


def errors_in_metres(band: StoredBand, source: Source, dsm_unit: Unit) -> InMetres:
    """An error map that declares no unit has its DSM's."""
    declared = _declared_unit(band, source)
    unit = declared or dsm_unit
    errors = _with_warnings(band, source, unit, Decoder(unit.metres, source.nodata).errors(band))
    if declared is None and unit.name != "m":
        errors.warnings.append(
            f"`error_map` declares no unit, so it was read in {unit.name}, as its DSM is. Set "
            "`error_map_z_unit` to confirm or correct it."
        )
    return errors
