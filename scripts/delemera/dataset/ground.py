"""What `local` needs of a whole scene: the level of its ground, and its orthos' statistics.

The ground is a robust plane, fitted afresh around each place, which buildings and blunders do not
move. It follows any altitude and any even slope, so heights above it depend on neither.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from rasterio.windows import Window

from delemera.dataset.bands import (
    HEIGHTS,
    ORTHOS,
    Bands,
    Moments,
    MomentSums,
    deviation_of,
    level_of,
)
from delemera.geodata.raster.grid import BLOCK, Reader
from delemera.geodata.statistics import known_median

_CELL_METRES = 8.0
_MOST_CELLS = 2**20
# The deviation of the Gaussian that weighs the ground around a place.
_REACH_METRES = 60.0
_ROUNDS = 8
# Where there is little ground, the surface leans towards the whole DSM's plane.
_STIFFNESS = 0.05
# No terrain stands higher above a patch of ground than a cliff, and a steep slope beyond it.
_CLIFF_METRES = 100.0
_STEEPEST = 2.0


@dataclass(frozen=True)
class _Cells:
    """Each cell's median height, the place of its known pixels in cells, and their share."""

    heights: np.ndarray
    x: np.ndarray
    y: np.ndarray
    shares: np.ndarray

    @classmethod
    def of(cls, read: Reader, shape: tuple[int, int], side: int) -> Self:
        """Summarise a scene by cells. An empty border puts every pixel between cells' centres."""
        rows, columns = (math.ceil(extent / side) for extent in shape)
        layers = np.zeros((4, rows + 2, columns + 2))
        step = max(1, BLOCK // side)
        within = (np.indices((side, side)).reshape(2, -1, 1, 1) + 0.5) / side - 0.5
        for top in range(0, rows, step):
            for left in range(0, columns, step):
                down = min(step, rows - top)
                across = min(step, columns - left)
                pixels = read(Window(left * side, top * side, across * side, down * side))
                pixels = pixels.reshape(down, side, across, side).transpose(1, 3, 0, 2)
                pixels = pixels.reshape(side**2, down, across)
                known = np.isfinite(pixels)
                count = known.sum(axis=0)
                y, x = (known * within).sum(axis=1) / np.maximum(count, 1)
                medians = np.nan_to_num(known_median(pixels)), x, y, count / side**2
                layers[:, top + 1 : top + 1 + down, left + 1 : left + 1 + across] = medians
        centre_y, centre_x = np.indices(layers.shape[1:])
        return cls(layers[0], layers[1] + centre_x, layers[2] + centre_y, layers[3])

    def weights(self, residuals: np.ndarray, half_weight_metres: float = 2.0) -> np.ndarray:
        """Weigh the cells so that a least-squares fit goes to about the median."""
        return np.asarray(self.shares / np.hypot(1, residuals / half_weight_metres * 3**0.5))


def _without_cloud(cells: _Cells, cell_metres: float, patch_cells: int = 5) -> _Cells:
    """Drop cloudy cells. A wide cloud would make the ground beside it look like a pit."""
    import cv2

    is_known = cells.shares > 0
    patch = np.ones((patch_cells, patch_cells), np.uint8)
    highest = cv2.dilate(np.where(is_known, cells.heights, -np.inf), patch)
    lowest = cv2.erode(np.where(is_known, cells.heights, np.inf), patch)
    is_filled = cv2.blur(cells.shares, patch.shape) > 0.5
    # A patch at exactly one height may be a fill value, far below the ground.
    ceiling = np.where(is_filled & (lowest < cells.heights), highest + _CLIFF_METRES, np.inf)
    for _ in range(math.ceil(4 * _REACH_METRES / cell_metres)):
        ceiling = np.minimum(ceiling, cv2.erode(ceiling, patch[:3, :3]) + _STEEPEST * cell_metres)
    return replace(cells, shares=np.where(cells.heights > ceiling, 0, cells.shares))


def _whole_plane(cells: _Cells) -> tuple[np.ndarray, np.ndarray]:
    """Fit one plane. Give its heights at the cells' centres, and the cells' heights above it."""
    # From the ground's middle, so that one row of cells gives a plane that is level across it.
    total = max(cells.shares.sum(), 1e-12)
    middle_x, middle_y = ((along * cells.shares).sum() / total for along in (cells.x, cells.y))
    terms = np.stack([np.ones_like(cells.x), cells.x - middle_x, cells.y - middle_y]).reshape(3, -1)
    weights = cells.shares
    for _ in range(_ROUNDS):
        weighted = terms * weights.ravel()
        plane = np.linalg.lstsq(weighted @ terms.T, weighted @ cells.heights.ravel(), 1e-12)[0]
        residuals = cells.heights - (plane @ terms).reshape(cells.heights.shape)
        weights = cells.weights(residuals)
    y, x = np.indices(cells.heights.shape)
    return plane[0] + plane[1] * (x - middle_x) + plane[2] * (y - middle_y), residuals


def _moving_plane(cells: _Cells, heights: np.ndarray, reach: float) -> np.ndarray:
    """Fit a plane around each cell, and give its height at that cell's centre."""
    import cv2

    def around(values: np.ndarray) -> np.ndarray:
        return np.asarray(cv2.GaussianBlur(values, (0, 0), reach, borderType=cv2.BORDER_CONSTANT))

    x = cells.x
    y = cells.y
    centre_y, centre_x = np.indices(heights.shape)
    # The first round is not robust, since a hill would be taken for a blunder.
    weights = cells.shares
    ridge = _STIFFNESS * reach**2
    for _ in range(_ROUNDS):
        total = around(weights) + 1e-12
        mean_x, mean_y, mean, xx, xy, yy, xz, yz = (
            around(weights * values) / total
            for values in (x, y, heights, x * x, x * y, y * y, x * heights, y * heights)
        )
        xx = xx - mean_x**2 + ridge
        yy = yy - mean_y**2 + ridge
        xy = xy - mean_x * mean_y
        xz = xz - mean_x * mean
        yz = yz - mean_y * mean
        determinant = xx * yy - xy**2
        slope_x = (xz * yy - yz * xy) / determinant
        slope_y = (yz * xx - xz * xy) / determinant
        surface = mean + slope_x * (centre_x - mean_x) + slope_y * (centre_y - mean_y)
        weights = cells.weights(heights - surface)
    return np.asarray(surface)


@dataclass(frozen=True)
class Ground:
    """The ground's `levels` at the centres of cells of `side` pixels, from one cell outside."""

    levels: np.ndarray
    side: int

    @classmethod
    def under(cls, read: Reader, shape: tuple[int, int], pixel_size: float) -> Self:
        """Fit the ground under a scene. `read` gives its heights, with NaN in voids and outside."""
        fewest = math.ceil(math.sqrt(shape[0] * shape[1] / _MOST_CELLS))
        side = max(fewest, min(round(_CELL_METRES / pixel_size), BLOCK))
        cells = _without_cloud(_Cells.of(read, shape, side), side * pixel_size)
        plane, residuals = _whole_plane(cells)
        reach = max(2.0, _REACH_METRES / (side * pixel_size))
        return cls(plane + _moving_plane(cells, residuals, reach), side)

    def _between(self, start: int, count: int, axis: int) -> tuple[np.ndarray, np.ndarray]:
        """For each pixel on an axis, give the cell before it and how far it is to the next."""
        places = (np.arange(start, start + count) + 0.5) / self.side + 0.5
        before = np.floor(places).astype(int).clip(0, self.levels.shape[axis] - 2)
        return before, places - before

    def read(self, window: Window) -> np.ndarray:
        """Interpolate the ground's height in metres over a window, as (y, x)."""
        row, down = self._between(window.row_off, window.height, 0)
        column, across = self._between(window.col_off, window.width, 1)
        near = self.levels[row[0] : row[-1] + 2]
        lines = near[:, column] * (1 - across) + near[:, column + 1] * across
        row = row - row[0]
        down = down[:, None]
        return np.asarray(lines[row] * (1 - down) + lines[row + 1] * down, np.float32)


@dataclass(frozen=True)
class Surroundings:
    ground: Ground
    orthos: dict[str, Moments]

    @classmethod
    def of(cls, readers: Mapping[str, Reader], shape: tuple[int, int], pixel_size: float) -> Self:
        """Measure a scene, whose readers give NaN outside. Orthos count only under a height."""
        sums = {side: MomentSums() for side in ORTHOS if side in readers}
        for top in range(0, shape[0] if sums else 0, BLOCK):
            for left in range(0, shape[1], BLOCK):
                window = Window(left, top, min(BLOCK, shape[1] - left), min(BLOCK, shape[0] - top))
                has_height = np.isfinite(readers[HEIGHTS](window))
                for side, side_sums in sums.items():
                    side_sums.add(readers[side](window)[has_height])
        ground = Ground.under(readers[HEIGHTS], shape, pixel_size)
        return cls(ground, {side: side_sums.moments() for side, side_sums in sums.items()})

    def read(self, window: Window) -> Bands:
        """Give the context's layers for `local` in a window."""
        levels = self.ground.read(window)
        layers = {level_of(HEIGHTS): levels}
        for side, moments in self.orthos.items():
            for name, value in (level_of, moments.mean), (deviation_of, moments.deviation):
                layers[name(side)] = np.broadcast_to(np.float32(value), levels.shape)
        return layers
