"""Reading heights on any grid: by averages for fitting, and with sharp walls for labels."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from rasterio.windows import Window, crop, subdivide

from delemera.geodata.crs.ground import convert_as_gdal, near_in_longitude, pixel_metres
from delemera.geodata.raster.grid import Grid, apply, widened
from delemera.geodata.raster.warp import Layer

_LOWEST_WALL_METRES = 0.5
_BREAK_METRES = 0.7
# No shift is known better than this, so a place so near a cell's centre keeps the cell's value.
_ON_CENTRE_METRES = 0.02
_ON_CENTRE_CELLS = 0.04
_STRIP_PIXELS = 2**16  # Strips stay in the processor's cache.
_MOST_CELLS = 4_000_000


def block_means(values: np.ndarray, factor: int) -> np.ndarray:
    """Average the known values in each whole block of `factor` x `factor`."""
    if factor == 1:
        return values
    rows, columns = (side // factor for side in values.shape)
    values = values[: rows * factor, : columns * factor]

    def sums(field: np.ndarray) -> np.ndarray:
        by_row = field.reshape(rows, factor, columns * factor).sum(axis=1, dtype=np.float32)
        return by_row.reshape(rows, columns, factor) @ np.ones(factor, np.float32)

    known = np.isfinite(values)
    with np.errstate(invalid="ignore"):
        return sums(np.where(known, values, 0)) / sums(known)


def gaussian(values: np.ndarray, sigma: float) -> np.ndarray:
    """Blur as scipy's `gaussian_filter(truncate=3)`, whose import would double a scene's time."""
    radius = int(3 * sigma + 0.5)
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    weights = (weights / weights.sum()).astype(np.float32)
    for _ in range(2):
        padded = np.pad(values, ((radius, radius), (0, 0)), "symmetric")
        rows = len(values)
        blurred = weights[0] * padded[:rows]
        for offset in range(1, len(weights)):
            blurred += weights[offset] * padded[offset : offset + rows]
        values = blurred.T
    return values


def _without_voids(
    blend: Callable[[np.ndarray], np.ndarray], values: np.ndarray, least_weight: float
) -> np.ndarray:
    """Blend the known values alone. Where they weigh under `least_weight`, the result is void."""
    known = np.isfinite(values)
    if known.all():
        return blend(values)
    weight = blend(known.astype(np.float32))
    weight[weight < least_weight] = np.nan
    return blend(np.where(known, values, 0)) / weight


def smooth(values: np.ndarray, sigma: float) -> np.ndarray:
    """Blur by `sigma` cells, keeping voids out of their neighbours and closing pinholes."""
    return _without_voids(lambda field: gaussian(field, sigma), values, least_weight=0.15)


def near_a_break(patches: np.ndarray, cells: int) -> np.ndarray:
    """Mark the cells of (patch, y, x) that are within `cells` of a sudden change of slope."""
    is_near = np.zeros(patches.shape, bool)
    is_near[:, 1:-1] |= np.abs(np.diff(patches, 2, axis=1)) > _BREAK_METRES
    is_near[:, :, 1:-1] |= np.abs(np.diff(patches, 2, axis=2)) > _BREAK_METRES
    for _ in range(2):
        for _ in range(cells):
            is_near[:, 1:] |= is_near[:, :-1]
            is_near[:, :-1] |= is_near[:, 1:]
        is_near = is_near.transpose(0, 2, 1)
    return is_near


def bilinear(values: np.ndarray, column: np.ndarray, row: np.ndarray) -> np.ndarray:
    """Interpolate at places that lie between cells' centres. The first centre is at (0, 0)."""
    left = np.floor(column)
    top = np.floor(row)
    width = values.shape[1]
    index = top.astype(np.intp) * width + left.astype(np.intp)
    east = column - left
    south = row - top
    flat = values.ravel()
    north_west, north_east, south_west, south_east = (
        flat[step:].take(index) for step in (0, 1, width, width + 1)
    )
    upper = north_west + east * (north_east - north_west)
    lower = south_west + east * (south_east - south_west)
    return upper + south * (lower - upper)


def _gentle_steps(values: np.ndarray, cell: float) -> np.ndarray:
    """Give the rise from each row to the next, or NaN across a wall or a void.

    A step steeper than 45 degrees is a wall, unless the steps on both sides of it go the same way
    at least half as steeply, as on a mountainside.
    """
    steps = np.diff(values, axis=0, append=np.float32(np.nan))
    middle = steps[1:-1]
    squared = middle * middle
    carries_on = np.fmin(steps[:-2] * middle, steps[2:] * middle) > squared / 2
    middle[(squared > max(cell, _LOWEST_WALL_METRES) ** 2) & ~carries_on] = np.nan
    return steps


