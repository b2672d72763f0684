"""Water and the user's `exclude`, from a raster or from polygons. Both lie on true ground."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pyproj import CRS
from pyproj.exceptions import ProjError
from rasterio.io import DatasetReader
from rasterio.windows import Window

from delemera.core.errors import InputError
from delemera.core.layout import Layout
from delemera.geodata.align.resample import Resampler
from delemera.geodata.crs.ground import LONLAT, convert, pixel_metres
from delemera.geodata.crs.reference import is_in_range
from delemera.geodata.crs.scene_grid import require_overlap
from delemera.geodata.raster.geotiff import (
    grid_of,
    is_placeholder,
    open_raster,
    write_placeholder,
    write_raster,
)
from delemera.geodata.raster.grid import Grid, Reader, widened
from delemera.geodata.raster.rasters import open_image
from delemera.geodata.raster.warp import Layer, layer_of, warp
from delemera.geodata.records import SceneRecord
from delemera.inputs.sources import is_vector_file

_MARGIN_METRES = 200
# Water rises less than this from one cell of an overview to the next.
_RIPPLE_METRES = 0.05
_RIVER_SLOPE = 0.005


def _read_layer(path: Path, around: Grid, column: str, where: str | None) -> tuple[CRS, np.ndarray]:
    """Read a vector file's CRS, and its geometries near a grid as WKB."""
    import pyogrio

    layers = [name for name, kind in pyogrio.list_layers(path) if kind]
    if len(layers) != 1:
        cause = f"has {len(layers)} vector layers ({', '.join(layers)}), and a mask needs one"
        raise InputError(path, cause, f"Export one alone: `ogr2ogr {column}.gpkg FILE LAYER`.")
    info = pyogrio.read_info(path, layers[0], force_total_bounds=True)
    remedy = "Give it its real CRS with `ogr2ogr -a_srs`."
    if not info["crs"]:
        raise InputError(path, "has no CRS", remedy)
    crs = CRS(info["crs"]).to_2d()
    if info["features"] and not is_in_range(crs, *info["total_bounds"][:2]):
        raise InputError(path, f"its coordinates lie far outside the range of {crs.name}", remedy)
    x, y = convert(around.crs, crs, *around.outline())
    box = x.min(), y.min(), x.max(), y.max()
    return crs, pyogrio.raw.read(path, layers[0], where=where, bbox=box, force_2d=True)[2]


class Polygons:
    """1 where a pixel's centre is in a polygon, on the DSM's pixels and a margin around them.

    `reach` is how many metres alignment may move the DSM over the ground. `where` chooses among
    the polygons, in SQL.
    """

    def __init__(
        self,
        path: Path,
        dsm: Grid,
        column: str = "water",
        reach: float = 0,
        where: str | None = None,
    ) -> None:
        import shapely
        from pyogrio.errors import DataLayerError, DataSourceError

        margin = int((_MARGIN_METRES + reach) / min(pixel_metres(dsm))) + 1
        self.grid = dsm.part(widened(dsm.whole, margin))
        try:
            with warnings.catch_warnings(action="ignore"):
                crs, encoded = _read_layer(path.absolute(), self.grid, column, where)
            parts = shapely.get_parts(shapely.get_parts(shapely.from_wkb(encoded)))
        except (DataLayerError, DataSourceError, ProjError, shapely.GEOSException) as error:
            remedy = f"`{column}` must be a raster or a polygon file that GDAL reads."
            raise InputError(path, f"cannot be read as polygons ({error})", remedy) from error
        polygons = parts[shapely.get_dimensions(parts) == 2]
        if len(parts) and not len(polygons):
            raise InputError(path, "has only points or lines here", "Buffer them into polygons.")

        def placed(points: np.ndarray) -> np.ndarray:
            return np.column_stack(convert(crs, self.grid.crs, *points.T))

        # A long straight edge bends in another CRS, so it is clipped and divided first.
        x, y = convert(self.grid.crs, crs, *self.grid.outline())
        near = shapely.clip_by_rect(polygons, x.min(), y.min(), x.max(), y.max())
        near = shapely.segmentize(near[~shapely.is_empty(near)], np.ptp(x) / 100)
        self._shapes = shapely.STRtree(shapely.transform(near, placed))

    def on(self, grid: Grid) -> np.ndarray:
        """Rasterise the polygons on any grid in the DSM's CRS."""
        import shapely
        from rasterio.features import rasterize

        mask = np.zeros(grid.shape, np.float32)
        near = self._shapes.query(shapely.multipoints(np.column_stack(grid.outline(2))))
        if len(near):
            rasterize(list(self._shapes.geometries[near]), out=mask, transform=grid.transform)
        return mask

    def read(self, window: Window) -> np.ndarray:
        """Rasterise the polygons in a window of `grid`."""
        return self.on(self.grid.part(window))

    def rings(self) -> Iterator[list[np.ndarray]]:
        """Yield each polygon's outline and holes, as (point, 2) in the DSM's CRS."""
        import shapely

        for polygon in shapely.get_parts(self._shapes.geometries):
            yield [np.array(ring.coords) for ring in shapely.get_rings(polygon)]


@contextmanager
def open_water(path: str | Path, dsm: Grid, column: str = "water") -> Iterator[Layer]:
    """Open the mask that the table's `column` names, as a layer that is nonzero where masked."""
    if is_vector_file(path):
        yield Polygons(Path(path), dsm, column)
        return
    with open_image(path, column, dsm) as image:
        require_overlap(str(path), column, image.grid, dsm)
        yield image


