"""Point classes: which are dropped, and what a producer's own classes turn out to be."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

WATER_CLASS = 9
NOISE_CLASSES = (7, 18)
LAST_STANDARD_CLASS = 22
_FEWEST_SPIKES, _MANY_CELLS = 10, 0.01


def class_table(numbers: Sequence[int]) -> np.ndarray:
    """Indexed by a class, says whether it is among `numbers`."""
    return np.isin(np.arange(256), numbers)


@dataclass
class Tops:
    """For each class beyond the standard ones: the cells that it tops, and the lone spikes."""

    cells: np.ndarray = field(default_factory=lambda: np.zeros(256, np.int64))
    spikes: np.ndarray = field(default_factory=lambda: np.zeros(256, np.int64))

    def add(self, other: "Tops") -> None:
        self.cells += other.cells
        self.spikes += other.spikes

    @property
    def artefacts(self) -> list[int]:
        is_spiky = (self.spikes >= _FEWEST_SPIKES) & (2 * self.spikes > self.cells)
        return [int(number) for number in np.flatnonzero(is_spiky)]

    def common(self, filled_cells: int) -> list[int]:
        return [int(number) for number in np.flatnonzero(self.cells > _MANY_CELLS * filled_cells)]


def dropped_warnings(path: str, artefacts: list[int], points_by_class: np.ndarray) -> list[str]:
    return [
        f"{path}: dropped the {points_by_class[number]:,} points of class {number}, which is no "
        "standard class and stands in lone spikes above the surface. To keep them, set "
        f"`grid.drop_classes` to {list(NOISE_CLASSES)}."
        for number in artefacts
    ]


def kept_warnings(path: str, kept: list[int], tops: Tops, filled_cells: int) -> list[str]:
    return [
        f"{path}: class {number} is no standard class, and is the top of "
        f"{tops.cells[number] / filled_cells:.1%} of the cells. If it marks artefacts, add it to "
        f"`grid.drop_classes`, as in {[*NOISE_CLASSES, number]}."
        for number in kept
    ]
