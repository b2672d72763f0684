"""The LiDAR that lies outside a DSM's raster. Completeness counts it, as it counts any void."""

import math
from collections.abc import Iterable, Iterator
from itertools import product

import numpy as np
from rasterio.io import DatasetReader
from rasterio.windows import Window, intersect

from delemera.geodata.align.resample import Resampler
from delemera.geodata.crs.ground import convert, near_in_longitude, pixel_metres
from delemera.geodata.masks import SceneMasks
from delemera.geodata.raster.grid import Grid, apply


def lidar_window(ground: Grid, truth: Grid, farthest_metres: float = 50_000) -> Window:
    """The pixels of `ground`, inside it or not, that the truth's raster spans near the scene."""
    outline = convert(truth.crs, ground.crs, *near_in_longitude(truth, ground).outline())
    margin = farthest_metres / min(pixel_metres(ground))
    with np.errstate(invalid="ignore"):
        places = apply(~ground.transform, *outline)
    spans = []
    for along, side in zip(places, (ground.width, ground.height), strict=True):
        low, high = (along.min(), along.max()) if np.isfinite(along).all() else (-np.inf, np.inf)
        low, high = np.clip([low, high], -margin, side + margin)
        spans.append((round(low), round(high)))
    (left, right), (top, bottom) = spans
    return Window(left, top, right - left, bottom - top)


def lidar_reach(ground: Grid, truth: Grid) -> float:
    """How many metres `lidar_window` extends past the scene's edges."""
    (top, bottom), (left, right) = lidar_window(ground, truth).toranges()
    pixels = max(0, -left, -top, right - ground.width, bottom - ground.height)
    return float(pixels * max(pixel_metres(ground)))


def _blocks_around(ground: Grid, span: Window) -> Iterator[Window]:
    """All of `span` that is outside the grid."""
    (top, bottom), (left, right) = span.toranges()
    upper, lower = np.clip([0, ground.height], top, bottom).tolist()
    west, east = np.clip([0, ground.width], left, right).tolist()
    for side in (
        Window(left, top, span.width, upper - top),
        Window(left, lower, span.width, bottom - lower),
        Window(left, upper, west - left, lower - upper),
        Window(east, upper, right - east, lower - upper),
    ):
        for block in ground.part(side).blocks():
            corner = side.col_off + block.col_off, side.row_off + block.row_off
            yield Window(*corner, block.width, block.height)


def _sample_around(ground: Grid, span: Window, side: int, count: int) -> Iterator[Window]:
    """About `count` squares, spread evenly over `span`, less those that touch the grid."""
    across = max(1, round(math.sqrt(count * span.width / span.height)))
    down = max(1, count // across)
    columns = span.col_off + (np.arange(across) + 0.5) * span.width / across - side / 2
    rows = span.row_off + (np.arange(down) + 0.5) * span.height / down - side / 2
    for row, column in product(rows, columns):
        square = Window(round(column), round(row), side, side)
        if not intersect(square, Window(0, 0, ground.width, ground.height)):
            yield square


class Unreached:
    """`ground` is the scene's grid where it really is. `valid_share` is of the truth's cells.

    A LiDAR that is far larger than the scene is not read whole. Its area is known, and `count`
    squares of `side` cells show what it holds.
    """

    def __init__(
        self,
        ground: Grid,
        truth: DatasetReader,
        valid_share: float,
        masks: SceneMasks,
        side: int = 128,
        count: int = 128,
    ) -> None:
        self._ground = ground
        self._truth = Resampler(truth)
        self._masks = masks
        self._pixel = pixel_metres(ground)
        area = valid_share * truth.width * truth.height * math.prod(self._truth.cell)
        self._lidar_pixels = area / math.prod(self._pixel)
        span = lidar_window(ground, Grid.of(truth))
        side = math.ceil(side * min(1, max(self._truth.cell) / min(self._pixel)))
        most_read = max(count * side**2, 4 * ground.width * ground.height)
        self._is_sampled = span.width * span.height > most_read
        if self._is_sampled:
            self._windows = list(_sample_around(ground, span, side, count))
        else:
            self._windows = list(_blocks_around(ground, span))

    def _has_lidar(self, window: Window) -> np.ndarray:
        return np.isfinite(self._truth.interpolated(self._ground.part(window)))

    def _weights(self, reached: float) -> Iterable[np.ndarray]:
        """For each window, how many pixels of LiDAR each of its pixels stands for."""
        if not self._is_sampled:
            return map(self._has_lidar, self._windows)
        squares = np.array(list(map(self._has_lidar, self._windows)))
        if not squares.any():
            # The sample missed a thin survey, whose area still counts.
            squares = ~squares
        return squares * max(0, self._lidar_pixels - reached) / max(squares.sum(), 1)

    def tiles(self, reached: float) -> Iterator[tuple[Window, np.ndarray]]:
        """Windows outside the scene, with how many pixels of dry LiDAR each pixel stands for.

        `reached` counts the pixels inside the scene that have LiDAR.
        """
        for window, weights in zip(self._windows, self._weights(reached), strict=True):
            if weights.any():
                is_hidden = self._masks.hide(self._ground.part(window), min(self._pixel))
                yield window, weights * ~is_hidden

    def pixels(self, reached: float) -> float:
        """How many of the scene's pixels the dry LiDAR outside it would fill."""
        if self._is_sampled and not self._masks.given:
            return max(0, self._lidar_pixels - reached)
        return sum(float(weights.sum()) for _, weights in self.tiles(reached))
