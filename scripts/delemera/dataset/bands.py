"""Bands are a chip's inputs, by name: the DSM, its orthos and the table's `band_NAME` columns."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from delemera.config.variants import OTHERS
from delemera.core.errors import DelemeraError

# Each is (y, x) float32, with NaN in voids.
Bands = dict[str, np.ndarray]
Context = Mapping[str, np.ndarray]
HEIGHTS = "dsm"
ORTHOS = ("left", "right")
# The context's layer that brings a DSM to the altitude at which a model was trained.
LIFT = "dsm.lift"


@dataclass(frozen=True)
class Chip:
    """What is known of a piece of ground without LiDAR.

    `context` is what its whole scene and other DSMs tell of it, for the variants that read that.
    """

    bands: Bands
    water: np.ndarray
    pixel_size: float
    context: Context = field(default_factory=dict, kw_only=True)

    @property
    def heights(self) -> np.ndarray:
        return self.bands[HEIGHTS]

    def dry(self, values: np.ndarray) -> np.ndarray:
        """Make these (y, x) values NaN on water."""
        return np.where(self.water, np.nan, values)

    def part(self, place: tuple[slice, slice]) -> "Chip":
        """Cut out these rows and columns, without copying."""
        bands = {name: values[place] for name, values in self.bands.items()}
        context = {name: values[place] for name, values in self.context.items()}
        return Chip(bands, self.water[place], self.pixel_size, context=context)


@dataclass(frozen=True)
class LabelledChip(Chip):
    """A chip with its signed error. `counted` is False where a neighbour has the same pixel."""

    error: np.ndarray
    counted: np.ndarray


def level_of(band: str) -> str:
    """Name the context's layer that `local` subtracts from a band."""
    return f"{band}.level"


def deviation_of(band: str) -> str:
    """Name the context's layer that `local` divides an ortho by."""
    return f"{band}.deviation"


def column_of(band: str) -> str:
    """Give NAME for a band NAME, or for NAME.1, NAME.2 and so on of a multi-band raster."""
    return band.partition(".")[0]


def in_order(names: Iterable[str]) -> list[str]:
    """Sort the distinct names of bands: the DSM, the orthos, and then by column and channel."""
    first = (HEIGHTS, *ORTHOS)

    def place(name: str) -> tuple[int, str, int]:
        column, _, number = name.partition(".")
        return first.index(name) if name in first else len(first), column, int(number or 0)

    return sorted(set(names), key=place)


def choose_bands(inputs: Sequence[str] | None, available: Sequence[str], variant: str) -> list[str]:
    """List the bands that a variant's `inputs` stand for. By default, the DSM and any orthos."""
    if inputs is None:
        return [name for name in available if name in (HEIGHTS, *ORTHOS)]
    columns = list(dict.fromkeys(map(column_of, available)))
    missing = [name for name in inputs if name not in (*available, *columns, OTHERS)]
    if missing:
        column = missing[0] if missing[0] in ORTHOS else f"band_{missing[0]}"
        raise DelemeraError(
            f"Variant `{variant}` lists the input `{missing[0]}`, and the scenes that train have "
            f"only {', '.join(columns)}. Correct `inputs`, or fill the table's column `{column}`."
        )
    return [name for name in available if name in inputs or column_of(name) in inputs]


@dataclass(frozen=True)
class Moments:
    mean: float = 0.0
    deviation: float = 1.0
    range: tuple[float, float] | None = None


class MomentSums:
    def __init__(self) -> None:
        self._count = 0
        self._sum = 0.0
        self._squares = 0.0
        self._low = math.inf
        self._high = -math.inf

    def add(self, values: np.ndarray) -> None:
        """Add the finite values of an array."""
        known = values[np.isfinite(values)].astype(np.float64)
        self._count += known.size
        self._sum += float(known.sum())
        self._squares += float(np.square(known).sum())
        self._low = known.min(initial=self._low)
        self._high = known.max(initial=self._high)

    def moments(self) -> Moments:
        """Give their mean, deviation and range. The deviation is 1 if they do not vary."""
        if not self._count:
            return Moments()
        mean = self._sum / self._count
        deviation = math.sqrt(max(self._squares / self._count - mean**2, 0))
        varies = self._high > self._low and deviation
        return Moments(mean, deviation if varies else 1.0, (float(self._low), float(self._high)))
