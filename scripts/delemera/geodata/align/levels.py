"""The level and tilt between DSMs, from the cells of ground on which they agree.

Cloud, water and blunders may cover most of an overlap, so no median will do. Their differences are
rough and follow no plane, and that tells them from clear ground.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

_FEWEST_PIXELS = 48
_LEAST_NOISE_METRES = 0.03
_PLANES_TRIED = 200
_STEEPEST_TILT = 100.0
_ROUNDS = 12
# The share of a cell's noise that all cells of an overlap have in common, as fattened walls.
_SHARED_NOISE = 0.25
# Of a level in metres and two tilts in m/km: the size that needs no evidence, and the largest.
USUAL_PLANE = np.array([0.3, 2.0, 2.0])
WIDEST_PLANE = np.array([1000.0, 30.0, 30.0])


@dataclass(frozen=True)
class Ties:
    """For each cell: its place in metres, the median difference of heights, and its noise."""

    east: np.ndarray
    north: np.ndarray
    rise: np.ndarray
    noise: np.ndarray

    @classmethod
    def of(
        cls,
        differences: np.ndarray,
        pixel: tuple[float, float],
        side: int,
        corner: tuple[float, float] = (0, 0),
    ) -> Self:
        """Cells have `side` pixels. `corner` is the place of the array's north-west corner."""
        rows, columns = (-(-extent // side) for extent in differences.shape)
        padded = np.full((rows * side, columns * side), np.nan, np.float32)
        padded[: differences.shape[0], : differences.shape[1]] = differences
        cells = padded.reshape(rows, side, columns, side).swapaxes(1, 2).reshape(-1, side**2)
        known = np.isfinite(cells)
        counts = known.sum(axis=1)
        used = np.flatnonzero(counts >= min(_FEWEST_PIXELS, side**2 // 2))
        middle = (counts[used, None] - 1) // 2
        rise = np.take_along_axis(np.sort(cells[used]), middle, 1)
        spread = np.take_along_axis(np.sort(np.abs(cells[used] - rise)), middle, 1)
        within = np.indices((side, side)).reshape(2, -1) + 0.5
        down, across = within @ known[used].T / counts[used]
        return cls(
            corner[0] + (used % columns * side + across) * pixel[0],
            corner[1] - (used // columns * side + down) * pixel[1],
            rise[:, 0].astype(np.float64),
            np.hypot(_LEAST_NOISE_METRES, spread[:, 0] / 2, dtype=np.float64),
        )

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    def __len__(self) -> int:
        return len(self.rise)

    def chosen(self, which: np.ndarray | slice) -> "Ties":
        return Ties(self.east[which], self.north[which], self.rise[which], self.noise[which])

    def terms(self, centre: tuple[float, float] = (0, 0)) -> np.ndarray:
        """(cell, 3): what a level in metres, and tilts in m/km about `centre`, add to each."""
        east = (self.east - centre[0]) / 1000
        north = (self.north - centre[1]) / 1000
        return np.column_stack([np.ones(len(self)), east, north])

    def agreeing(self) -> "Ties":
        """Those on the plane that the most, and the quietest, lie on."""
        if len(self) < 2:
            return self
        terms = self.terms((self.east.mean(), self.north.mean()))
        tolerance = 2 * self.noise + 0.1
        chances = 1 / tolerance / (1 / tolerance).sum()
        triples = np.random.default_rng(0).choice(len(self), (_PLANES_TRIED, 3), p=chances)
        tilted = (np.linalg.pinv(terms[triples]) @ self.rise[triples][..., None])[..., 0]
        tilted = tilted[np.abs(tilted[:, 1:]).max(axis=1) < _STEEPEST_TILT]
        level = np.outer(self.rise[triples[:, 0]], [1, 0, 0])
        misses = (np.vstack([level, tilted]) @ terms.T - self.rise) / tolerance
        best = (np.exp(-(misses**2) / 2) @ chances).argmax()
        return self.chosen(np.abs(misses[best]) < 3)

    @property
    def shares(self) -> np.ndarray:
        """How much each counts. However many there are, the noise that they share remains."""
        shared = _SHARED_NOISE * np.median(self.noise)
        return np.full(len(self), 1 / (1 + np.sum((shared / self.noise) ** 2)))


def robust_solution(
    terms: sparse.sparray,
    measured: np.ndarray,
    noise: np.ndarray,
    shares: np.ndarray,
    usual: np.ndarray,
    widest: np.ndarray,
) -> np.ndarray:
    """The unknowns for which `terms` give what was `measured`, where some measurements are wild.

    Thin evidence leaves an unknown near 0, within its `usual` size. That keeps small errors from
    adding up along a chain. Clear evidence moves it any distance, as another datum needs.
    """
    terms = sparse.csr_array(terms)

    def solved(weights: np.ndarray, pulls: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weighted = terms.T.multiply(weights * shares / noise**2).tocsr()
        normal = weighted @ terms + sparse.diags(pulls)
        unknowns = np.atleast_1d(spsolve(normal.tocsc(), weighted @ measured))
        return unknowns, (terms @ unknowns - measured) / noise

    unknowns, misses = solved(np.ones(len(measured)), widest**-2.0)
    # Least absolute misses have one minimum, and so give Cauchy's weights a sound start.
    for _ in range(_ROUNDS):
        unknowns, misses = solved(1 / np.hypot(1, misses), widest**-2.0)
    for _ in range(_ROUNDS):
        unknowns, misses = solved(1 / (1 + (misses / 2) ** 2), 1 / (usual**2 + unknowns**2))
    return unknowns


def plane_of(ties: Ties) -> np.ndarray:
    """The level at the ties' origin, and the tilts east and north in m/km."""
    if not ties:
        return np.zeros(3)
    # From their middle, or a level that is not needed would be bought with a tilt.
    middle = np.array([ties.east.mean(), ties.north.mean()])
    terms = sparse.csr_array(ties.terms(tuple(middle)))
    plane = robust_solution(terms, ties.rise, ties.noise, ties.shares, USUAL_PLANE, WIDEST_PLANE)
    plane[0] -= plane[1:] @ middle / 1000
    return plane
