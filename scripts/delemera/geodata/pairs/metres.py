"""A pair's stored heights and errors in metres, with NaN for every void."""

import math
from dataclasses import dataclass

import numpy as np

from delemera.core.errors import InputError
from delemera.core.spelling import spelt
from delemera.geodata.crs.reference import METRES, unit_named
from delemera.geodata.pairs.pixels import Band
from delemera.geodata.raster.heights import NEAR_ZERO_METRES, Survey
from delemera.geodata.raster.voids import is_impossible
from delemera.inputs.sources import Source

# An error against a fill value of -9999 is far larger than any blunder.
_LARGEST_ERROR_METRES = 5000


@dataclass(frozen=True)
class Unit:
    name: str = "m"
    metres: float = 1.0


@dataclass(frozen=True)
class InMetres:
    """The warnings name no file, since thousands of files may draw the same one."""

    values: np.ndarray
    warnings: list[str]


def declared_unit(band: Band, source: Source) -> Unit | None:
    if (text := source.z_unit or band.unit) is None:
        return None
    if (name := unit_named(text)) is None:
        remedy = f"Set {spelt(f'{source.role}_z_unit')} to one of {', '.join(METRES)}."
        raise InputError(source.path, f"is in {text!r}, which is no known unit", remedy)
    return Unit(name, METRES[name])


def _tagged(band: Band, source: Source) -> np.ndarray:
    void: np.ndarray = band.void | ~np.isfinite(band.raw)
    if source.nodata is not None:
        void |= np.isclose(band.raw, source.nodata, rtol=1e-7, atol=0)
    return void


def _finished(
    band: Band, source: Source, unit: Unit, metres: np.ndarray, untagged: np.ndarray
) -> InMetres:
    tagged, role, warnings = _tagged(band, source), source.role, []
    if (untagged & ~tagged).any():
        warnings.append(
            f"masked fill values in `{role}` that no tag declares. "
            f"Set {spelt(f'{role}_nodata')} to confirm."
        )
    if band.is_whole and unit.name == "m" and not declared_unit(band, source):
        warnings.append(
            f"`{role}` holds whole numbers, which were read as metres. If they are scaled, every "
            f"figure in metres is too. Set {spelt(f'{role}_z_unit')} to confirm or correct it."
        )
    return InMetres(np.where(tagged | untagged, np.nan, metres).astype(np.float32), warnings)


def _is_fill(band: Band, metres: np.ndarray) -> np.ndarray:
    """A PNG's values are often scaled to its range, so no size is impossible there."""
    return is_impossible(band.raw, np.zeros_like(metres) if band.raw.dtype.kind == "u" else metres)


def heights_in_metres(band: Band, source: Source, unit: Unit) -> InMetres:
    with np.errstate(over="ignore", invalid="ignore"):
        metres = band.values * unit.metres
    untagged = _is_fill(band, metres)
    known = ~(untagged | _tagged(band, source))
    zeros = known & (band.raw == 0)
    is_near = np.abs(metres - band.offset * unit.metres) <= NEAR_ZERO_METRES
    survey = Survey(zeros=int(zeros.sum()), near_zero=int((known & is_near & ~zeros).sum()))
    keeps_zeros = source.nodata is not None and math.isnan(source.nodata)
    # A chip that was stretched to 8 bits, or lies all at zero, has no other heights to judge by.
    can_tell = band.raw.dtype.itemsize > 1 and (known & ~zeros).any()
    if survey.zeros_stand_apart and can_tell and not keeps_zeros:
        untagged |= zeros
    return _finished(band, source, unit, metres, untagged)


def errors_in_metres(band: Band, source: Source, dsm_unit: Unit) -> InMetres:
    """An error map that declares no unit has its DSM's."""
    unit = (declared := declared_unit(band, source)) or dsm_unit
    with np.errstate(over="ignore", invalid="ignore"):
        metres = band.values * unit.metres
    possible = np.where(np.abs(metres) < _LARGEST_ERROR_METRES, 0.0, np.inf)
    found = _finished(band, source, unit, metres, _is_fill(band, possible))
    if declared is None and unit.name != "m":
        found.warnings.append(
            f"`error_map` declares no unit, so it was read in {unit.name}, as its DSM is. Set "
            "`error_map_z_unit` to confirm or correct it."
        )
    return found
