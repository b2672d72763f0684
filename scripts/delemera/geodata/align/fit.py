"""Shift, rotation, tilt and height scale, fitted together to the pixels that nearly agree."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from delemera.geodata.align.patches import (
    DX,
    DY,
    FEWEST_SAMPLES,
    HEIGHT,
    OFFSET,
    PLACE,
    PLANE,
    ROTATION,
    SCALE,
    TILT_EAST,
    Samples,
)
from delemera.geodata.align.pose import Pose

WRONG_UNIT_SCALE = 2.0
_LEAST_RISE_METRES = 3.0


def estimate_height_scale(dsm: np.ndarray, truth: np.ndarray, pairs: int = 200_000) -> float | None:
    """The median slope between pairs of pixels at clearly different heights (Theil-Sen).

    Takes matching samples. Gives None if the ground is too flat to tell.
    """
    if len(truth) < 100:
        return None
    first, second = np.random.default_rng(0).integers(len(truth), size=(2, pairs))
    rise = truth[first] - truth[second]
    usable = np.abs(rise) > max(_LEAST_RISE_METRES, float(np.quantile(np.abs(rise), 0.75)))
    if usable.mean() < 0.01:
        return None
    return float(np.median((dsm[first] - dsm[second])[usable] / rise[usable]))


# The doubt in a good pixel's height and place, and the slope at which its weight halves.
_NOISE_METRES = 0.3
_NOISE_CELLS = 0.3
_STEEP = 2.0
_LEAST_RELIEF_METRES = 1.5
# How far a scene's walls may all be displaced, and the chi-square at which slopes show it.
_WALL_BIAS_CELLS = 0.3
_CLEAR_SURPRISE = 6.0
_FEW_OPEN = 0.1  # of the samples
_MOST_STEPS = 30
_ALL = slice(None)


@dataclass(frozen=True)
class Fit:
    """`free` are the unknowns that were fitted. Flat ground leaves the scale out of them.

    In metres, `spread` is the residuals' median size, and `relief` the size of the truth's
    departures from a plane: their median and their ninth decile. A refined fit has `errors`, one
    standard error of each field, and `weakest`, that of the shift along its least certain way.
    """

    pose: Pose
    free: list[int]
    spread: float
    relief: tuple[float, float]
    errors: Pose | None = None
    weakest: tuple[float, float] = (0.0, 0.0)


def _solve(terms: np.ndarray, weights: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Weighted least squares, which leaves at 0 whatever the terms cannot tell."""
    weighted = terms * weights
    normal = (weighted @ terms.T).astype(float)
    pull = (weighted @ residuals).astype(float)
    ridge = 1e-6 * normal.max() + 1e-30
    solution: np.ndarray = np.linalg.solve(normal + ridge * np.eye(len(pull)), pull)
    return solution


