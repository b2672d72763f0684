"""A user's mask of water or of excluded ground, from a raster or from vector polygons."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from pyproj import CRS
from pyproj.exceptions import ProjError
from rasterio.windows import Window

from delemera.core.errors import InputError
from delemera.geodata.crs.ground import convert, pixel_metres
from delemera.geodata.crs.reference import is_in_range
from delemera.geodata.crs.scene_grid import require_overlap
from delemera.geodata.raster.grid import Grid
from delemera.geodata.raster.rasters import open_image
from delemera.geodata.raster.warp import Layer
from delemera.inputs.sources import is_file

_VECTOR_SUFFIXES = (".geojson", ".json", ".shp", ".gpkg", ".fgb", ".kml", ".gml")
_MARGIN_METRES = 200


def _read_layer(path: Path, around: Grid, column: str) -> tuple[CRS, np.ndarray]:
    """The CRS, and the geometries near the grid as WKB."""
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
    return crs, pyogrio.raw.read(path, layers[0], columns=[], bbox=box, force_2d=True)[2]


class Polygons:
    """1 where a pixel's centre is in a polygon, on the DSM's pixels and a margin around them.

    `reach` is how many metres alignment may move the DSM over the ground.
    """

    def __init__(self, path: Path, dsm: Grid, column: str = "water", reach: float = 0) -> None:
        import shapely
        from pyogrio.errors import DataLayerError, DataSourceError

        margin = int((_MARGIN_METRES + reach) / min(pixel_metres(dsm))) + 1
        wider = Window(-margin, -margin, dsm.width + 2 * margin, dsm.height + 2 * margin)
        self.grid = dsm.part(wider)
        try:
            with warnings.catch_warnings(action="ignore"):
                crs, encoded = _read_layer(path.absolute(), self.grid, column)
            found = shapely.get_parts(shapely.get_parts(shapely.from_wkb(encoded)))
        except (DataLayerError, DataSourceError, ProjError, shapely.GEOSException) as error:
            remedy = f"`{column}` must be a raster or a polygon file that GDAL reads."
            raise InputError(path, f"cannot be read as polygons ({error})", remedy) from error
        polygons = found[shapely.get_dimensions(found) == 2]
        if len(found) and not len(polygons):
            raise InputError(path, "has only points or lines here", "Buffer them into polygons.")

        def placed(points: np.ndarray) -> np.ndarray:
            return np.column_stack(convert(crs, self.grid.crs, *points.T))

        # A long straight edge bends in another CRS, so it is clipped and divided first.
        x, y = convert(self.grid.crs, crs, *self.grid.outline())
        near = shapely.clip_by_rect(polygons, x.min(), y.min(), x.max(), y.max())
        near = shapely.segmentize(near[~shapely.is_empty(near)], np.ptp(x) / 100)
        self._shapes = shapely.STRtree(shapely.transform(near, placed))

    def on(self, grid: Grid) -> np.ndarray:
        """On any grid in the DSM's CRS."""
        import shapely
        from rasterio.features import rasterize

        mask = np.zeros((grid.height, grid.width), np.float32)
        near = self._shapes.query(shapely.multipoints(np.column_stack(grid.outline(2))))
        if len(near):
            rasterize(list(self._shapes.geometries[near]), out=mask, transform=grid.transform)
        return mask

    def read(self, window: Window) -> np.ndarray:
        return self.on(self.grid.part(window))


def is_vector_file(path: str | Path) -> bool:
    return Path(path).suffix.lower() in _VECTOR_SUFFIXES and is_file(path)


@contextmanager
def open_water(path: str | Path, dsm: Grid, column: str = "water") -> Iterator[Layer]:
    """The masked ground is nonzero. `column` is the table's column that names the file."""
    if is_vector_file(path):
        yield Polygons(Path(path), dsm, column)
        return
    with open_image(path, column, dsm) as image:
        require_overlap(str(path), column, image.grid, dsm)
        yield image
