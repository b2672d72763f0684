"""Points as the gridder takes them, whatever file they came from, and what their classes mean."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, Self

import numpy as np

from delemera.geodata.crs.ground import transformer
from delemera.geodata.crs.reference import Reference
from delemera.geodata.raster.decoding import is_impossible

CHUNK = 250_000


@dataclass(frozen=True)
class Points:
    """A batch of points. x and y stay float64: at 6,000 km, float32 steps by half a metre."""

    x: np.ndarray
    y: np.ndarray
    z: np.ndarray
    classes: np.ndarray

    def __len__(self) -> int:
        return len(self.x)

    def only(self, keep: np.ndarray) -> Self:
        """Keep the points where a mask is true."""
        if keep.all():
            return self
        return type(self)(self.x[keep], self.y[keep], self.z[keep], self.classes[keep])

    def without(self, unwanted: np.ndarray, reason: str, dropped: Counter[str]) -> Self:
        """Drop the points where a mask is true, and count them in `dropped` under `reason`."""
        count = int(np.count_nonzero(unwanted))
        if not count:
            return self
        dropped[reason] += count
        return self.only(~unwanted)


class CloudFile(Protocol):
    """A file of points. `count` and `bounds` are its header's claims, if it has a header."""

    path: Path
    reference: Reference
    count: int | None = None
    bounds: tuple[float, float, float, float] | None = None

    def require_last_point(self) -> None:
        """Raise if the file is truncated, where the format allows a quick test."""
        return None

    def parts(self) -> list[range | None]:
        """List stretches of points that can be read apart. None is the whole file."""
        return [None]

    def chunks(
        self, dropped: Counter[str], size: int = CHUNK, part: range | None = None
    ) -> Iterator[Points]:
        """Yield points in the CRS's units, with z in metres. Count those left out in `dropped`."""


def usable_points(
    stored: Points, reference: Reference, nodata: float | None, dropped: Counter[str]
) -> Points:
    """Convert stored points to the CRS's units and metres of height, and drop the voids."""
    x = stored.x
    y = stored.y
    z = stored.z
    if reference.geocentric:
        x, y, z = transformer(reference.geocentric, reference.crs.to_3d()).transform(x, y, z)
    if reference.xy_scale != 1:
        x = x * reference.xy_scale
        y = y * reference.xy_scale
    with np.errstate(over="ignore"):
        metres = (z if reference.z_scale == 1 else z * reference.z_scale).astype(np.float32)
    void = is_impossible(z, metres) | ~np.isfinite(x + y)
    if nodata is not None:
        void |= z == nodata
    return Points(x, y, metres, stored.classes).without(void, "void", dropped)


WATER_CLASS = 9
NOISE_CLASSES = (7, 18)
LAST_STANDARD_CLASS = 22


def class_table(numbers: Sequence[int]) -> np.ndarray:
    """Make a table that says, for each of the 256 classes, whether it is among `numbers`."""
    return np.isin(np.arange(256), numbers)


@dataclass
class Tops:
    """For each class beyond the standard ones: the cells that it tops, and the lone spikes."""

    cells: np.ndarray = field(default_factory=lambda: np.zeros(256, np.int64))
    spikes: np.ndarray = field(default_factory=lambda: np.zeros(256, np.int64))

    def add(self, other: "Tops") -> None:
        """Add another block's counts."""
        self.cells += other.cells
        self.spikes += other.spikes

    @property
    def artefacts(self) -> list[int]:
        """The classes whose tops are mostly lone spikes."""
        is_spiky = (self.spikes >= 10) & (2 * self.spikes > self.cells)
        return [int(number) for number in np.flatnonzero(is_spiky)]

    def common(self, filled_cells: int) -> list[int]:
        """List the classes that top over 1% of the filled cells."""
        return [int(number) for number in np.flatnonzero(self.cells > 0.01 * filled_cells)]


def dropped_warnings(path: str, artefacts: list[int], points_by_class: np.ndarray) -> list[str]:
    """Warn of each class that was dropped as artefacts."""
    return [
        f"{path}: dropped the {points_by_class[number]:,} points of class {number}, which is no "
        "standard class and stands in lone spikes above the surface. To keep them, set "
        f"`grid.drop_classes` to {list(NOISE_CLASSES)}."
        for number in artefacts
    ]


def kept_warnings(path: str, kept: list[int], tops: Tops, filled_cells: int) -> list[str]:
    """Warn of each class that is not standard, and was gridded all the same."""
    return [
        f"{path}: class {number} is no standard class, and is the top of "
        f"{tops.cells[number] / filled_cells:.1%} of the cells. If it marks artefacts, add it to "
        f"`grid.drop_classes`, as in {[*NOISE_CLASSES, number]}."
        for number in kept
    ]