def _weighed(
    samples: Samples, unknowns: np.ndarray, noise: float, some: slice
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Terms, weights and residuals. Only the pixels within about `noise` metres count.

    Steep pixels count little. Stereo fattens buildings, most on their shadowed side, so walls
    should decide only where no roof or slope can.
    """
    terms = samples.terms(unknowns, some)
    residuals = samples.residuals(unknowns, terms, some)
    void = np.flatnonzero(np.isnan(residuals))
    terms[:, void] = residuals[void] = 0
    steepness = terms[DX] ** 2 + terms[DY] ** 2
    variance = noise**2 + steepness * (_NOISE_CELLS * samples.cell) ** 2
    steep = _STEEP * max(float(unknowns[SCALE]) / samples.range, 0.1)
    weights = variance / np.square(variance + residuals**2) / (1 + steepness / steep**2)
    return terms, weights, residuals


def _descend(
    samples: Samples, unknowns: np.ndarray, free: list[int], noise: float, some: slice
) -> np.ndarray:
    """Reweighted Gauss-Newton steps. They stop sooner on a slice of the samples."""
    within = min(samples.cell, 1) / 500 if some is _ALL else samples.cell / 100
    unknowns = unknowns.copy()
    gains = np.ones(7)
    last = np.zeros(7)
    for _ in range(_MOST_STEPS):
        terms, weights, residuals = _weighed(samples, unknowns, noise, some)
        step = np.zeros(7)
        step[free] = _solve(terms[free], weights, residuals)
        # Reweighting creeps on noisy data, so go faster while the direction holds.
        for part in (PLACE, HEIGHT):
            holds = step[part] @ last[part] > 0
            gains[part] = np.minimum(1.6 * gains[part], 8) if holds else 1
        move = step * gains
        last = step
        unknowns += move / max(1, np.abs(move[PLACE]).max() / samples.cell)
        if np.abs(step).max() < within:
            break
    return unknowns


def off_plane(plane: np.ndarray, heights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The plane with the least sum of distances to the heights, and what it leaves of them."""
    coefficients = np.zeros(len(plane))
    coefficients[0] = np.median(heights)
    for _ in range(8):
        rest = heights - coefficients.astype(np.float32) @ plane
        coefficients += _solve(plane, 1 / (np.abs(rest) + 0.05), rest)
    return coefficients, rest


def rough_fit(samples: Samples, start: Pose, held: Collection[int] = ()) -> Fit | None:
    """The good pose nearest to `start`'s place. None if too little overlaps.

    A held shift or rotation stays as in `start`, a held tilt at 0, and a held scale at 1.
    """
    if samples.count < FEWEST_SAMPLES:
        return None
    unknowns = samples.unknowns(Pose(start.dx, start.dy, start.rotation))
    terms = samples.terms(unknowns, samples.few)
    known = np.isfinite(terms[SCALE])
    if known.sum() < FEWEST_SAMPLES // 2:
        return None
    plane = terms[PLANE, known]
    truth = terms[SCALE, known] * samples.range
    dsm = samples.heights[samples.few][known]
    relief = off_plane(plane, truth)[1]
    median, high, highest = np.quantile(np.abs(relief), [0.5, 0.9, 0.98]).tolist()
    held = {*held, SCALE} if highest < _LEAST_RELIEF_METRES else held
    free = [unknown for unknown in range(7) if unknown not in held]

    # A start for the heights that blunders cannot pull.
    scale = 1.0
    if SCALE in free:
        # About planes, so that a tilt along a hillside does not pass for a scale.
        dsm_relief = off_plane(plane, dsm - truth)[1] + relief
        scale = max(estimate_height_scale(dsm_relief, relief, 20_000) or 1.0, 0.05)
    coefficients, rest = off_plane(plane if TILT_EAST in free else plane[:1], dsm - scale * truth)
    unknowns[OFFSET : OFFSET + len(coefficients)] = coefficients
    unknowns[SCALE] = scale * samples.range

    # A wide view, so that the narrow one of `refine` starts on the main body of the residuals.
    wide = max(_NOISE_METRES * scale, 2 * float(np.median(np.abs(rest))))
    unknowns = _descend(samples, unknowns, free, wide, samples.few)
    residuals = samples.residuals(unknowns, samples.terms(unknowns, samples.few), samples.few)
    if np.isfinite(residuals).sum() < FEWEST_SAMPLES // 2:
        return None
    spread = float(np.nanmedian(np.abs(residuals)))
    return Fit(samples.pose(unknowns), free, spread, (median, high))


def _covariance(
    samples: Samples, unknowns: np.ndarray, free: list[int], noise: float
) -> np.ndarray:
    """How far the fit would move with other groups of ground: a sandwich estimate.

    The stiffness is measured by moving the fit. Noise in a flat truth has slopes too, so the
    normal equations would promise too much.
    """
    terms, weights, residuals = _weighed(samples, unknowns, noise, _ALL)
    pulls = terms[free] * (weights * residuals)
    by_group = np.stack([np.bincount(samples.group, pull) for pull in pulls])
    groups = by_group.shape[1]
    some = slice(None, None, max(1, samples.few.step // 3))

    def pull_at(moved: np.ndarray) -> np.ndarray:
        terms, weights, residuals = _weighed(samples, moved, noise, some)
        pull: np.ndarray = terms[free] @ (weights * residuals) * (samples.count / len(weights))
        return pull.astype(float)

    sideways = float(np.clip(2 * noise, samples.cell / 2, 2 * samples.cell))
    sizes = np.where(np.array(free) < OFFSET, sideways, noise / 3)[:, None]
    moves = np.eye(7)[free] * sizes
    stiffness = np.stack([pull_at(unknowns - m) - pull_at(unknowns + m) for m in moves]) / sizes / 2
    values, vectors = np.linalg.eigh((stiffness + stiffness.T) / 2)
    softest = 1e-7 * max(values.max(), 1e-6)
    inverse = vectors / np.maximum(values, softest) @ vectors.T
    scatter = by_group @ by_group.T * groups / max(groups - len(free), 1)
    covariance = np.zeros((7, 7))
    # The second term is for a noiseless truth, where nothing scatters along a ridge.
    covariance[np.ix_(free, free)] = inverse @ scatter @ inverse + 1e-2 * inverse
    return covariance


def _noise_of(fit: Fit) -> float:
    return max(_NOISE_METRES * max(fit.pose.scale, 0.05), fit.spread)


def refine(samples: Samples, rough: Fit) -> Fit:
    """A rough fit to these samples, made exact, with its errors."""
    noise = _noise_of(rough)
    unknowns = _descend(samples, samples.unknowns(rough.pose), rough.free, noise, samples.few)
    unknowns = _descend(samples, unknowns, rough.free, noise, _ALL)
    covariance = _covariance(samples, unknowns, rough.free, noise)
    errors = Pose(*(np.sqrt(np.diag(covariance)) / samples.units).tolist())
    variances, ways = np.linalg.eigh(covariance[:2, :2])
    east, north = (ways[:, 1] * math.sqrt(max(variances[1], 0))).tolist()
    return replace(rough, pose=samples.pose(unknowns), errors=errors, weakest=(east, north))


def heed_open_slopes(samples: Samples, fit: Fit) -> Fit:
    """The fit, moved towards the shift that open slopes give if they clearly disagree with it.

    Walls fix a shift precisely, but all of a scene's can be displaced alike by part of a cell.
    Slopes are less precise, and free of that.
    """
    slopes = samples.on_open_slopes()
    fewest = max(FEWEST_SAMPLES, _FEW_OPEN * samples.count)
    if DX not in fit.free or not fewest < slopes.count < samples.count:
        return fit
    free = [each for each in fit.free if each != ROTATION]
    noise = _noise_of(fit)
    start = samples.unknowns(fit.pose)
    unknowns = _descend(slopes, start, free, noise, _ALL)
    doubt = _covariance(slopes, unknowns, free, noise)[:2, :2]
    gap = (unknowns - start)[:2]
    bias = _WALL_BIAS_CELLS * samples.cell
    surprise = float(gap @ np.linalg.solve(doubt, gap))
    # Both shares fade to nothing, so that no small change in the data makes the answer jump.
    clear = max(0.0, 1 - _CLEAR_SURPRISE / max(surprise, 1e-9))
    precise = max(0.0, 1 - float(np.linalg.eigvalsh(doubt)[1]) / bias**2)
    east, north = (clear * precise * gap.clip(-2 * bias, 2 * bias)).tolist()
    return replace(fit, pose=replace(fit.pose, dx=fit.pose.dx + east, dy=fit.pose.dy + north))
