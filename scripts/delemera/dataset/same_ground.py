"""Chips with no georeferencing that show the same ground, told by their heights and errors.

Crops of one DSM or of one truth share exact patches, wherever they were cut. Other DSMs of one tile
share no height, but they lead to the same truth, or at least lie within their errors of each other.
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

_PEAK = 9
_PATCH = 5
_FEWEST_HEIGHTS = 14
FEWEST_SHARED_LANDMARKS = 3
_MIXERS = np.random.default_rng(0).integers(2**62, size=_PATCH**2)
_NEARBY_HOLDERS = 6

_THUMBNAIL = 8
_COMPARED_SIDE = 32
_SLACK_METRES = 0.3
_FEWEST_COMPARED = 100
_MOST_MISSES = 0.01
_LEAST_MOVED_MISSES = 0.005
_LEAST_CORRELATION = 0.5
_NEIGHBOURS = 6
_TRIPLES = np.random.default_rng(0).integers(_COMPARED_SIDE**2, size=(128, 3))
_SIGNS = np.array(list(product((-1, 1), repeat=3)), np.float32)
_LEAST_CENTIMETRES = 10
_FEWEST_SHARED_TRIPLES = 4
_ROWS_AT_ONCE = 512

Place = tuple[slice, slice]
Pair = tuple[int, int]


def landmarks(heights: np.ndarray, error: np.ndarray) -> Iterator[int]:
    """Hashes of the centimetres around each peak of the DSM and of the truth.

    They survive another crop, a flip, a quarter turn and a vertical offset.
    """
    rim = np.s_[_PATCH // 2 : -(_PATCH // 2), _PATCH // 2 : -(_PATCH // 2)]
    for surface in (heights, heights - error) if min(heights.shape) >= _PATCH else ():
        filled = np.where(np.isfinite(surface), surface, -np.inf)
        is_peak = (filled == ndimage.maximum_filter(filled, _PEAK))[rim]
        patches = sliding_window_view(surface, (_PATCH, _PATCH))[is_peak].reshape(-1, _PATCH**2)
        patches = np.sort(patches[np.isfinite(patches).all(axis=1)], axis=1)
        centimetres = (100 * (patches[:, -1:] - patches)).round().astype(np.int64)
        # Flat or coarsely stored ground would match by chance.
        is_rich = (np.diff(centimetres, axis=1) != 0).sum(axis=1) >= _FEWEST_HEIGHTS
        yield from (centimetres[is_rich] @ _MIXERS).tolist()


@dataclass(frozen=True)
class Glimpse:
    """What is kept of a chip: a lattice of its heights and of its errors' sizes, and a thumbnail.

    The thumbnail is of the true ground, less its plane, and has length 1.
    """

    heights: np.ndarray
    sizes: np.ndarray
    thumbnail: np.ndarray
    landmarks: np.ndarray
    triples: np.ndarray

    @classmethod
    def of(cls, heights: np.ndarray, error: np.ndarray) -> Self:
        lattice = np.ix_(*(np.arange(_COMPARED_SIDE) * n // _COMPARED_SIDE for n in heights.shape))
        sizes = np.abs(error[lattice])
        means = block_means(_likely_truth(heights[lattice], sizes), _COMPARED_SIDE // _THUMBNAIL)
        thumbnail = np.nan_to_num(_relief(means)).ravel()
        thumbnail /= max(float(np.linalg.norm(thumbnail)), 1e-6)
        marks = np.unique(np.fromiter(landmarks(heights, error), np.int64))
        triples = _triples(heights[lattice], sizes)
        return cls(heights[lattice], sizes, thumbnail.astype(np.float32), marks, triples)

    def _misses(self, other: Self, ours: Place, theirs: Place) -> float:
        """The share of heights that differ by more than both their errors, at the best level."""
        differences = self.heights[ours] - other.heights[theirs]
        allowed = self.sizes[ours] + other.sizes[theirs] + _SLACK_METRES
        known = np.isfinite(differences + allowed)
        count = int(known.sum())
        if count < _FEWEST_COMPARED:
            return math.nan
        lows = np.sort((differences - allowed)[known])
        highs = np.sort((differences + allowed)[known])
        fitting = np.arange(1, count + 1) - np.searchsorted(highs, lows)
        return float(1 - fitting.max() / count)

    def fits(self, other: Self) -> bool:
        return self._misses(other, np.s_[:, :], np.s_[:, :]) <= _MOST_MISSES

    def is_tile_of(self, other: Self) -> bool:
        misses = self._misses(other, np.s_[:, :], np.s_[:, :])
        if not misses <= _MOST_MISSES:
            return False
        # Any two pieces of flat ground would pass. So the test must fail once one is moved.
        down = self._misses(other, np.s_[3:, :], np.s_[:-3, :])
        across = self._misses(other, np.s_[:, 3:], np.s_[:, :-3])
        return min(down, across) > max(_LEAST_MOVED_MISSES, 8 * misses)


def _triples(heights: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Hashes of the truth's centimetres between three fixed pixels, for each sign of error."""
    truths = heights.ravel()[_TRIPLES][:, None] + _SIGNS * sizes.ravel()[_TRIPLES][:, None]
    # Stored heights are often whole centimetres, which must not lie on the edge of a bin.
    steps = np.floor(100 * np.diff(truths.astype(np.float64)) + 0.37)
    is_rich = np.abs(steps).min(axis=2) > _LEAST_CENTIMETRES
    numbers = np.nonzero(is_rich)[0]
    return np.unique(np.column_stack([numbers, steps[is_rich].astype(np.int64)]) @ _MIXERS[:3])


