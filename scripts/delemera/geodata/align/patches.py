"""What alignment holds in memory: patches of a DSM with its truth, and samples of their cells."""

import copy
import math
from dataclasses import astuple, dataclass
from typing import Self

import numpy as np
from rasterio.io import DatasetReader
from rasterio.windows import Window

from delemera.geodata.align.pose import MetricGrid, Pose
from delemera.geodata.align.resample import Resampler, near_a_break, read_means, smooth
from delemera.geodata.crs.datums import offsets_in
from delemera.geodata.crs.ground import pixel_metres
from delemera.geodata.masks import Mask
from delemera.geodata.raster.grid import Grid, apply
from delemera.geodata.raster.warp import layer_of

_OVERVIEW_SIDE = 256
_OVERVIEW_PIXELS = 8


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
        return self.truth[:, self.margin : -self.margin, self.margin : -self.margin]


class PatchReader:
    """Takes the DSM's open raster, and the datum's offsets if any. `masks` are left out."""

    def __init__(
        self, surface: DatasetReader, truth: Resampler, masks: list[Mask], knots: np.ndarray | None
    ) -> None:
        self._surface = layer_of(surface)
        self._truth = truth
        self._masks = masks
        self._knots = knots
        self.grid = self._surface.grid
        self.pixel = pixel_metres(self.grid)
        self.truth_cell = max(truth.cell)
        self.frame = MetricGrid(self.grid, self.grid.centre)
        width = self.grid.width
        height = self.grid.height
        self._step = min(max(_OVERVIEW_PIXELS, max(width, height) // _OVERVIEW_SIDE), width, height)
        self.overview = self.grid.coarser(self._step)
        self.overview_cell = self._step * min(self.pixel)
        whole = Window(0, 0, self.overview.width, self.overview.height)
        self._is_shared = self._has_dsm = np.isfinite(read_means(self._surface, whole, self._step))
        self._worth = self._has_dsm.astype(np.float32)

    def _read_truth(self, part: Grid, pose: Pose, factor: int, masked: float) -> np.ndarray:
        ground = self.frame.ground(part, pose)
        metres = factor * min(self.pixel)
        truth = self._truth.averaged(ground, metres)
        for mask in self._masks:
            truth[mask.share(ground, metres) > masked] = np.nan
        return truth

    def look_at(self, pose: Pose) -> None:
        """Favour ground that has both heights at this pose, and most of all ground with relief."""
        truth = self._read_truth(self.overview, pose, self._step, masked=0.5)
        self._is_shared = self._has_dsm & np.isfinite(truth)
        relief = np.zeros_like(truth)
        relief[1:-1, 1:-1] = np.abs(np.diff(truth, 2, 0))[:, 1:-1] + np.abs(np.diff(truth, 2))[1:-1]
        worth = 0.05 + np.nan_to_num(relief).clip(0, 1)
        self._worth = self._has_dsm * np.where(self._is_shared, worth, 1e-4)

    def centre_on_shared_ground(self) -> None:
        """A turned DSM has no one shift. The one to give is that of the ground with labels."""
        rows, columns = np.nonzero(self._is_shared)
        if len(rows):
            column, row = ((axis.min() + axis.max() + 1) / 2 for axis in (columns, rows))
            height, width = self._is_shared.shape
            if max(abs(column / width - 0.5), abs(row / height - 0.5)) > 0.15:
                centre = apply(self.overview.transform, float(column), float(row))
                self.frame = MetricGrid(self.grid, centre)

    def _windows(self, grid: Grid, side: int, most: int) -> list[Window]:
        """Equal windows, spread over the ground in proportion to its worth.

        If `most` would be over half of them, all are taken, so that no draw moves the answer.
        """
        across = math.ceil(grid.width / side)
        down = math.ceil(grid.height / side)
        width = math.ceil(grid.width / across)
        height = math.ceil(grid.height / down)
        rows, columns = np.indices(self._worth.shape) + 0.5
        row = (rows * grid.height / len(rows) // height).astype(int)
        column = (columns * grid.width / rows.shape[1] // width).astype(int)
        worth = np.bincount((row * across + column).ravel(), self._worth.ravel())
        chosen = np.flatnonzero(worth)
        if len(chosen) > 2 * most:
            # Golden-ratio steps, because even ones could pick a single column of windows.
            shares = (0.1 + np.arange(4 * most) * 0.618034) % 1
            drawn = np.searchsorted(np.cumsum(worth), shares * worth.sum())
            chosen = np.array(list(dict.fromkeys(drawn))[:most])
        corners = [divmod(int(index), across) for index in chosen] or [(0, 0)]
        return [Window(i * width, j * height, width, height) for j, i in sorted(corners)]

    def read(self, pose: Pose, factor: int, side: int, most: int, margin: int) -> Patches:
        """About `most` patches of `side` cells, each cell being `factor` DSM pixels wide."""
        grid = self.grid.coarser(factor)
        windows = self._windows(grid, side, most)
        dsm = []
        truth = []
        for window in windows:
            dsm.append(read_means(self._surface, window, factor))
            dsm[-1] -= offsets_in(self._knots, grid, window)
            wide = Window(
                window.col_off - margin,
                window.row_off - margin,
                window.width + 2 * margin,
                window.height + 2 * margin,
            )
            truth.append(self._read_truth(grid.part(wide), pose, factor, masked=0.05))
        east, north = zip(*(self.frame.metres(grid.part(w)) for w in windows), strict=True)
        cell = factor * self.pixel[0], factor * self.pixel[1]
        stacks = np.stack(dsm), np.stack(truth), np.stack(east), np.stack(north)
        return Patches(*stacks, margin, cell, pose)


FEWEST_SAMPLES = 200
# The unknowns are a `Pose`'s fields, in its order.
DX, DY, ROTATION, OFFSET, TILT_EAST, TILT_NORTH, SCALE = range(7)
PLACE = slice(DX, OFFSET)
PLANE = slice(OFFSET, SCALE)
HEIGHT = slice(OFFSET, None)
_BLUR = 1.0  # cells
_SPLINE_BLUR = 0.5
_BLUR_REACH = 4  # cells
# Neighbouring errors are alike, so doubt is judged over groups of ground, not pixels.
_GROUPS = 128
_GROUP_METRES = 24.0
_FEW = 8000
_ALL = slice(None)


def _spline(fraction: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """A quadratic B-spline's three weights, and those of its slope.

    It blurs equally at every fraction of a cell. Linear interpolation blurs most half-way, and
    that pulls a fit to whole cells.
    """
    before = 0.5 - fraction
    after = 0.5 + fraction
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
        self._start = patches.pose
        self._cell = patches.cell
        self.cell = max(patches.cell)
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
        self._patches = patches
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

    def on_open_slopes(self) -> Self:
        """Those too far from any wall or crown for the blur to carry it to them."""
        margin = self._patches.margin
        is_near = near_a_break(self._patches.truth, _BLUR_REACH)[:, margin:-margin, margin:-margin]
        is_open = ~is_near.take(self._index)
        some = copy.copy(self)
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
        east = self._east[some]
        north = self._north[some]
        _, rows, columns = self._truth.shape
        column = (self._column[some] - (dx - turn * north) / self._cell[0]).clip(1, columns - 2)
        row = (self._row[some] + (dy + turn * east) / self._cell[1]).clip(1, rows - 2)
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
        by_dx *= -scale / self._cell[0]
        by_dy = _blend(slope_down, heights) * (scale / self._cell[1])
        by_turn = by_dy * east - by_dx * north
        by_scale = _blend(down, heights) / self.range
        return np.stack([by_dx, by_dy, by_turn, np.ones_like(east), east, north, by_scale])

    def residuals(self, unknowns: np.ndarray, terms: np.ndarray, some: slice = _ALL) -> np.ndarray:
        modelled = unknowns[HEIGHT].astype(np.float32) @ terms[HEIGHT]
        residuals: np.ndarray = self.heights[some] - modelled
        return residuals

    def errors_at(self, pose: Pose) -> np.ndarray:
        """The DSM less the posed truth, by sample."""
        unknowns = self.unknowns(pose)
        return self.residuals(unknowns, self.terms(unknowns))
