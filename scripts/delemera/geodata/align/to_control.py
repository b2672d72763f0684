"""Placing a DSM on sparse control: always a level, and a shift if the control can determine one."""

import math
from dataclasses import dataclass

import numpy as np
from rasterio.windows import Window

from delemera.core.errors import InputError
from delemera.geodata.align.resample import bilinear, read_means
from delemera.geodata.control import Control
from delemera.geodata.crs.ground import pixel_metres, true_ground
from delemera.geodata.raster.grid import Grid, apply, widened
from delemera.geodata.raster.warp import Layer
from delemera.geodata.records import Placement
from delemera.geodata.statistics import NORMAL_MAD, known_median

# A laser return this far above the DSM is of cloud. No roof or tree that it missed is so tall.
CLOUD_METRES = 50.0
_BLOCK = 256
# Errors within a patch of this side go together, so patches are resampled and held out whole.
_PATCH_METRES = 20.0
_FEWEST_PATCHES = 8
# A bootstrap cannot see the errors that all patches share. These were fitted on San Fernando.
_WIDENING = 1.2
# Fattened walls leave about this much doubt of where a DSM lies, whatever the control.
_FATTENED_METRES = 0.5
# Of the residuals' spread. Blunders lean one way, which biases the mean of every cell alike.
_SHARED_BY = {"points": 0.1, "cells": 0.5}


