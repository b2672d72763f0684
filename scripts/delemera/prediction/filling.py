"""Closing a fusion's holes from their rims, and never by a ramp across a wall."""

import math

import cv2
import numpy as np

from delemera.geodata.statistics import weighted_median

_AXES = ((0, 1), (1, 1), (1, 0), (1, -1), (1, 2), (2, 1), (2, -1), (1, -2))
_SLOPE_STEPS = 2
_SAME_SURFACE_METRES = 1.5


def _rim(
    bands: np.ndarray, holes: np.ndarray, step: tuple[int, int], most: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Walk from each hole's pixel to the first height. `holes` are indices into the flat bands.

    Gives the steps taken, the height and bound there as (2, hole), and the rise per step beyond.
    """
    heights, bounds = bands.reshape(2, -1)
    stride = step[0] * bands.shape[2] + step[1]
    steps = np.full(len(holes), np.inf, np.float32)
    walking = np.arange(len(holes))
    for count in range(1, most // max(map(abs, step)) + 2):
        has_arrived = np.isfinite(heights[holes[walking] + count * stride])
        steps[walking[has_arrived]] = count
        walking = walking[~has_arrived]
    ends = holes + np.nan_to_num(steps, posinf=0).astype(np.intp) * stride
    slopes = (heights[ends + _SLOPE_STEPS * stride] - heights[ends]) / _SLOPE_STEPS
    return steps, np.stack([heights[ends], bounds[ends]]), np.nan_to_num(slopes)


def _candidates(bands: np.ndarray, holes: np.ndarray, most: int) -> np.ndarray:
    """Give each direction's height, bound and weight, as (3, direction, hole).

    Opposite rims are joined by a line if their own slopes explain the rise between them.
    Otherwise a wall lies between, and each offers its own height.
    """
    found = []
    for down, across in _AXES:
        ahead, far, far_slope = _rim(bands, holes, (down, across), most)
        behind, near, near_slope = _rim(bands, holes, (-down, -across), most)
        with np.errstate(invalid="ignore"):
            span = ahead + behind
            rise = far[0] - near[0]
            explained = np.fmin(far_slope * np.sign(rise), -near_slope * np.sign(rise)).clip(0)
            is_smooth = np.abs(rise) < _SAME_SURFACE_METRES + 2 * explained * span
            line = near[0] + rise * behind / span
        for steps, (height, bound) in ((ahead, far), (behind, near)):
            weight = (1 + is_smooth) / (steps * math.hypot(down, across)) ** 2
            found.append([np.where(is_smooth, line, height), bound, weight])
    return np.array(found, np.float32).transpose(1, 0, 2)


def fill_holes(heights: np.ndarray, bounds: np.ndarray, width: int) -> np.ndarray:
    """Fill, in place, the voids in which no square wider than `width` pixels fits.

    Each takes the surface that most of its rim offers. Its bound reaches the others that are
    offered. Returns where it filled.
    """
    margin = width + 2 * _SLOPE_STEPS + 4
    bands = np.pad([heights, bounds], [(0, 0), *[(margin, margin)] * 2], constant_values=np.nan)
    is_known = np.isfinite(bands[0])
    square = np.ones(((width + 1) | 1,) * 2, np.uint8)
    is_hole = (cv2.morphologyEx(is_known.view(np.uint8), cv2.MORPH_CLOSE, square) > 0) & ~is_known
    offered, rim_bounds, weights = _candidates(bands, np.flatnonzero(is_hole), width)
    chosen = weighted_median(offered, weights)
    apart = np.nan_to_num(offered - chosen)
    near = weights * np.exp(-np.square(apart / _SAME_SURFACE_METRES) / 2)
    total = weights.sum(axis=0).clip(min=1e-12)
    rim_bound = np.where(weights > 0, weights * rim_bounds, 0).sum(axis=0) / total
    scatter = np.sqrt((weights * apart**2).sum(axis=0) / total)
    is_filled = is_hole[margin:-margin, margin:-margin]
    heights[is_filled] = chosen + (near * apart).sum(axis=0) / near.sum(axis=0).clip(min=1e-12)
    bounds[is_filled] = np.hypot(rim_bound, 2 * scatter)
    return np.asarray(is_filled & np.isfinite(heights))
