"""Blocks of ground, each wholly in one split, and where chips fit inside them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from pyproj import CRS
from rasterio.windows import Window

from delemera.core.files import read_record
from delemera.core.layout import Layout
from delemera.dataset.splits import Box
from delemera.geodata.crs.ground import convert, pixel_metres
from delemera.geodata.raster.grid import Grid, apply

# A chip's width in a block over its own, if it is turned by about 3 degrees.
_ROOM_TO_TURN = 1.06


def _turned_width(grid: Grid, zone: CRS) -> float:
    """Measure the metres that one pixel spans along the zone's axes."""
    columns = grid.width / 2 + np.array([0, 1, 0])
    rows = grid.height / 2 + np.array([0, 0, 1])
    x, y = convert(grid.crs, zone, *apply(grid.transform, columns, rows))
    return float(max(np.abs(axis[1:] - axis[0]).sum() for axis in (x, y)))


def pixel_reach(grid: Grid, zone: CRS) -> float:
    """Give the pixel size in metres that blocks must allow for. Another zone's grid needs more."""
    size = max(pixel_metres(grid))
    needed = _turned_width(grid, zone) / _ROOM_TO_TURN
    return size if needed <= size else math.ceil(100 * needed) / 100


def fitting_block_size(chip_size: int, pixel_sizes: list[float]) -> float:
    """Give the metres that hold one chip of the coarsest DSM, even turned by 3 degrees against UTM.

    Pixels of 0.5 m or finer all give the same size. A DSM far coarser than the rest is ignored.
    """
    usual = [size for size in pixel_sizes if size <= 4 * np.median(pixel_sizes)]
    pixel = max(0.5, round(max(usual), 2))
    return float(math.ceil(pixel * (_ROOM_TO_TURN * chip_size + 2)))


@dataclass(frozen=True)
class Block:
    zone: int
    east: int
    north: int

    @property
    def name(self) -> str:
        return f"{self.zone}_{self.east}_{self.north}"


@dataclass(frozen=True)
class Placement:
    """A chip's place. `box` bounds it in the block's zone.

    `counted` is how many of its rows and columns come before its neighbours' start.
    """

    block: Block
    window: Window
    counted: tuple[int, int]
    box: Box


def chip_starts(start: int, stop: int, extent: int, size: int) -> list[tuple[int, int]]:
    """Place chips along one axis of a block. Give each one's start, and the pixels it counts."""
    low = max(start, 0)
    high = min(stop, extent)
    if high - low < size:
        starts = [min(low, stop - size)]
    else:
        # A last sliver is left out. A wider remainder is reached by overlapping the chips.
        count = math.ceil((high - low) / size - 0.25)
        span = min(high - low, count * size)
        first = low + (high - low - span) // 2
        starts = np.linspace(first, first + span - size, count).round().astype(int).tolist()
    ends = [*starts[1:], starts[-1] + size]
    return [(begin, end - begin) for begin, end in zip(starts, ends, strict=True)]


def _pixels_within(
    columns: np.ndarray, rows: np.ndarray, size: int, widest: float
) -> tuple[int, int, int, int]:
    """Find the left, right, top and bottom of the pixels in a turned block, from its corners.

    `widest` is the side of the largest square that fits.
    """
    _, left, right, _ = np.sort(columns, None)
    _, top, bottom, _ = np.sort(rows, None)
    if min(math.floor(right) - math.ceil(left), math.floor(bottom) - math.ceil(top)) < size:
        # The middle corners give too little in a block that is turned far.
        left = columns.mean() - widest / 2
        right = columns.mean() + widest / 2
        top = rows.mean() - widest / 2
        bottom = rows.mean() + widest / 2
    return math.ceil(left), math.floor(right), math.ceil(top), math.floor(bottom)


def place_chips(
    ground: Grid, zone: CRS, block_size: float, size: int
) -> Iterator[Placement | None]:
    """Place chips on a scene's true ground. Yield None for each block too small to hold one."""
    x, y = convert(ground.crs, zone, *ground.outline())
    easts = np.arange(x.min() // block_size, x.max() // block_size + 2).astype(int)
    norths = np.arange(y.max() // block_size + 1, y.min() // block_size - 1, -1).astype(int)
    corners = np.meshgrid(easts * block_size, norths * block_size)
    columns, rows = apply(~ground.transform, *convert(zone, ground.crs, *corners))
    epsg = zone.to_epsg() or 0
    widest = block_size / _turned_width(ground, zone)
    for i, j in np.ndindex(len(norths) - 1, len(easts) - 1):
        around = columns[i : i + 2, j : j + 2], rows[i : i + 2, j : j + 2]
        left, right, top, bottom = _pixels_within(*around, size, widest)
        if right <= 0 or bottom <= 0 or left >= ground.width or top >= ground.height:
            continue
        if min(right - left, bottom - top) < size:
            yield None
            continue
        block = Block(epsg, int(easts[j]), int(norths[i + 1]))
        for row, height in chip_starts(top, bottom, ground.height, size):
            for column, width in chip_starts(left, right, ground.width, size):
                window = Window(column, row, size, size)
                x, y = convert(ground.crs, zone, *ground.part(window).outline(2))
                box = float(x.min()), float(y.min()), float(x.max()), float(y.max())
                yield Placement(block, window, (height, width), box)


def kept_block_sizes(layout: Layout, chip_size: int, pixel_sizes: list[float]) -> dict[str, float]:
    """Give the blocks' sizes in metres by chip size, from the last run's record or else anew.

    A choice stands as long as any DSM still calls for it, so a later DSM moves no block.
    """
    path = layout.block_sizes()
    key = str(chip_size)
    remedy = "Delete it, and the size of the blocks is chosen again."
    kept: dict[str, float] = read_record(path, remedy=remedy) if path.exists() else {}
    if kept.get(key) in [fitting_block_size(chip_size, [pixel]) for pixel in set(pixel_sizes)]:
        return kept
    return kept | {key: fitting_block_size(chip_size, pixel_sizes)}
