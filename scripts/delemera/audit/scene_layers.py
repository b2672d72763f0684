"""What is kept of a scene, for laying a site's DSMs over each other."""

from dataclasses import dataclass

import numpy as np

# A row and a column of the site's lattice.
Corner = tuple[int, int]


def cut(values: np.ndarray, corner: Corner, to: Corner, shape: tuple[int, ...]) -> np.ndarray:
    """A layer whose top left is at `corner`, in another window of the lattice. NaN outside."""
    found = np.full(shape, np.nan, np.float32)
    top, left = to[0] - corner[0], to[1] - corner[1]
    part = values[max(top, 0) : max(top + shape[0], 0), max(left, 0) : max(left + shape[1], 0)]
    found[max(-top, 0) :, max(-left, 0) :][: part.shape[0], : part.shape[1]] = part
    return found


@dataclass(frozen=True)
class SceneLayers:
    """A scene's heights and dry errors on the site's lattice.

    `is_beyond` marks errors that no neighbouring cell of the truth comes near explaining.
    """

    scene: str
    trains: bool
    corner: Corner
    dsm: np.ndarray
    error: np.ndarray
    is_beyond: np.ndarray

    def dsm_in(self, corner: Corner, shape: tuple[int, ...]) -> np.ndarray:
        return cut(self.dsm, self.corner, corner, shape)

    def error_in(self, corner: Corner, shape: tuple[int, ...]) -> np.ndarray:
        return cut(self.error, self.corner, corner, shape)

    def overlaps(self, other: "SceneLayers") -> bool:
        return all(
            -other.dsm.shape[axis] < other.corner[axis] - self.corner[axis] < self.dsm.shape[axis]
            for axis in (0, 1)
        )