def _cell_means(values: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Average over a cell of so many pixels across and down, where it has heights all over.

    On a slope, a void at one side of a cell would bias its mean.
    """
    from scipy.ndimage import correlate1d  # Only a coarse DEM pays for the import.

    known = np.isfinite(values)
    rows, columns = np.indices(values.shape)
    sums = np.where(known, np.stack([values, columns, rows, known], dtype=np.float64), 0)
    for axis, side in zip((2, 1), sides, strict=True):
        reach = math.ceil(side / 2)
        weights = np.clip(side / 2 + 0.5 - np.abs(np.arange(-reach, reach + 1)), 0, 1) / side
        sums = correlate1d(sums, weights, axis, mode="constant")
    means, across, down = sums[:3] / sums[3].clip(0.01)
    is_centred = np.hypot((across - columns) / sides[0], (down - rows) / sides[1]) < 0.03
    return np.where(is_centred & (sums[3] > 0.5), means, np.nan)


def _block_numbers(places: np.ndarray, side: float) -> np.ndarray:
    """Number the squares that hold these places, given as (2, point)."""
    return np.asarray(np.unique(places // side, axis=1, return_inverse=True)[1].ravel())


def _in_pixels(grid: Grid, shifts: np.ndarray) -> np.ndarray:
    """Take (shift, 2) in metres east and north to (2, shift) in columns and rows."""
    corners = [true_ground(grid, -dx, -dy).transform for dx, dy in ((1, 0), (0, 1))]
    per_metre = np.array([apply(~grid.transform, moved.c, moved.f) for moved in corners])
    return np.asarray((shifts @ per_metre).T)


def heights_at(dsm: Layer, control: Control, shifts: np.ndarray) -> np.ndarray:
    """Sample a DSM that lies each of `shifts` east and north of the control, as (point, shift).

    It is bilinear at a point, and the mean over a coarse cell. Beside a void it is NaN.
    """
    sides = np.divide(control.cell or (0, 0), pixel_metres(dsm.grid))
    factor = max(1, int(sides.min() / 12))
    places = control.places_on(dsm.grid) / factor - 0.5
    moves = _in_pixels(dsm.grid, shifts) / factor
    margin = math.ceil(np.abs(moves).max() + sides.max() / factor / 2) + 2
    numbers = _block_numbers(places, _BLOCK)
    order = np.argsort(numbers, kind="stable")
    heights = np.empty((len(control), len(shifts)), np.float32)
    for own in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
        low, high = np.floor(places[:, own].min(axis=1)), np.ceil(places[:, own].max(axis=1))
        window = widened(Window(*map(int, low), *map(int, high - low + 1)), margin)
        values = read_means(dsm, window, factor)
        if sides.max() > 1.5:
            values = _cell_means(values, np.maximum(sides / factor, 1))
        inside = places[:, own] - (low - margin)[:, None]
        heights[own] = bilinear(values, *(inside[:, :, None] + moves[:, None]))
    return heights


@dataclass(frozen=True)
class Fit:
    """A placement. `residuals` are the placed DSM minus `control`, each from a fit without it."""

    placement: Placement
    control: Control
    residuals: np.ndarray


def _lattice(step: float, steps: int) -> np.ndarray:
    return step * np.mgrid[-steps : steps + 1, -steps : steps + 1].reshape(2, -1).T


def _costs(rises: np.ndarray) -> np.ndarray:
    """Give Cauchy's cost of each point at each shift. A void costs what that point usually does."""
    apart = np.abs(rises - known_median(rises))
    counts = np.isfinite(rises).sum(axis=0)
    spreads = known_median(apart)[2 * counts >= counts.max()]
    # The spread at the best shift alone would be too small, since the best of many is lucky.
    scale = max(NORMAL_MAD * float(np.quantile(spreads, 0.02)), 0.05)
    costs = np.log1p(np.square(apart / scale))
    return np.where(np.isnan(costs), known_median(costs.T)[:, None], costs)


def _bounded_sample(control: Control, grid: Grid, rng: np.random.Generator) -> Control:
    """Draw up to 3,000 points from 200 blocks, so that a fit costs the same on any size of DSM."""
    # In the order of their places, so that the order in the file changes nothing.
    control = control.only(np.lexsort((control.z, control.y, control.x)))
    numbers = _block_numbers(control.places_on(grid), _BLOCK)
    in_blocks = np.flatnonzero(rng.permutation(numbers.max() + 1)[numbers] < 200)
    return control.only(np.sort(rng.permutation(in_blocks)[:3000]))


def _no_common_height(control: Control) -> InputError:
    remedy = "Give heights that lie well inside the DSM, where it has no voids."
    return InputError(control.path, "has no height where the DSM has one", remedy)


def _level(rises: np.ndarray) -> float:
    known = rises[np.isfinite(rises)]
    return float(np.median(known)) if len(known) else math.nan


def _searched(dsm: Layer, control: Control, reach: float) -> tuple[Control, np.ndarray, np.ndarray]:
    """Try every shift coarsely, and those near the best finely. The first shift is none.

    Gives the control that is no cloud, the shifts, and the DSM minus it as (point, shift).
    """
    step = max(*pixel_metres(dsm.grid), reach / 20)
    shifts = np.vstack([[0, 0], _lattice(step, math.ceil(reach / step) if reach else 0)])
    rises = heights_at(dsm, control, shifts) - control.z[:, None].astype(np.float32)
    highest = np.fmax.reduce(rises, axis=1)
    is_usable = highest > _level(highest) - CLOUD_METRES
    if not is_usable.any():
        raise _no_common_height(control)
    control = control.only(is_usable)
    rises = rises[is_usable]
    if reach:
        near = shifts[_costs(rises).sum(axis=0).argmin()] + _lattice(step / 8, 12)
        shifts = np.vstack([shifts, near])
        finer = heights_at(dsm, control, near) - control.z[:, None].astype(np.float32)
        rises = np.hstack([rises, finer])
    return control, shifts, rises


def _consensus(shifts: np.ndarray, drawn: np.ndarray) -> int:
    """Find the shift in the middle of those drawn. It is steadier than any one fit."""
    apart = np.hypot(*(shifts[drawn] - np.median(shifts[drawn], axis=0)).T)
    middle = shifts[drawn[apart <= np.quantile(apart, 0.8)]].mean(axis=0)
    return int(np.hypot(*(shifts - middle).T).argmin())


def place_on(dsm: Layer, control: Control, reach: float) -> Fit:
    """Fit a DSM's level, and a shift of up to `reach` metres. It must give NaN beyond its edges.

    Patches of the control are drawn again many times, and each draw is fitted. The spread of those
    fits is the uncertainty. A shift is kept only if they agree on it.
    """
    rng = np.random.default_rng(0)
    control, shifts, rises = _searched(dsm, _bounded_sample(control, dsm.grid, rng), reach)
    metres = control.places_on(dsm.grid) * np.array(pixel_metres(dsm.grid))[:, None]
    patches = _block_numbers(metres, _PATCH_METRES)
    count = patches.max() + 1
    costs = np.zeros((count, len(shifts)), np.float32)
    np.add.at(costs, patches, _costs(rises))

    draws = rng.multinomial(count, np.full(count, 1 / count), size=400)
    drawn = (draws.astype(np.float32) @ costs).argmin(axis=1)
    best = _consensus(shifts, drawn)
    scatter = np.quantile(np.hypot(*(shifts[drawn] - shifts[best]).T), 0.9)
    radius = _WIDENING * math.hypot(scatter, _FATTENED_METRES)
    is_found = (
        count >= _FEWEST_PATCHES and np.abs(shifts[best]).max() < reach and radius < reach / 2
    )
    # A rough shift would only harm a DSM that may well be in place.
    has_shift = bool(is_found and radius <= max(reach / 10, np.hypot(*shifts[best])))
    chosen = best if has_shift else 0
    level = _level(rises[:, chosen])
    if math.isnan(level):
        raise _no_common_height(control)
    # These levels are at each draw's own shift, so an unknown shift widens the level's uncertainty.
    levels = [
        _level(rises[:, at].repeat(draw[patches])) for draw, at in zip(draws, drawn, strict=True)
    ]
    doubt = _WIDENING * float(np.nanquantile(np.abs(np.subtract(levels, level)), 0.9))
    spread = NORMAL_MAD * _level(np.abs(rises[:, chosen] - level))
    doubt = math.hypot(doubt, _SHARED_BY["cells" if control.cell else "points"] * spread)

    folds = (rng.permutation(count) % 5)[patches]
    residuals = np.empty(len(control))
    for fold in np.unique(folds):
        is_fitted = folds != fold
        at = costs[np.unique(patches[is_fitted])].sum(axis=0).argmin() if has_shift else 0
        residuals[~is_fitted] = rises[~is_fitted, at] - _level(rises[is_fitted, at])
    placement = Placement(
        dx=round(float(shifts[chosen, 0]), 4),
        dy=round(float(shifts[chosen, 1]), 4),
        dz=round(level, 4),
        shift_uncertainty=round(radius, 3) if has_shift else None,
        level_uncertainty=round(doubt, 3) if count >= _FEWEST_PATCHES else None,
        points=int(np.isfinite(rises[:, chosen]).sum()),
    )
    return Fit(placement, control, residuals)
