"""The shift between two surfaces: every shift is tried at once, by correlating slopes.

Slope-based fitting alone fails among buildings and trees, where slopes are steps. A correlation of
slopes does not, and it is blind to an offset, a tilt and a height scale.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from rasterio.windows import Window

from delemera.geodata.align.fit import ROTATION, SCALE, TILTS, Patches, Samples, rough_fit
from delemera.geodata.align.pose import Pose
from delemera.geodata.align.resample import block_means
from delemera.geodata.raster.grid import cut, widened

SEARCH_CELL_METRES = 1.5
_STEEP = 0.7  # Slopes count less and less past this, so blunders and towers do not decide.
_LARGEST_ROTATION = math.radians(2)
_DETAIL_METRES = 0.05


@dataclass(frozen=True)
class Peak:
    """The best pose. `prominence` is its score over the other shifts', in standard deviations."""

    pose: Pose
    prominence: float
    rivals: list[Pose]

    @property
    def is_clear(self) -> bool:
        return self.prominence > 6


def _slopes(heights: np.ndarray, cell: tuple[float, float]) -> list[np.ndarray]:
    """Give slopes east and south, their sum of squares, and where they are known. Voids are 0."""
    east = (heights[:, 1:-1, 2:] - heights[:, 1:-1, :-2]) / (2 * cell[0])
    south = (heights[:, 2:, 1:-1] - heights[:, :-2, 1:-1]) / (2 * cell[1])
    squash = 1 / np.sqrt(_STEEP**2 + east**2 + south**2)
    known = np.isfinite(squash)
    east, south = (np.where(known, slope * squash, 0) for slope in (east, south))
    return [east, south, east**2 + south**2, known.astype(np.float32)]


def _fast_length(least: int) -> int:
    return min(odd << max(0, math.ceil(math.log2(least / odd))) for odd in (1, 3, 5, 9, 15))


def _moments(patches: Patches) -> np.ndarray:
    """Give the covariance, both variances and the count, as (patch, 4, row shift, column shift)."""
    shape = [_fast_length(side) for side in patches.truth.shape[1:]]
    span = 2 * patches.margin + 1
    ours = [np.fft.rfft2(part, shape).conj() for part in _slopes(patches.dsm, patches.cell)]
    theirs = [np.fft.rfft2(part, shape) for part in _slopes(patches.truth, patches.cell)]

    def summed(spectrum: np.ndarray) -> np.ndarray:
        rows = np.fft.ifft(spectrum, axis=1)[:, :span]
        return np.fft.irfft(rows, shape[1])[:, :, :span]

    count = summed(ours[3] * theirs[3]).round()
    root = np.sqrt(np.maximum(count, 1))
    our_sums = np.stack([summed(part * theirs[3]) for part in ours[:2]]) / root
    their_sums = np.stack([summed(ours[3] * part) for part in theirs[:2]]) / root
    moments = [
        summed(ours[0] * theirs[0] + ours[1] * theirs[1]) - (our_sums * their_sums).sum(axis=0),
        summed(ours[2] * theirs[3]) - np.square(our_sums).sum(axis=0),
        summed(ours[3] * theirs[2]) - np.square(their_sums).sum(axis=0),
        count,
    ]
    return np.stack(moments, axis=1)


def _turned(moments: np.ndarray, patches: Patches, angle: float) -> np.ndarray:
    """Sum the patches' moments, each at the further shift that this rotation gives it."""
    total = np.zeros_like(moments[0])
    span = moments.shape[-1]
    columns = np.rint(angle * patches.north.mean(axis=1) / patches.cell[0]).astype(int)
    rows = np.rint(angle * patches.east.mean(axis=1) / patches.cell[1]).astype(int)
    for own, row, column in zip(moments, rows, columns, strict=True):
        source = [slice(max(n, 0), span + min(n, 0)) for n in (row, column)]
        target = [slice(max(-n, 0), span + min(-n, 0)) for n in (row, column)]
        total[:, target[0], target[1]] += own[:, source[0], source[1]]
    return total


def _scores(total: np.ndarray, fullest: float) -> np.ndarray:
    """Correlate at each shift, and discount a small overlap, which correlates well by chance."""
    covariance, ours, theirs, count = total
    floor = 1e-5 * count + 1e-2  # Flat ground correlates with nothing.
    correlations = covariance / np.sqrt((ours.clip(0) + floor) * (theirs.clip(0) + floor))
    return correlations * np.sqrt(count.clip(0) / fullest)


