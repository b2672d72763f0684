"""A sample of DSM cells, and how the truth under them changes with the pose."""

import copy
import math
from dataclasses import astuple
from typing import Self

import numpy as np

from delemera.geodata.align.cells import near_a_break, smooth
from delemera.geodata.align.patches import Patches
from delemera.geodata.align.pose import Pose

FEWEST_SAMPLES = 200
# The unknowns are a `Pose`'s fields, in its order.
DX, DY, ROTATION, OFFSET, TILT_EAST, TILT_NORTH, SCALE = range(7)
PLACE, PLANE, HEIGHT = slice(DX, OFFSET), slice(OFFSET, SCALE), slice(OFFSET, None)
_BLUR, _SPLINE_BLUR = 1.0, 0.5  # cells
_BLUR_REACH = 4  # cells
# Neighbouring errors are alike, so doubt is judged over groups of ground, not pixels.
_GROUPS, _GROUP_METRES = 128, 24.0
_FEW = 8000
_ALL = slice(None)


def _spline(fraction: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """A quadratic B-spline's three weights, and those of its slope.

    It blurs equally at every fraction of a cell. Linear interpolation blurs most half-way, and
    that pulls a fit to whole cells.
    """
    before, after = 0.5 - fraction, 0.5 + fraction
    weights = [before**2 / 2, 0.75 - fraction**2, after**2 / 2]
    return weights, [-before, -2 * fraction, after]


def _blend(weights: list[np.ndarray], values: list[np.ndarray]) -> np.ndarray:
    blend: np.ndarray = weights[0] * values[0] + weights[1] * values[1] + weights[2] * values[2]
    return blend


class Samples:
    """About `count` cells of the patches, both surfaces blurred alike so that a wall can match.

    Each unknown is scaled to the metres that it moves a typical sample. With fewer than
    `FEWEST_SAMPLES`, only `count` is set. `few` is a slice of the samples for rough work.
    """

    def __init__(self, patches: Patches, count: int, truth_cell: float) -> None:
        self._start, self._cell, self.cell = patches.pose, patches.cell, max(patches.cell)
        self._truth = np.stack([smooth(patch, _BLUR) for patch in patches.truth])
        self._truth[:, [0, -1]] = self._truth[:, :, [0, -1]] = np.nan
        coarseness = truth_cell / self.cell
        blur = math.hypot(_BLUR, _SPLINE_BLUR, 0.45 * math.sqrt(max(coarseness**2 - 1, 0)))
        dsm = np.stack([smooth(patch, blur) for patch in patches.dsm])
        dsm[:, [0, -1]] = dsm[:, :, [0, -1]] = np.nan  # The blur is one-sided there.
        index = np.flatnonzero(np.isfinite(patches.dsm + dsm + patches.truth_under))
        # Each cell has its own lot, so a slightly different overlap draws the same cells.
        lots = np.random.default_rng(0).random(dsm.size, np.float32)[index]
        index = index[lots * len(index) < count]
        self.count = len(index)
        if self.count < FEWEST_SAMPLES:
            return
        self.few = slice(None, None, max(1, self.count // _FEW))
        self._patches, self._index = patches, index
        patch, row, column = np.unravel_index(index, dsm.shape)
        self._corner = patch * self._truth[0].size - self._truth.shape[2] - 1
        self._row, self._column = (n.astype(np.float32) + patches.margin for n in (row, column))
        east, north = patches.east[patch, column], patches.north[patch, row]
        self.radius = float(np.sqrt(np.mean(east**2 + north**2)))
        self._east, self._north = east / self.radius, north / self.radius
        under = patches.truth_under[patch, row, column]
        self._level, self.range = float(np.median(under)), max(float(under.std()), 1.0)
        self._truth -= self._level
        self.heights = dsm.take(index) - self._level
        self.units = np.array([1, 1, self.radius, 1, self.radius, self.radius, self.range])
        side = max(4, min(round(_GROUP_METRES / self.cell), math.isqrt(dsm.size // 50)))
        block = (patch * 4096 + row // side) * 4096 + column // side
        blocks, order = np.unique(block, return_inverse=True)
        self.group = order * min(_GROUPS, len(blocks)) // len(blocks)

    def on_open_slopes(self) -> Self:
        """Those too far from any wall or crown for the blur to carry it to them."""
        margin = self._patches.margin
        is_near = near_a_break(self._patches.truth, _BLUR_REACH)[:, margin:-margin, margin:-margin]
        is_open, some = ~is_near.take(self._index), copy.copy(self)
        for name in ("_index", "_corner", "_row", "_column", "_east", "_north", "heights"):
            setattr(some, name, getattr(self, name)[is_open])
        some.group = np.unique(self.group[is_open], return_inverse=True)[1]
        some.count = len(some.group)
        some.few = slice(None, None, max(1, some.count // _FEW))
        return some

    def unknowns(self, pose: Pose) -> np.ndarray:
        values = np.array(astuple(pose), float)
        values[PLACE] -= astuple(self._start)[PLACE]
        values[OFFSET] += (pose.scale - 1) * self._level
        unknowns: np.ndarray = values * self.units
        return unknowns

    def pose(self, unknowns: np.ndarray) -> Pose:
        values = unknowns / self.units
        values[OFFSET] -= (values[SCALE] - 1) * self._level
        values[PLACE] += astuple(self._start)[PLACE]
        return Pose(*values.tolist())

    def terms(self, unknowns: np.ndarray, some: slice = _ALL) -> np.ndarray:
        """How the modelled height changes with each unknown, by sample. NaN over a void."""
        dx, dy, turn = unknowns[PLACE].tolist()
        east, north, (_, rows, columns) = self._east[some], self._north[some], self._truth.shape
        column = (self._column[some] - (dx - turn * north) / self._cell[0]).clip(1, columns - 2)
        row = (self._row[some] + (dy + turn * east) / self._cell[1]).clip(1, rows - 2)
        near_column, near_row = np.rint(column), np.rint(row)
        corner = self._corner[some] + near_row.astype(np.intp) * columns
        corner += near_column.astype(np.intp)
        across, slope_across = _spline(column - near_column)
        down, slope_down = _spline(row - near_row)
        flat = self._truth.ravel()
        lines = [[flat[j * columns + i :].take(corner) for i in range(3)] for j in range(3)]
        heights = [_blend(across, line) for line in lines]
        scale = float(unknowns[SCALE]) / self.range
        by_dx = _blend(down, [_blend(slope_across, line) for line in lines])
        by_dx *= -scale / self._cell[0]
        by_dy = _blend(slope_down, heights) * (scale / self._cell[1])
        by_turn, by_scale = by_dy * east - by_dx * north, _blend(down, heights) / self.range
        return np.stack([by_dx, by_dy, by_turn, np.ones_like(east), east, north, by_scale])

    def residuals(self, unknowns: np.ndarray, terms: np.ndarray, some: slice = _ALL) -> np.ndarray:
        modelled = unknowns[HEIGHT].astype(np.float32) @ terms[HEIGHT]
        residuals: np.ndarray = self.heights[some] - modelled
        return residuals

    def errors_at(self, pose: Pose) -> np.ndarray:
        """The DSM less the posed truth, by sample."""
        unknowns = self.unknowns(pose)
        return self.residuals(unknowns, self.terms(unknowns))
