"""A raster's grid: its CRS, transform and shape."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
from affine import Affine
from pyproj import CRS
from rasterio.windows import Window

from delemera.core import limits
from delemera.core.errors import InputError
from delemera.geodata.records import GridRecord

BLOCK = 1024

Reader = Callable[[Window], np.ndarray]
_crs_named = lru_cache(maxsize=64)(CRS)


def apply(transform: Affine, x: Any, y: Any) -> tuple[Any, Any]:
    """Transform coordinates, which may be numbers or arrays."""
    t = transform
    return t.a * x + t.b * y + t.c, t.d * x + t.e * y + t.f


@dataclass(frozen=True)
class Grid:
    crs: CRS
    transform: Affine
    width: int
    height: int

    @classmethod
    def of(cls, dataset: Any) -> Self:
        """Take the grid of an open raster."""
        crs = CRS.from_wkt(dataset.crs.to_wkt(version="WKT2_2019"))
        return cls(crs, dataset.transform, dataset.width, dataset.height)

    @classmethod
    def covering(cls, crs: CRS, x: np.ndarray, y: np.ndarray, size: tuple[float, float]) -> Self:
        """Make the north-up grid with pixels of `size` that starts at these points' top left."""
        width = max(1, math.ceil(np.ptp(x) / size[0] - 1e-6))
        height = max(1, math.ceil(np.ptp(y) / size[1] - 1e-6))
        transform = Affine(size[0], 0, float(x.min()), 0, -size[1], float(y.max()))
        return cls(crs, transform, width, height)

    @classmethod
    def from_record(cls, record: GridRecord) -> Self:
        """Rebuild the grid that `record` described."""
        return cls(_crs_named(record.crs), Affine(*record.transform), *record.size)

    def record(self) -> GridRecord:
        """Describe the grid for a JSON record."""
        return GridRecord(self.crs.to_string(), list(self.transform)[:6], [self.width, self.height])

    @property
    def is_north_up(self) -> bool:
        t = self.transform
        return bool(t.b == 0 and t.d == 0 and t.a > 0 and t.e < 0)

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def whole(self) -> Window:
        return Window(0, 0, self.width, self.height)

    @property
    def centre(self) -> tuple[float, float]:
        return apply(self.transform, self.width / 2, self.height / 2)

    def outline(self, steps: int = 21) -> tuple[np.ndarray, np.ndarray]:
        """Give x and y of `steps` points along each edge, to follow it into another CRS."""
        along = np.linspace(0, 1, steps)
        zeros = np.zeros(steps)
        ones = np.ones(steps)
        columns = np.concatenate([along, ones, along[::-1], zeros]) * self.width
        rows = np.concatenate([zeros, along, ones, along[::-1]]) * self.height
        return apply(self.transform, columns, rows)

    def part(self, window: Window) -> Self:
        """Give the grid of a window, which may reach outside."""
        t = self.transform
        x, y = apply(t, window.col_off, window.row_off)
        return type(self)(self.crs, Affine(t.a, t.b, x, t.d, t.e, y), window.width, window.height)

    def coarser(self, factor: int) -> Self:
        """Join pixels into cells of `factor` x `factor`, less those that fill no whole cell."""
        t = self.transform
        transform = Affine(t.a * factor, t.b * factor, t.c, t.d * factor, t.e * factor, t.f)
        return type(self)(self.crs, transform, self.width // factor, self.height // factor)

    def moved(self, east: float, north: float) -> Self:
        """Shift the same pixels, by distances in the CRS's units."""
        t = self.transform
        return replace(self, transform=Affine(t.a, t.b, t.c + east, t.d, t.e, t.f + north))

    def blocks(self, size: int = BLOCK) -> Iterator[Window]:
        """Yield windows of at most `size` pixels a side that cover the grid, row by row."""
        for row in range(0, self.height, size):
            for col in range(0, self.width, size):
                yield Window(col, row, min(size, self.width - col), min(size, self.height - row))


def padded(read: Reader, shape: tuple[int, ...], window: Window) -> np.ndarray:
    """Read a window that may reach outside a raster of this shape, with NaN out there."""
    top = max(window.row_off, 0)
    left = max(window.col_off, 0)
    height = min(window.row_off + window.height, shape[0]) - top
    width = min(window.col_off + window.width, shape[1]) - left
    values = np.full((window.height, window.width), np.nan, np.float32)
    if height > 0 and width > 0:
        inside = Window(left - window.col_off, top - window.row_off, width, height)
        values[inside.toslices()] = read(Window(left, top, width, height))
    return values


def cut(values: np.ndarray, window: Window) -> np.ndarray:
    """Copy a window out of an array, with NaN where it reaches outside."""
    return padded(lambda inside: values[inside.toslices()], values.shape, window)


def widened(window: Window, margin: int) -> Window:
    """Add `margin` pixels to each side of a window."""
    corner = window.col_off - margin, window.row_off - margin
    return Window(*corner, window.width + 2 * margin, window.height + 2 * margin)


def require_size_within_limits(path: str | Path, width: int, height: int, remedy: str) -> None:
    """Raise if a raster would have more pixels than delemera takes."""
    if max(width, height) > limits.RASTER_SIDE or width * height > limits.RASTER_PIXELS:
        cause = (
            f"{width:,} x {height:,} pixels is past the limit of {limits.RASTER_SIDE:,} a side "
            f"and {limits.RASTER_PIXELS:,} in all"
        )
        raise InputError(path, cause, remedy)