def _tops(scores: np.ndarray) -> np.ndarray:
    """Find the flat indices of the peaks that reach three quarters of the highest, best first."""
    padded = np.pad(scores, 1, constant_values=-np.inf)
    around = np.lib.stride_tricks.sliding_window_view(padded, (3, 3))
    is_high = (scores > 0.75 * scores.max()) & (scores > 0)
    tops = np.flatnonzero(is_high)[scores[is_high] == around[is_high].max(axis=(1, 2))]
    return tops[np.argsort(-scores.flat[tops])]


def find_peak(patches: Patches, reach: float, *, may_turn: bool = True) -> Peak:
    """Find the best pose within `reach` metres, along each axis, of where the patches were read."""
    moments = _moments(patches)
    margin = patches.margin
    cell = max(patches.cell)
    cells = np.arange(-margin, margin + 1)
    dx, dy = np.meshgrid(-cells * patches.cell[0], cells * patches.cell[1])
    is_in_reach = np.maximum(np.abs(dx), np.abs(dy)) <= reach + cell
    # Of equal fits, as along a ridge, the nearest wins.
    preference = is_in_reach * (1 - 0.03 * np.hypot(dx, dy) / (reach + cell))
    fullest = max(float(moments[:, 3].sum(axis=0).max()), 1.0)
    radius = max(np.hypot(patches.east.mean(axis=1), patches.north.mean(axis=1)).max(), cell)
    turns = min(int(_LARGEST_ROTATION * radius / cell), margin - 1, 40) if may_turn else 0

    def height_at(angle: float) -> float:
        scores = _scores(_turned(moments, patches, angle), fullest)
        return float((scores * preference).max()) * (0.97 if angle else 1)

    angles = [float(n * cell / radius) for n in sorted(range(-turns, turns + 1), key=abs)]
    angle = max(angles, key=height_at) if turns else 0.0
    scores = _scores(_turned(moments, patches, angle), fullest)

    def pose_at(index: int) -> Pose:
        start = patches.pose
        east = start.dx + float(dx.flat[index])
        north = start.dy + float(dy.flat[index])
        return replace(start, dx=east, dy=north, rotation=start.rotation + angle)

    ranked = np.where(is_in_reach, scores * preference, -np.inf)
    best = int(ranked.argmax())
    others = scores[(np.hypot(dx - dx.flat[best], dy - dy.flat[best]) > 3 * cell) & (scores != 0)]
    prominence = 0.0
    if len(others) > 20:
        prominence = float((scores.flat[best] - others.mean()) / max(others.std(), 1e-6))

    poses = [pose_at(best)]
    for rival in map(pose_at, _tops(ranked)):
        if len(poses) < 4 and min(map(rival.distance, poses)) > 2.5 * cell:
            poses.append(rival)
    return Peak(poses[0], prominence, rivals=poses[1:])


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
        """Average both surfaces over blocks of `factor` x `factor` pixels."""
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

    def patches(self, at: Pose, margin: int, side: int = 128, most: int = 6) -> Patches:
        """Cut the best patches, with the reference moved by the whole pixels nearest to `at`."""
        count, *shape = self.heights.shape
        height, width = (math.ceil(length / math.ceil(length / side)) for length in shape)
        parts = [
            (number, Window(left, top, width, height))
            for top in range(0, shape[0], height)
            for left in range(0, shape[1], width)
            for number in range(count)
        ]
        parts.sort(key=lambda part: -self._worth(*part))
        columns = round(at.dx / self.pixel[0])
        rows = round(at.dy / self.pixel[1])
        origins = self.corners - self.corners.mean(axis=0)
        dsm, reference, east, north = [], [], [], []
        for number, part in parts[:most]:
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
    factor = max(1, min(round(SEARCH_CELL_METRES / max(windows.pixel)), most))
    coarse = windows.coarser(factor)
    margin = max(10, math.ceil(reach / min(coarse.pixel)) + 3)
    peak = find_peak(coarse.patches(Pose(), margin), reach, may_turn=False)
    return RoughShift(peak.pose if peak.is_clear else Pose(), peak.is_clear, factor)


def refine_shift(windows: Windows, rough: RoughShift, reach: float) -> tuple[float, float] | None:
    """Fit the metres that the heights lie east and north of their reference.

    Gives None if no shift stands out, as on flat ground or in noise.
    """
    samples = Samples(windows.patches(rough.pose, 2 * rough.pixels + 8), count=8000, truth_cell=0)
    # On smooth hills a tilt can pass for a shift.
    held = (ROTATION, SCALE) if rough.is_clear else (ROTATION, SCALE, *TILTS)
    fit = rough_fit(samples, rough.pose, held)
    if fit is None or fit.pose.reach > reach + max(windows.pixel):
        return None
    is_smooth_match = fit.relief[0] > 1 and fit.spread < 0.3 * fit.relief[0]
    return (fit.pose.dx, fit.pose.dy) if rough.is_clear or is_smooth_match else None
