"""Where DSMs lie on one grid: their boxes, the places that they form, and the tiles they touch.

A box is an array of left, top, right and bottom, in a grid's pixels.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import product

import numpy as np
from rasterio.windows import Window

from delemera.geodata.crs.ground import ELLIPSOID, LONLAT, convert, near_in_longitude, pixel_metres
from delemera.geodata.crs.scene_grid import scene_grid
from delemera.geodata.raster.grid import Grid, apply

# In pixels: a footprint that ends on a pixel's edge must not gain a column by rounding.
_SLACK = 1e-3
# A tile's sides are whole blocks of most files, and whole pixels of the output's overviews.
_STEP = 256
_LARGEST_SIDE = 1536
_TILE_VALUES = 2**26
# The ground around a tile that a pass reads too. A network learns from crops of twice this.
HALO = 32


def places_on(grid: Grid, other: Grid, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Take columns and rows of `other` to those of `grid`, as an array of (2, ...)."""
    x, y = apply(other.transform, columns, rows)
    if other.crs != grid.crs:
        x, y = convert(other.crs, grid.crs, x, y)
    if grid.crs.is_geographic:
        x = x - 360 * np.round((x - grid.centre[0]) / 360)
    with np.errstate(invalid="ignore"):
        return np.array(apply(~grid.transform, x, y))


def boxes_on(grid: Grid, other: Grid, boxes: Sequence[Sequence[float]] | np.ndarray) -> np.ndarray:
    """Take boxes of `other` to the whole pixels of `grid` that hold them."""
    left, top, right, bottom = np.transpose(boxes)[:, :, None]
    across, down = np.mgrid[0:1:5j, 0:1:5j].reshape(2, -1)
    places = places_on(grid, other, left + across * (right - left), top + down * (bottom - top))
    return np.vstack([np.floor(places.min(2) + _SLACK), np.ceil(places.max(2) - _SLACK)]).T


def box_of(window: Window) -> np.ndarray:
    """Turn a window into a box."""
    left = window.col_off
    top = window.row_off
    return np.array([left, top, left + window.width, top + window.height])


def box_on(grid: Grid, other: Grid) -> np.ndarray:
    """Give the box of all of `other`, on `grid`."""
    return np.asarray(boxes_on(grid, other, [box_of(other.whole).tolist()])[0])


def window_of(box: np.ndarray) -> Window:
    """Turn a box into a window."""
    return Window(*(int(number) for number in (*box[:2], *(box[2:] - box[:2]))))


def area_of(boxes: np.ndarray) -> np.ndarray:
    """Count each box's pixels. An inverted box has none."""
    return np.asarray(np.prod(np.maximum(boxes[..., 2:] - boxes[..., :2], 0), axis=-1))


def overlaps_of(boxes: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Cut each of `boxes` to its part within `box`. It has no area where there is none."""
    corners = np.maximum(boxes[..., :2], box[:2]), np.minimum(boxes[..., 2:], box[2:])
    return np.concatenate(corners, axis=-1)


def shared_areas(boxes: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Count the pixels that each of `boxes` shares with `box`."""
    return area_of(overlaps_of(boxes, box))


def around(boxes: np.ndarray) -> np.ndarray:
    """Give the box that holds them all."""
    return np.append(boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0))


def finest_lattice(grids: Sequence[Grid], slack: float = 1.02) -> Grid:
    """Choose the finest grid, turned north-up. Of those within `slack`, it takes the first."""
    sizes = [math.prod(pixel_metres(grid)) for grid in grids]
    finest = next(g for g, size in zip(grids, sizes, strict=True) if size < slack * min(sizes))
    return finest if finest.is_north_up else scene_grid("a DSM", near_in_longitude(finest), None)


def common_grid(grids: Sequence[Grid]) -> Grid:
    """Carry the finest grid's pixels on over all the grids, which must be of one place."""
    lattice = finest_lattice(grids)
    return lattice.part(window_of(around(np.array([box_on(lattice, grid) for grid in grids]))))


