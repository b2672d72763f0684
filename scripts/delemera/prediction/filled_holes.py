"""Holes that were filled by interpolation. They are smooth, which a network takes for right."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from rasterio.windows import Window
from scipy import ndimage

from delemera.dataset.derived import local_mean
from delemera.geodata.raster.grid import Reader

_SIDE = 7
_SHARE_OF_QUIET_GROUND = 0.15
_AROUND = 31
_LEAST_METRES = 1e-4
_LEAST_NOISE_METRES = 0.05


def _bends(heights: np.ndarray) -> np.ndarray:
    """Matching leaves noise in every pixel, and interpolation none."""
    return np.asarray(np.abs(ndimage.laplace(heights.astype(np.float64))), np.float32)


@dataclass(frozen=True)
class FilledHoles:
    """`quiet` is how much a DSM's quiet ground bends, and `miss` what interpolation misses by."""

    quiet: float
    miss: float

    @classmethod
    def of(cls, samples: Sequence[np.ndarray]) -> Self | None:
        """From some windows of its heights. None for a DSM that is that smooth throughout."""
        bends = np.concatenate([local_mean(_bends(part), 5)[np.isfinite(part)] for part in samples])
        bends = bends[bends > _LEAST_METRES]
        relief = np.concatenate([(part - local_mean(part, _AROUND)).ravel() for part in samples])
        quiet = float(np.quantile(bends, 0.25)) if bends.size else 0.0
        if quiet < _LEAST_NOISE_METRES:
            return None
        return cls(quiet, 2 * float(np.nanmean(np.abs(relief))))

    def within(self, read: Reader, window: Window) -> np.ndarray:
        """(y, x). Level ground is not among them, since rounded heights have much of that."""
        margin = 2 * _SIDE
        sides = window.width + 2 * margin, window.height + 2 * margin
        heights = read(Window(window.col_off - margin, window.row_off - margin, *sides))
        is_sloped = np.hypot(*np.gradient(heights)) > _LEAST_METRES
        is_smooth = (_bends(heights) < _SHARE_OF_QUIET_GROUND * self.quiet) & is_sloped
        is_core = local_mean(is_smooth.astype(np.float32), _SIDE) > 0.75
        is_filled = local_mean(is_core.astype(np.float32), _SIDE + 2) > 0.25
        return np.asarray(is_filled[margin:-margin, margin:-margin])
