"""A stereo DSM and its orthos, by semi-global matching of a rendered pair."""

import math
from pathlib import Path

import cv2
import numpy as np
from affine import Affine
from pyproj import CRS
from rasterio.windows import Window
from scipy import ndimage

from delemera.core.files import Record, write_record
from delemera.demo import town as towns
from delemera.demo.render import DATUM_METRES, PIXEL, Frame, centres, render, sample
from delemera.demo.town import CELL, MARGIN, Town
from delemera.geodata.raster.geotiff import write_raster
from delemera.geodata.raster.grid import Grid

_LOWEST, _HIGHEST = -12.0, 55.0  # the heights searched, above the datum
_WINDOW = 5
_DSM_PIXEL = 0.5


def _match(first: np.ndarray, second: np.ndarray, base: float) -> np.ndarray:
    """Heights above the datum at `first`'s pixels, or NaN. `base` is the difference in lean."""
    step = PIXEL / base  # metres of height to a disparity
    lowest, count = math.floor(_LOWEST / step), 16 * math.ceil((_HIGHEST - _LOWEST) / step / 16)
    matcher = cv2.StereoSGBM.create(
        minDisparity=lowest, numDisparities=count, blockSize=_WINDOW, P1=6 * _WINDOW**2,
        P2=32 * _WINDOW**2, disp12MaxDiff=1, uniquenessRatio=8, preFilterCap=31,
        speckleWindowSize=50, speckleRange=2, mode=cv2.STEREO_SGBM_MODE_HH,
    )  # fmt: skip
    padded = (np.pad(image, ((0, 0), (count, count)), mode="reflect") for image in (first, second))
    disparity = matcher.compute(*padded)[:, count:-count] / 16
    return np.where(disparity >= lowest, disparity * step, np.nan)


def _triangulate(images: list[np.ndarray], leans: tuple[float, float], frame: Frame) -> np.ndarray:
    """(east, south, height) of the matches from each image to the other."""
    base = leans[0] - leans[1]
    mirrored = _match(images[1][:, ::-1], images[0][:, ::-1], base)[:, ::-1]
    along, across = centres(len(mirrored), PIXEL)
    clouds = []
    for heights, lean in zip((_match(images[0], images[1], base), mirrored), leans, strict=True):
        known = np.isfinite(heights)
        east, south = frame.to_town((along - lean * heights)[known], across[known])
        clouds.append([east, south, heights[known] + DATUM_METRES])
    return np.concatenate(clouds, axis=1)


def _rasterize(points: np.ndarray, side: int) -> np.ndarray:
    """The median match in each pixel of the town proper."""
    column, row = np.floor((points[:2] - MARGIN) / _DSM_PIXEL).astype(int)
    inside = (column >= 0) & (column < side) & (row >= 0) & (row < side)
    cell, z = (row * side + column)[inside], points[2, inside]
    order = np.lexsort((z, cell))
    found, starts, counts = np.unique(cell[order], return_index=True, return_counts=True)
    dsm = np.full(side * side, np.nan, np.float32)
    dsm[found] = (z[order][starts + (counts - 1) // 2] + z[order][starts + counts // 2]) / 2
    return dsm.reshape(side, side)


def _filled(dsm: np.ndarray) -> np.ndarray:
    nearest = ndimage.distance_transform_edt(
        np.isnan(dsm), return_distances=False, return_indices=True
    )
    filled: np.ndarray = dsm[tuple(nearest)]
    return filled


def _conditions(rng: np.random.Generator, index: int) -> Record:
    """Successive scenes step through clear and hazy air, and wide and narrow pairs."""
    base = 0.18 + 0.32 * ((0.8 + index * 0.382) % 1)
    middle = rng.uniform(-0.12, 0.12)
    distance, bearing = rng.uniform(1, 12), rng.uniform(0, 2 * np.pi)
    return {
        "dx": round(distance * math.cos(bearing), 3),
        "dy": round(distance * math.sin(bearing), 3),
        "dz": round(rng.uniform(-3, 3), 3),
        "azimuth": rng.uniform(0, np.pi),
        "leans": (middle + base / 2, middle - base / 2),
        "haze": 0.05 + 0.9 * ((index * 0.29) % 1),
        "sun_change": rng.uniform(0, 0.35),
    }


def write_scene(town: Town, settings: Record, index: int, paths: dict[str, Path]) -> None:
    """`paths` has `dsm`, `left`, `right`, and `planted` for the misregistration and conditions."""
    rng = np.random.default_rng([settings["seed"], 2, index])
    scene = _conditions(rng, index)
    frame, leans = Frame(len(town.heights), scene["azimuth"]), scene["leans"]
    azimuth, elevation = -np.pi / 2 + rng.uniform(-0.6, 0.6), rng.uniform(0.7, 1.1)
    images = [
        render(town, frame, lean, scene["haze"], (azimuth + turn, elevation), rng)
        for lean, turn in zip(leans, (0, scene["sun_change"]), strict=True)
    ]
    side = round((len(town.heights) * CELL - 2 * MARGIN) / _DSM_PIXEL)
    dsm = _rasterize(_triangulate(images, leans, frame), side)
    filled = _filled(dsm)
    along, across = frame.from_town(*(axis + MARGIN for axis in centres(side, _DSM_PIXEL)))
    bands = {"dsm": (filled if settings["fill_holes"] else dsm) + np.float32(scene["dz"])}
    for name, image, lean in zip(("left", "right"), images, leans, strict=True):
        bands[name] = sample(image, along + lean * (filled - DATUM_METRES), across, PIXEL)

    west, north = towns.WEST + MARGIN + scene["dx"], towns.NORTH - MARGIN + scene["dy"]
    grid = Grid(CRS(towns.CRS), Affine(_DSM_PIXEL, 0, west, 0, -_DSM_PIXEL, north), side, side)
    for name, band in bands.items():
        write_raster(paths[name], grid, [(Window(0, 0, side, side), band)], [name], band.dtype.name)
    write_record(paths["planted"], scene)
