"""Points to a surface: the highest return in each cell that is not isolated noise."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from affine import Affine
from rasterio.windows import Window

from delemera.config.geodata import GridSettings
from delemera.geodata.crs.ground import near_in_longitude
from delemera.geodata.lidar.cell_size import Cells
from delemera.geodata.lidar.points import LAST_STANDARD_CLASS, WATER_CLASS, Tops, class_table
from delemera.geodata.lidar.reading import SiteCrs
from delemera.geodata.lidar.spill import Spill
from delemera.geodata.raster.grid import Grid, widened

COLUMN_CELLS = 4
_LAYERS = 64
_LEAST_SHARE = 0.15
_FEW_POINTS = 5
_FEWEST_INNER_COLUMNS = 4
_SEEN_THROUGH = 0.9


def _is_seen_through(body: np.ndarray, is_solid: np.ndarray) -> np.ndarray:
    """Tell, by label, whether a body has another under nearly all of it. Roofs hide the ground."""
    from scipy import ndimage

    solid = np.where(is_solid[body], body, 0)
    lowest = np.take_along_axis(solid, (solid > 0).argmax(axis=2)[..., None], axis=2)
    labels, voxels_above = np.unique(solid[(solid > 0) & (solid != lowest)], return_counts=True)
    is_seen = np.zeros_like(is_solid)
    for label in labels[voxels_above >= _FEWEST_INNER_COLUMNS]:
        # The columns on a roof's rim hold ground too, so only those within it tell.
        inner = ndimage.binary_erosion((body == label).any(axis=2), np.ones((3, 3)))
        if inner.sum() >= _FEWEST_INNER_COLUMNS:
            is_seen[label] = np.mean(lowest[inner] != label) >= _SEEN_THROUGH
    return is_seen


class Voxels:
    """Point counts in columns of cells, in layers `gap` high.

    Voxels that touch form a body. A mast or a tower's roof is joined to the ground by its other
    returns, or fills its own columns. Birds and multipath are a small part of theirs, and cloud
    has the ground under it.
    """

    def __init__(self, shape: tuple[int, ...], low: float, high: float, gap: float) -> None:
        self._layer_metres = max(gap, (high - low) / _LAYERS)
        self._lowest = int(low // self._layer_metres)
        layers = int(high // self._layer_metres) - self._lowest + 1
        rows, columns = (-(-side // COLUMN_CELLS) for side in shape)
        self._counts = np.zeros((rows, columns, layers), np.int64)

    def index(self, row: np.ndarray, column: np.ndarray, z: np.ndarray) -> np.ndarray:
        """Give the flat index of each point's voxel, from its cell and its height in metres."""
        _, columns, layers = self._counts.shape
        layer = np.floor(z.astype(np.float64) / self._layer_metres).astype(np.int64) - self._lowest
        place = row // COLUMN_CELLS * columns + column // COLUMN_CELLS
        index: np.ndarray = place * layers + layer.clip(0, layers - 1)
        return index

    def add(self, index: np.ndarray) -> None:
        """Count a point in each of these voxels."""
        np.add.at(self._counts.reshape(-1), index, 1)

    @cached_property
    def floating(self) -> np.ndarray:
        """Whether each voxel, by `index`, belongs to a floating body."""
        from scipy import ndimage  # Slow to import, and most blocks never come here.

        counts = self._counts
        body, _ = ndimage.label(counts > 0, np.ones((3, 3, 3)))
        row, column, layer = np.nonzero(body)
        label = body[row, column, layer]
        held = counts[row, column, layer]
        points = np.bincount(label, held)
        # Each voxel takes its part of its column, so that a body's sum counts each column once.
        column_total = counts.sum(axis=2)[row, column]
        place = (label.astype(np.int64) * counts.shape[0] + row) * counts.shape[1] + column
        _, group, voxels_in_column = np.unique(place, return_inverse=True, return_counts=True)
        around = np.bincount(label, column_total / voxels_in_column[group])
        is_floating = points < _LEAST_SHARE * around
        is_floating |= _is_seen_through(body, (points > _FEW_POINTS) & ~is_floating)

        # Over water there is nothing in the column, so a few points are held to the nearest land.
        is_solid = (points > _FEW_POINTS) & ~is_floating
        solid = is_solid[body] & (body > 0)
        if solid.any():
            nearest = ndimage.distance_transform_edt(
                ~solid.any(axis=2), return_distances=False, return_indices=True
            )
            within_reach = ndimage.maximum_filter1d(solid, 3, axis=2)
            is_held = within_reach[nearest[0][row, column], nearest[1][row, column], layer]
            is_floating |= (points <= _FEW_POINTS) & (np.bincount(label, is_held) == 0)
        is_floating[0] = False
        floating: np.ndarray = is_floating[body].reshape(-1)
        return floating


_HALO = 4 * COLUMN_CELLS
_CORE = (slice(_HALO, -_HALO),) * 2


@dataclass
class Block:
    """A gridded window: heights in metres, a water mask, and the count of dropped noise."""

    heights: np.ndarray
    water: np.ndarray
    isolated: int
    tops: Tops