class Groups:
    """Numbers from 0, joined into groups. Each group's label is its lowest number."""

    def __init__(self, count: int, joined: Iterable[Sequence[int]] = ()) -> None:
        self.labels = np.arange(count)
        for numbers in joined:
            self.join(numbers)

    def join(self, numbers: Sequence[int]) -> None:
        """Make one group of those that these numbers are in."""
        labels = self.labels[list(numbers)]
        if labels.min() < labels.max():
            self.labels[np.isin(self.labels, labels)] = labels.min()

    def members(self) -> list[list[int]]:
        """List each group's numbers."""
        return [np.flatnonzero(self.labels == label).tolist() for label in np.unique(self.labels)]


def places_of(grids: Sequence[Grid]) -> list[list[int]]:
    """Group the numbers of grids that may touch, wherever on Earth they lie."""
    if not grids:
        return []
    degrees = [convert(grid.crs, LONLAT, *grid.centre) for grid in grids]
    lon, lat = np.radians(degrees).T
    points = ELLIPSOID.a * np.column_stack(
        [np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)]
    )
    sides = np.array([np.multiply(pixel_metres(grid), grid.shape[::-1]) for grid in grids])
    radii = np.hypot(*sides.T) / 2
    near = (
        np.flatnonzero(np.linalg.norm(points - point, axis=1) <= radii + radius).tolist()
        for point, radius in zip(points, radii, strict=True)
    )
    return Groups(len(grids), near).members()


def even_sides(grid: Grid, most: tuple[int, int], step: int = 1) -> tuple[int, int]:
    """Choose equal tiles' width and height, up to the `most` of each, in multiples of `step`."""
    extents = np.array([grid.width, grid.height])
    width, height = (step * np.ceil(extents / np.ceil(extents / most) / step)).astype(int).tolist()
    return width, height


def touched(boxes: np.ndarray, grid: Grid, sides: tuple[int, int]) -> set[tuple[int, int]]:
    """Find the row and column of each tile that a box touches. The outer tiles reach beyond."""
    last_pixel = np.subtract(grid.shape[::-1], 1)
    first = (boxes[:, :2].clip(0, last_pixel) // sides).astype(int).tolist()
    last = ((boxes[:, 2:] - 1).clip(0, last_pixel) // sides).astype(int).tolist()
    return {
        tile
        for (left, top), (right, bottom) in zip(first, last, strict=True)
        for tile in product(range(top, bottom + 1), range(left, right + 1))
    }


def tile_sides(
    grid: Grid, footprints: Sequence[np.ndarray], most: int | None, is_striped: bool
) -> tuple[int, int]:
    """Choose the width and height of tiles whose stack fits in memory. Either is up to `most`.

    Large tiles read few of the files' blocks twice. A file in strips is read a whole row at a
    time, so its tiles are wide. The choice never depends on the machine.
    """
    if most and most < _STEP:
        return most, most
    coarse = tiles_of(grid, footprints, (_LARGEST_SIDE, _LARGEST_SIDE))
    # A model holds four values for each height.
    pixels = _TILE_VALUES // max(map(len, coarse.values())) // (4 if most else 1)
    if is_striped and not most:
        return even_sides(grid, (max(_STEP, pixels // _STEP), _STEP), _STEP)
    side = min(max(_STEP, math.isqrt(pixels)), most or _LARGEST_SIDE) // _STEP * _STEP
    return even_sides(grid, (side, side), _STEP)


def tiles_of(
    grid: Grid, footprints: Sequence[np.ndarray], sides: tuple[int, int]
) -> dict[Window, list[int]]:
    """List the tiles that any footprint touches, each with the numbers of those that do."""
    numbers = defaultdict(list)
    for number, boxes in enumerate(footprints):
        for tile in touched(boxes, grid, sides):
            numbers[tile].append(number)
    width, height = sides
    return {
        Window(column * width, row * height, width, height).intersection(grid.whole): present
        for (row, column), present in sorted(numbers.items())
    }
