"""The shift between a DSM and the truth: an exhaustive search, then sub-pixel refinement.

Slope-based fitting fails among buildings and trees, where slopes are steps. Trying every shift
does not, and it also shows whether another shift would fit as well.
"""

import math
from dataclasses import dataclass

import numpy as np

from delemera.geodata.align.patches import PatchReader
from delemera.geodata.align.shift_cost import FEWEST_SAMPLES, Samples, common_offset

_COARSE_METRES, _RING_METRES = 1.5, 2.0
_COARSE_SAMPLES, _FINE_SAMPLES = 12_000, 120_000
_CLEAN_COST_RATIO, _HIGHEST_COST_RATIO = 0.5, 0.96
_READINGS, _MOST_STEPS = 3, 25
# The doubt in a good pixel's height and place, and the slope at which its weight halves.
_NOISE_METRES, _NOISE_PIXELS, _STEEP = 0.3, 0.2, 2.0


@dataclass(frozen=True)
class Shift:
    """`doubt` says why there is no estimate. `cost_ratio` is the best cost over the median."""

    dx: float = 0.0
    dy: float = 0.0
    cost_ratio: float | None = None
    doubt: str = ""


def _descend(samples: Samples, dx: float, dy: float, step: float) -> tuple[float, float]:
    """A short pattern search, which moves at most twice `step` each way."""
    for size in (step, step / 2, step / 4):
        moves = [(dx + i * size, dy + j * size) for i in (0, -1, 1) for j in (0, -1, 1)]
        dx, dy = min(moves, key=lambda move: samples.mean_cost(*move))
    return dx, dy


def _refine(samples: Samples, pixel: tuple[float, float], bound: float) -> np.ndarray:
    """Gauss-Newton steps from no shift, heeding only the pixels that nearly agree.

    Steep pixels count little. Stereo fattens buildings, most on their shadowed side, so walls
    should decide only where no roof or slope can.
    """
    differences = samples.differences(0, 0)
    known = differences[np.isfinite(differences)]
    if len(known) < FEWEST_SAMPLES:
        return np.zeros(2)
    fit = np.array([0, 0, common_offset(known)])
    noise = max(_NOISE_METRES, 0.4 * float(np.median(np.abs(known - fit[2]))))
    rises = np.gradient(samples.truth, -pixel[1], pixel[0], axis=(1, 2))
    gain, last = 1.0, np.zeros(3)
    for _ in range(_MOST_STEPS):
        dx, dy, dz = fit.tolist()
        north, east = (samples.lookup(rise, dx, dy) for rise in rises)
        residuals = samples.differences(dx, dy) - dz
        usable = np.isfinite(residuals + east + north)
        residuals, east, north = residuals[usable], east[usable], north[usable]
        steepness = east**2 + north**2
        variance = noise**2 + steepness * (_NOISE_PIXELS * max(pixel)) ** 2
        weights = variance / np.square(variance + residuals**2) / (1 + steepness / _STEEP**2)
        terms = np.stack([-east, -north, np.ones_like(east)]).astype(np.float64)
        step = np.linalg.lstsq((terms * weights) @ terms.T, (terms * weights) @ residuals, 1e-6)[0]
        # Reweighting creeps on noisy data, so go faster while the direction holds.
        gain = min(1.6 * gain, 6) if step[:2] @ last[:2] > 0 else 1.0
        fit, last = fit + step * [gain, gain, 1], step
        fit[:2] = fit[:2].clip(-bound, bound)
        if np.abs(step[:2]).max() < max(pixel) / 500:
            break
    return fit[:2]


def _near_rival(samples: Samples, best: np.ndarray, radius: float) -> np.ndarray | None:
    """A shift `radius` away that fits as well: along a ridge, or in sheer noise."""
    angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    best_costs = samples.costs(*best.tolist())
    for rival in best + radius * np.column_stack([np.cos(angles), np.sin(angles)]):
        costs = samples.costs(*rival.tolist())
        # Either all of the pixels may tell, or just those that fit closely.
        if not any(
            samples.is_clearly_worse(np.minimum(costs, clip), np.minimum(best_costs, clip))
            for clip in (np.inf, 2 * _NOISE_METRES)
        ):
            return np.asarray(rival)
    return None


def _far_rival(
    coarse: Samples, shifts: np.ndarray, costs: np.ndarray, best: np.ndarray, step: float
) -> np.ndarray | None:
    """A distant shift that fits as well, as in a repeating street plan."""
    distant = np.flatnonzero(np.hypot(*(shifts - best).T) > 2.5 * step)
    best_costs = coarse.costs(*best.tolist())
    for x, y in shifts[distant[np.argsort(costs[distant])[:3]]]:
        rival = _descend(coarse, x, y, step / 3)
        if not coarse.is_clearly_worse(coarse.costs(*rival), best_costs):
            return np.array(rival)
    return None


def estimate_shift(read: PatchReader, reach: float) -> Shift:
    """A little ground settles a clean scene. More is read for a noisy or a doubtful one."""
    shift = _estimate(read, reach)
    return _estimate(read, reach) if shift.doubt and read.widen() else shift


def _estimate(read: PatchReader, reach: float) -> Shift:
    step, pixel = max(_COARSE_METRES, *read.pixel), max(read.pixel)
    steps = math.ceil(reach / step) + 2
    patches = read(0, 0, margin=(steps + 1) * step)
    if sum(int(patch.shared.sum()) for patch in patches) < FEWEST_SAMPLES:
        return Shift(doubt="too few dry pixels have both heights")
    coarse = Samples(patches, _COARSE_SAMPLES, step / 2)
    offsets = np.arange(-steps, steps + 1) * step
    shifts = np.array([(x, y) for x in offsets for y in offsets])
    costs = np.array([coarse.mean_cost(x, y, interpolate=False) for x, y in shifts.tolist()])
    ratio = float(costs.min() / np.median(costs)) if np.median(costs) > 1e-3 else 1.0
    if ratio > _CLEAN_COST_RATIO and read.widen():
        return _estimate(read, reach)
    if ratio > _HIGHEST_COST_RATIO:
        return Shift(cost_ratio=ratio, doubt="no shift fits clearly better than the others")

    x, y = shifts[costs.argmin()]
    rough = np.array(_descend(coarse, x, y, step / 2))
    radius = max(_RING_METRES, 1.5 * pixel)
    # The truth is read again at each estimate, so the answer does not depend on where the DSM's
    # pixels first fell among the truth's.
    origin, rest = rough, np.zeros(2)
    for _ in range(_READINGS):
        origin = origin + rest
        patches = read(origin[0], origin[1], margin=radius + step)
        fine = Samples(patches, _FINE_SAMPLES, pixel / 2, alike=True)
        rest = _refine(fine, read.pixel, bound=step / 2)
        if np.abs(rest).max() < pixel / 10:
            break
    dx, dy = (origin + rest).tolist()
    if max(abs(dx), abs(dy)) > reach + pixel / 2:
        return Shift(cost_ratio=ratio, doubt="the best fit lies beyond `align.max_shift`")

    near = _near_rival(fine, rest, radius)
    rival = _far_rival(coarse, shifts, costs, rough, step) if near is None else origin + near
    if rival is None:
        return Shift(dx, dy, ratio)
    x, y = rival
    doubt = f"shifts of ({dx:.1f}, {dy:.1f}) m and ({x:.1f}, {y:.1f}) m fit equally well"
    return Shift(cost_ratio=ratio, doubt=doubt)
