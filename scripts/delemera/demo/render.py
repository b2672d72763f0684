"""Satellite images of the town, by parallel projection.

Both views of a pair lean along the same direction, and image rows follow it, so the pair is
already rectified: a point at height h above the datum moves `lean` x h along its row.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from delemera.demo.town import CELL, TREE, WATER, Town, noise

DATUM_METRES = 60.0
# Three image pixels to four town cells: 0.33 m, about what WorldView-3 gives.
_CELLS, _PIXELS = 4, 3
PIXEL = CELL * _CELLS / _PIXELS


@dataclass(frozen=True)
class Frame:
    """A square of `side` cells about the town's centre, with rows along `azimuth` (radians)."""

    town_side: int
    azimuth: float

    @property
    def side(self) -> int:
        spread = abs(math.cos(self.azimuth)) + abs(math.sin(self.azimuth))
        return _CELLS * math.ceil(self.town_side * spread / _CELLS)

    def to_town(self, along: np.ndarray, across: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Both are in metres from their top-left corners."""
        cos, sin = math.cos(self.azimuth), math.sin(self.azimuth)
        u, v, centre = (
            along - self.side * CELL / 2,
            across - self.side * CELL / 2,
            self.town_side * CELL / 2,
        )
        return centre + cos * u - sin * v, centre + sin * u + cos * v

    def from_town(self, east: np.ndarray, south: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        cos, sin = math.cos(self.azimuth), math.sin(self.azimuth)
        x, y, centre = (
            east - self.town_side * CELL / 2,
            south - self.town_side * CELL / 2,
            self.side * CELL / 2,
        )
        return centre + cos * x + sin * y, centre - sin * x + cos * y

    def turn(self, raster: np.ndarray, interpolation: int) -> np.ndarray:
        return sample(raster, *self.to_town(*centres(self.side, CELL)), CELL, interpolation)


def centres(side: int, cell: float) -> tuple[np.ndarray, np.ndarray]:
    along = (np.arange(side, dtype=np.float32) + 0.5) * cell
    x, y = np.meshgrid(along, along)
    return x, y


def sample(
    raster: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    cell: float,
    interpolation: int = cv2.INTER_LINEAR,
) -> np.ndarray:
    column, row = ((metres / cell - 0.5).astype(np.float32) for metres in (x, y))
    values: np.ndarray = cv2.remap(
        raster, column, row, interpolation, borderMode=cv2.BORDER_REFLECT
    )
    return values


def _sunlight(town: Town, azimuth: float, elevation: float) -> np.ndarray:
    """Shading and cast shadows, with the sun shining along `azimuth`."""
    frame = Frame(len(town.heights), azimuth)
    fall = np.arange(frame.side, dtype=np.float32) * np.float32(CELL * math.tan(elevation))
    raised = frame.turn(town.heights, cv2.INTER_LINEAR) + fall
    is_lit = (raised >= np.maximum.accumulate(raised, axis=1) - 0.3).astype(np.float32)
    lit = sample(is_lit, *frame.from_town(*centres(len(town.heights), CELL)), CELL)
    down, across = (slope.clip(-1.5, 1.5) for slope in np.gradient(town.heights, CELL))
    rise = across * math.cos(azimuth) + down * math.sin(azimuth)
    facing = (math.sin(elevation) + rise * math.cos(elevation)) / np.sqrt(1 + down**2 + across**2)
    light: np.ndarray = 0.3 + 0.8 * lit * facing.clip(0)
    return light


def _project(heights: np.ndarray, radiance: np.ndarray, lean: float) -> np.ndarray:
    """What each image cell sees: the first surface along its row that reaches it, or a wall."""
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
    town: Town,
    frame: Frame,
    lean: float,
    haze: float,
    sun: tuple[float, float],
    rng: np.random.Generator,
) -> np.ndarray:
    """An 8-bit image. `haze` is the mean optical depth, and `sun` an azimuth and an elevation."""
    side = len(town.heights)
    # Leaves move and water glints, so neither looks the same twice.
    change = np.select([town.cover == TREE, town.cover == WATER], [0.05, 0.02], 0.004)
    radiance = (town.albedo + change * noise(rng, side, 3)) * _sunlight(town, *sun)
    radiance = frame.turn(radiance.astype(np.float32), cv2.INTER_LINEAR)
    sharp = _project(frame.turn(town.heights, cv2.INTER_NEAREST), radiance, lean)
    pixels = frame.side // _CELLS * _PIXELS
    image = cv2.resize(
        cv2.GaussianBlur(sharp, (0, 0), 0.5), (pixels, pixels), interpolation=cv2.INTER_AREA
    )
    clear = np.exp(-haze * np.exp(0.6 * noise(rng, pixels, 90 / PIXEL)))
    seen = image * clear + 0.6 * (1 - clear) + rng.normal(0, 0.008, image.shape)
    grey: np.ndarray = (255 * seen).round().clip(1, 255).astype(np.uint8)
    return grey
