"""Small inputs written with rasterio and laspy alone, and none of the library."""

import warnings
from pathlib import Path

import laspy
import numpy as np
import pytest
import rasterio
from affine import Affine
from pyproj import CRS
from scipy import ndimage

REPO = Path(__file__).resolve().parents[2]
SHARED = REPO.parent / "shared" / "data"
UTM, WEST, NORTH = "EPSG:32721", 354_000.0, 6_182_800.0

needs_real_data = pytest.mark.skipif(not SHARED.is_dir(), reason=f"no real data in {SHARED}")


def placed(pixel=0.5, east=0.0, north=0.0):
    return Affine(pixel, 0, WEST + east, 0, -pixel, NORTH + north)


def write_tif(path, values, transform=None, crs=UTM, **profile):
    bands = values.reshape(-1, *values.shape[-2:])
    path.parent.mkdir(parents=True, exist_ok=True)
    count, height, width = bands.shape
    shape = {"count": count, "height": height, "width": width, "dtype": bands.dtype}
    if transform is not False:
        profile["transform"] = transform or placed()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with rasterio.open(path, "w", driver="GTiff", crs=crs, **shape, **profile) as raster:
            raster.write(bands)
    return path


def read_tif(path):
    with rasterio.open(path) as raster:
        return raster.read(1), raster.transform


def town(side=240, seed=0, pixel=0.5):
    """Rolling ground at about 20 m, with flat and pitched roofs."""
    rng = np.random.default_rng(seed)
    hills = ndimage.gaussian_filter(rng.standard_normal((side, side)), 15 / pixel)
    heights = 20 + hills / hills.std()
    for _ in range(int((side * pixel) ** 2 / 350)):
        top, left = rng.integers(0, side - 4, 2)
        roof = heights[top : top + int(rng.uniform(6, 14) / pixel)]
        roof = roof[:, left : left + int(rng.uniform(6, 14) / pixel)]
        ridge = np.abs(np.arange(roof.shape[1]) - roof.shape[1] / 2) * pixel
        roof[:] = rng.uniform(27, 36) - rng.choice([0, 0.5]) * ridge
    return heights.astype(np.float32)


def stereo_like(truth, seed=0):
    """Noise that is large on roofs, so that a network has something to learn."""
    rng = np.random.default_rng(seed)
    return truth + (rng.standard_normal(truth.shape) * np.where(truth > 24, 1.2, 0.1)).astype("f4")


def lattice(side=40, spacing=0.5):
    """Points at cell centres of a sloping plane, and the grid that they should make."""
    row, column = np.mgrid[:side, :side]
    z = np.round(20 + 0.05 * column + 0.11 * row, 2)
    x, y = WEST + (column + 0.5) * spacing, NORTH - (row + 0.5) * spacing
    return np.column_stack([x.ravel(), y.ravel(), z.ravel()]), z


def write_las(path, xyz, crs=UTM, version="1.4", vlrs=(), **fields):
    header = laspy.LasHeader(version=version, point_format=6 if version == "1.4" else 1)
    header.scales, header.offsets = [0.001] * 3, np.floor(np.median(xyz, axis=0))
    if np.abs(xyz[:, :2]).max() < 400:
        header.scales = [1e-8, 1e-8, 0.001]
    if crs:
        header.add_crs(CRS(crs))
    header.vlrs.extend(vlrs)
    cloud = laspy.LasData(header)
    cloud.x, cloud.y, cloud.z = xyz.T
    for name, values in fields.items():
        cloud[name] = values
    path.parent.mkdir(parents=True, exist_ok=True)
    cloud.write(path)
    return path


def geokeys(keys):
    values = [1, 1, 0, len(keys), *(v for key in sorted(keys) for v in (key, 0, 1, keys[key]))]
    return laspy.VLR("LASF_Projection", 34735, record_data=np.array(values, "<u2").tobytes())
