"""A town as rasters: terrain, a river, streets, buildings and trees."""

from dataclasses import dataclass

import cv2
import numpy as np

CELL = 0.25
MARGIN = 30.0
# The town's top-left corner, in WGS84 / UTM zone 31N.
CRS = "EPSG:32631"
WEST = 655_000.0
NORTH = 4_915_000.0
# LAS classes.
GROUND = 2
TREE = 5
BUILDING = 6
WATER = 9


@dataclass
class Town:
    """Square rasters with a margin. Pixel i's centre is (i + 0.5) * CELL from the corner."""

    terrain: np.ndarray
    heights: np.ndarray
    albedo: np.ndarray
    cover: np.ndarray


def noise(rng: np.random.Generator, side: int, wavelength: float) -> np.ndarray:
    """Smooth noise of about unit deviation, with features `wavelength` pixels across."""
    coarse = rng.standard_normal((int(side / wavelength) + 3,) * 2, np.float32)
    smooth: np.ndarray = cv2.resize(coarse, (side, side), interpolation=cv2.INTER_CUBIC)
    return smooth


def _patch(
    town: Town, x: float, y: float, reach: float
) -> tuple[tuple[slice, slice], np.ndarray, np.ndarray]:
    """The pixels near a place, and their offsets from it in metres."""
    side = len(town.heights)
    rows, columns = (
        np.arange(max(0, int((c - reach) / CELL)), min(side, int((c + reach) / CELL) + 1))
        for c in (y, x)
    )
    window = slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)
    return window, (columns[None, :] + 0.5) * CELL - x, (rows[:, None] + 0.5) * CELL - y


def _build(
    town: Town, rng: np.random.Generator, x: float, y: float, angle: float, taken: np.ndarray
) -> None:
    is_tower = rng.random() < 0.07
    length, width = (
        rng.uniform(5, 11, 2) if is_tower else (rng.uniform(4, 11), rng.uniform(3.5, 6.5))
    )
    window, east, south = _patch(town, x, y, length + width)
    along = east * np.cos(angle) + south * np.sin(angle)
    across = south * np.cos(angle) - east * np.sin(angle)
    inside = (np.abs(along) < length) & (np.abs(across) < width)
    if not inside.any() or taken[window][inside].any():
        return
    taken[window] |= (np.abs(along) < length + 1) & (np.abs(across) < width + 1)
    eaves = town.terrain[window][inside].mean() + (
        rng.uniform(18, 38) if is_tower else rng.uniform(3.5, 11)
    )
    pitch = 0 if is_tower or rng.random() < 0.4 else rng.uniform(0.3, 0.7)
    town.heights[window][inside] = (eaves + pitch * (width - np.abs(across)))[inside]
    # Some roofs are nearly blank, which leaves the matcher little to hold.
    texture = (town.albedo[window] - town.albedo[window].mean()) * rng.choice([0.1, 0.6, 1.0])
    town.albedo[window][inside] = (rng.uniform(0.25, 0.8) + texture)[inside]
    town.cover[window][inside] = BUILDING


def _plant(town: Town, rng: np.random.Generator, x: float, y: float, leaves: np.ndarray) -> None:
    radius = rng.uniform(2, 5.5)
    window, east, south = _patch(town, x, y, radius)
    dome = 1 - (east**2 + south**2) / radius**2
    trunk = town.terrain[window] + rng.uniform(0.8, 2) * radius
    crown = trunk + radius * np.sqrt(dome.clip(0)) + 0.4 * leaves[window]
    above = (dome > 0) & (crown > town.heights[window])
    town.heights[window][above] = crown[above]
    town.albedo[window][above] = (rng.uniform(0.15, 0.3) + 0.04 * leaves[window])[above]
    town.cover[window][above] = TREE


def make_town(size: float, seed: int) -> Town:
    rng = np.random.default_rng([seed, 0])
    extent = size + 2 * MARGIN
    side = round(extent / CELL)
    south, east = (np.mgrid[:side, :side].astype(np.float32) + 0.5) * CELL

    course = extent * rng.uniform(0.3, 0.7) + 18 * np.sin(east / 55 + rng.uniform(0, 6))
    from_river = np.abs(south - course) - min(11, size / 20)
    hills = 3 + np.abs(2.5 * noise(rng, side, 110 / CELL) + 1.5)
    terrain = (60 + hills * np.tanh(from_river.clip(0) / 25)).astype(np.float32)
    albedo = 0.4 + sum(0.035 * noise(rng, side, metres / CELL) for metres in (0.6, 1.5, 5, 25))
    town = Town(
        terrain, terrain.copy(), np.asarray(albedo), np.full((side, side), GROUND, np.uint8)
    )

    angle = rng.uniform(0, np.pi / 2)
    is_street = np.zeros((side, side), bool)
    for turn in (angle, angle + np.pi / 2):
        distance = east * np.cos(turn) + south * np.sin(turn)
        for line in np.cumsum(rng.uniform(45, 85, int(3 * extent / 45))) - 1.5 * extent:
            is_street |= np.abs(distance - line) < 3.5
    town.albedo[is_street] = 0.12 + 0.35 * town.albedo[is_street]
    town.albedo[from_river < 0] = 0.07
    town.cover[from_river < 0] = WATER

    is_wood = noise(rng, side, 70 / CELL) > 0.9
    taken = is_street | (from_river < 4) | is_wood
    for x, y in rng.uniform(0, extent - CELL, (int(extent**2 / 90), 2)):
        _build(town, rng, x, y, angle + rng.integers(2) * np.pi / 2, taken)
    leaves = noise(rng, side, 1 / CELL)
    for x, y in rng.uniform(0, extent - CELL, (int(extent**2 / 45), 2)):
        pixel = int(y / CELL), int(x / CELL)
        is_free = town.cover[pixel] in (GROUND, TREE) and not is_street[pixel]
        if is_free and (is_wood[pixel] or (not taken[pixel] and rng.random() < 0.12)):
            _plant(town, rng, x, y, leaves)
    return town
