"""Control: true heights at scattered places, such as laser tracks, check points or a coarse DEM.

It is too sparse to grid. A DSM is sampled at it instead.
"""

import math
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
from pyproj import CRS
from rasterio.windows import crop, subdivide

from delemera.core.errors import InputError, OnlyControlError
from delemera.core.spelling import spelt
from delemera.core.text import name_some
from delemera.geodata.crs.datums import conversion_knots, knots_at, require_one_datum
from delemera.geodata.crs.ground import (
    convert_as_gdal,
    metres_per_unit,
    pixel_metres,
    window_around,
)
from delemera.geodata.crs.reference import Declared, Reference, resolve_reference, unit_warnings
from delemera.geodata.lidar.cell_size import find_lattice, is_dense
from delemera.geodata.lidar.points import NOISE_CLASSES, CloudFile, Points, usable_points
from delemera.geodata.lidar.reading import GLANCE_POINTS, open_clouds, typical_place
from delemera.geodata.lidar.xyz import XyzFile, column_of, declared_by_name
from delemera.geodata.raster.grid import Grid, apply, widened
from delemera.geodata.raster.heights import GLANCE, open_heights
from delemera.geodata.raster.warp import Layer
from delemera.inputs.sources import Source, is_cloud, is_vector_file, require_tiles

_MOST_POINTS = 5_000_000
COARSE_METRES = 5.0


def is_coarse(cell: float, pixel: float) -> bool:
    """Tell whether a truth's cells are too wide to label a DSM's pixels. Both are in metres."""
    return cell >= max(COARSE_METRES, 3 * pixel)


def cannot_train(path: str, what: str) -> InputError:
    """Make the error for a truth that is only control. `what` describes it."""
    cause = f"is {what}, and a network needs a true height under every pixel to learn from"
    remedy = "It still serves the target `accuracy`. To train, give LiDAR."
    return OnlyControlError(path, cause, remedy)


@dataclass(frozen=True)
class Control:
    """Heights in metres. Each is the mean over a `cell` of this width and height, if it has one."""

    path: str
    crs: CRS
    vertical: str | None
    x: np.ndarray
    y: np.ndarray
    z: np.ndarray
    cell: tuple[float, float] | None = None
    warnings: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.z)

    @property
    def description(self) -> str:
        """What it is, for a message."""
        return f"a set of {len(self):,} sparse points"

    def only(self, keep: np.ndarray) -> Self:
        """Keep the points that an index or a mask chooses."""
        return replace(self, x=self.x[keep], y=self.y[keep], z=self.z[keep])

    def places_on(self, grid: Grid) -> np.ndarray:
        """Find the points' columns and rows on a grid, as (2, point)."""
        return np.array(apply(~grid.transform, *convert_as_gdal(self.crs, grid, self.x, self.y)))

    def within(self, grid: Grid) -> Self:
        """Keep the points that lie on a grid."""
        columns, rows = self.places_on(grid)
        is_inside = (columns > 0) & (columns < grid.width) & (rows > 0) & (rows < grid.height)
        return self.only(is_inside)

    def on_datum(self, vertical: str | None, geoid: str | None, grid: Grid) -> Self:
        """Convert the heights to another vertical datum. They stay if there is no way to."""
        knots = conversion_knots(self.vertical, vertical, geoid, grid)
        if knots is None:
            return self
        added = knots_at(knots, grid, *self.places_on(grid))
        return replace(self, vertical=vertical, z=self.z + added)


def _joined(parts: Sequence[Control]) -> Control:
    first = max(parts, key=len)
    if len(parts) == 1 or not len(first):
        return first
    frame = Grid.covering(first.crs, first.x[:1], first.y[:1], (1, 1))
    x, y = np.hstack([convert_as_gdal(part.crs, frame, part.x, part.y) for part in parts])
    told = list(dict.fromkeys(warning for part in parts for warning in part.warnings))
    return replace(first, x=x, y=y, z=np.concatenate([part.z for part in parts]), warnings=told)


def _of_points(path: Path, source: Source, reference: Reference, points: Points) -> Control:
    told = unit_warnings(path, source, reference)
    places = points.x, points.y, points.z.astype(np.float64)
    return Control(source.path, reference.crs, reference.vertical, *places, warnings=told)


def _read_vector(path: Path, source: Source) -> tuple[Reference, Points]:
    import pyogrio
    import shapely
    from pyogrio.errors import DataLayerError, DataSourceError

    remedy = "Export its points alone as CSV, with the columns x, y and z."
    try:
        with warnings.catch_warnings(action="ignore"):
            layers = [name for name, kind in pyogrio.list_layers(path.absolute()) if kind]
            if len(layers) != 1:
                raise InputError(path, f"has {len(layers)} vector layers, and needs one", remedy)
            about, _, encoded, columns = pyogrio.raw.read(path.absolute(), layers[0])
    except (DataLayerError, DataSourceError) as error:
        raise InputError(path, f"cannot be read as points ({error})", remedy) from error
    shapes = shapely.from_wkb(encoded)
    if (shapely.get_dimensions(shapes) > 0).any():
        raise InputError(path, "holds lines or polygons, and not points", remedy)
    places, owners = shapely.get_coordinates(shapes, include_z=True, return_index=True)
    x, y, z = places.T
    declared = Declared(CRS(about["crs"]) if about["crs"] else None)
    numeric = [index for index, column in enumerate(columns) if column.dtype.kind in "fiu"]
    named = column_of(2, about["fields"][numeric])
    if named is not None:
        z = columns[numeric[named]][owners].astype(np.float64)
        declared = declared_by_name(about["fields"][numeric[named]], declared)
    elif not np.nan_to_num(z).any():
        cause = f"has no heights: its points are flat, and its fields are {list(about['fields'])}"
        raise InputError(path, cause, "Name the field with the heights `z` or `height`.")
    reference = resolve_reference(path, source, declared)
    stored = Points(x, y, z, np.zeros(len(x), np.uint8))
    return reference, usable_points(stored, reference, source.nodata, Counter())


