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

_USUAL_PIXEL_METRES = 0.5
# A chip's width in a block over its own, if it is turned by about 3 degrees.
_ROOM_TO_TURN = 1.06


def _turned_width(grid: Grid, zone: CRS) -> float:
    """The metres that one pixel spans along the zone's axes."""
    columns = grid.width / 2 + np.array([0, 1, 0])
    rows = grid.height / 2 + np.array([0, 0, 1])
    x, y = convert(grid.crs, zone, *apply(grid.transform, columns, rows))
    return float(max(np.abs(axis[1:] - axis[0]).sum() for axis in (x, y)))


def pixel_reach(grid: Grid, zone: CRS) -> float:
    """The pixel size that blocks must allow for. It is larger on another zone's grid."""
    size = max(pixel_metres(grid))
    needed = _turned_width(grid, zone) / _ROOM_TO_TURN
    return size if needed <= size else math.ceil(100 * needed) / 100


def fitting_block_size(chip_size: int, pixel_sizes: list[float]) -> float:
    """Metres that hold one chip of the coarsest DSM, even turned by 3 degrees against UTM.

    Finer DSMs all give the same size, and one far coarser than the rest is not waited for.
    """
    usual = [size for size in pixel_sizes if size <= 4 * np.median(pixel_sizes)]
    pixel = max(_USUAL_PIXEL_METRES, round(max(usual), 2))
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
    """`counted` is how many of the chip's rows and columns come before its neighbours' start.

    `box` bounds it in the block's zone.
    """

    block: Block
    window: Window
    counted: tuple[int, int]
    box: Box


def chip_starts(start: int, stop: int, extent: int, size: int) -> list[tuple[int, int]]:
    """Along one axis of a block: each chip's start, and how many pixels it counts."""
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
    """Left, right, top and bottom of pixels inside a turned block, from its corners.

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


def _box(chip: Grid, zone: CRS) -> Box:
    x, y = convert(chip.crs, zone, *chip.outline(2))
    return float(x.min()), float(y.min()), float(x.max()), float(y.max())


def place_chips(
    ground: Grid, zone: CRS, block_size: float, size: int
) -> Iterator[Placement | None]:
    """Chips on a scene's true ground, and None for each block too small to hold one."""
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
                yield Placement(block, window, (height, width), _box(ground.part(window), zone))


def kept_block_sizes(layout: Layout, chip_size: int, pixel_sizes: list[float]) -> dict[str, float]:
    """Block sizes by chip size.

    A choice stands as long as any DSM still calls for it, so a later DSM moves no block.
    """
    path = layout.block_sizes()
    key = str(chip_size)
    remedy = "Delete it, and the size of the blocks is chosen again."
    kept: dict[str, float] = read_record(path, remedy=remedy) if path.exists() else {}
    if kept.get(key) in [fitting_block_size(chip_size, [pixel]) for pixel in set(pixel_sizes)]:
        return kept
    return kept | {key: fitting_block_size(chip_size, pixel_sizes)}