def _likely_truth(heights: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """An error may have no sign. The truth lies on the side of the right heights nearby."""
    weights = np.nan_to_num((sizes + _SLACK_METRES) ** -2)
    sums = ndimage.uniform_filter([weights * np.nan_to_num(heights), weights], (1, 5, 5))
    return np.asarray(heights + np.sign(sums[0] / sums[1].clip(min=1e-9) - heights) * sizes)


def _relief(heights: np.ndarray) -> np.ndarray:
    """Above their own plane."""
    known = np.isfinite(heights)
    terms = np.stack([np.ones(heights.shape), *np.indices(heights.shape)], axis=-1)
    plane = np.linalg.lstsq(terms[known], heights[known], rcond=None)[0]
    return np.asarray(heights - terms @ plane)


def _sharing(hashes: Sequence[np.ndarray], fewest: int) -> list[Pair]:
    """The numbers of those that have this many in common. Of many, enough pairs to join them."""
    count = len(hashes)
    values = np.concatenate(hashes)
    order = np.argsort(values, kind="stable")
    holders = np.arange(count).repeat([len(own) for own in hashes])[order]
    values = values[order]
    codes = []
    for step in range(1, _NEARBY_HOLDERS + 1):
        is_shared = values[step:] == values[:-step]
        codes.append(holders[:-step][is_shared] * count + holders[step:][is_shared])
    pairs, shared = np.unique(np.concatenate(codes), return_counts=True)
    return [divmod(code, count) for code in pairs[shared >= fewest].tolist()]


def _by_thumbnail(glimpses: Sequence[Glimpse], known: set[Pair]) -> Iterator[Pair]:
    """For tiles whose truth was aligned to each DSM anew, and so differs a little."""
    thumbnails = np.stack([glimpse.thumbnail for glimpse in glimpses])
    count = min(_NEIGHBOURS + 1, len(glimpses))
    candidates = set()
    for start in range(0, len(glimpses), _ROWS_AT_ONCE):
        correlations = thumbnails[start : start + _ROWS_AT_ONCE] @ thumbnails.T
        nearest = np.argpartition(-correlations, count - 1, axis=1)[:, :count]
        is_alike = np.take_along_axis(correlations, nearest, 1) > _LEAST_CORRELATION
        pairs = np.column_stack([start + np.nonzero(is_alike)[0], nearest[is_alike]])
        candidates |= {(min(pair), max(pair)) for pair in pairs.tolist() if pair[0] != pair[1]}
    yield from ((a, b) for a, b in candidates - known if glimpses[a].is_tile_of(glimpses[b]))


def same_ground(glimpses: dict[str, Glimpse]) -> dict[str, tuple[str, ...]]:
    """For each chip that has any, the others that show its ground."""
    names = list(glimpses)
    values = list(glimpses.values())
    twins = defaultdict(set)
    if not values:
        return {}
    crops = _sharing([glimpse.landmarks for glimpse in values], FEWEST_SHARED_LANDMARKS)
    alike = _sharing([glimpse.triples for glimpse in values], _FEWEST_SHARED_TRIPLES)
    tiles = {(first, second) for first, second in alike if values[first].fits(values[second])}
    for first, second in {*crops, *tiles, *_by_thumbnail(values, tiles)}:
        twins[names[first]].add(names[second])
        twins[names[second]].add(names[first])
    return {name: tuple(sorted(others)) for name, others in twins.items()}
