"""The shift between a DSM and the truth, by exhaustive search of a clipped absolute cost.

Slope-based fitting fails among buildings and trees, where slopes are steps. Trying every shift
does not, and it also shows whether another shift would fit as well.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from delemera.geodata.patches import Patch, PatchReader

_COARSE_METRES = 1.5
_CLIP_METRES, _FINE_SCALE_METRES = 2.0, 0.5
# Stereo fattens buildings, most on their shadowed side, so walls decide only when nothing else can.
_WALL_METRES, _WALL_WEIGHT = 4.0, 0.05
_COARSE_SAMPLES, _FINE_SAMPLES, _FEWEST_SAMPLES = 12_000, 100_000, 200
# Neighbouring errors are alike, so significance is judged over groups of ground, not pixels.
_GROUPS, _GROUP_METRES = 64, 12.0
_RIVAL_STANDARD_ERRORS, _RING_METRES = 2.5, 2.0
_HIGHEST_COST_RATIO = 0.96
_READINGS, _POLISH_STEPS = 3, 4


@dataclass(frozen=True)
class Shift:
    """`doubt` says why there is no estimate. `cost_ratio` is the best cost over the median."""

    dx: float = 0.0
    dy: float = 0.0
    cost_ratio: float | None = None
    doubt: str = ""


def _smooth(values: np.ndarray, sigma: tuple[float, float]) -> np.ndarray:
    """A Gaussian blur that keeps voids void and out of their neighbours."""
    known = np.isfinite(values)
    weight = ndimage.gaussian_filter(known.astype(np.float32), sigma, truncate=3)
    total = ndimage.gaussian_filter(np.where(known, values, 0), sigma, truncate=3)
    return np.where(known, total / np.maximum(weight, 1e-6), np.nan).astype(np.float32)


def _offset(differences: np.ndarray) -> float:
    """The median of the densest half. One-sided blunders and trees would pull a plain median."""
    ranked = np.sort(differences[:: max(1, len(differences) // 2000)])
    half = len(ranked) // 2
    start = int(np.argmin(ranked[half:] - ranked[: len(ranked) - half]))
    return float(ranked[start + half // 2])


def _spline_taps(position: float) -> list[tuple[int, float]]:
    """A quadratic B-spline, which blurs equally at every fraction of a pixel.

    Linear interpolation blurs most half-way, and that pulls the minimum to whole pixels.
    """
    fraction = position - round(position)
    return [
        (-1, (0.5 - fraction) ** 2 / 2),
        (0, 0.75 - fraction**2),
        (1, (0.5 + fraction) ** 2 / 2),
    ]


class Samples:
    """DSM pixels, and the truth around them, blurred by `blur` metres."""

    def __init__(self, patches: list[Patch], count: int, blur: float) -> None:
        self._pixel = patches[0].pixel
        sigma = (blur / self._pixel[1], blur / self._pixel[0])
        self._truth = np.stack([_smooth(patch.truth, sigma) for patch in patches])
        dsm = np.stack([patch.dsm for patch in patches])
        index = np.flatnonzero(np.stack([patch.shared for patch in patches]))
        if len(index) > count:
            # Each pixel has its own lot, so a slightly different overlap draws the same pixels.
            lots = np.random.default_rng(0).random(dsm.size, np.float32)[index]
            index = index[lots < count / len(index)]
        self._heights = dsm.reshape(-1)[index]
        patch, row, column = np.unravel_index(index, dsm.shape)
        pad_x, pad_y = patches[0].padding
        self._index = np.ravel_multi_index((patch, row + pad_y, column + pad_x), self._truth.shape)
        side = max(4, min(round(_GROUP_METRES / max(self._pixel)), min(dsm.shape[1:]) // 6))
        tile = (patch * 4096 + row // side) * 4096 + column // side
        self._group = np.unique(tile, return_inverse=True)[1] % _GROUPS

    def differences(self, dx: float, dy: float, interpolate: bool = True) -> np.ndarray:
        """DSM minus truth at each sample, if the DSM lies dx metres east and dy north of it."""
        column, row = -dx / self._pixel[0], dy / self._pixel[1]
        flat, stride = self._truth.reshape(-1), self._truth.shape[2]
        centre = self._index + (round(row) * stride + round(column))
        if not interpolate:
            return self._heights - flat.take(centre)
        differences: np.ndarray = self._heights.copy()
        for down, row_weight in _spline_taps(row):
            for across, column_weight in _spline_taps(column):
                weight = np.float32(row_weight * column_weight)
                differences -= weight * flat.take(centre + (down * stride + across))
        return differences

    def at_walls(self) -> np.ndarray:
        flat, stride = self._truth.reshape(-1), self._truth.shape[2]
        around = [flat.take(self._index + i * stride + j) for i in (-1, 0, 1) for j in (-1, 0, 1)]
        at_walls: np.ndarray = np.ptp(around, axis=0) > _WALL_METRES
        return at_walls

    def costs(self, dx: float, dy: float, interpolate: bool = True) -> np.ndarray:
        """Each sample's clipped distance from the common offset; NaN where the truth is void."""
        differences = self.differences(dx, dy, interpolate)
        known = differences[np.isfinite(differences)]
        if len(known) < max(_FEWEST_SAMPLES // 2, 0.3 * len(differences)):
            return np.full(len(differences), _CLIP_METRES, np.float32)
        return _clipped(differences, _offset(known))

    def is_clearly_worse(self, costs: np.ndarray, best: np.ndarray) -> bool:
        excess = costs - best
        known = np.isfinite(excess)
        sums = np.bincount(self._group[known], excess[known])
        counts = np.bincount(self._group[known])
        if np.count_nonzero(counts) < 4:
            return False
        mean = sums.sum() / counts.sum()
        error = np.sqrt(np.square(sums - mean * counts).sum()) / counts.sum()
        return bool(mean > _RIVAL_STANDARD_ERRORS * error + 1e-3)


def _clipped(differences: np.ndarray, dz: float) -> np.ndarray:
    costs: np.ndarray = np.minimum(np.abs(differences - np.float32(dz)), _CLIP_METRES)
    return costs


def _descend(samples: Samples, dx: float, dy: float, step: float) -> tuple[float, float]:
    """A short pattern search, which moves at most twice `step` each way."""
    for size in (step, step / 2, step / 4):
        moves = [(dx + i * size, dy + j * size) for i in (0, -1, 1) for j in (0, -1, 1)]
        dx, dy = min(moves, key=lambda move: float(np.nanmean(samples.costs(*move))))
    return dx, dy


def _polish(samples: Samples, step: float) -> np.ndarray:
    """The shift at which a step either way costs the same, found by fitting paraboloids."""
    weights = np.where(samples.at_walls(), _WALL_WEIGHT, 1).astype(np.float32)
    differences = samples.differences(0, 0)
    if not np.isfinite(differences).any():
        return np.zeros(2)
    dz = _offset(differences[np.isfinite(differences)])

    def cost(shift: np.ndarray) -> tuple[float, float]:
        """Geman and McClure's bounded cost, after a step towards its best dz, and that dz."""
        residuals = (samples.differences(*shift.tolist()) - dz) / _FINE_SCALE_METRES
        known = np.isfinite(residuals)
        residuals, weight = residuals[known], weights[known]
        pull = weight / np.square(1 + residuals**2)
        move = float(pull @ residuals / max(pull.sum(), 1e-9))
        fit = weight @ (1 / (1 + (residuals - move) ** 2)) / max(weight.sum(), 1e-9)
        return 1 - float(fit), dz + move * _FINE_SCALE_METRES

    stencil = np.array([(i, j) for i in (-1, 0, 1) for j in (-1, 0, 1)])
    x, y = stencil.T
    terms = np.column_stack([x, y, x * x / 2, x * y, y * y / 2, np.ones(len(x))])
    shift = np.zeros(2)
    for _ in range(_POLISH_STEPS):
        for _ in range(3):
            dz = cost(shift)[1]
        costs = np.array([cost(shift + step * offset)[0] for offset in stencil])
        gx, gy, xx, xy, yy, _ = np.linalg.lstsq(terms, costs, rcond=None)[0]
        if xx > 0 and xx * yy > xy**2:
            move = np.linalg.solve([[xx, xy], [xy, yy]], [-gx, -gy]).clip(-1, 1)
        else:
            move = stencil[costs.argmin()] * (costs.min() < costs[4])
        shift += step * move
        if np.abs(move).max() < 0.05:
            break
    return shift


def _rivals(
    coarse: Samples, shifts: np.ndarray, costs: np.ndarray, step: float
) -> list[np.ndarray]:
    """The best distant shifts, as a repeating street plan gives."""
    distant = np.flatnonzero(np.hypot(*(shifts - shifts[costs.argmin()]).T) > 2.5 * step)
    best = distant[np.argsort(costs[distant])[:3]]
    return [np.array(_descend(coarse, x, y, step / 3)) for x, y in shifts[best]]


def estimate_shift(read: PatchReader, reach: float) -> Shift:
    step, pixel = max(_COARSE_METRES, *read.pixel), max(read.pixel)
    steps = math.ceil(reach / step) + 2
    patches = read(0, 0, margin=(steps + 1) * step)
    if sum(int(patch.shared.sum()) for patch in patches) < _FEWEST_SAMPLES:
        return Shift(doubt="too few dry pixels have both heights")
    coarse = Samples(patches, _COARSE_SAMPLES, step / 2)
    offsets = np.arange(-steps, steps + 1) * step
    shifts = np.array([(x, y) for x in offsets for y in offsets])
    costs = np.array([np.nanmean(coarse.costs(x, y, interpolate=False)) for x, y in shifts])
    ratio = float(costs.min() / np.median(costs)) if np.median(costs) > 1e-3 else 1.0
    if ratio > _HIGHEST_COST_RATIO:
        return Shift(cost_ratio=ratio, doubt="no shift fits clearly better than the others")

    rough = np.array(_descend(coarse, *shifts[costs.argmin()].tolist(), step / 2))
    radius = max(_RING_METRES, 1.5 * pixel)
    # The truth is read again at each estimate, so the answer does not depend on where the DSM's
    # pixels first fell among the truth's.
    origin, rest = rough, np.zeros(2)
    for _ in range(_READINGS):
        origin = origin + rest
        patches = read(*origin.tolist(), margin=radius + (_POLISH_STEPS + 2) * max(pixel, 0.5))
        fine = Samples(patches, _FINE_SAMPLES, pixel / 2)
        rest = _polish(fine, max(pixel, 0.5) * 0.75)
        if np.abs(rest).max() < pixel / 10:
            break
    dx, dy = (origin + rest).tolist()
    if max(abs(dx), abs(dy)) > reach + pixel / 2:
        return Shift(cost_ratio=ratio, doubt="the best fit lies beyond `align.max_shift`")

    # A ring of near shifts shows up a ridge, along which every shift fits, and sheer noise.
    angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    ring = rest + radius * np.column_stack([np.cos(angles), np.sin(angles)])
    for samples, start, best, rivals in (
        (fine, origin, fine.costs(*rest.tolist()), list(ring)),
        (coarse, np.zeros(2), coarse.costs(*rough.tolist()), _rivals(coarse, shifts, costs, step)),
    ):
        for rival in rivals:
            if not samples.is_clearly_worse(samples.costs(*rival.tolist()), best):
                x, y = start + rival
                doubt = (
                    f"shifts of ({dx:.1f}, {dy:.1f}) m and ({x:.1f}, {y:.1f}) m fit equally well"
                )
                return Shift(cost_ratio=ratio, doubt=doubt)
    return Shift(dx, dy, ratio)
