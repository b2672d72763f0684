"""What is kept of a scene, for laying a site's DSMs over each other."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class SceneLayers:
    """A scene's heights and dry errors on the site's lattice."""

    scene: str
    trains: bool
    corner: tuple[int, int]
    dsm: np.ndarray
    error: np.ndarray

    def cut(self, values: np.ndarray, corner: tuple[int, int], shape: tuple) -> np.ndarray:
        """One of this scene's layers in another window of the lattice."""
        found = np.full(shape, np.nan, np.float32)
        top, left = corner[0] - self.corner[0], corner[1] - self.corner[1]
        part = values[max(top, 0) : max(top + shape[0], 0), max(left, 0) : max(left + shape[1], 0)]
        found[max(-top, 0) :, max(-left, 0) :][: part.shape[0], : part.shape[1]] = part
        return found
