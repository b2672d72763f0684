"""Shift, rotation, tilt and height scale, fitted together to the pixels that nearly agree."""

import copy
import math
from collections.abc import Collection
from dataclasses import astuple, dataclass, replace
from typing import Self

import numpy as np

from delemera.geodata.align.pose import Pose
from delemera.geodata.align.resample import near_a_break, smooth

FEWEST_SAMPLES = 200
# The unknowns are a `Pose`'s fields, in its order.
DX, DY, ROTATION, OFFSET, TILT_EAST, TILT_NORTH, SCALE = range(7)
TILTS = TILT_EAST, TILT_NORTH
PLACE = slice(DX, OFFSET)
PLANE = slice(OFFSET, SCALE)
HEIGHT = slice(OFFSET, None)
WRONG_UNIT_SCALE = 2.0
# The noise in a good pixel's height and place, and the slope at which its weight halves.
_NOISE_METRES = 0.3
_NOISE_CELLS = 0.3
_STEEP = 2.0
_BLUR_CELLS = 1.0
_SPLINE_BLUR_CELLS = 0.5
# Neighbouring errors are alike, so uncertainty is judged over groups of ground, not pixels.
_GROUPS = 128
_GROUP_METRES = 24.0
_ALL = slice(None)


@dataclass(frozen=True)
class Patches:
    """Equal patches, stacked. `truth` is read at `pose`, and reaches `margin` cells past `dsm`.

    `east` is each column's metres from the scene's centre, and `north` each row's. `cell` is a
    cell's width and height in metres.
    """

    dsm: np.ndarray
    truth: np.ndarray
    east: np.ndarray
    north: np.ndarray
    margin: int
    cell: tuple[float, float]
    pose: Pose

    @property
    def truth_under(self) -> np.ndarray:
        """The truth without its margin."""
        return self.truth[:, self.margin : -self.margin, self.margin : -self.margin]


