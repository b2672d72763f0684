"""The LiDAR that lies outside a DSM's raster. Completeness counts it, as it counts any void."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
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


@dataclass(frozen=True)
class Unreached:
    """`ground` is the scene's grid where it really is. `valid_share` is of the truth's cells."""

    ground: Grid
    truth: DatasetReader
    valid_share: float
    masks: SceneMasks

    def _lidar_pixels(self) -> float:
        cell_area = math.prod(pixel_metres(Grid.of(self.truth)))
        area = self.valid_share * self.truth.width * self.truth.height * cell_area
        return float(area / math.prod(pixel_metres(self.ground)))

    def tiles(
        self, reached: float, side: int = 128, count: int = 128
    ) -> Iterator[tuple[Window, np.ndarray]]:
        """Windows outside the scene, with how many pixels of dry LiDAR each pixel stands for.

        `reached` counts the pixels inside that have LiDAR. A LiDAR that is far larger than the
        scene is not read whole: its area is known, and `count` squares of `side` cells show what
        it holds.
        """
        ground = self.ground
        truth = Resampler(self.truth)
        pixel = min(pixel_metres(ground))
        side = math.ceil(side * min(1, max(truth.cell) / pixel))
        span = lidar_window(ground, Grid.of(self.truth))
        most = max(count * side**2, 4 * ground.width * ground.height)
        is_sampled = span.width * span.height > most
        windows = (
            _sample_around(ground, span, side, count)
            if is_sampled
            else _blocks_around(ground, span)
        )
        found = ((w, np.isfinite(truth.interpolated(ground.part(w)))) for w in windows)
        weight = 1.0
        if is_sampled:
            squares = list(found)
            if not any(has_lidar.any() for _, has_lidar in squares):
                # The sample missed a thin survey, whose area still counts.
                squares = [(window, ~has_lidar) for window, has_lidar in squares]
            seen = sum(int(has_lidar.sum()) for _, has_lidar in squares)
            weight = max(0, self._lidar_pixels() - reached) / max(seen, 1)
            found = (square for square in squares)
        for window, has_lidar in found:
            if has_lidar.any():
                yield window, weight * (has_lidar & ~self.masks.hide(ground.part(window), pixel))

    def pixels(self, reached: float) -> float:
        """How many of the scene's pixels the dry LiDAR outside it would fill."""
        return sum(float(weights.sum()) for _, weights in self.tiles(reached))
