"""Points as the gridder takes them, whatever file they came from."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

import numpy as np

from delemera.geodata.crs.reference import Reference
from delemera.geodata.raster.voids import is_impossible

CHUNK = 500_000
# Coordinates stay float64: at a northing of 6,000 km, float32 steps by half a metre.
POINT = np.dtype([("x", "f8"), ("y", "f8"), ("z", "f4"), ("water", "?")])


class CloudFile(Protocol):
    """`count` and `bounds` are the header's claims, where the format has a header."""

    path: Path
    reference: Reference
    count: int | None
    bounds: tuple[float, float, float, float] | None

    def require_last_point(self) -> None:
        """A quick test for truncation, where the format allows one."""

    def chunks(self, dropped: Counter[str], size: int = CHUNK) -> Iterator[np.ndarray]:
        """POINT arrays in the CRS's units, heights in metres. Counts what it drops, by reason."""


def make_points(
    x: np.ndarray, y: np.ndarray, z: np.ndarray, water: np.ndarray | bool, reference: Reference
) -> np.ndarray:
    points = np.empty(len(x), POINT)
    points["x"], points["y"] = x * reference.xy_scale, y * reference.xy_scale
    with np.errstate(over="ignore"):
        points["z"], points["water"] = z * reference.z_scale, water
    return points


def is_void(points: np.ndarray, stored_z: np.ndarray, nodata: float | None) -> np.ndarray:
    void: np.ndarray = is_impossible(stored_z, points["z"])
    if nodata is not None:
        void |= stored_z == nodata
    return void | ~np.isfinite(points["x"] + points["y"])


def drop(keep: np.ndarray, unwanted: np.ndarray, reason: str, dropped: Counter[str]) -> None:
    if count := int(np.count_nonzero(unwanted & keep)):
        dropped[reason] += count
        keep &= ~unwanted