def _spline(fraction: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Give a quadratic B-spline's three weights, and those of its slope.

    It blurs equally at every fraction of a cell. Linear interpolation blurs most half-way, and
    that pulls a fit to whole cells.
    """
    before = 0.5 - fraction
    after = 0.5 + fraction
    weights = [before**2 / 2, 0.75 - fraction**2, after**2 / 2]
    return weights, [-before, -2 * fraction, after]


def _blend(weights: list[np.ndarray], values: list[np.ndarray]) -> np.ndarray:
    return weights[0] * values[0] + weights[1] * values[1] + weights[2] * values[2]


class Samples:
    """About `count` cells of the patches, both surfaces blurred alike so that a wall can match.

    Each unknown is scaled to the metres that it moves a typical sample. With fewer than
    `FEWEST_SAMPLES`, only `count` is set.
    """

    def __init__(self, patches: Patches, count: int, truth_cell: float) -> None:
        self._patches = patches
        self.cell = max(patches.cell)
        self._truth = np.stack([smooth(patch, _BLUR_CELLS) for patch in patches.truth])
        self._truth[:, [0, -1]] = self._truth[:, :, [0, -1]] = np.nan
        truth_blur = 0.45 * math.sqrt(max((truth_cell / self.cell) ** 2 - 1, 0))
        blur = math.hypot(_BLUR_CELLS, _SPLINE_BLUR_CELLS, truth_blur)
        dsm = np.stack([smooth(patch, blur) for patch in patches.dsm])
        dsm[:, [0, -1]] = dsm[:, :, [0, -1]] = np.nan  # The blur is one-sided there.
        index = np.flatnonzero(np.isfinite(patches.dsm + dsm + patches.truth_under))
        # Each cell has its own lot, so a slightly different overlap draws the same cells.
        lots = np.random.default_rng(0).random(dsm.size, np.float32)[index]
        index = index[lots * len(index) < count]
        self.count = len(index)
        if self.count < FEWEST_SAMPLES:
            return
        self._index = index
        patch, row, column = np.unravel_index(index, dsm.shape)
        self._corner = patch * self._truth[0].size - self._truth.shape[2] - 1
        self._row, self._column = (n.astype(np.float32) + patches.margin for n in (row, column))
        east = patches.east[patch, column]
        north = patches.north[patch, row]
        self.radius = float(np.sqrt(np.mean(east**2 + north**2)))
        self._east = east / self.radius
        self._north = north / self.radius
        under = patches.truth_under[patch, row, column]
        self._level = float(np.median(under))
        self.range = max(float(under.std()), 1.0)
        self._truth -= self._level
        self.heights = dsm.take(index) - self._level
        self.units = np.array([1, 1, self.radius, 1, self.radius, self.radius, self.range])
        side = max(4, min(round(_GROUP_METRES / self.cell), math.isqrt(dsm.size // 50)))
        block = (patch * 4096 + row // side) * 4096 + column // side
        blocks, order = np.unique(block, return_inverse=True)
        self.group = order * min(_GROUPS, len(blocks)) // len(blocks)

    @property
    def few(self) -> slice:
        """A slice of about 8,000 samples, for rough work."""
        return slice(None, None, max(1, self.count // 8000))

    def on_open_slopes(self) -> Self:
        """Keep the samples that are too far from any wall or crown for the blur to reach them."""
        margin = self._patches.margin
        is_near = near_a_break(self._patches.truth, cells=4)[:, margin:-margin, margin:-margin]
        is_open = ~is_near.take(self._index)
        some = copy.copy(self)
        for name in ("_index", "_corner", "_row", "_column", "_east", "_north", "heights"):
            setattr(some, name, getattr(self, name)[is_open])
        some.group = np.unique(self.group[is_open], return_inverse=True)[1]
        some.count = len(some.group)
        return some

    def unknowns(self, pose: Pose) -> np.ndarray:
        """Convert a pose to the seven scaled unknowns."""
        values = np.array(astuple(pose), float)
        values[PLACE] -= astuple(self._patches.pose)[PLACE]
        values[OFFSET] += (pose.scale - 1) * self._level
        return values * self.units

    def pose(self, unknowns: np.ndarray) -> Pose:
        """Convert the seven scaled unknowns to a pose."""
        values = unknowns / self.units
        values[OFFSET] -= (values[SCALE] - 1) * self._level
        values[PLACE] += astuple(self._patches.pose)[PLACE]
        return Pose(*values.tolist())

    def terms(self, unknowns: np.ndarray, some: slice = _ALL) -> np.ndarray:
        """Differentiate the modelled height, as (unknown, sample). It is NaN over a void."""
        dx, dy, turn = unknowns[PLACE].tolist()
        east = self._east[some]
        north = self._north[some]
        _, rows, columns = self._truth.shape
        width, height = self._patches.cell
        column = (self._column[some] - (dx - turn * north) / width).clip(1, columns - 2)
        row = (self._row[some] + (dy + turn * east) / height).clip(1, rows - 2)
        near_column = np.rint(column)
        near_row = np.rint(row)
        corner = self._corner[some] + near_row.astype(np.intp) * columns
        corner += near_column.astype(np.intp)
        across, slope_across = _spline(column - near_column)
        down, slope_down = _spline(row - near_row)
        flat = self._truth.ravel()
        lines = [[flat[j * columns + i :].take(corner) for i in range(3)] for j in range(3)]
        heights = [_blend(across, line) for line in lines]
        scale = float(unknowns[SCALE]) / self.range
        by_dx = _blend(down, [_blend(slope_across, line) for line in lines])
        by_dx *= -scale / width
        by_dy = _blend(slope_down, heights) * (scale / height)
        by_turn = by_dy * east - by_dx * north
        by_scale = _blend(down, heights) / self.range
        return np.stack([by_dx, by_dy, by_turn, np.ones_like(east), east, north, by_scale])

    def residuals(self, unknowns: np.ndarray, terms: np.ndarray, some: slice = _ALL) -> np.ndarray:
        """Subtract the modelled heights from the DSM's, given the `terms` at these unknowns."""
        return self.heights[some] - unknowns[HEIGHT].astype(np.float32) @ terms[HEIGHT]

    def errors_at(self, pose: Pose) -> np.ndarray:
        """Subtract the truth at a pose from the DSM, by sample."""
        unknowns = self.unknowns(pose)
        return self.residuals(unknowns, self.terms(unknowns))


def estimate_height_scale(dsm: np.ndarray, truth: np.ndarray, pairs: int = 200_000) -> float | None:
    """Estimate the DSM's relief over the truth's from matching samples, or None on flat ground.

    It is the median slope between pairs that differ in height by over 3 m (Theil-Sen).
    """
    if len(truth) < 100:
        return None
    first, second = np.random.default_rng(0).integers(len(truth), size=(2, pairs))
    rise = truth[first] - truth[second]
    usable = np.abs(rise) > max(3.0, float(np.quantile(np.abs(rise), 0.75)))
    if usable.mean() < 0.01:
        return None
    return float(np.median((dsm[first] - dsm[second])[usable] / rise[usable]))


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
    """Solve weighted least squares, leaving at 0 whatever the terms cannot tell."""
    weighted = terms * weights
    normal = (weighted @ terms.T).astype(float)
    pull = (weighted @ residuals).astype(float)
    ridge = 1e-6 * normal.max() + 1e-30
    return np.linalg.solve(normal + ridge * np.eye(len(pull)), pull)


def _weighed(
    samples: Samples, unknowns: np.ndarray, noise: float, some: slice
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give terms, weights and residuals. Only the pixels within about `noise` metres count.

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
    """Take reweighted Gauss-Newton steps. They stop sooner on a slice of the samples."""
    within = min(samples.cell, 1) / 500 if some is _ALL else samples.cell / 100
    unknowns = unknowns.copy()
    gains = np.ones(7)
    last = np.zeros(7)
    for _ in range(30):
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
    """Fit terms of (term, sample) by least absolute deviation. Give coefficients and residuals."""
    coefficients = np.zeros(len(plane))
    coefficients[0] = np.median(heights)
    for _ in range(8):
        rest = heights - coefficients.astype(np.float32) @ plane
        coefficients += _solve(plane, 1 / (np.abs(rest) + 0.05), rest)
    return coefficients, rest


def rough_fit(samples: Samples, start: Pose, held: Collection[int] = ()) -> Fit | None:
    """Fit the good pose that is nearest to `start`'s place. Give None if too little overlaps.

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
    held = {*held, SCALE} if highest < 1.5 else held  # Relief under 1.5 m shows no scale.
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
    """Estimate how far the fit would move with other groups of ground (a sandwich estimate).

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
        return (terms[free] @ (weights * residuals) * (samples.count / len(weights))).astype(float)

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
    """Refine a rough fit on all the samples, and add its standard errors."""
    noise = _noise_of(rough)
    unknowns = _descend(samples, samples.unknowns(rough.pose), rough.free, noise, samples.few)
    unknowns = _descend(samples, unknowns, rough.free, noise, _ALL)
    covariance = _covariance(samples, unknowns, rough.free, noise)
    errors = Pose(*(np.sqrt(np.diag(covariance)) / samples.units).tolist())
    variances, ways = np.linalg.eigh(covariance[:2, :2])
    east, north = (ways[:, 1] * math.sqrt(max(variances[1], 0))).tolist()
    return replace(rough, pose=samples.pose(unknowns), errors=errors, weakest=(east, north))


def heed_open_slopes(samples: Samples, fit: Fit, wall_bias_cells: float = 0.3) -> Fit:
    """Move a fit towards the shift that open slopes give, if they clearly disagree with it.

    Walls fix a shift precisely, but all of a scene's can be displaced alike, by about
    `wall_bias_cells`. Slopes are less precise, and free of that.
    """
    slopes = samples.on_open_slopes()
    fewest = max(FEWEST_SAMPLES, 0.1 * samples.count)
    if DX not in fit.free or not fewest < slopes.count < samples.count:
        return fit
    free = [each for each in fit.free if each != ROTATION]
    noise = _noise_of(fit)
    start = samples.unknowns(fit.pose)
    unknowns = _descend(slopes, start, free, noise, _ALL)
    covariance = _covariance(slopes, unknowns, free, noise)[:2, :2]
    gap = (unknowns - start)[:2]
    bias = wall_bias_cells * samples.cell
    chi_square = float(gap @ np.linalg.solve(covariance, gap))
    # Both shares fade to nothing, so that no small change in the data makes the answer jump.
    clear = max(0.0, 1 - 6 / max(chi_square, 1e-9))
    precise = max(0.0, 1 - float(np.linalg.eigvalsh(covariance)[1]) / bias**2)
    east, north = (clear * precise * gap.clip(-2 * bias, 2 * bias)).tolist()
    return replace(fit, pose=replace(fit.pose, dx=fit.pose.dx + east, dy=fit.pose.dy + north))