def _neighbours(values: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the flat places of the cells `chosen` in the core, and their neighbours' as (n, 8)."""
    width = values.shape[1]
    row, column = np.nonzero(chosen)
    places = (row + _HALO) * width + column + _HALO
    steps = [down * width + across for down in (-1, 0, 1) for across in (-1, 0, 1)]
    return places, places[:, None] + np.array([step for step in steps if step])


def fill_pinholes(heights: np.ndarray, water: np.ndarray) -> None:
    """Give an empty cell with five or more filled neighbours the median one's return."""
    places, neighbours = _neighbours(heights, np.isnan(heights[_CORE]))
    ranked = np.sort(heights.take(neighbours), axis=1)
    is_pinhole = np.isfinite(ranked[:, 4])  # Five are known, since NaN sorts last.
    places = places[is_pinhole]
    ranked = ranked[is_pinhole]
    filled = np.count_nonzero(np.isfinite(ranked), axis=1)
    heights.put(places, ranked[np.arange(len(places)), (filled - 1) // 2])
    if water.any():
        water.put(places, 2 * water.take(neighbours[is_pinhole]).sum(axis=1) > filled)


def _unknown_tops(heights: np.ndarray, classes: np.ndarray, spike_metres: float = 5.0) -> Tops:
    """Count each nonstandard class's top cells, and those well above all but two neighbours."""
    places, neighbours = _neighbours(heights, classes[_CORE] > LAST_STANDARD_CLASS)
    third_highest = -np.sort(-heights.take(neighbours), axis=1)[:, 2]
    is_spike = heights.take(places) > third_highest + spike_metres
    top_classes = classes.take(places)
    return Tops(
        np.bincount(top_classes, minlength=256), np.bincount(top_classes[is_spike], minlength=256)
    )


class Gridder:
    """Grids a spill, block by block. `left_out` are classes that it holds and that are skipped."""

    def __init__(
        self,
        spill: Spill,
        frame: SiteCrs,
        cells: Cells,
        settings: GridSettings,
        left_out: Sequence[int] = (),
    ) -> None:
        self._spill = spill
        self._settings = settings
        self._across, self._down = across, down = cells
        self._is_kept = ~class_table(left_out) if left_out else None
        self._west, east = across.index(np.array(spill.bounds[::2])).tolist()
        south, self._north = down.index(np.array(spill.bounds[1::2])).tolist()
        left = across.edge(self._west) / frame.east
        top = down.edge(self._north + 1) / frame.north
        transform = Affine(across.size / frame.east, 0, left, 0, -down.size / frame.north, top)
        grid = Grid(frame.crs, transform, east - self._west + 1, self._north - south + 1)
        self.grid = near_in_longitude(grid)

    def _points(self, window: Window) -> Iterator[tuple[np.ndarray, ...]]:
        """Yield batches of (row, column, height, class) within the window."""
        west = self._west + window.col_off
        north = self._north - window.row_off
        x = self._across.edge(west - 1), self._across.edge(west + window.width + 1)
        y = self._down.edge(north - window.height), self._down.edge(north + 2)
        for points in self._spill.near((x[0], y[0], x[1], y[1])):
            column = self._across.index(points.x)
            row = self._down.index(points.y)
            column -= west
            np.subtract(north, row, out=row)
            # As unsigned numbers, the negative ones are too large.
            keep = (row.view(np.uint64) < window.height) & (column.view(np.uint64) < window.width)
            if self._is_kept is not None:
                keep &= self._is_kept[points.classes]
            yield row[keep], column[keep], points.z[keep], points.classes[keep]

    def _highest(
        self, window: Window, voxels: Voxels | None = None
    ) -> tuple[np.ndarray, float, int]:
        """Give each cell's top outside floating voxels, the lowest height, and the points dropped.

        A top is a float64 whose last byte, which a float32 height leaves empty, is its class.
        """
        height = window.height
        width = window.width
        tops = np.full(height * width, -np.inf)
        low = np.inf
        isolated = 0
        for row, column, z, classes in self._points(window):
            low = min(low, float(z.min(initial=np.inf)))
            marked = z.astype(np.float64)
            marked.view(np.uint64)[:] |= classes
            if voxels:
                dropped = voxels.floating[voxels.index(row, column, z)]
                in_core = (row >= _HALO) & (row < height - _HALO)
                in_core &= (column >= _HALO) & (column < width - _HALO)
                isolated += int(np.count_nonzero(dropped & in_core))
                marked[dropped] = -np.inf
            row *= width
            row += column
            np.maximum.at(tops, row, marked)
        return tops.reshape(height, width), low, isolated

    def block(self, window: Window) -> Block:
        """Grid one window, with a halo so that its edges do not show. Threads may share this."""
        wide = widened(window, _HALO)
        tops, low, isolated = self._highest(wide)
        gap = self._settings.isolation_gap
        high = float(tops.max())
        if gap is not None and high - low > gap:
            voxels = Voxels(tops.shape, low, high, gap)
            for row, column, z, _ in self._points(wide):
                voxels.add(voxels.index(row, column, z))
            if voxels.floating.any():
                tops, _, isolated = self._highest(wide, voxels)
        heights = tops.astype(np.float32)
        classes = tops.view(np.uint64).astype(np.uint8)
        heights[np.isinf(heights)] = np.nan
        water = classes == WATER_CLASS
        unknown = _unknown_tops(heights, classes)
        if self._settings.fill_pinholes and low < np.inf:
            fill_pinholes(heights, water)
        return Block(heights[_CORE], water[_CORE], isolated, unknown)