def _rise(steps: np.ndarray, index: np.ndarray, offset: np.ndarray, stride: int) -> np.ndarray:
    """Give the rise over `offset` cells. Before a wall or a void, the slope behind carries on."""
    is_back = offset < 0
    ahead = steps.take(index - stride * is_back)
    behind = steps.take(index - stride * ~is_back)
    return np.nan_to_num(np.where(np.isnan(ahead), behind, ahead)) * offset


def _on_centre(cell: tuple[float, float]) -> float:
    return min(_ON_CENTRE_METRES / max(cell), _ON_CENTRE_CELLS)


def _moved_down(values: np.ndarray, cell: float, offset: float) -> np.ndarray:
    """Interpolate the heights `offset` rows further down, for all but two rows at each end."""
    if not offset:
        return values[2:-2]
    steps = _gentle_steps(values, cell)
    ahead, behind = (steps[2:-2], steps[1:-3])[:: 1 if offset > 0 else -1]
    rise = np.where(np.isnan(ahead), behind, ahead)
    rise[np.isnan(rise)] = 0
    rise *= offset
    rise += values[2:-2]
    return rise


def shifted(values: np.ndarray, cell: tuple[float, float], east: float, south: float) -> np.ndarray:
    """Interpolate as `interpolate` does, at one offset of up to half a cell from every centre.

    It is many times faster. The result is two cells smaller than `values` on each side.
    """
    east, south = (0 if abs(offset) < _on_centre(cell) else offset for offset in (east, south))
    heights = np.empty(np.subtract(values.shape, 4), np.float32)
    rows = max(1, 2 * _STRIP_PIXELS // values.shape[1])
    for top in range(0, len(heights), rows):
        strip = _moved_down(values[top : top + rows + 4], cell[1], south)
        heights[top : top + rows] = _moved_down(strip.T, cell[0], east).T
    return heights


def interpolate(
    values: np.ndarray, cell: tuple[float, float], column: np.ndarray, row: np.ndarray
) -> np.ndarray:
    """Interpolate bilinearly, but by a wall or a void, extend the nearest cell along its slope.

    `cell` is a cell's width and height in metres. Places must lie two cells inside `values`.
    """
    width = values.shape[1]
    shape = column.shape
    down = _gentle_steps(values, cell[1]).ravel()
    across = _gentle_steps(values.T, cell[0]).T.ravel()
    on_centre = _on_centre(cell)
    columns = column.ravel()
    rows = row.ravel()
    heights = np.empty(column.size, np.float32)
    for start in range(0, len(heights), _STRIP_PIXELS):
        strip = slice(start, start + _STRIP_PIXELS)
        near_column = np.floor(columns[strip] + 0.5)
        near_row = np.floor(rows[strip] + 0.5)
        east = columns[strip] - near_column
        south = rows[strip] - near_row
        east[np.abs(east) < on_centre] = south[np.abs(south) < on_centre] = 0
        index = near_row.astype(np.intp) * width + near_column.astype(np.intp)
        sideways = np.where(east < 0, -1, 1)
        onwards = np.where(south < 0, -width, width)
        # The four sides of the square of cells around each place. Any NaN among them shows.
        along = index + np.minimum(sideways, 0)
        below = index + np.minimum(onwards, 0)
        near_slope = across.take(along)
        far_slope = across.take(along + onwards)
        rise = (near_slope + np.abs(south) * (far_slope - near_slope)) * east
        rise += down.take(below) * south + 0 * down.take(below + sideways)
        broken = np.flatnonzero(np.isnan(rise))
        rise[broken] = _rise(across, index[broken], east[broken], 1)
        rise[broken] += _rise(down, index[broken], south[broken], width)
        heights[strip] = values.take(index) + rise
    return heights.reshape(shape)


def read_means(layer: Layer, window: Window, factor: int) -> np.ndarray:
    """Read means of `factor` x `factor` pixels. The window counts those, and may reach outside."""
    means = np.full((window.height, window.width), np.nan, np.float32)
    inside = crop(window, *(math.ceil(side / factor) for side in layer.grid.shape))
    side = max(1, math.isqrt(_MOST_CELLS) // factor)
    for block in subdivide(inside, side, side):
        column, row, *size = block.flatten()
        pixels = layer.read(Window(*(factor * n for n in block.flatten())))
        part = Window(column - window.col_off, row - window.row_off, *size)
        means[part.toslices()] = block_means(pixels, factor)
    return means


@lru_cache(maxsize=16)
def _knot_weights(pixels: int, spacing: int = 32) -> tuple[np.ndarray, np.ndarray]:
    """Place knots along one side, and give each pixel's linear weights for them."""
    count = math.ceil(pixels / spacing) + 1
    place = (np.arange(pixels) + 0.5) / pixels * (count - 1)
    weights = np.maximum(0, 1 - np.abs(place[:, None] - np.arange(count)))
    return np.linspace(0, pixels, count), weights


def _window_around(knots: np.ndarray) -> Window:
    left, top = (math.floor(axis.min()) - 3 for axis in knots)
    right, bottom = (math.ceil(axis.max()) + 3 for axis in knots)
    return Window(left, top, right - left, bottom - top)


def _places(knots: np.ndarray, window: Window, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Give each pixel's column and row in the window, whose first centre is at 0."""
    across = _knot_weights(grid.width)[1]
    down = _knot_weights(grid.height)[1]
    column, row = (
        (down @ (axis - start - 0.5)).astype(np.float32) @ across.T.astype(np.float32)
        for axis, start in zip(knots, (window.col_off, window.row_off), strict=True)
    )
    return column, row


def _nearest(values: np.ndarray, column: np.ndarray, row: np.ndarray) -> np.ndarray:
    return np.asarray(values[(row + 0.5).astype(np.intp), (column + 0.5).astype(np.intp)])


class Resampler:
    """Reads a layer at the pixel centres of any grid. The layer must give NaN beyond its edges."""

    def __init__(self, layer: Layer) -> None:
        self._layer = layer
        self._grid = layer.grid
        self.cell = pixel_metres(self._grid)

    def _knots(self, grid: Grid) -> np.ndarray:
        """Find the layer's (column, row) at a lattice of the grid's points."""
        columns = _knot_weights(grid.width)[0]
        rows = _knot_weights(grid.height)[0]
        x, y = apply(grid.transform, *np.meshgrid(columns, rows))
        return np.stack(apply(~self._grid.transform, *convert_as_gdal(grid.crs, self._grid, x, y)))

    def averaged(self, grid: Grid, pixel: float) -> np.ndarray:
        """Interpolate between means of as many cells as fit in `pixel` metres, ignoring voids."""
        factor = max(1, min(int(pixel / max(self.cell) + 0.01), *self._grid.shape))
        knots = self._knots(grid) / factor
        if not np.isfinite(knots).all():
            return np.full(grid.shape, np.nan, np.float32)
        window = _window_around(knots)
        values = read_means(self._layer, window, factor)
        places = _places(knots, window, grid)
        return _without_voids(lambda field: bilinear(field, *places), values, least_weight=0.4)

    def _sampled(self, grid: Grid, sample: Callable[..., np.ndarray]) -> np.ndarray:
        """Call `sample` with the layer's values, and each pixel's column and row among them."""
        knots = self._knots(grid)
        if not np.isfinite(knots).all():
            return np.full(grid.shape, np.nan, np.float32)
        window = _window_around(knots)
        if window.width * window.height > _MOST_CELLS and grid.width * grid.height > 1:
            heights = np.empty(grid.shape, np.float32)
            for part in grid.blocks(math.ceil(max(grid.shape) / 2)):
                heights[part.toslices()] = self._sampled(grid.part(part), sample)
            return heights
        return sample(self._layer.read(window), *_places(knots, window, grid))

    def interpolated(self, grid: Grid) -> np.ndarray:
        """Interpolate at the grid's pixels, but never across a wall or a void."""
        return self._sampled(grid, lambda values, *places: interpolate(values, self.cell, *places))

    def window_under(self, grid: Grid) -> tuple[Window, float, float] | None:
        """Find the nearest window, and the part of a cell east and south that remains.

        Gives None unless the grid is the layer's own, moved.
        """
        ours = self._grid.transform
        theirs = grid.transform
        our_axes, their_axes = ([t.a, t.b, t.d, t.e] for t in (ours, theirs))
        if not np.allclose(our_axes, their_axes, rtol=1e-9, atol=0) or grid.crs != self._grid.crs:
            return None
        corner = near_in_longitude(grid, self._grid).transform
        # Rounded, so that every tile of one grid is moved by exactly the same part of a cell.
        column, row = (round(place, 5) for place in apply(~ours, corner.c, corner.f))
        left = math.floor(column + 0.5)
        top = math.floor(row + 0.5)
        window = Window(left, top, grid.width, grid.height)
        return window, round(column - left, 5), round(row - top, 5)

    def nearest(self, grid: Grid) -> np.ndarray:
        """Take the nearest cell, which keeps walls sharp, and voids their size."""
        under = self.window_under(grid)
        return self._layer.read(under[0]) if under else self._sampled(grid, _nearest)

    def resampled(self, grid: Grid) -> np.ndarray:
        """Resample in the way that suits the grid: by a shift, by means or by interpolation."""
        under = self.window_under(grid)
        if under:
            window, east, south = under
            return shifted(self._layer.read(widened(window, 2)), self.cell, east, south)
        if self.averages(grid):
            return self.averaged(grid, min(pixel_metres(grid)))
        return self.interpolated(grid)

    def averages(self, grid: Grid) -> bool:
        """Tell whether a grid's pixels are so coarse that `resampled` takes means for them."""
        return min(pixel_metres(grid)) > 1.99 * max(self.cell)
