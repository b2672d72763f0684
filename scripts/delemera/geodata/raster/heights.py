"""A user's height raster, read in metres with NaN for every void, tagged or not."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from rasterio.windows import Window

from delemera.core.errors import InputError
from delemera.core.spelling import for_a_table, spelt
from delemera.geodata.crs.ground import near_in_longitude
from delemera.geodata.crs.reference import (
    require_in_range,
    resolve_reference,
    unit_warnings,
)
from delemera.geodata.raster.decoding import Decoder, StoredBand
from delemera.geodata.raster.grid import Grid
from delemera.geodata.raster.height_band import HeightBand, open_height_band
from delemera.geodata.raster.rasters import declared_by, placement, read_stored
from delemera.geodata.records import DsmRecord
from delemera.inputs.sources import Source

_GLANCE_BLOCKS = 16


class HeightRaster:
    def __init__(self, path: Path, band: HeightBand, source: Source, glance: bool) -> None:
        self.path = path
        self._dataset = band.dataset
        self._band = band.number
        self._source = source
        transform = placement(path, band.dataset)
        declared = declared_by(band.dataset, band.number)
        self.tagged_crs = declared.crs
        self.reference = resolve_reference(path, source, declared)
        self.warnings = band.warnings + unit_warnings(path, source, self.reference)
        self.grid = Grid(self.reference.crs, transform, band.dataset.width, band.dataset.height)
        require_in_range(path, source.role, self.grid.crs, *self.grid.centre)

        windows = list(self.grid.blocks())
        self.is_sampled = glance and len(windows) > _GLANCE_BLOCKS
        if self.is_sampled:
            chosen = np.random.default_rng(0).choice(len(windows), _GLANCE_BLOCKS, replace=False)
            windows = [windows[index] for index in sorted(chosen)]
        self._decoder = Decoder(self.reference.z_scale, source.nodata)
        self.survey = self._decoder.survey(map(self._stored, windows))
        self._report()

    def _stored(self, window: Window) -> StoredBand:
        return read_stored(self._dataset, self._band, window)

    @property
    def unscaled_type(self) -> str | None:
        """The stored type, if the values are used as they are stored."""
        is_plain = self._dataset.scales[self._band - 1] == 1 and self.reference.z_scale == 1
        return str(self._dataset.dtypes[self._band - 1]) if is_plain else None

    def read(self, window: Window) -> np.ndarray:
        return self._decoder.heights(self._stored(window), self.survey).metres

    def _report(self) -> None:
        survey, column = self.survey, spelt(f"{self._source.role}_nodata")
        if survey.untagged:
            self.warnings.append(
                f"{self.path}: masked {survey.untagged:,} untagged void pixels "
                f"({', '.join(sorted(survey.untagged_values))}). Set {column} to confirm."
            )
        if self.survey.zeros_are_void:
            others = (
                f"run from {survey.low:.0f} to {survey.high:.0f} m"
                if survey.heights
                else "are missing"
            )
            self.warnings.append(
                f"{self.path}: masked {survey.zeros:,} untagged zeros, because other heights "
                f"{others}. Set {column} to 0 to confirm, or to nan to keep them."
            )
        elif survey.zeros:
            survey.heights += survey.zeros
            at_zero = self._decoder.height_of_zero(self._stored(Window(0, 0, 1, 1)))
            survey.low = min(survey.low, at_zero)
            survey.high = max(survey.high, at_zero)

    def require_heights(self) -> None:
        if not self.survey.heights and not self.is_sampled:
            nodata, unit = (spelt(f"{self._source.role}_{key}") for key in ("nodata", "z_unit"))
            remedy = f"Check the file, {nodata} and {unit}{for_a_table(', or remove its row')}."
            if self.survey.zeros_are_void:
                remedy = f"It holds only zeros; set {nodata} to nan if they are real."
            raise InputError(self.path, "has no valid height: every pixel is void", remedy)

    def record(self) -> DsmRecord:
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
def open_heights(path: str | Path, source: Source, glance: bool = False) -> Iterator[HeightRaster]:
    """With `glance`, a large raster is surveyed on a sample of its blocks."""
    with open_height_band(Path(path), source) as band:
        yield HeightRaster(Path(path), band, source, glance)
