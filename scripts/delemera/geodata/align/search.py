"""The rough shift and rotation: every shift is tried at once, by correlating slopes.

Slope-based fitting alone fails among buildings and trees, where slopes are steps. A correlation of
slopes does not, and it is blind to an offset, a tilt and a height scale.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from delemera.geodata.align.patches import Patches
from delemera.geodata.align.pose import Pose

_STEEP = 0.7  # Slopes count less and less past this, so blunders and towers do not decide.
_LARGEST_ROTATION = math.radians(2)
CLEAR_PROMINENCE = 6.0
_RIVAL_SHARE = 0.75
_MOST_RIVALS = 3
_OWN_CELLS = 2.5


@dataclass(frozen=True)
class Peak:
    """`prominence` is its height over the other shifts' scores, in their standard deviations."""

    pose: Pose
    correlation: float
    prominence: float
    rivals: tuple[Pose, ...]


def _slopes(heights: np.ndarray, cell: tuple[float, float]) -> list[np.ndarray]:
    """Slopes east and south, their sum of squares, and where they are known. Elsewhere 0."""
    east = (heights[:, 1:-1, 2:] - heights[:, 1:-1, :-2]) / (2 * cell[0])
    south = (heights[:, 2:, 1:-1] - heights[:, :-2, 1:-1]) / (2 * cell[1])
    squash = 1 / np.sqrt(_STEEP**2 + east**2 + south**2)
    known = np.isfinite(squash)
    east, south = (np.where(known, slope * squash, 0) for slope in (east, south))
    return [east, south, east**2 + south**2, known.astype(np.float32)]


def _fast_length(least: int) -> int:
    return min(odd << max(0, math.ceil(math.log2(least / odd))) for odd in (1, 3, 5, 9, 15))


def _moments(patches: Patches) -> np.ndarray:
    """Covariance, both variances and the count, by patch and by the truth's row and column."""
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
    """The patches' moments summed, each at the further shift that this rotation gives it."""
    total = np.zeros_like(moments[0])
    span = moments.shape[-1]
    columns = np.rint(angle * patches.north.mean(axis=1) / patches.cell[0]).astype(int)
    rows = np.rint(angle * patches.east.mean(axis=1) / patches.cell[1]).astype(int)
    for own, row, column in zip(moments, rows, columns, strict=True):
        source = [slice(max(n, 0), span + min(n, 0)) for n in (row, column)]
        target = [slice(max(-n, 0), span + min(-n, 0)) for n in (row, column)]
        total[:, target[0], target[1]] += own[:, source[0], source[1]]
    return total


def _correlations(total: np.ndarray) -> np.ndarray:
    covariance, ours, theirs, count = total
    floor = 1e-5 * count + 1e-2  # Flat ground correlates with nothing.
    correlations: np.ndarray = covariance / np.sqrt(
        (ours.clip(0) + floor) * (theirs.clip(0) + floor)
    )
    return correlations


def find_peak(patches: Patches, reach: float, *, may_turn: bool = True) -> Peak:
    """The best pose within `reach` metres, along each axis, of where the patches were read."""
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

    def scored(angle: float) -> tuple[float, float, np.ndarray, np.ndarray]:
        total = _turned(moments, patches, angle)
        correlations = _correlations(total)
        # A small overlap correlates well by chance.
        scores = correlations * np.sqrt(total[3].clip(0) / fullest)
        height = float((scores * preference).max()) * (0.97 if angle else 1)
        return height, angle, scores, correlations

    candidates = (
        scored(float(n * cell / radius)) for n in sorted(range(-turns, turns + 1), key=abs)
    )
    _, angle, scores, correlations = max(candidates, key=lambda candidate: candidate[0])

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

    padded = np.pad(ranked, 1, constant_values=-np.inf)
    around = np.lib.stride_tricks.sliding_window_view(padded, (3, 3))
    is_high = (ranked > _RIVAL_SHARE * ranked.flat[best]) & (ranked > 0)
    tops = np.flatnonzero(is_high)[ranked[is_high] == around[is_high].max(axis=(1, 2))]
    poses = [pose_at(best)]
    for index in tops[np.argsort(-ranked.flat[tops])]:
        rival = pose_at(index)
        if len(poses) <= _MOST_RIVALS and min(map(rival.distance, poses)) > _OWN_CELLS * cell:
            poses.append(rival)
    return Peak(poses[0], float(correlations.flat[best]), prominence, tuple(poses[1:]))
