"""Finds the chips that show the same ground, when they have no georeferencing.

Any of three tests matches two chips:
1. Crops of one DSM or of one truth share `landmarks`, wherever they were cut.
2. DSMs of one tile share hashes of its truth, and agree within their errors.
3. If the truth was aligned to each DSM anew, their thumbnails correlate, and they agree within
   their errors only while neither is shifted.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from delemera.geodata.align.resample import block_means

_PATCH_SIDE = 5
_FEWEST_DISTINCT_STEPS = 14
FEWEST_SHARED_LANDMARKS = 3
_HASH_WEIGHTS = np.random.default_rng(0).integers(2**62, size=_PATCH_SIDE**2)

_LATTICE_SIDE = 32
_SLACK_METRES = 0.3
_FEWEST_COMPARED = 100
_MOST_MISMATCH = 0.01
_LEAST_SHIFTED_MISMATCH = 0.005
_LEAST_CORRELATION = 0.5
_TRIPLES = np.random.default_rng(0).integers(_LATTICE_SIDE**2, size=(128, 3))
_SIGNS = np.array(list(product((-1, 1), repeat=3)), np.float32)
_FEWEST_SHARED_TRIPLES = 4
_ROWS_AT_ONCE = 512

Place = tuple[slice, slice]
Pair = tuple[int, int]
_WHOLE: Place = np.s_[:, :]


def landmarks(heights: np.ndarray, error: np.ndarray) -> Iterator[int]:
    """Hash the sorted heights around each peak of the DSM and of the truth, in centimetres.

    The hashes survive another crop, a flip, a quarter turn and a vertical offset.
    """
    if min(heights.shape) < _PATCH_SIDE:
        return
    inner = slice(_PATCH_SIDE // 2, -(_PATCH_SIDE // 2))
    for surface in (heights, heights - error):
        filled = np.where(np.isfinite(surface), surface, -np.inf)
        is_peak = filled == ndimage.maximum_filter(filled, size=9)
        windows = sliding_window_view(surface, (_PATCH_SIDE, _PATCH_SIDE))
        patches = windows[is_peak[inner, inner]].reshape(-1, _PATCH_SIDE**2)
        patches = np.sort(patches[np.isfinite(patches).all(axis=1)], axis=1)
        centimetres = (100 * (patches[:, -1:] - patches)).round().astype(np.int64)
        # Flat or coarsely stored ground would match by chance.
        is_varied = np.count_nonzero(np.diff(centimetres), axis=1) >= _FEWEST_DISTINCT_STEPS
        yield from (centimetres[is_varied] @ _HASH_WEIGHTS).tolist()


@dataclass(frozen=True)
class Glimpse:
    """A chip's fingerprint: its heights and absolute errors on a lattice, a thumbnail and hashes.

    The thumbnail is the detrended truth, as a unit vector.
    """

    heights: np.ndarray
    errors: np.ndarray
    thumbnail: np.ndarray
    landmarks: np.ndarray
    triples: np.ndarray

    @classmethod
    def of(cls, heights: np.ndarray, error: np.ndarray) -> Self:
        """Take a chip's fingerprint. Its error may be signed or absolute."""
        marks = np.unique(np.fromiter(landmarks(heights, error), np.int64))
        lattice = np.ix_(*(np.arange(_LATTICE_SIDE) * n // _LATTICE_SIDE for n in heights.shape))
        heights = heights[lattice]
        errors = np.abs(error[lattice])
        return cls(heights, errors, _thumbnail(heights, errors), marks, _triples(heights, errors))

    def mismatch(self, other: Self, ours: Place = _WHOLE, theirs: Place = _WHOLE) -> float:
        """Give the share of heights that differ by more than both errors, at the best offset.

        It is NaN if too few can be compared.
        """
        differences = self.heights[ours] - other.heights[theirs]
        allowed = self.errors[ours] + other.errors[theirs] + _SLACK_METRES
        known = np.isfinite(differences + allowed)
        count = int(known.sum())
        if count < _FEWEST_COMPARED:
            return math.nan
        # Each pixel allows an interval of vertical offsets. The best lies in the most intervals.
        lows = np.sort((differences - allowed)[known])
        highs = np.sort((differences + allowed)[known])
        overlaps = np.arange(1, count + 1) - np.searchsorted(highs, lows)
        return float(1 - overlaps.max() / count)

    def agrees_only_unshifted(self, other: Self) -> bool:
        """Tell whether two agree, but not once one is shifted, as any flat ground still would."""
        mismatch = self.mismatch(other)
        if not mismatch <= _MOST_MISMATCH:
            return False
        down = self.mismatch(other, np.s_[3:, :], np.s_[:-3, :])
        across = self.mismatch(other, np.s_[:, 3:], np.s_[:, :-3])
        return min(down, across) > max(_LEAST_SHIFTED_MISMATCH, 8 * mismatch)


def _triples(heights: np.ndarray, errors: np.ndarray, least_centimetres: int = 10) -> np.ndarray:
    """Hash the truth's steps in centimetres between three fixed pixels, for each sign of error."""
    truths = heights.ravel()[_TRIPLES][:, None] + _SIGNS * errors.ravel()[_TRIPLES][:, None]
    # Stored heights are often whole centimetres, which must not lie on the edge of a bin.
    steps = np.floor(100 * np.diff(truths.astype(np.float64)) + 0.37)
    is_varied = np.abs(steps).min(axis=2) > least_centimetres
    keys = np.column_stack([np.nonzero(is_varied)[0], steps[is_varied].astype(np.int64)])
    return np.unique(keys @ _HASH_WEIGHTS[:3])


def _thumbnail(heights: np.ndarray, errors: np.ndarray, side: int = 8) -> np.ndarray:
    # An error may have no sign, so the truth is put on the side of the accurate heights nearby.
    weights = np.nan_to_num((errors + _SLACK_METRES) ** -2)
    sums = ndimage.uniform_filter([weights * np.nan_to_num(heights), weights], (1, 5, 5))
    nearby = sums[0] / sums[1].clip(min=1e-9)
    truth = heights + np.sign(nearby - heights) * errors
    means = block_means(truth, _LATTICE_SIDE // side)
    known = np.isfinite(means)
    terms = np.stack([np.ones(means.shape), *np.indices(means.shape)], axis=-1)
    plane = np.linalg.lstsq(terms[known], means[known], rcond=None)[0]
    relief = np.nan_to_num(means - terms @ plane).ravel()
    return np.asarray(relief / max(float(np.linalg.norm(relief)), 1e-6), np.float32)


def _sharing_hashes(hashes: Sequence[np.ndarray], fewest: int, links: int = 6) -> list[Pair]:
    """Pair the chips that share this many hashes. If many do, give enough pairs to connect them."""
    count = len(hashes)
    values = np.concatenate(hashes)
    order = np.argsort(values, kind="stable")
    chips = np.arange(count).repeat([len(own) for own in hashes])[order]
    values = values[order]
    codes = []
    for step in range(1, links + 1):
        is_shared = values[step:] == values[:-step]
        codes.append(chips[:-step][is_shared] * count + chips[step:][is_shared])
    pairs, shared = np.unique(np.concatenate(codes), return_counts=True)
    return [divmod(code, count) for code in pairs[shared >= fewest].tolist()]


def _similar_thumbnails(glimpses: Sequence[Glimpse], neighbours: int = 6) -> set[Pair]:
    """Pair each chip with its nearest neighbours by their thumbnails' correlation."""
    thumbnails = np.stack([glimpse.thumbnail for glimpse in glimpses])
    count = min(neighbours + 1, len(glimpses))
    similar = set()
    for start in range(0, len(glimpses), _ROWS_AT_ONCE):
        correlations = thumbnails[start : start + _ROWS_AT_ONCE] @ thumbnails.T
        nearest = np.argpartition(-correlations, count - 1, axis=1)[:, :count]
        is_alike = np.take_along_axis(correlations, nearest, 1) > _LEAST_CORRELATION
        pairs = np.column_stack([start + np.nonzero(is_alike)[0], nearest[is_alike]])
        similar |= {(min(a, b), max(a, b)) for a, b in pairs.tolist() if a != b}
    return similar


def same_ground(glimpses: dict[str, Glimpse]) -> dict[str, tuple[str, ...]]:
    """Name, for each chip that has any, the other chips that show its ground."""
    if not glimpses:
        return {}
    names = list(glimpses)
    chips = list(glimpses.values())
    crops = _sharing_hashes([chip.landmarks for chip in chips], FEWEST_SHARED_LANDMARKS)
    same_truth = _sharing_hashes([chip.triples for chip in chips], _FEWEST_SHARED_TRIPLES)
    tiles = {(a, b) for a, b in same_truth if chips[a].mismatch(chips[b]) <= _MOST_MISMATCH}
    similar = _similar_thumbnails(chips) - tiles
    realigned = [(a, b) for a, b in similar if chips[a].agrees_only_unshifted(chips[b])]
    twins = defaultdict(set)
    for a, b in {*crops, *tiles, *realigned}:
        twins[names[a]].add(names[b])
        twins[names[b]].add(names[a])
    return {name: tuple(sorted(others)) for name, others in twins.items()}
