"""A stereo DSM and its orthos, by semi-global matching of two rendered satellite images.

Both views of a pair lean along the same direction, and image rows follow it, so the pair is
already rectified: a point at height h above the datum moves `lean` x h along its row.
"""

import math
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from affine import Affine
from pyproj import CRS
from rasterio.windows import Window
from scipy import ndimage

from delemera.core.files import Record, write_record
from delemera.geodata.raster.geotiff import write_raster
from delemera.geodata.raster.grid import Grid
from delemera.simulation import town as towns
from delemera.simulation.landscape import CELL, TREE, WATER, Scenery, noise
from delemera.simulation.town import DATUM_METRES, MARGIN

# Three image pixels to four town cells: 0.33 m, about what WorldView-3 gives.
_CELLS = 4
_PIXELS = 3
PIXEL = CELL * _CELLS / _PIXELS
_DSM_PIXEL = 0.5


@dataclass(frozen=True)
class ImageGrid:
    """A square of `side` cells about the town's centre, with rows along `azimuth` (radians)."""

    town_side: int
    azimuth: float

    @property
    def side(self) -> int:
        """The cells on a side, enough to hold the turned town."""
        spread = abs(math.cos(self.azimuth)) + abs(math.sin(self.azimuth))
        return _CELLS * math.ceil(self.town_side * spread / _CELLS)

    def to_town(self, along: np.ndarray, across: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Turn metres from this grid's top-left corner into metres from the town's."""
        cos = math.cos(self.azimuth)
        sin = math.sin(self.azimuth)
        u = along - self.side * CELL / 2
        v = across - self.side * CELL / 2
        centre = self.town_side * CELL / 2
        return centre + cos * u - sin * v, centre + sin * u + cos * v

    def from_town(self, east: np.ndarray, south: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Undo `to_town`."""
        cos = math.cos(self.azimuth)
        sin = math.sin(self.azimuth)
        x = east - self.town_side * CELL / 2
        y = south - self.town_side * CELL / 2
        centre = self.side * CELL / 2
        return centre + cos * x + sin * y, centre - sin * x + cos * y

    def turn(self, raster: np.ndarray, interpolation: int) -> np.ndarray:
        """Resample one of the town's rasters onto this grid."""
        return sample(raster, *self.to_town(*centres(self.side, CELL)), CELL, interpolation)


def centres(side: int, cell: float) -> tuple[np.ndarray, np.ndarray]:
    """Give the x and y in metres of the centres of a square of cells."""
    along = (np.arange(side, dtype=np.float32) + 0.5) * cell
    x, y = np.meshgrid(along, along)
    return x, y


def sample(
    raster: np.ndarray, x: np.ndarray, y: np.ndarray, cell: float, method: int = cv2.INTER_LINEAR
) -> np.ndarray:
    """Interpolate a raster at places that are given in metres from its top-left corner."""
    column, row = ((metres / cell - 0.5).astype(np.float32) for metres in (x, y))
    return cv2.remap(raster, column, row, method, borderMode=cv2.BORDER_REFLECT)


def _sunlight(town: Scenery, azimuth: float, elevation: float) -> np.ndarray:
    """Shade the town and cast its shadows, with the sun shining along `azimuth`."""
    frame = ImageGrid(len(town.heights), azimuth)
    fall = np.arange(frame.side, dtype=np.float32) * np.float32(CELL * math.tan(elevation))
    raised = frame.turn(town.heights, cv2.INTER_LINEAR) + fall
    is_lit = (raised >= np.maximum.accumulate(raised, axis=1) - 0.3).astype(np.float32)
    lit = sample(is_lit, *frame.from_town(*centres(len(town.heights), CELL)), CELL)
    down, across = (slope.clip(-1.5, 1.5) for slope in np.gradient(town.heights, CELL))
    rise = across * math.cos(azimuth) + down * math.sin(azimuth)
    facing = (math.sin(elevation) + rise * math.cos(elevation)) / np.sqrt(1 + down**2 + across**2)
    return 0.3 + 0.8 * lit * facing.clip(0)


def _project(heights: np.ndarray, radiance: np.ndarray, lean: float) -> np.ndarray:
    """Give what each image cell sees: the first surface along its row to reach it, or a wall."""
    if lean < 0:
        return _project(heights[:, ::-1], radiance[:, ::-1], -lean)[:, ::-1]
    columns = np.arange(heights.shape[1])
    reach = np.maximum.accumulate(columns + lean * (heights - DATUM_METRES) / CELL, axis=1)
    image = np.empty_like(radiance)
    for row, reached in enumerate(reach):
        source = np.interp(columns, reached + 1e-6 * columns, columns)
        image[row] = np.interp(source, columns, radiance[row])
        is_wall = np.diff(reached, append=reached[-1])[source.astype(int)] > 3
        storeys = (columns - source)[is_wall] * CELL / max(lean, 1e-3) / 3
        image[row, is_wall] *= 0.75 + 0.15 * np.sin(2 * np.pi * storeys)
    return image


def render(
    town: Scenery,
    frame: ImageGrid,
    lean: float,
    haze: float,
    sun: tuple[float, float],
    rng: np.random.Generator,
) -> np.ndarray:
    """Render an 8-bit image. `haze` is the mean optical depth, and `sun` (azimuth, elevation)."""
    side = len(town.heights)
    # Leaves move and water glints, so neither looks the same twice.
    change = np.select([town.cover == TREE, town.cover == WATER], [0.05, 0.02], 0.004)
    radiance = (town.albedo + change * noise(rng, side, 3)) * _sunlight(town, *sun)
    radiance = frame.turn(radiance.astype(np.float32), cv2.INTER_LINEAR)
    sharp = _project(frame.turn(town.heights, cv2.INTER_NEAREST), radiance, lean)
    pixels = frame.side // _CELLS * _PIXELS
    blurred = cv2.GaussianBlur(sharp, (0, 0), 0.5)
    image = cv2.resize(blurred, (pixels, pixels), interpolation=cv2.INTER_AREA)
    clear = np.exp(-haze * np.exp(0.6 * noise(rng, pixels, 90 / PIXEL)))
    seen = image * clear + 0.6 * (1 - clear) + rng.normal(0, 0.008, image.shape)
    return (255 * seen).round().clip(1, 255).astype(np.uint8)


@dataclass(frozen=True)
class Matcher:
    """OpenCV's semi-global matcher. It searches from `lowest` to `highest` above the datum."""

    lowest: float = -12.0
    highest: float = 55.0
    window: int = 5
    smoothness: tuple[int, int] = (6, 32)
    uniqueness: int = 8
    speckle: int = 50
    mode: int = cv2.STEREO_SGBM_MODE_HH

    def heights(self, first: np.ndarray, second: np.ndarray, base: float) -> np.ndarray:
        """Match heights above the datum at `first`'s pixels. `base` is the difference in lean."""
        step = PIXEL / base  # metres of height to a disparity
        lowest = math.floor(self.lowest / step)
        count = 16 * math.ceil((self.highest - self.lowest) / step / 16)
        matcher = cv2.StereoSGBM.create(
            minDisparity=lowest,
            numDisparities=count,
            blockSize=self.window,
            P1=self.smoothness[0] * self.window**2,
            P2=self.smoothness[1] * self.window**2,
            disp12MaxDiff=1,
            uniquenessRatio=self.uniqueness,
            preFilterCap=31,
            speckleWindowSize=self.speckle,
            speckleRange=2,
            mode=self.mode,
        )
        padding = (0, 0), (count, count)
        padded = (np.pad(image, padding, mode="reflect") for image in (first, second))
        disparity = matcher.compute(*padded)[:, count:-count] / 16
        return np.where(disparity >= lowest, disparity * step, np.nan)


def _triangulate(
    images: list[np.ndarray], leans: tuple[float, float], frame: ImageGrid, matcher: Matcher
) -> np.ndarray:
    """Match each image to the other, and give the points as (east, south, height)."""
    base = leans[0] - leans[1]
    mirrored = matcher.heights(images[1][:, ::-1], images[0][:, ::-1], base)[:, ::-1]
    along, across = centres(len(mirrored), PIXEL)
    clouds = []
    direct = matcher.heights(images[0], images[1], base)
    for heights, lean in zip((direct, mirrored), leans, strict=True):
        known = np.isfinite(heights)
        east, south = frame.to_town((along - lean * heights)[known], across[known])
        clouds.append([east, south, heights[known] + DATUM_METRES])
    return np.concatenate(clouds, axis=1)


def _rasterize(points: np.ndarray, side: int, pixel: float) -> np.ndarray:
    """Take the median match in each pixel of the town proper."""
    column, row = np.floor((points[:2] - MARGIN) / pixel).astype(int)
    inside = (column >= 0) & (column < side) & (row >= 0) & (row < side)
    cell = (row * side + column)[inside]
    z = points[2, inside]
    order = np.lexsort((z, cell))
    distinct, starts, counts = np.unique(cell[order], return_index=True, return_counts=True)
    dsm = np.full(side * side, np.nan, np.float32)
    dsm[distinct] = (z[order][starts + (counts - 1) // 2] + z[order][starts + counts // 2]) / 2
    return dsm.reshape(side, side)


def _filled(dsm: np.ndarray) -> np.ndarray:
    nearest = ndimage.distance_transform_edt(
        np.isnan(dsm), return_distances=False, return_indices=True
    )
    return np.asarray(dsm[tuple(nearest)])


def dsm_and_orthos(
    images: list[np.ndarray],
    leans: tuple[float, float],
    frame: ImageGrid,
    matcher: Matcher,
    pixel: float,
) -> dict[str, np.ndarray]:
    """Make the bands `dsm`, `left` and `right`, over the town without its margin."""
    side = round((frame.town_side * CELL - 2 * MARGIN) / pixel)
    bands = {"dsm": _rasterize(_triangulate(images, leans, frame, matcher), side, pixel)}
    above = _filled(bands["dsm"]) - DATUM_METRES
    along, across = frame.from_town(*(axis + MARGIN for axis in centres(side, pixel)))
    for name, image, lean in zip(("left", "right"), images, leans, strict=True):
        bands[name] = sample(image, along + lean * above, across, PIXEL)
    return bands


def _conditions(rng: np.random.Generator, index: int) -> Record:
    """Draw a scene's conditions. Successive ones step through haze, and wide and narrow pairs."""
    base = 0.18 + 0.32 * ((0.8 + index * 0.382) % 1)
    middle = rng.uniform(-0.12, 0.12)
    distance = rng.uniform(1, 12)
    bearing = rng.uniform(0, 2 * np.pi)
    return {
        "dx": round(distance * math.cos(bearing), 3),
        "dy": round(distance * math.sin(bearing), 3),
        "dz": round(rng.uniform(-3, 3), 3),
        "azimuth": rng.uniform(0, np.pi),
        "leans": (middle + base / 2, middle - base / 2),
        "haze": 0.05 + 0.9 * ((index * 0.29) % 1),
        "sun_change": rng.uniform(0, 0.35),
    }


def write_scene(town: Scenery, settings: Record, index: int, paths: dict[str, Path]) -> None:
    """Render and match one of the demo's scenes, and write it misregistered.

    `paths` has `dsm`, `left`, `right`, and `planted` for the misregistration and the conditions.
    """
    rng = np.random.default_rng([settings["seed"], 2, index])
    scene = _conditions(rng, index)
    frame = ImageGrid(len(town.heights), scene["azimuth"])
    leans = scene["leans"]
    azimuth = -np.pi / 2 + rng.uniform(-0.6, 0.6)
    elevation = rng.uniform(0.7, 1.1)
    images = [
        render(town, frame, lean, scene["haze"], (azimuth + turn, elevation), rng)
        for lean, turn in zip(leans, (0, scene["sun_change"]), strict=True)
    ]
    bands = dsm_and_orthos(images, leans, frame, Matcher(), _DSM_PIXEL)
    dsm = _filled(bands["dsm"]) if settings["fill_holes"] else bands["dsm"]
    bands["dsm"] = dsm + np.float32(scene["dz"])
    side = len(dsm)

    west = towns.WEST + MARGIN + scene["dx"]
    north = towns.NORTH - MARGIN + scene["dy"]
    grid = Grid(CRS(towns.CRS), Affine(_DSM_PIXEL, 0, west, 0, -_DSM_PIXEL, north), side, side)
    for name, band in bands.items():
        write_raster(paths[name], grid, [(Window(0, 0, side, side), band)], [name], band.dtype.name)
    write_record(paths["planted"], scene)
