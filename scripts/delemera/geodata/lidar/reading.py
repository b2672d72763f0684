"""A site's clouds, read once and spilled to disk in one frame of metres."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
from pyproj import CRS

from delemera.core import limits
from delemera.core.errors import InputError
from delemera.geodata.crs.datums import require_one_datum
from delemera.geodata.crs.ground import convert, metres_per_unit, utm_zone
from delemera.geodata.crs.reference import require_in_range
from delemera.geodata.lidar.cell_size import find_lattice
from delemera.geodata.lidar.las import LasFile, PartError
from delemera.geodata.lidar.parallel import map_in_processes, usable_processes
from delemera.geodata.lidar.points import CloudFile, Points, class_table
from delemera.geodata.lidar.spill import RUN, spill_points
from delemera.geodata.lidar.xyz import XyzFile
from delemera.geodata.raster.grid import Grid
from delemera.geodata.tile_units import Tile
from delemera.inputs.sources import CLOUD_SUFFIXES, Source

FEWEST_POINTS = 10
GLANCE_POINTS = 50_000
_BYTES_WORTH_PROCESSES = 2**22
_FARTHEST_METRES = 1e8


def open_clouds(tiles: list[str], source: Source, assumed: CRS | None = None) -> list[CloudFile]:
    """Open a site's tiles, and check their datums and counts. Text with no CRS is in `assumed`."""
    clouds: list[CloudFile] = [
        LasFile(path, source)
        if path.suffix.lower() in CLOUD_SUFFIXES
        else XyzFile(path, source, assumed)
        for path in map(Path, tiles)
    ]
    require_one_datum({cloud.path: cloud.reference for cloud in clouds})
    promised = sum(cloud.count or 0 for cloud in clouds)
    _require_within_limit(source, promised)
    if promised < FEWEST_POINTS and all(cloud.count is not None for cloud in clouds):
        raise _too_few(source, promised)
    return clouds


def as_tile(cloud: CloudFile) -> Tile:
    """Describe a cloud as a tile, with the footprint that its header claims."""
    if cloud.bounds is None:
        return Tile(cloud.path, cloud.reference, None)
    x = np.array(cloud.bounds[::2])
    y = np.array(cloud.bounds[1::2])
    footprint = Grid.covering(cloud.reference.crs, x, y, (x[1] - x[0], y[1] - y[0]))
    return Tile(cloud.path, cloud.reference, footprint)


def _require_within_limit(source: Source, count: int) -> None:
    if count > limits.POINTS_PER_SITE:
        cause = f"{count:,} points is past the limit of {limits.POINTS_PER_SITE:,} for a site"
        raise InputError(source.path, cause, "Divide its tiles among several sites.")


def _too_few(source: Source, count: int) -> InputError:
    cause = f"has {count} usable {'point' if count == 1 else 'points'}, too little to grid"
    remedy = (
        "Check that `truth` names the whole survey, that its heights are not empty or void, and "
        "that `grid.drop_classes` leaves some."
    )
    return InputError(source.path, cause, remedy)


def typical_place(cloud: CloudFile, points: Points, role: str = "truth") -> tuple[float, float]:
    """Give the median point, and raise if it lies where the cloud's CRS does not apply."""
    x = float(np.median(points.x))
    y = float(np.median(points.y))
    require_in_range(cloud.path, role, cloud.reference.crs, x, y)
    return x, y


@dataclass(frozen=True)
class SiteCrs:
    """The CRS that a site is gridded in, and the metres in its unit along each axis."""

    crs: CRS
    east: float
    north: float


def _frame_of(cloud: CloudFile, points: Points) -> SiteCrs:
    """Take the cloud's own CRS, unless its cells would not be square metres and are no lattice."""
    crs = cloud.reference.crs
    place = typical_place(cloud, points)
    east, north = metres_per_unit(crs, *place)
    x = points.x * east
    y = points.y * north
    if east == north == crs.axis_info[0].unit_conversion_factor or find_lattice(x, y, (x, y)):
        return SiteCrs(crs, east, north)
    return SiteCrs(utm_zone(crs, *place), 1.0, 1.0)


def choose_frame(clouds: list[CloudFile], source: Source) -> SiteCrs:
    """Choose the CRS to grid a site in, from its first usable points."""
    for cloud in clouds:
        for points in filter(len, cloud.chunks(Counter(), GLANCE_POINTS)):
            return _frame_of(cloud, points)
    raise _too_few(source, 0)


@dataclass
class Read:
    """The runs that were spilled, their points by class, and those dropped by reason."""

    runs: list[np.ndarray] = field(default_factory=lambda: [np.empty(0, RUN)])
    by_class: np.ndarray = field(default_factory=lambda: np.zeros(256, np.int64))
    dropped: Counter[str] = field(default_factory=Counter)


def _in_frame(points: Points, own: CRS, frame: SiteCrs, dropped: Counter[str]) -> Points:
    x = points.x
    y = points.y
    if not own.equals(frame.crs, ignore_axis_order=True):
        x, y = convert(own, frame.crs, x, y)
    if (frame.east, frame.north) != (1, 1):
        x = x * frame.east
        y = y * frame.north
    points = replace(points, x=x, y=y)
    if np.all(np.abs([x.min(), x.max(), y.min(), y.max()]) < _FARTHEST_METRES):
        return points
    return points.without(~(np.maximum(abs(x), abs(y)) < _FARTHEST_METRES), "stray", dropped)


def _spill_part(
    frame: SiteCrs, drop_classes: Sequence[int], folder: Path, task: tuple[CloudFile, range | None]
) -> Read:
    cloud, part = task
    read = Read()
    is_unwanted = class_table(drop_classes)
    is_placed = bool(part and part.start)
    for chunk in filter(len, cloud.chunks(read.dropped, part=part)):
        if not is_placed:
            typical_place(cloud, chunk)
            is_placed = True
        points = _in_frame(chunk, cloud.reference.crs, frame, read.dropped)
        counts = np.bincount(points.classes, minlength=256)
        if counts[is_unwanted].any():
            points = points.without(is_unwanted[points.classes], "noise", read.dropped)
        read.by_class += np.where(is_unwanted, 0, counts)
        if len(points):
            read.runs.append(spill_points(points, folder))
    return read


def _gathered(parts: Iterable[Read], source: Source) -> Read:
    whole = Read()
    for part in parts:
        whole.runs.append(np.concatenate(part.runs))
        whole.by_class += part.by_class
        whole.dropped += part.dropped
        _require_within_limit(source, int(whole.by_class.sum()))
    if whole.by_class.sum() < FEWEST_POINTS:
        raise _too_few(source, int(whole.by_class.sum()))
    return whole


def spill_clouds(
    clouds: list[CloudFile],
    source: Source,
    frame: SiteCrs,
    drop_classes: Sequence[int],
    folder: Path,
) -> Read:
    """Decode a site's clouds into `folder`, in the frame's metres and without `drop_classes`.

    The LAZ decoder lets no other thread run, so parts of the clouds go to processes.
    """
    spill = partial(_spill_part, frame, drop_classes, folder)
    tasks = [(cloud, part) for cloud in clouds for part in cloud.parts()]
    size = sum(cloud.path.stat().st_size for cloud in clouds)
    if len(tasks) > 1 and usable_processes() > 1 and size > _BYTES_WORTH_PROCESSES:
        try:
            return _gathered(map_in_processes(spill, tasks), source)
        except PartError:
            # Some sound files cannot seek. Reading in order settles it, and counts what is whole.
            for file in folder.glob("*.points"):
                file.unlink()
    return _gathered((spill((cloud, None)) for cloud in clouds), source)
