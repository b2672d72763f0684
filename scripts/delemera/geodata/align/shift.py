"""The shift between two surfaces, from a few windows of both on one grid."""

import math
from dataclasses import dataclass

import numpy as np
from rasterio.windows import Window

from delemera.geodata.align.fit import rough_fit
from delemera.geodata.align.patches import ROTATION, SCALE, TILT_EAST, TILT_NORTH, Patches, Samples
from delemera.geodata.align.pose import Pose
from delemera.geodata.align.resample import block_means
from delemera.geodata.align.search import CLEAR_PROMINENCE, find_peak
from delemera.geodata.raster.grid import cut, widened

_COARSE_METRES = 1.5
_SIDE = 128
_MOST_PATCHES = 6
_SAMPLES = 8000
_DETAIL_METRES = 0.05
_HELD = (ROTATION, SCALE)
# On smooth hills a tilt can pass for a shift.
_HELD_IF_SMOOTH = (*_HELD, TILT_EAST, TILT_NORTH)


@dataclass(frozen=True)
class Windows:
    """Equal north-up windows of two surfaces, as (window, y, x) in metres with NaN for voids.

    `corners` has the metres east and north of each window's top left, from any one place. `pixel`
    is a pixel's width and height.
    """

    heights: np.ndarray
    reference: np.ndarray
    corners: np.ndarray
    pixel: tuple[float, float]

    def coarser(self, factor: int) -> "Windows":
        heights, reference = (
            np.stack([block_means(window, factor) for window in surface])
            for surface in (self.heights, self.reference)
        )
        pixel = factor * self.pixel[0], factor * self.pixel[1]
        return Windows(heights, reference, self.corners, pixel)

    def _worth(self, number: int, part: Window) -> float:
        """Count the shared pixels. Those of smooth water or of a filled hole count for little."""
        heights, reference = (
            surface[number][part.toslices()][::4] for surface in (self.heights, self.reference)
        )
        bends = np.abs(np.diff(reference, 2))[np.isfinite(heights[:, 1:-1])]
        return float(np.nansum(bends.clip(_DETAIL_METRES / 20, _DETAIL_METRES)))

    def patches(self, at: Pose, margin: int) -> Patches:
        """Cut the best patches, with the reference moved by the whole pixels nearest to `at`."""
        count, *shape = self.heights.shape
        height, width = (math.ceil(side / math.ceil(side / _SIDE)) for side in shape)
        parts = [
            (number, Window(left, top, width, height))
            for top in range(0, shape[0], height)
            for left in range(0, shape[1], width)
            for number in range(count)
        ]
        parts.sort(key=lambda part: -self._worth(*part))
        parts = parts[:_MOST_PATCHES]
        columns = round(at.dx / self.pixel[0])
        rows = round(at.dy / self.pixel[1])
        origins = self.corners - self.corners.mean(axis=0)
        dsm, reference, east, north = [], [], [], []
        for number, part in parts:
            moved = Window(part.col_off - columns, part.row_off + rows, width, height)
            across = np.arange(width) + part.col_off - shape[1] / 2
            down = np.arange(height) + part.row_off - shape[0] / 2
            dsm.append(cut(self.heights[number], part))
            reference.append(cut(self.reference[number], widened(moved, margin)))
            east.append(origins[number, 0] + across * self.pixel[0])
            north.append(origins[number, 1] - down * self.pixel[1])
        stacks = (np.array(stack, np.float32) for stack in (dsm, reference, east, north))
        dsms, references, easts, norths = stacks
        pose = Pose(columns * self.pixel[0], rows * self.pixel[1])
        return Patches(dsms, references, easts, norths, margin, self.pixel, pose)


@dataclass(frozen=True)
class RoughShift:
    """`pose` is within about `pixels` of the shift. It is no shift at all unless it `is_clear`."""

    pose: Pose
    is_clear: bool
    pixels: int


def search_shift(windows: Windows, reach: float) -> RoughShift:
    """Try every shift of up to `reach` metres along each axis, on coarse cells."""
    most = min(windows.heights.shape[1:]) // 64
    factor = max(1, min(round(_COARSE_METRES / max(windows.pixel)), most))
    coarse = windows.coarser(factor)
    margin = max(10, math.ceil(reach / min(coarse.pixel)) + 3)
    peak = find_peak(coarse.patches(Pose(), margin), reach, may_turn=False)
    is_clear = peak.prominence > CLEAR_PROMINENCE
    return RoughShift(peak.pose if is_clear else Pose(), is_clear, factor)


def refine_shift(windows: Windows, rough: RoughShift, reach: float) -> tuple[float, float] | None:
    """Fit the metres that the heights lie east and north of their reference.

    Gives None if no shift stands out, as on flat ground or in noise.
    """
    samples = Samples(windows.patches(rough.pose, 2 * rough.pixels + 8), _SAMPLES, 0)
    fit = rough_fit(samples, rough.pose, _HELD if rough.is_clear else _HELD_IF_SMOOTH)
    if fit is None or fit.pose.reach > reach + max(windows.pixel):
        return None
    is_smooth_match = fit.relief[0] > 1 and fit.spread < 0.3 * fit.relief[0]
    return (fit.pose.dx, fit.pose.dy) if rough.is_clear or is_smooth_match else None
