"""Stored values to metres and voids, for every height and error map in any format."""

import math
from dataclasses import dataclass, field

import numpy as np

_SENTINELS = (-999, -9999, -32767, -32768)
# The Dead Sea shore and Everest, with room for blunders and ellipsoid heights.
_LOWEST_METRES = -900
_HIGHEST_METRES = 9500
# An error against a fill value of -9999 is far larger than any blunder.
_LARGEST_ERROR_METRES = 5000
_NEAR_ZERO_METRES = 5.0
_MOST_NAMED_VALUES = 5


def _is_sentinel(values: np.ndarray) -> np.ndarray:
    is_sentinel: np.ndarray = np.isin(values, _SENTINELS)
    if values.dtype.kind in "iu" and values.dtype.itemsize > 1:
        is_sentinel |= values == np.iinfo(values.dtype).max
    return is_sentinel


def _is_on_earth(metres: np.ndarray) -> np.ndarray:
    return (metres > _LOWEST_METRES) & (metres < _HIGHEST_METRES)


def is_impossible(raw: np.ndarray, metres: np.ndarray) -> np.ndarray:
    """Mark void heights. Sentinels are sought in `raw`, because -999 feet is a possible height."""
    return np.asarray(~_is_on_earth(metres) | _is_sentinel(raw))


@dataclass(frozen=True)
class StoredBand:
    """A value is `raw * scale + offset`, in `unit`. The file itself calls the `void` ones so."""

    raw: np.ndarray
    void: np.ndarray
    scale: float = 1.0
    offset: float = 0.0
    unit: str | None = None
    has_nodata_tag: bool = False

    @property
    def is_whole(self) -> bool:
        """Whether it holds unscaled integers."""
        return self.raw.dtype.kind in "iub" and self.scale == 1


@dataclass(frozen=True)
class Decoded:
    """`metres` is float32 with NaN for every void. No tag declares the `untagged` ones."""

    metres: np.ndarray
    untagged: np.ndarray


@dataclass
class HeightSurvey:
    """What a pass over a raster's pixels found. Zeros are counted apart from other heights."""

    pixels: int = 0
    heights: int = 0
    zeros: int = 0
    near_zero: int = 0
    untagged: int = 0
    untagged_values: set[str] = field(default_factory=set)
    low: float = math.inf
    high: float = -math.inf
    zeros_are_void: bool = False


@dataclass(frozen=True)
class Decoder:
    """Decodes one raster's bands. `nodata` is the user's own, and NaN says that zeros are heights.

    A file with no georeferencing may be a picture, whose unsigned values were stretched to fill
    their range. No size is impossible there, and in 8 bits zero is the lowest height.
    """

    metres_per_unit: float
    nodata: float | None = None
    is_georeferenced: bool = True

    def height_of_zero(self, band: StoredBand) -> float:
        """Give the height, in metres, that a stored 0 stands for."""
        return float(band.offset * self.metres_per_unit)

    def _in_metres(self, band: StoredBand) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            return (band.raw.astype(np.float64) * band.scale + band.offset) * self.metres_per_unit

    def _masked(self, band: StoredBand, metres: np.ndarray, is_possible: np.ndarray) -> Decoded:
        tagged = band.void
        if self.nodata is not None:
            tagged = tagged | np.isclose(band.raw, self.nodata, rtol=1e-7, atol=0, equal_nan=True)
        # In a scaled raster that tags its voids, a stored -999 is an ordinary value.
        is_encoded = (band.scale, band.offset) != (1, 0) and band.has_nodata_tag
        is_fill = _is_sentinel(metres if is_encoded else band.raw) | ~is_possible
        metres[tagged | is_fill] = np.nan
        return Decoded(metres.astype(np.float32), is_fill & ~tagged)

    def _heights_with_zeros(self, band: StoredBand) -> Decoded:
        in_metres = (band.scale, band.offset, self.metres_per_unit) == (1, 0, 1)
        if in_metres and band.raw.dtype == np.float32 and self.nodata is None:
            # Most DSMs are so, and this is five times faster. No sentinel is a height on Earth.
            is_possible = _is_on_earth(band.raw)
            metres = np.where(is_possible & ~band.void, band.raw, np.float32(np.nan))
            return Decoded(metres, ~(is_possible | band.void))
        metres = self._in_metres(band)
        may_be_picture = band.raw.dtype.kind == "u" and not self.is_georeferenced
        is_possible = np.isfinite(metres) if may_be_picture else _is_on_earth(metres)
        return self._masked(band, metres, is_possible)

    def add_to(self, survey: HeightSurvey, band: StoredBand) -> int:
        """Count one block of a raster into `survey`, and return its number of nonzero heights."""
        survey.pixels += band.raw.size
        if band.void.all():
            return 0
        decoded = self._heights_with_zeros(band)
        is_valid = np.isfinite(decoded.metres)
        heights = decoded.metres[is_valid & (band.raw != 0)]
        from_zero = np.abs(heights - self.height_of_zero(band))
        survey.heights += heights.size
        survey.zeros += int(np.count_nonzero(is_valid)) - heights.size
        survey.near_zero += int(np.count_nonzero(from_zero <= _NEAR_ZERO_METRES))
        survey.untagged += int(np.count_nonzero(decoded.untagged))
        if len(survey.untagged_values) < _MOST_NAMED_VALUES:
            fills = np.unique(band.raw[decoded.untagged])[:_MOST_NAMED_VALUES]
            survey.untagged_values.update(f"{fill:g}" for fill in fills)
        survey.low = float(heights.min(initial=survey.low))
        survey.high = float(heights.max(initial=survey.high))
        return heights.size

    def zeros_are_void(self, survey: HeightSurvey, band: StoredBand, is_sampled: bool) -> bool:
        """Decide whether zeros are voids. Real ground at 0 m has ground at 1 or 2 m beside it.

        A sample may have missed the zeros, so there one is assumed.
        """
        are_heights = self.nodata is not None and math.isnan(self.nodata)
        is_picture = not self.is_georeferenced and band.raw.dtype.itemsize == 1
        zeros = max(survey.zeros, is_sampled)
        return not (are_heights or is_picture) and zeros > 100 * survey.near_zero

    def heights(self, band: StoredBand, zeros_are_void: bool) -> Decoded:
        """Decode a band of heights."""
        decoded = self._heights_with_zeros(band)
        if zeros_are_void:
            zeros = (band.raw == 0) & np.isfinite(decoded.metres)
            decoded.metres[zeros] = np.nan
            decoded.untagged[zeros] = True
        return decoded

    def errors(self, band: StoredBand) -> Decoded:
        """Decode an error map. Zero is an error like any other, and unsigned ones have no limit."""
        metres = self._in_metres(band)
        largest = math.inf if band.raw.dtype.kind == "u" else _LARGEST_ERROR_METRES
        return self._masked(band, metres, np.abs(metres) < largest)
