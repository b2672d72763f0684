"""A site's point clouds, streamed into one LiDAR DSM and a water mask."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from pyproj import CRS
from rasterio.windows import Window

from delemera.config.geodata import GridSettings
from delemera.core import limits
from delemera.core.errors import InputError
from delemera.core.files import Record, scratch_folder
from delemera.geodata.crs.datums import require_one_datum
from delemera.geodata.crs.ground import convert, metres_per_unit, utm_zone
from delemera.geodata.crs.reference import require_in_range, unit_warnings
from delemera.geodata.lidar.cell_size import choose_cell_size
from delemera.geodata.lidar.gridding import Gridder
from delemera.geodata.lidar.las import LasFile
from delemera.geodata.lidar.points import CloudFile, drop
from delemera.geodata.lidar.prefetch import map_ahead, read_ahead
from delemera.geodata.lidar.spill import Spill
from delemera.geodata.lidar.xyz import XyzFile
from delemera.geodata.raster.geotiff import write_placeholder, write_raster
from delemera.geodata.raster.grid import require_size_within_limits
from delemera.inputs.sources import CLOUD_SUFFIXES, Source

FEWEST_POINTS = 10


def open_clouds(tiles: list[str], source: Source) -> list[CloudFile]:
    clouds: list[CloudFile] = [
        (LasFile if path.suffix.lower() in CLOUD_SUFFIXES else XyzFile)(path, source)
        for path in map(Path, tiles)
    ]
    require_one_datum({cloud.path: cloud.reference for cloud in clouds})
    if (promised := sum(cloud.count or 0 for cloud in clouds)) > limits.POINTS_PER_SITE:
        raise _too_many(source, promised)
    if all(cloud.count is not None for cloud in clouds):
        _require_enough(source, promised)
    return clouds


def _too_many(source: Source, count: int) -> InputError:
    cause = f"{count:,} points is past the limit of {limits.POINTS_PER_SITE:,} for a site"
    return InputError(source.path, cause, "Divide its tiles among several sites.")


def _require_enough(source: Source, count: int) -> None:
    if count < FEWEST_POINTS:
        cause = f"has {count} usable point{'s' * (count != 1)}, too little to grid"
        raise InputError(source.path, cause, "Check that `truth` names the whole survey.")


def typical_place(cloud: CloudFile, points: np.ndarray) -> tuple[float, float]:
    """The median point, once it is known to lie where the cloud's CRS applies."""
    x, y = float(np.median(points["x"])), float(np.median(points["y"]))
    require_in_range(cloud.path, "truth", cloud.reference.crs, x, y)
    return x, y


def _gridding_crs(crs: CRS, x: float, y: float) -> CRS:
    """The cloud's own CRS, unless square cells in it would not be square metres."""
    unit = crs.axis_info[0].unit_conversion_factor
    return crs if metres_per_unit(crs, x, y) == (unit, unit) else utm_zone(crs, x, y)


def _spill_clouds(
    clouds: list[CloudFile], source: Source, spill: Spill, dropped: Counter[str]
) -> CRS:
    crs, total = None, 0
    for cloud in clouds:
        own, is_placed = cloud.reference.crs, False
        for points in read_ahead(cloud.chunks(dropped)):
            if len(points) == 0:
                continue
            if not is_placed:
                place, is_placed = typical_place(cloud, points), True
                crs = crs or _gridding_crs(own, *place)
            assert crs is not None
            if not own.equals(crs, ignore_axis_order=True):
                points["x"], points["y"] = convert(own, crs, points["x"], points["y"])
            if (unit := crs.axis_info[0].unit_conversion_factor) != 1:
                for axis in "xy":
                    points[axis] *= unit
            keep = np.ones(len(points), bool)
            drop(keep, ~(np.abs(points["x"]) + np.abs(points["y"]) < 2e8), "stray", dropped)
            spill.add(points if keep.all() else points[keep])
            if (total := total + len(points)) > limits.POINTS_PER_SITE:
                raise _too_many(source, total)
    _require_enough(source, spill.count)
    assert crs is not None
    dropped["stray"] += spill.drop_strays()
    return crs


def grid_clouds(
    tiles: list[str], source: Source, settings: GridSettings, truth: Path, water: Path
) -> Record:
    clouds, dropped = open_clouds(tiles, source), Counter[str]()
    with (
        scratch_folder(truth) as scratch,
        (scratch / "points").open("w+b") as point_file,
        (scratch / "water").open("w+b") as water_file,
    ):
        spill = Spill(point_file)
        crs = _spill_clouds(clouds, source, spill, dropped)
        cell = settings.cell_size or choose_cell_size(spill)
        gridder = Gridder(spill, crs, cell, settings.isolation_gap, settings.fill_pinholes)
        grid, cells = gridder.grid, Counter[str]()
        remedy = "Raise `grid.cell_size`, or make distant tiles separate sites."
        require_size_within_limits(source.path, grid.width, grid.height, remedy)

        def heights() -> Iterator[tuple[Window, np.ndarray]]:
            made = map_ahead(gridder.block, grid.blocks())
            for window, block in zip(grid.blocks(), made, strict=True):
                dropped["isolated"] += block.isolated
                cells.update(
                    valid=int(np.isfinite(block.heights).sum()), wet=int(block.water.sum())
                )
                np.save(water_file, np.packbits(block.water))
                yield window, block.heights

        def masks() -> Iterator[tuple[Window, np.ndarray]]:
            water_file.seek(0)
            for window in grid.blocks():
                yield window, np.unpackbits(np.load(water_file), count=window.width * window.height)

        write_raster(truth, grid, heights(), ["height_m"])
        if cells["wet"]:
            write_raster(water, grid, masks(), ["water"], "uint8")
        else:
            write_placeholder(water)
        kept = spill.count - dropped["isolated"]

    warnings = []
    if unclassified := {kind: dropped[kind] for kind in ("stray", "isolated") if dropped[kind]}:
        counts = " and ".join(f"{count:,} {kind}" for kind, count in unclassified.items())
        warnings.append(f"{source.path}: dropped {counts} points that lie far from all others.")
    return {
        **clouds[0].reference.record(),
        "tiles": len(clouds),
        "points": kept,
        "dropped_points": dict(+dropped),
        "cell_size": cell,
        "points_per_m2": kept / max(cells["valid"], 1) / cell**2,
        "valid_share": cells["valid"] / (grid.width * grid.height),
        "warnings": warnings + unit_warnings(clouds[0].path, source, clouds[0].reference),
    }
