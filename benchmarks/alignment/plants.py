"""Known faults put into a real DSM, and how far an estimate's change is from them."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import rasterio
from affine import Affine
from scipy import ndimage

from benchmarks.alignment.methods import Found

# The largest miss that passes: in metres, m/km, degrees and as a share.
LIMITS = {"shift": 0.15, "tilt": 0.5, "rotation": 0.05, "scale": 0.02}


@dataclass(frozen=True)
class Plant:
    kind: str
    shift: tuple[float, float]
    tilt: tuple[float, float] = (0.0, 0.0)
    degrees: float = 0.0
    scale: float = 1.0


def draw_plants(rng: np.random.Generator) -> list[Plant]:
    """A shift of 8 to 18 m alone, and each other fault on top of one of 1 to 8 m."""

    def vector(low: float, high: float) -> tuple[float, float]:
        size = rng.uniform(low, high)
        angle = rng.uniform(0, 2 * math.pi)
        return size * math.cos(angle), size * math.sin(angle)

    def signed(low: float, high: float) -> float:
        return float(rng.choice([-1, 1]) * rng.uniform(low, high))

    return [
        Plant("shift", vector(8, 18)),
        Plant("tilt", vector(1, 8), tilt=vector(1, 10)),
        Plant("rotation", vector(1, 8), degrees=signed(0.1, 1)),
        Plant("scale", vector(1, 8), scale=1 + signed(0.03, 0.2)),
    ]


def read_heights(path: Path) -> tuple[np.ndarray, Affine]:
    with rasterio.open(path) as raster:
        stored = raster.read(1, masked=True).astype("f4").filled(np.nan)
        return stored * raster.scales[0] + raster.offsets[0], raster.transform


def centre_of(path: Path) -> tuple[float, float]:
    with rasterio.open(path) as raster:
        return raster.transform * (raster.width / 2, raster.height / 2)


def heights_at(path: Path, x: np.ndarray, y: np.ndarray, order: int) -> np.ndarray:
    """`order` is 0 for the nearest pixel, and 1 for bilinear."""
    heights, transform = read_heights(path)
    column, row = ~transform * (x, y)
    return ndimage.map_coordinates(heights, [row - 0.5, column - 0.5], order=order, cval=np.nan)


def pixel_centres(path: Path) -> tuple[np.ndarray, np.ndarray]:
    with rasterio.open(path) as raster:
        row, column = np.indices(raster.shape) + 0.5
        return raster.transform * (column, row)


def write_planted(dsm: Path, plant: Plant, copy: Path) -> Path:
    """A shift edits the transform. A turn is bilinear, since nearest pixels move in steps."""
    x, y = pixel_centres(dsm)
    centre = centre_of(dsm)
    back = Affine.rotation(-plant.degrees, centre)
    east = back.a * x + back.b * y + back.c
    north = back.d * x + back.e * y + back.f
    nearest, blended = (heights_at(dsm, east, north, order) for order in (0, 1))
    heights = np.where(np.isnan(blended), nearest, blended)
    level = np.nanmedian(heights)
    heights = level + plant.scale * (heights - level)
    heights += (plant.tilt[0] * (x - centre[0]) + plant.tilt[1] * (y - centre[1])) / 1000
    with rasterio.open(dsm) as raster:
        transform = Affine.translation(*plant.shift) * raster.transform
        size = (raster.width, raster.height)
        crs = raster.crs
    with rasterio.open(copy, "w", "GTiff", *size, 1, crs, transform, "float32", -9999) as raster:
        raster.write(np.nan_to_num(heights, nan=-9999), 1)
    return copy


def misses(
    plant: Plant, centre: tuple[float, float], before: Found | None, after: Found | None
) -> dict[str, float]:
    """Of the shift at the DSM's centre, and of the plant's own kind. No answer misses all."""
    if before is None or after is None:
        return dict.fromkeys(("shift", plant.kind), math.inf)
    moved = np.subtract(after.place * (~before.place * centre), centre)
    every = {
        "shift": math.dist(moved, plant.shift),
        "tilt": math.dist(np.subtract(after.tilt, before.tilt), plant.tilt),
        "rotation": abs(after.degrees - before.degrees - plant.degrees),
        "scale": abs(after.scale / before.scale / plant.scale - 1),
    }
    return {kind: every[kind] for kind in ("shift", plant.kind)}
