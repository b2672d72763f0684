"""Chips with no georeferencing that show the same ground, told by their heights and errors.

Crops of one DSM or of one truth share exact patches, wherever they were cut. Other DSMs of one tile
share no value, but lie within their errors of each other.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, combinations, pairwise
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
_MOST_HOLDERS = 16

_THUMBNAIL = 8
_COMPARED_SIDE = 32
_RIGHT_METRES = 1.0
_SLACK_METRES = 0.5
_LEAST_RIGHT_SHARE = 0.02
_MOST_MISSES = 0.01
_LEAST_MOVED_MISSES = 0.002
_LEAST_CORRELATION = 0.6
_NEIGHBOURS = 8
_ROWS_AT_ONCE = 512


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

    The thumbnail is of the ground where the DSM is right, less its plane, and has length 1.
    """

    heights: np.ndarray
    sizes: np.ndarray
    thumbnail: np.ndarray
    landmarks: np.ndarray

    @classmethod
    def of(cls, heights: np.ndarray, error: np.ndarray) -> Self:
        lattice = np.ix_(*(np.arange(_COMPARED_SIDE) * n // _COMPARED_SIDE for n in heights.shape))
        sizes = np.abs(error[lattice])
        right = np.where(sizes < 2 * _RIGHT_METRES, heights[lattice], np.float32(np.nan))
        means = block_means(right, _COMPARED_SIDE // _THUMBNAIL)
        thumbnail = np.nan_to_num(_relief(means)).ravel()
        thumbnail /= max(float(np.linalg.norm(thumbnail)), 1e-6)
        marks = np.unique(np.fromiter(landmarks(heights, error), np.int64))
        return cls(heights[lattice], sizes, thumbnail.astype(np.float32), marks)

    def is_tile_of(self, other: Self) -> bool:
        """Two DSMs of one truth differ by no more than both their errors, and by a level."""
        is_right = self.sizes + other.sizes < 2 * _RIGHT_METRES
        if is_right.mean() < _LEAST_RIGHT_SHARE:
            return False
        level = np.median((self.heights - other.heights)[is_right])

        def share_beyond(ours: tuple[slice, slice], theirs: tuple[slice, slice]) -> float:
            apart = np.abs(self.heights[ours] - other.heights[theirs] - level)
            beyond = apart - self.sizes[ours] - other.sizes[theirs]
            return float((beyond > _SLACK_METRES).sum() / max(np.isfinite(beyond).sum(), 1))

        misses = share_beyond(np.s_[:, :], np.s_[:, :])
        if misses > _MOST_MISSES:
            return False
        # Any two pieces of flat ground would pass. So the test must fail once one is moved.
        moved = min(
            share_beyond(np.s_[3:, :], np.s_[:-3, :]), share_beyond(np.s_[:, 3:], np.s_[:, :-3])
        )
        return moved > max(_LEAST_MOVED_MISSES, 8 * misses)


def _relief(heights: np.ndarray) -> np.ndarray:
    """Above their own plane."""
    known = np.isfinite(heights)
    terms = np.stack([np.ones(heights.shape), *np.indices(heights.shape)], axis=-1)
    plane = np.linalg.lstsq(terms[known], heights[known], rcond=None)[0]
    return np.asarray(heights - terms @ plane)


def _by_landmarks(glimpses: Sequence[Glimpse]) -> Iterator[tuple[int, int]]:
    holders = defaultdict(list)
    for number, glimpse in enumerate(glimpses):
        for landmark in glimpse.landmarks.tolist():
            holders[landmark].append(number)
    shared = Counter[tuple[int, int]]()
    for numbers in holders.values():
        shared.update(
            combinations(numbers, 2) if len(numbers) <= _MOST_HOLDERS else pairwise(numbers)
        )
    yield from (pair for pair, count in shared.items() if count >= FEWEST_SHARED_LANDMARKS)


def _by_tile(glimpses: Sequence[Glimpse]) -> Iterator[tuple[int, int]]:
    thumbnails = np.stack([glimpse.thumbnail for glimpse in glimpses])
    count = min(_NEIGHBOURS + 1, len(glimpses))
    candidates = set()
    for start in range(0, len(glimpses), _ROWS_AT_ONCE):
        correlations = thumbnails[start : start + _ROWS_AT_ONCE] @ thumbnails.T
        nearest = np.argpartition(-correlations, count - 1, axis=1)[:, :count]
        is_alike = np.take_along_axis(correlations, nearest, 1) > _LEAST_CORRELATION
        pairs = np.column_stack([start + np.nonzero(is_alike)[0], nearest[is_alike]])
        candidates |= {(min(pair), max(pair)) for pair in pairs.tolist() if pair[0] != pair[1]}
    yield from ((a, b) for a, b in candidates if glimpses[a].is_tile_of(glimpses[b]))


def same_ground(glimpses: dict[str, Glimpse]) -> dict[str, tuple[str, ...]]:
    """For each chip that has any, the others that show its ground."""
    names = list(glimpses)
    values = list(glimpses.values())
    twins = defaultdict(set)
    for first, second in chain(_by_landmarks(values), _by_tile(values)) if values else ():
        twins[names[first]].add(names[second])
        twins[names[second]].add(names[first])
    return {name: tuple(sorted(others)) for name, others in twins.items()}
