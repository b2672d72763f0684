"""Loose pairs, read chip by chip as scenes are."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product

import numpy as np
from rasterio.windows import Window

from delemera.config.dataset import ChipSettings
from delemera.core.layout import Layout
from delemera.dataset.bands import Chip
from delemera.dataset.blocks import chip_starts
from delemera.geodata.pairs.records import ASSUMED_PIXEL_METRES, PairRecord


@dataclass(frozen=True)
class Cut:
    """`counted` is as a Placement's, and `share` is that of the pixels with a known error."""

    window: Window
    counted: tuple[int, int]
    share: float
    is_kept: bool


@dataclass(frozen=True)
class LooseReader:
    """A band that the pair lacks is void, and so is all beyond its edges."""

    pair: PairRecord
    stack: np.ndarray
    bands: Sequence[str]

    @property
    def pixel_size(self) -> float:
        return self.pair.pixel_size or ASSUMED_PIXEL_METRES

    def _padded(self, layer: int, window: Window) -> np.ndarray:
        values = np.full((window.height, window.width), np.nan, np.float32)
        top, left = max(window.row_off, 0), max(window.col_off, 0)
        bottom, right = (
            max(window.row_off + window.height, 0),
            max(window.col_off + window.width, 0),
        )
        part = self.stack[layer, top:bottom, left:right]
        values[top - window.row_off :, left - window.col_off :][: len(part), : part.shape[1]] = part
        return values

    def error(self, window: Window) -> np.ndarray:
        return self._padded(-2, window)

    def band(self, name: str, window: Window) -> np.ndarray:
        if name not in self.pair.layers:
            return np.full((window.height, window.width), np.nan, np.float32)
        return self._padded(self.pair.layers.index(name), window)

    def chip(self, window: Window) -> Chip:
        bands = {name: self.band(name, window) for name in self.bands}
        return Chip(bands, self._padded(-1, window) > 0, self.pixel_size)

    def cuts(self, settings: ChipSettings) -> Iterator[Cut]:
        size = settings.size
        rows, columns = (chip_starts(0, extent, extent, size) for extent in self.pair.shape)
        for (row, height), (column, width) in product(rows, columns):
            share = float(np.isfinite(self.error(window := Window(column, row, size, size))).mean())
            yield Cut(window, (height, width), share, share > 0 and share >= settings.min_valid)


@contextmanager
def open_loose_pairs(
    layout: Layout, bands: Sequence[str]
) -> Iterator[Callable[[PairRecord], LooseReader]]:
    with np.load(layout.loose_pairs()) as archive:
        yield lambda pair: LooseReader(pair, archive[f"{pair.id}.npy"], bands)
