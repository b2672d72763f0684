"""The level and tilt between DSMs, from the cells of ground on which they agree.

Cloud, water and blunders may cover most of an overlap, so no median will do. Their differences are
rough and follow no plane, and that tells them from clear ground.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from delemera.geodata.align.fit import off_plane

_FEWEST_PIXELS = 48
_LEAST_NOISE_METRES = 0.03
_PLANES_TRIED = 100
# Ties this near the plane are kept, however quiet. Other links may show them to be the right ones.
_NEAR_METRES = 2.0
_STEEPEST_TILT = 100.0
_FEWEST_FOR_A_BEND = 24


@dataclass(frozen=True)
class Ties:
    """For each cell: its heights' place in metres, their median difference, and its noise.

    `cell` is the same number in every link that has that cell.
    """

    cell: np.ndarray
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
        corner: Sequence[float],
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
        west = corner[0] + used % columns * side * pixel[0]
        north = corner[1] - used // columns * side * pixel[1]
        return cls(
            west + 1j * north,
            west + across * pixel[0],
            north - down * pixel[1],
            rise[:, 0].astype(np.float64),
            np.hypot(_LEAST_NOISE_METRES, spread[:, 0] / 2, dtype=np.float64),
        )

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    def __len__(self) -> int:
        return len(self.rise)

    def chosen(self, which: np.ndarray | slice) -> "Ties":
        return Ties(*(getattr(self, field.name)[which] for field in fields(self)))

    def terms(self, centres: np.ndarray | None = None) -> np.ndarray:
        """(cell, 3): what a level in metres and two tilts in m/km add to each.

        The tilts are about each cell's own place in `centres`, or else about the middle of all.
        """
        places = np.column_stack([self.east, self.north])
        east, north = (places - (places.mean(axis=0) if centres is None else centres)).T / 1000
        return np.column_stack([np.ones(len(self)), east, north])

    def agreeing(self) -> "Ties":
        """Those on the plane that the most, and the quietest, lie on."""
        if len(self) < 2:
            return self
        terms = self.terms()
        tolerance = 2 * self.noise + 0.1
        chances = 1 / tolerance / (1 / tolerance).sum()
        triples = np.random.default_rng(0).choice(len(self), (_PLANES_TRIED, 3), p=chances)
        tilted = (np.linalg.pinv(terms[triples]) @ self.rise[triples][..., None])[..., 0]
        tilted = tilted[np.abs(tilted[:, 1:]).max(axis=1) < _STEEPEST_TILT]
        level = np.outer(self.rise[triples[:, 0]], [1, 0, 0])
        misses = (np.vstack([level, tilted]) @ terms.T - self.rise) / tolerance
        best = (np.exp(-(misses**2) / 2) @ chances).argmax()
        return self.chosen(
            np.abs(misses[best]) * tolerance < np.maximum(3 * tolerance, _NEAR_METRES)
        )

    def _bend(self, better: float = 3.0) -> np.ndarray | None:
        """Each cell's height off a plane, on a bowl or saddle that fits so many times `better`."""
        if len(self) < _FEWEST_FOR_A_BEND:
            return None
        ones, east, north = self.terms().T
        size = np.hypot(east, north).max()
        east, north = east / size, north / size
        flat = off_plane(np.stack([ones, east, north]), self.rise)[1]
        curved = np.stack([ones, east, north, east**2, east * north, north**2])
        left = off_plane(curved, self.rise)[1]
        floor = max(float(np.median(np.abs(left))), float(np.median(self.noise)) / 2)
        return flat - left if np.median(np.abs(flat)) > better * floor else None

    def trusted(self) -> tuple["Ties", float]:
        """Choose the ties that give the level, and measure the depth of any bend between the DSMs.

        A bowl touches any plane somewhere, so there all the ties are kept, and count for little.
        """
        bend = self._bend()
        if bend is None:
            return self.agreeing(), 0.0
        return replace(self, noise=np.hypot(self.noise, bend.std())), float(np.ptp(bend))

    @property
    def lot(self) -> np.ndarray:
        """A number from 0 to 1 for each cell, so that links which are thinned keep the same."""
        return np.asarray(np.abs(self.cell) * 1000 % 1)
