"""Patches of a DSM with the truth around them: all that alignment holds in memory."""

import math
from dataclasses import dataclass

import numpy as np
from affine import Affine
from rasterio.io import DatasetReader
from rasterio.windows import Window

from delemera.geodata.align.masks import Mask
from delemera.geodata.align.pose import Frame, Pose
from delemera.geodata.align.resample import Resampler, read_means
from delemera.geodata.crs.datums import offsets_in
from delemera.geodata.crs.ground import pixel_metres
from delemera.geodata.raster.grid import Grid, apply

_OVERVIEW_SIDE, _OVERVIEW_PIXELS = 256, 8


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
        self._surface, self._truth, self._masks, self._knots = surface, truth, masks, knots
        self.grid = Grid.of(surface)
        self.pixel, self.truth_cell = pixel_metres(self.grid), max(truth.cell)
        self.frame = Frame(self.grid, self.grid.centre)
        width, height = self.grid.width, self.grid.height
        self._step = min(max(_OVERVIEW_PIXELS, max(width, height) // _OVERVIEW_SIDE), width, height)
        self.overview, self.overview_cell = self._coarser(self._step), self._step * min(self.pixel)
        whole = Window(0, 0, self.overview.width, self.overview.height)
        self._is_shared = self._has_dsm = np.isfinite(read_means(surface, whole, self._step))
        self._worth = self._has_dsm.astype(np.float32)

    def _coarser(self, factor: int) -> Grid:
        grid, t = self.grid, self.grid.transform
        transform = Affine(t.a * factor, 0, t.c, 0, t.e * factor, t.f)
        return Grid(grid.crs, transform, grid.width // factor, grid.height // factor)

    def _read_truth(self, part: Grid, pose: Pose, factor: int, masked: float) -> np.ndarray:
        ground, metres = self.frame.ground(part, pose), factor * min(self.pixel)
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
                self.frame = Frame(self.grid, centre)

    def _windows(self, grid: Grid, side: int, most: int) -> list[Window]:
        """Equal windows, spread over the ground in proportion to its worth.

        If `most` would be over half of them, all are taken, so that no draw moves the answer.
        """
        across, down = math.ceil(grid.width / side), math.ceil(grid.height / side)
        width, height = math.ceil(grid.width / across), math.ceil(grid.height / down)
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
        grid = self._coarser(factor)
        windows = self._windows(grid, side, most)
        dsm, truth = [], []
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
