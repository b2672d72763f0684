"""One array of heights registered to another on the same grid, by a shift and an offset."""

import math
from dataclasses import dataclass

import numpy as np

from delemera.geodata.align.fit import rough_fit
from delemera.geodata.align.levels import Ties
from delemera.geodata.align.patches import ROTATION, SCALE, TILT_EAST, TILT_NORTH, Patches, Samples
from delemera.geodata.align.pose import Pose
from delemera.geodata.align.resample import block_means
from delemera.geodata.align.search import CLEAR_PROMINENCE, find_peak

_COARSE_METRES = 1.5
_SIDE = 128
_MOST_PATCHES = 9
_SAMPLES = 16_000
_HELD = (ROTATION, SCALE)
# On smooth hills a tilt can pass for a shift.
_HELD_IF_SMOOTH = (*_HELD, TILT_EAST, TILT_NORTH)
_TIE_CELLS = 8
_CLOUD_METRES = 40.0


@dataclass(frozen=True)
class Offset:
    """The metres that heights lie east of, north of and above their reference.

    If the shift is not `determined`, as on flat ground or in noise, dx and dy are 0. The tilts are
    in m/km, about the place where dz holds.
    """

    dx: float
    dy: float
    dz: float
    determined: bool
    tilt_east: float = 0.0
    tilt_north: float = 0.0

    def rise(self, east: np.ndarray, north: np.ndarray) -> np.ndarray:
        """At these metres from that place."""
        tilt = (self.tilt_east * east + self.tilt_north * north) / 1000
        return np.asarray(self.dz + tilt, np.float32)


def _cut(values: np.ndarray, top: int, left: int, height: int, width: int) -> np.ndarray:
    """A window that may reach outside, with NaN out there."""
    part = np.full((height, width), np.nan, np.float32)
    inside = values[max(top, 0) : max(top + height, 0), max(left, 0) : max(left + width, 0)]
    row = max(-top, 0)
    column = max(-left, 0)
    part[row : row + inside.shape[0], column : column + inside.shape[1]] = inside
    return part


def _patches(
    heights: np.ndarray, reference: np.ndarray, cell: tuple[float, float], at: Pose, margin: int
) -> Patches:
    """The fullest patches, with the reference moved by the whole cells nearest to `at`."""
    height, width = (math.ceil(side / math.ceil(side / _SIDE)) for side in heights.shape)
    shared = np.isfinite(heights + reference)
    corners = [
        (top, left)
        for top in range(0, heights.shape[0], height)
        for left in range(0, heights.shape[1], width)
    ]
    corners.sort(key=lambda c: -shared[c[0] : c[0] + height, c[1] : c[1] + width].sum())
    corners = corners[:_MOST_PATCHES]
    columns = round(at.dx / cell[0])
    rows = round(at.dy / cell[1])
    wide = height + 2 * margin, width + 2 * margin
    across = (np.arange(width, dtype=np.float32) - heights.shape[1] / 2) * cell[0]
    down = (np.arange(height, dtype=np.float32) - heights.shape[0] / 2) * cell[1]
    return Patches(
        np.stack([_cut(heights, top, left, height, width) for top, left in corners]),
        np.stack(
            [
                _cut(reference, top + rows - margin, left - columns - margin, *wide)
                for top, left in corners
            ]
        ),
        np.stack([across + left * cell[0] for _, left in corners]),
        np.stack([-down - top * cell[1] for top, _ in corners]),
        margin,
        cell,
        Pose(columns * cell[0], rows * cell[1]),
    )


def _without_cloud(
    heights: np.ndarray,
    coarse: tuple[np.ndarray, np.ndarray],
    cell: tuple[float, float],
    factor: int,
    at: Pose,
) -> np.ndarray:
    """Void where it lies far off the level of the ground on which the two agree."""
    ours, theirs = coarse
    moved = _cut(theirs, round(at.dy / cell[1]), -round(at.dx / cell[0]), *theirs.shape)
    differences = ours - moved
    ties = Ties.of(differences, cell, _TIE_CELLS).agreeing()
    if not ties:
        return heights
    is_far = np.abs(differences - np.median(ties.rise)) > _CLOUD_METRES + np.ptp(ties.rise)
    is_cloud = _cut(is_far.repeat(factor, 0).repeat(factor, 1), 0, 0, *heights.shape) > 0
    return np.where(is_cloud, np.float32(np.nan), heights)


def register(
    heights: np.ndarray, reference: np.ndarray, pixel: tuple[float, float], reach: float = 20.0
) -> Offset | None:
    """Takes north-up arrays in metres with NaN for voids, and a pixel's width and height.

    `reach` is the largest dx or dy. Gives None if the two have too little ground in common.
    """
    factor = max(1, min(round(_COARSE_METRES / max(pixel)), min(heights.shape) // 64))
    cell = factor * pixel[0], factor * pixel[1]
    margin = max(10, math.ceil(reach / min(cell)) + 3)
    coarse = block_means(heights, factor), block_means(reference, factor)
    peak = find_peak(_patches(*coarse, cell, Pose(), margin), reach, may_turn=False)
    start = peak.pose if peak.prominence > CLEAR_PROMINENCE else Pose()
    heights = _without_cloud(heights, coarse, cell, factor, start)
    samples = Samples(_patches(heights, reference, pixel, start, 2 * factor + 8), _SAMPLES, 0)
    fit = rough_fit(
        samples, start, _HELD if peak.prominence > CLEAR_PROMINENCE else _HELD_IF_SMOOTH
    )
    if fit is None:
        return None
    is_smooth_match = fit.relief[0] > 1 and fit.spread < 0.3 * fit.relief[0]
    is_match = peak.prominence > CLEAR_PROMINENCE or is_smooth_match
    is_match = is_match and fit.pose.reach <= reach + max(pixel)
    errors = samples.errors_at(Pose(fit.pose.dx, fit.pose.dy)) if is_match else heights - reference
    if not np.isfinite(errors).any():
        return None
    dx, dy = (fit.pose.dx, fit.pose.dy) if is_match else (0.0, 0.0)
    return Offset(dx, dy, float(np.nanmedian(errors)), is_match)
