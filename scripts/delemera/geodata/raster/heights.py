"""A user's height raster, read in metres with NaN for every void, tagged or not."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from rasterio.windows import Window

from delemera.core.errors import InputError
from delemera.core.spelling import for_a_table, spelt
from delemera.geodata.crs.reference import (
    ReferenceRecord,
    require_in_range,
    resolve_reference,
    unit_warnings,
)
from delemera.geodata.raster.grid import Grid
from delemera.geodata.raster.height_band import HeightBand, open_height_band
from delemera.geodata.raster.rasters import declared_by, placement, read_masked
from delemera.geodata.raster.voids import is_impossible
from delemera.inputs.sources import Source

NEAR_ZERO_METRES = 5.0
_GLANCE_BLOCKS = 16


@dataclass
class Survey:
    """What a pass over the pixels found. Zeros are counted apart from other heights."""

    pixels: int = 0
    heights: int = 0
    zeros: int = 0
    near_zero: int = 0
    untagged: int = 0
    untagged_values: set[str] = field(default_factory=set)
    low: float = math.inf
    high: float = -math.inf

    @property
    def zeros_stand_apart(self) -> bool:
        """Real ground at 0 m has ground at 1 or 2 m beside it. A fill value does not."""
        return self.zeros > 100 * self.near_zero


class HeightRecord(ReferenceRecord):
    valid_share: float
    untagged_voids: int
    untagged_values: list[str]
    height_range: list[float] | None


class HeightRaster:
    def __init__(self, path: Path, band: HeightBand, source: Source, glance: bool) -> None:
        dataset, self._band = band.dataset, band.number
        self.path, self._dataset, self._source = path, dataset, source
        self._scale, self._offset = dataset.scales[self._band - 1], dataset.offsets[self._band - 1]
        transform = placement(path, dataset)
        self.survey = Survey()
        declared = declared_by(dataset, self._band)
        self.tagged_crs, self.reference = declared.crs, resolve_reference(path, source, declared)
        self.warnings = band.warnings + unit_warnings(path, source, self.reference)
        self._at_zero = float(self._offset * self.reference.z_scale)
        self.grid = Grid(self.reference.crs, transform, dataset.width, dataset.height)
        require_in_range(path, source.role, self.grid.crs, *self.grid.centre)
        self._take_survey(glance)
        keeps_zeros = source.nodata is not None and math.isnan(source.nodata)
        self._zeros_are_void = self.survey.zeros_stand_apart and not keeps_zeros
        self._report()

    @property
    def unscaled_type(self) -> str | None:
        """The stored type, if the values are used as they are stored."""
        is_plain = self._scale == 1 and self.reference.z_scale == 1
        return str(self._dataset.dtypes[self._band - 1]) if is_plain else None

    def _read(self, window: Window) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Heights in metres, the raw values, and which voids the file did not tag."""
        (raw,), tagged = read_masked(self._dataset, [self._band], window)
        if self._source.nodata is not None:
            tagged |= np.isclose(raw, self._source.nodata, rtol=1e-7, atol=0, equal_nan=True)
        scale, offset = self._scale, self._offset
        with np.errstate(over="ignore", invalid="ignore"):
            metres = (raw.astype(np.float64) * scale + offset) * self.reference.z_scale
        # In a scaled raster that tags its voids, a stored -999 is an ordinary height.
        has_tag = self._dataset.nodatavals[self._band - 1] is not None
        is_encoded = (scale, offset) != (1, 0) and has_tag
        untagged = is_impossible(metres if is_encoded else raw, metres) & ~tagged
        metres[tagged | untagged] = np.nan
        return metres.astype(np.float32), raw, untagged

    def read(self, window: Window) -> np.ndarray:
        metres, raw, _ = self._read(window)
        if self._zeros_are_void:
            metres[raw == 0] = np.nan
        return metres

    def _take_survey(self, glance: bool) -> None:
        windows = list(self.grid.blocks())
        self.is_sampled = glance and len(windows) > _GLANCE_BLOCKS
        if self.is_sampled:
            chosen = np.random.default_rng(0).choice(len(windows), _GLANCE_BLOCKS, replace=False)
            windows = [windows[index] for index in sorted(chosen)]
        survey = self.survey
        for window in windows:
            metres, raw, untagged = self._read(window)
            valid = np.isfinite(metres)
            heights = metres[valid & (raw != 0)]
            survey.pixels += metres.size
            survey.heights += heights.size
            survey.zeros += int(valid.sum()) - heights.size
            survey.near_zero += int((np.abs(heights - self._at_zero) <= NEAR_ZERO_METRES).sum())
            survey.untagged += int(untagged.sum())
            if len(survey.untagged_values) < 5:
                survey.untagged_values.update(f"{v:g}" for v in np.unique(raw[untagged])[:5])
            survey.low = float(heights.min(initial=survey.low))
            survey.high = float(heights.max(initial=survey.high))

    def _report(self) -> None:
        survey, column = self.survey, spelt(f"{self._source.role}_nodata")
        if survey.untagged:
            self.warnings.append(
                f"{self.path}: masked {survey.untagged:,} untagged void pixels "
                f"({', '.join(sorted(survey.untagged_values))}). Set {column} to confirm."
            )
        if self._zeros_are_void:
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
            survey.low, survey.high = (
                min(survey.low, self._at_zero),
                max(survey.high, self._at_zero),
            )

    def require_heights(self) -> None:
        if not self.survey.heights and not self.is_sampled:
            nodata, unit = (spelt(f"{self._source.role}_{key}") for key in ("nodata", "z_unit"))
            remedy = f"Check the file, {nodata} and {unit}{for_a_table(', or remove its row')}."
            if self._zeros_are_void:
                remedy = f"It holds only zeros; set {nodata} to nan if they are real."
            raise InputError(self.path, "has no valid height: every pixel is void", remedy)

    def record(self) -> HeightRecord:
        survey = self.survey
        return {
            **self.reference.record(),
            "valid_share": survey.heights / survey.pixels,
            "untagged_voids": survey.untagged + (survey.zeros if self._zeros_are_void else 0),
            "untagged_values": sorted(survey.untagged_values)
            + (["0"] if self._zeros_are_void else []),
            "height_range": [survey.low, survey.high] if survey.heights else None,
        }


@contextmanager
def open_heights(path: str | Path, source: Source, glance: bool = False) -> Iterator[HeightRaster]:
    """With `glance`, a large raster is surveyed on a sample of its blocks."""
    with open_height_band(Path(path), source) as band:
        yield HeightRaster(Path(path), band, source, glance)
