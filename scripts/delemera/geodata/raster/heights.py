"""The heights in a user's raster, NetCDF or HDF file, in metres and with NaN for every void."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from rasterio.enums import ColorInterp
from rasterio.io import DatasetReader
from rasterio.windows import Window

from delemera.core.errors import InputError
from delemera.core.spelling import for_a_table, spelt
from delemera.core.text import listed
from delemera.geodata.crs.ground import near_in_longitude, pixel_metres
from delemera.geodata.crs.reference import require_in_range, resolve_reference, unit_warnings
from delemera.geodata.raster.decoding import Decoder, HeightSurvey, StoredBand
from delemera.geodata.raster.grid import Grid
from delemera.geodata.raster.rasters import (
    declared_by,
    opened,
    placement,
    read_stored,
    variables_of,
)
from delemera.geodata.records import DsmRecord
from delemera.inputs.sources import Source

# The likeliest first. PDAL calls the surface `max`, and writes it after `min`.
_HEIGHT_NAMES = ("dsm", "surface", "max", "height", "height_m", "elevation", "z")


@dataclass(frozen=True)
class HeightBand:
    """The band of an open raster that holds the heights, and any doubts about that choice."""

    dataset: DatasetReader
    number: int
    warnings: list[str]


def _spelt_out(names: list[str]) -> str:
    return ", ".join(listed([f"{n} {name}".strip() for n, name in enumerate(names, start=1)], 12))


def asked_for(path: Path, source: Source, names: list[str], kind: str) -> int | None:
    """Find the band or variable that the user named, counted from 1. `kind` says which it is."""
    if source.band is None:
        return None
    lower = [name.lower() for name in names]
    if source.band.lower() in lower:
        return lower.index(source.band.lower()) + 1
    number = re.fullmatch(r"(?:band\s*)?([0-9]{1,5})(?:[.,]0*)?", source.band.lower())
    if number and 1 <= int(number[1]) <= len(names):
        return int(number[1])
    cause = f"has no {kind} `{source.band}`; it has {_spelt_out(names)}"
    raise InputError(path, cause, f"Set {source.override('band')} to the number or name of one.")


def _named_as_heights(names: list[str]) -> int | None:
    lower = [name.lower() for name in names]
    if lower[0] in _HEIGHT_NAMES:
        return 1
    return next((lower.index(name) + 1 for name in _HEIGHT_NAMES if name in lower), None)


def _guessed(path: Path, source: Source, names: list[str], number: int, kind: str) -> str:
    chosen = f"{kind} {number} {names[number - 1]}".strip()
    return (
        f"{path}: {chosen} was read as the heights, of the {kind}s {_spelt_out(names)}. "
        f"Set {source.override('band')} to confirm or correct it."
    )


def _choose_band(path: Path, dataset: DatasetReader, source: Source) -> HeightBand:
    only_variable = dataset.tags(1).get("NETCDF_VARNAME", "") if dataset.count == 1 else ""
    names = [description or only_variable for description in dataset.descriptions]
    number = asked_for(path, source, names, "band")
    if number:
        return HeightBand(dataset, number, [])
    number = _named_as_heights(names)
    if number == 1 or sum(kind != ColorInterp.alpha for kind in dataset.colorinterp) <= 1:
        return HeightBand(dataset, 1, [])
    return HeightBand(dataset, number or 1, [_guessed(path, source, names, number or 1, "band")])


@contextmanager
def open_height_band(path: Path, source: Source) -> Iterator[HeightBand]:
    """Open the band or variable with the heights: the one asked for, or else the likeliest."""
    with opened(path, source.role, may_hold_variables=True) as dataset:
        if dataset.count:
            yield _choose_band(path, dataset, source)
            return
        variables = variables_of(dataset)
    names = list(variables)
    number = asked_for(path, source, names, "variable") or _named_as_heights(names)
    if number is None:
        cause = f"holds several variables ({_spelt_out(names)})"
        raise InputError(
            path, cause, f"Name the one with the heights in {source.override('band')}."
        )
    warnings = [] if source.band else [_guessed(path, source, names, number, "variable")]
    with opened(path, source.role, variable=variables[names[number - 1]]) as dataset:
        if dataset.count > 1:
            warnings.append(f"{path}: read the first of its variable's {dataset.count} layers.")
        yield HeightBand(dataset, 1, warnings)


# How many blocks with heights a glance takes. It gives up sampling after so many tries for each.
GLANCE = 256
_TRIES_EACH = 5
SAMPLE_SIDE = 256
_FEWEST_LEVELS = 8
# Half of even a DSM of noise is less steep.
_STEEPEST = 4.0


class HeightRaster:
    """An open, surveyed raster of heights. `filled` counts them in each block that has any."""

    def __init__(self, path: Path, band: HeightBand, source: Source, glance: int | None) -> None:
        self.path = path
        self._dataset = band.dataset
        self._band = band.number
        self._source = source
        self.is_striped = bool(band.dataset.block_shapes[0][1] >= band.dataset.width)
        transform = placement(path, band.dataset)
        declared = declared_by(band.dataset, band.number)
        self.tagged_crs = declared.crs
        self.reference = resolve_reference(path, source, declared)
        self.warnings = band.warnings + unit_warnings(path, source, self.reference)
        self.grid = Grid(self.reference.crs, transform, band.dataset.width, band.dataset.height)
        require_in_range(path, source.role, self.grid.crs, *self.grid.centre)

        self._decoder = Decoder(self.reference.z_scale, source.nodata)
        self.survey = HeightSurvey()
        self.filled: dict[Window, int] = {}
        self.is_sampled = self._take_survey(glance)
        corner = self._stored(Window(0, 0, 1, 1))
        self.survey.zeros_are_void = self._decoder.zeros_are_void(
            self.survey, corner, self.is_sampled
        )
        self._report(corner)

    def _count(self, window: Window) -> None:
        heights = self._decoder.add_to(self.survey, self._stored(window))
        if heights:
            self.filled[window] = heights

    def _take_survey(self, glance: int | None) -> bool:
        """Survey the pixels, all of them if most are void. Tell whether a sample was enough."""
        windows = list(self.grid.blocks(SAMPLE_SIDE))
        unread = dict.fromkeys(range(len(windows)))
        if glance and len(windows) > glance:
            # The last block comes first, since that is where a truncated file shows.
            drawn = np.random.default_rng(0).permutation(len(windows) - 1)[: _TRIES_EACH * glance]
            for index in [len(windows) - 1, *drawn.tolist()]:
                self._count(windows[index])
                del unread[index]
                if len(self.filled) == glance:
                    return bool(unread)
        for index in unread:
            self._count(windows[index])
        return False

    def _stored(self, window: Window) -> StoredBand:
        return read_stored(self._dataset, self._band, window)

    @property
    def unscaled_type(self) -> str | None:
        """The stored type, if the values are used as they are stored."""
        is_plain = self._dataset.scales[self._band - 1] == 1 and self.reference.z_scale == 1
        return str(self._dataset.dtypes[self._band - 1]) if is_plain else None

    def read(self, window: Window) -> np.ndarray:
        """Read a window within the raster, as float32 metres with NaN for voids."""
        return self._decoder.heights(self._stored(window), self.survey.zeros_are_void).metres

    def _report(self, corner: StoredBand) -> None:
        survey = self.survey
        column = self._source.override("nodata")
        some = "at least " if self.is_sampled else ""
        if survey.untagged:
            self.warnings.append(
                f"{self.path}: masked {some}{survey.untagged:,} untagged void pixels "
                f"({', '.join(sorted(survey.untagged_values))}). Set {column} to confirm."
            )
        if survey.zeros and survey.zeros_are_void:
            others = (
                f"run from {survey.low:.0f} to {survey.high:.0f} m"
                if survey.heights
                else "are missing"
            )
            self.warnings.append(
                f"{self.path}: masked {some}{survey.zeros:,} untagged zeros, because other "
                f"heights {others}. Set {column} to 0 to confirm, or to nan to keep them."
            )
        elif survey.zeros:
            survey.heights += survey.zeros
            at_zero = self._decoder.height_of_zero(corner)
            survey.low = min(survey.low, at_zero)
            survey.high = max(survey.high, at_zero)

    def require_heights(self) -> None:
        """Raise if every pixel is void."""
        if not self.survey.heights:
            nodata, unit = map(self._source.override, ("nodata", "z_unit"))
            remedy = f"Check the file, {nodata} and {unit}{for_a_table(', or remove its row')}."
            if self.survey.zeros_are_void:
                remedy = f"It holds only zeros; set {nodata} to nan if they are real."
            raise InputError(self.path, "has no valid height: every pixel is void", remedy)

    def fullest_window(self, side: int = SAMPLE_SIDE) -> Window:
        """Place a square at the surveyed block with the most heights, within the raster."""
        block = max(self.filled, key=self.filled.__getitem__, default=self.grid.whole)
        width = min(side, self.grid.width)
        height = min(side, self.grid.height)
        left = min(block.col_off, self.grid.width - width)
        top = min(block.row_off, self.grid.height - height)
        return Window(left, top, width, height)

    def why_no_heights(self) -> str | None:
        """Say what its values look like if they are not heights. A stated unit proves they are."""
        if self._source.z_unit or not self.survey.heights:
            return None
        heights = self.read(self.fullest_window())
        known = heights[np.isfinite(heights)]
        steps = np.abs(np.diff(heights, axis=1))
        is_whole = (self.unscaled_type or "").startswith(("int", "uint"))
        if self.unscaled_type == "uint8":
            return "holds whole numbers from 0 to 255, as a picture or a mask does"
        if is_whole and self.survey.high - self.survey.low < _FEWEST_LEVELS:
            return "holds only a few whole numbers, as a mask does"
        if known.size and self.survey.high - self.survey.low <= 2 and np.abs(known).max() <= 1:
            return "holds only values from -1 to 1, as a correlation or a mask does"
        is_rough = np.isfinite(steps).any() and np.nanmedian(steps) > _STEEPEST * max(
            pixel_metres(self.grid)
        )
        if is_whole and is_rough:
            return "jumps from pixel to pixel, as an image or heights in a small unit do"
        return None

    def require_surface(self) -> None:
        """Raise if it has no heights, or looks like an image or a mask."""
        self.require_heights()
        why = self.why_no_heights()
        if why:
            remedy = f"If it is a DSM, give its unit as {spelt('dsm_z_unit')}."
            raise InputError(self.path, f"is no DSM: it {why}", remedy)

    def record(self) -> DsmRecord:
        """Describe the raster as it was read, for its scene's record."""
        survey = self.survey
        masked_zeros = survey.zeros if survey.zeros_are_void else 0
        return DsmRecord(
            path=self._source.path,
            grid=near_in_longitude(self.grid).record(),
            **self.reference.record(),
            valid_share=survey.heights / survey.pixels,
            untagged_voids=survey.untagged + masked_zeros,
            untagged_values=sorted(survey.untagged_values) + (["0"] if masked_zeros else []),
            height_range=[survey.low, survey.high] if survey.heights else None,
        )


@contextmanager
def open_heights(
    path: str | Path, source: Source, glance: int | None = None
) -> Iterator[HeightRaster]:
    """Open and survey a raster. With `glance`, survey only that many blocks with heights."""
    with open_height_band(Path(path), source) as band:
        yield HeightRaster(Path(path), band, source, glance)