def _in_metres(crs: CRS, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    east, north = metres_per_unit(crs, float(np.median(x)), float(np.median(y)))
    return x * east, y * north


def _read_if_sparse(clouds: Sequence[CloudFile], source: Source) -> Control | None:
    if sum(cloud.count or 0 for cloud in clouds) > _MOST_POINTS:
        return None
    parts: list[Control] = []
    for cloud in clouds:
        for points in filter(len, cloud.chunks(Counter(), GLANCE_POINTS)):
            if not parts:
                typical_place(cloud, points, source.role)
                if is_dense(*_in_metres(cloud.reference.crs, points.x, points.y), COARSE_METRES):
                    return None
            clean = points.only(~np.isin(points.classes, NOISE_CLASSES))
            parts.append(_of_points(cloud.path, source, cloud.reference, clean))
            if sum(map(len, parts)) > _MOST_POINTS:
                return None
    if not sum(map(len, parts)):
        return None
    control = _joined(parts)
    x, y = _in_metres(control.crs, control.x, control.y)
    if is_dense(x, y, COARSE_METRES):
        return None
    lattice = find_lattice(x, y, (x, y))
    return replace(control, cell=(lattice[0].size, lattice[1].size)) if lattice else control


def sparse_points(source: Source, assumed: CRS | None = None) -> Control | None:
    """Read points that are too far apart to be a cloud. Gives None for a cloud or a raster.

    `assumed` is the CRS of text that has none.
    """
    tiles = require_tiles(source)
    if is_vector_file(tiles[0]):
        files = {path: _read_vector(path, source) for path in map(Path, tiles)}
        require_one_datum({path: reference for path, (reference, _) in files.items()})
        return _joined([_of_points(path, source, *read) for path, read in files.items()])
    if not is_cloud(tiles[0]):
        return None
    clouds = open_clouds(tiles, source, assumed)
    control = _read_if_sparse(clouds, source)
    guessed = [c.path.name for c in clouds if isinstance(c, XyzFile) and c.is_crs_assumed]
    if control and assumed and guessed:
        control.warnings.append(
            f"{name_some(guessed)}: its points were taken to be in the DSM's CRS, {assumed.name}. "
            f"Set {spelt(f'{source.role}_crs')} to confirm or correct it."
        )
    return control


def cells_of(path: str, layer: Layer, vertical: str | None, near: Grid, most: int) -> Control:
    """Take about `most` of a raster's cells that lie under `near`, evenly spread."""
    grid = layer.grid
    under = crop(widened(window_around(grid, near), 1), *grid.shape)
    step = max(1, math.isqrt(under.width * under.height // most))
    side = step * max(1, 1024 // step)
    found = [np.empty((3, 0))]
    for block in subdivide(under, side, side):
        heights = layer.read(block)[::step, ::step]
        rows, columns = np.nonzero(np.isfinite(heights))
        places = block.col_off + step * columns + 0.5, block.row_off + step * rows + 0.5
        x, y = apply(grid.transform, *places)
        found.append(np.array([x, y, heights[rows, columns]]))
    x, y, z = np.hstack(found)
    return Control(path, grid.crs, vertical, x, y, z, pixel_metres(grid))


def _coarse_dem(source: Source, dsm: Grid) -> Control | None:
    parts = []
    references = {}
    for tile in require_tiles(source):
        with open_heights(tile, source, GLANCE) as raster:
            if not is_coarse(max(pixel_metres(raster.grid)), max(pixel_metres(dsm))):
                return None
            cells = cells_of(source.path, raster, raster.reference.vertical, dsm, _MOST_POINTS)
        references[raster.path] = raster.reference
        parts.append(replace(cells, warnings=raster.warnings))
    require_one_datum(references)
    return _joined(parts)


def read_control(source: Source, dsm: Grid) -> Control | None:
    """Read the sparse points or the coarse DEM that lie on a DSM. Gives None for a dense truth."""
    first = require_tiles(source)[0]
    has_points = is_cloud(first) or is_vector_file(first)
    control = sparse_points(source, dsm.crs) if has_points else _coarse_dem(source, dsm)
    if control is None:
        return None
    is_fine = control.cell and not is_coarse(max(control.cell), max(pixel_metres(dsm)))
    return None if is_fine else require_some_on(control, dsm, source.role)


def require_some_on(control: Control, dsm: Grid, role: str) -> Control:
    """Keep the control that lies on a DSM's grid."""
    near = control.within(dsm) if len(control) else control
    if not len(near):
        remedy = f"Check {spelt(f'{role}_crs')}, and that x is east and y is north."
        raise InputError(control.path, "has no height on the DSM's ground", remedy)
    return near