def write_water(path: Path, grid: Grid, read: Reader | None) -> None:
    """Write a mask of where `read` is positive, or a placeholder if there is nothing to read."""
    if read:
        write_raster(path, grid, ((w, read(w) > 0) for w in grid.blocks()), ["water"], "uint8")
    else:
        write_placeholder(path)


def _traced(mask: DatasetReader, side: int = 256) -> Iterator[list[np.ndarray]]:
    """Trace a mask as polygons, in small squares so that no edge bends in another CRS."""
    from rasterio.features import shapes

    grid = Grid.of(mask)
    for window in grid.blocks(side):
        marks = mask.read(1, window=window)
        for shape, _ in shapes(marks, marks > 0, 4, grid.part(window).transform):
            yield list(map(np.array, shape["coordinates"]))


class Mask:
    """Masked ground, on any grid. If it `is_inverted`, that is what the file leaves unmarked."""

    def __init__(self, source: DatasetReader | Polygons) -> None:
        self._source = source
        self.is_inverted = False
        self._means = source if isinstance(source, Polygons) else Resampler(layer_of(source))

    def covers(self, ground: Grid) -> np.ndarray:
        """Tell whether each pixel's centre is masked."""
        source = self._source
        marks = source.on(ground) if isinstance(source, Polygons) else warp(source, ground)
        return marks == 0 if self.is_inverted else marks > 0

    def rings_in_degrees(self) -> Iterator[list[np.ndarray]]:
        """Yield the marked ground as polygons: each one's outline and holes, as (point, 2)."""
        source = self._source
        grid = source.grid if isinstance(source, Polygons) else Grid.of(source)
        for rings in source.rings() if isinstance(source, Polygons) else _traced(source):
            yield [np.column_stack(convert(grid.crs, LONLAT, *ring.T)) for ring in rings]

    def share(self, ground: Grid, cell: float) -> np.ndarray:
        """Estimate the masked share of each cell, which is `cell` metres wide."""
        means = self._means
        marks = means.on(ground) if isinstance(means, Polygons) else means.averaged(ground, cell)
        return np.nan_to_num(1 - marks if self.is_inverted else marks)


@contextmanager
def open_mask(
    path: str, column: str, scene: Grid, as_given: Grid, reach: float, copy: Path
) -> Iterator[Mask]:
    """Open a raster or polygons as a mask. An unplaced raster lies on the DSM `as_given`."""
    if is_vector_file(path):
        yield Mask(Polygons(Path(path), scene, column, reach))
        return
    with open_water(path, as_given, column) as layer:
        write_water(copy, layer.grid, layer.read)
    with open_raster(copy) as dataset:
        yield Mask(dataset)


@dataclass(frozen=True)
class SceneMasks:
    """A scene's masks. `is_water_classified` if the water is from the LiDAR's classes."""

    water: Mask | None = None
    exclude: Mask | None = None
    is_water_classified: bool = False

    @property
    def present(self) -> list[Mask]:
        """The masks that the scene has."""
        return [mask for mask in (self.water, self.exclude) if mask]

    def covering(self, ground: Grid) -> tuple[np.ndarray, np.ndarray]:
        """Mark where there is water, and where the ground is excluded."""
        nothing = np.zeros(ground.shape, bool)
        return (
            self.water.covers(ground) if self.water else nothing,
            self.exclude.covers(ground) if self.exclude else nothing,
        )


@contextmanager
def open_scene_masks(
    layout: Layout,
    scene: SceneRecord,
    water: str | None,
    exclude: str | None,
    reach: float,
    scratch: Path,
) -> Iterator[SceneMasks]:
    """Open a row's masks, out to `reach` metres. With no `water`, the site's LiDAR gives it."""
    grid = grid_of(layout.surface(scene.id))
    as_given = Grid.from_record(scene.dsm.grid)
    with ExitStack() as stack:

        def opened(path: str | None, column: str) -> Mask | None:
            if path is None:
                return None
            copy = scratch / f"{column}.tif"
            return stack.enter_context(open_mask(path, column, grid, as_given, reach, copy))

        wet = opened(water, "water")
        if wet:
            wet.is_inverted = scene.water_inverted
        else:
            classified = stack.enter_context(open_raster(layout.water(scene.site)))
            wet = None if is_placeholder(classified) else Mask(classified)
        yield SceneMasks(wet, opened(exclude, "exclude"), is_water_classified=water is None)


def marks_land(truth: np.ndarray, share: np.ndarray, cell: float, fewest_cells: int = 30) -> bool:
    """Tell whether a water mask covers high, uneven ground, and spares only low, level ground.

    Takes an overview of the truth, the mask's share of each cell, and a cell's size in metres.
    """
    around = np.lib.stride_tricks.sliding_window_view
    if min(truth.shape) < 3:
        return False
    heights = around(truth, (3, 3))
    shares = around(share, (3, 3))
    marked = heights[shares.min(axis=(2, 3)) > 0.99]
    spared = heights[shares.max(axis=(2, 3)) < 0.01]
    marked = marked[np.isfinite(marked).all(axis=(1, 2))]
    if min(len(marked), len(spared)) < fewest_cells:
        return False
    limit = 2 * (_RIPPLE_METRES + _RIVER_SLOPE * cell)
    is_uneven = np.ptp(marked, axis=(1, 2)) > limit
    if is_uneven.mean() < 0.4:
        return False
    # LiDAR often has no return from water, so a void counts as level.
    is_high = spared[:, 1, 1] > np.quantile(marked[:, 1, 1], 0.25)
    is_dry = is_high | (np.ptp(spared, axis=(1, 2)) > limit)
    return bool(is_dry.mean() < 0.2)
