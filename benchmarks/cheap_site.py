"""A site that costs little to make: a formula for its surface, a LAZ survey, and noisy DSMs."""

import json
import math
from pathlib import Path

import laspy
import numpy as np
import rasterio
from affine import Affine
from pyproj import CRS

# As in the United States, the LiDAR is on NAD83 and the DSMs on WGS84.
LIDAR_CRS = "EPSG:26917"
DSM_CRS = "EPSG:32617"
WEST = 435_000
NORTH = 3_356_000
DENSITY = 4
PIXEL = 0.5
LARGEST_SHIFT = 8.0
_POINTS_A_STRIP = 1_000_000
_VOID = -9999.0


def surface(east: np.ndarray, south: np.ndarray) -> np.ndarray:
    """Rolling ground, and a house of its own size and height on most 25 m plots."""
    lot = np.sin((east // 25) * 12.9898 + (south // 25) * 78.233) * 43758.5453 % 1
    is_house = (east % 25 < 22 * lot) & (south % 25 > 5 + 12 * (7 * lot % 1))
    heights: np.ndarray = 40 + 3 * np.sin(east / 70) + 2 * np.cos(south / 45)
    return heights + is_house * (4 + 9 * (31 * lot % 1))


def site_side(points: int) -> float:
    return math.sqrt(points / DENSITY)


def write_cloud(path: Path, points: int, crs: str = LIDAR_CRS) -> None:
    """LAS 1.4 in flight lines, which a mirror sweeps across, with times and intensities."""
    header = laspy.LasHeader(version="1.4", point_format=6)
    header.scales = np.full(3, 0.01)
    header.offsets = np.array([WEST, NORTH, 0.0])
    header.add_crs(CRS(crs))
    side = site_side(points)
    strips = math.ceil(points / _POINTS_A_STRIP)
    rng = np.random.default_rng(0)
    count = points // strips
    along = np.arange(count) / count
    across = np.abs(along * side * math.sqrt(DENSITY) % 2 - 1)
    with laspy.open(path, "w", header=header) as cloud:
        for strip in range(strips):
            east, south = (
                (metres + rng.normal(0, 0.1, count)).clip(0, side)
                for metres in (side * along, side * (strip + across) / strips)
            )
            chunk = laspy.ScaleAwarePointRecord.zeros(count, header=header)
            chunk.x = WEST + east
            chunk.y = NORTH - south
            chunk.z = surface(east, south) + rng.normal(0, 0.03, count)
            chunk.gps_time = 4e8 + 10 * (strip + along)
            chunk.intensity = rng.integers(200, 900, count)
            chunk.scan_angle = (6000 * across - 3000).astype(np.int16)
            chunk.return_number = chunk.number_of_returns = np.ones(count, np.uint8)
            chunk.classification = np.ones(count, np.uint8)
            cloud.write_points(chunk)


def write_dsm(path: Path, side: int, site: float, seed: int) -> dict[str, float]:
    """A DSM somewhere on the site, with noise, blunders and voids. Returns its planted shift."""
    rng = np.random.default_rng(seed)
    west, top = rng.uniform(LARGEST_SHIFT, site - side * PIXEL - LARGEST_SHIFT, 2)
    dx, dy, dz = rng.uniform(-1, 1, 3) * [LARGEST_SHIFT, LARGEST_SHIFT, 3]
    centres = (np.arange(side) + 0.5) * PIXEL
    heights = (surface(west + centres[None], top + centres[:, None]) + dz).astype(np.float32)
    heights += 0.3 * rng.standard_normal(heights.shape, np.float32)
    lots = rng.random((math.ceil(side / 8),) * 2, np.float32).repeat(8, 0).repeat(8, 1)
    lots = lots[:side, :side]
    heights += np.where(lots < 0.05, 400 * (lots - 0.025), 0)
    heights[lots > 0.9] = _VOID
    transform = Affine(PIXEL, 0, WEST + west + dx, 0, -PIXEL, NORTH - top + dy)
    with rasterio.open(
        path, "w", "GTiff", side, side, 1, DSM_CRS, transform, "float32", _VOID, tiled=True
    ) as dsm:
        dsm.write(heights, 1)
    return {"dx": dx, "dy": dy, "dz": dz}


def write_site(folder: Path, scenes: int, side: int, points: int) -> dict[str, dict[str, float]]:
    """lidar.laz, dsm/*.tif and scenes.csv, unless they are there. Returns the planted shifts."""
    planted = folder / "planted.json"
    if not planted.exists():
        (folder / "dsm").mkdir(parents=True, exist_ok=True)
        write_cloud(folder / "lidar.laz", points)
        names = [f"s{number:04}" for number in range(scenes)]
        shifts = {
            name: write_dsm(folder / f"dsm/{name}.tif", side, site_side(points), seed)
            for seed, name in enumerate(names)
        }
        rows = (f"{name},dsm/{name}.tif,lidar.laz\n" for name in names)
        (folder / "scenes.csv").write_text("id,dsm,truth\n" + "".join(rows))
        planted.write_text(json.dumps(shifts))
    return dict(json.loads(planted.read_text()))
