"""Where, within a wide reach, a DSM's relief matches the truth's, whatever their units."""

from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage

_DETAIL_CELLS, _TREND_CELLS = 1.0, 8.0
# Turns are tried on the middle of the DSM, in steps that move its rim by about two cells.
_TURNED_CELLS_A_SIDE, _SMALL_TURNS = 140, [float(n) for n in np.arange(2, 21, 2)]
_TURNS = [*_SMALL_TURNS, *(-turn for turn in _SMALL_TURNS), 90.0, -90.0, 180.0]


@dataclass(frozen=True)
class Match:
    """The best place for the DSM's corner in the wide truth, its correlation, and a rival's."""

    row: int
    column: int
    correlation: float
    rival: float
    unmoved: float


@dataclass(frozen=True)
class Turn:
    """The degrees anticlockwise by which the DSM is turned, or else how it is mirrored."""

    degrees: float
    mirror: str | None
    match: Match


def smoothed(values: np.ndarray, sigma: float) -> np.ndarray:
    known = np.isfinite(values)
    weights = ndimage.gaussian_filter(known.astype(np.float32), sigma)
    sums = ndimage.gaussian_filter(np.nan_to_num(values), sigma)
    return np.where(known, sums / np.maximum(weights, 1e-6), np.nan)


def _relief(heights: np.ndarray) -> np.ndarray:
    """Buildings and trees without the terrain. Ranks keep blunders from deciding."""
    known = np.sort(heights[np.isfinite(heights)])
    ranks = np.where(np.isfinite(heights), np.searchsorted(known, heights), np.nan)
    relief: np.ndarray = smoothed(ranks, _DETAIL_CELLS) - smoothed(ranks, _TREND_CELLS)
    return relief


class _Matcher:
    """Masked normalised cross-correlation, discounted where less ground overlaps."""

    def __init__(self, wide_relief: np.ndarray) -> None:
        self._wide_shape = wide_relief.shape
        self._shape = [fft.next_fast_len(side, real=True) for side in wide_relief.shape]
        self._wide = self._spectra(wide_relief)

    def _spectra(self, relief: np.ndarray) -> np.ndarray:
        values = np.nan_to_num(relief).astype(np.float64)
        spectra: np.ndarray = fft.rfft2([values, values**2, np.isfinite(relief)], self._shape)
        return spectra

    def match(self, relief: np.ndarray) -> Match:
        values, squares, known = self._spectra(relief).conj()
        wide_values, wide_squares, wide_known = self._wide
        rows, columns = np.subtract(self._wide_shape, relief.shape) + 1
        products = [wide_values * values, wide_known * squares, wide_squares * known]
        sums = fft.irfft2([*products, wide_known * known], self._shape)[:, :rows, :columns]
        energy, wide_energy, overlap = sums[1:].clip(1)
        scores = sums[0] / np.sqrt(energy * wide_energy) * np.sqrt(overlap / overlap.max())
        row, column = divmod(int(scores.argmax()), columns)
        down, across = np.indices(scores.shape)
        rival = scores[np.hypot(down - row, across - column) > _TREND_CELLS].max()
        unmoved = scores[rows // 2, columns // 2]
        return Match(row, column, float(scores[row, column]), float(rival), float(unmoved))


def find_match(dsm: np.ndarray, wide_truth: np.ndarray) -> Match:
    return _Matcher(_relief(wide_truth)).match(_relief(dsm))


def find_turn(dsm: np.ndarray, wide_truth: np.ndarray) -> tuple[Turn, Match]:
    """The turn or mirror at which the middle of the DSM matches best, and its match unturned."""
    top, left = (max(0, (side - _TURNED_CELLS_A_SIDE) // 2) for side in dsm.shape)

    def middle(values: np.ndarray) -> np.ndarray:
        return values[top : len(values) - top, left : values.shape[1] - left]

    relief, matcher = _relief(middle(dsm)), _Matcher(_relief(middle(wide_truth)))

    def turned(degrees: float) -> Turn:
        back = ndimage.rotate(relief, -degrees, reshape=False, order=0, cval=np.nan)
        return Turn(degrees, None, matcher.match(back))

    def correlation(turn: Turn) -> float:
        return turn.match.correlation

    rough = max(map(turned, _TURNS), key=correlation).degrees
    turns = [turned(rough + float(more)) for more in np.arange(-1.5, 1.6, 0.5)]
    turns.append(Turn(0.0, "north to south", matcher.match(np.flipud(relief))))
    turns.append(Turn(0.0, "east to west", matcher.match(np.fliplr(relief))))
    return max(turns, key=correlation), matcher.match(relief)
