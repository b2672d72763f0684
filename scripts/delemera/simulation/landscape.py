"""Generated ground of many kinds: what a LiDAR saw of it, and what a satellite sees later.

Real error has a floor, because the two never see the same: leaves fall, trees grow, cars move and
houses are built, and a LiDAR keeps its highest return.
"""

from dataclasses import dataclass

import cv2
import numpy as np

CELL = 0.25
# LAS classes.
GROUND = 2
TREE = 5
BUILDING = 6
WATER = 9

Span = tuple[float, float]
Place = tuple[slice, slice]


def noise(rng: np.random.Generator, side: int, wavelength: float) -> np.ndarray:
    """Make a square of smooth noise of about unit deviation, `wavelength` pixels to a feature."""
    coarse = rng.standard_normal((int(side / wavelength) + 3,) * 2, np.float32)
    return cv2.resize(coarse, (side, side), interpolation=cv2.INTER_CUBIC)


@dataclass
class Scenery:
    """A landscape on one date, as square rasters. `cover` holds LAS classes."""

    terrain: np.ndarray
    heights: np.ndarray
    albedo: np.ndarray
    cover: np.ndarray


@dataclass(frozen=True)
class Kind:
    """The shares of the ground that are built on and wooded, and sizes in metres.

    `towers` and `river` are chances. `texture` is how much the ground's brightness varies.
    """

    built: Span
    half_sides: Span
    storeys: Span
    towers: float
    wooded: Span
    hills: Span
    tower_storeys: Span = (6, 22)
    river: float = 0.2
    texture: Span = (0.012, 0.035)


KINDS = {
    "suburb": Kind((0.2, 0.5), (3, 9), (1, 2.5), 0.03, (0.1, 0.35), (0, 2)),
    "dense": Kind((0.9, 1.6), (2.5, 8), (1, 3), 0.01, (0.04, 0.2), (0, 1)),
    "towers": Kind((0.2, 0.6), (4, 12), (1, 4), 0.2, (0.1, 0.3), (0, 2)),
    "sheds": Kind((0.2, 0.6), (6, 35), (2, 5), 0.0, (0.03, 0.15), (0, 3)),
    "park": Kind((0.03, 0.2), (4, 14), (1, 4), 0.08, (0.3, 0.7), (0, 4)),
    "hills": Kind((0.0, 0.15), (3, 9), (1, 3), 0.0, (0.05, 0.8), (8, 25)),
    "fields": Kind((0.0, 0.06), (3, 15), (1, 2), 0.0, (0.02, 0.1), (0, 5)),
}
_STOREY_METRES = 3.0
_CHANGED_SHARE = 0.03


@dataclass
class _Thing:
    """A roof, a crown or a car. `heights` are -inf outside it."""

    place: Place
    heights: np.ndarray
    albedo: np.ndarray | float
    # The chance that a leafless date shows the ground under it.
    sheds_leaves: float = 0.0
    is_surveyed: bool = True
    is_imaged: bool = True


class Landscape:
    """Random ground of one kind, as square rasters with cells of `cell` metres."""

    def __init__(self, kind: Kind, side: int, cell: float, rng: np.random.Generator) -> None:
        self.cell = cell
        self.terrain = np.zeros((side, side), np.float32)
        self.is_water, self.is_street = np.zeros((2, side, side), bool)
        self.structures: list[_Thing] = []
        self.crowns: list[_Thing] = []
        rolling = self._noise(rng, 170) + 0.25 * self._noise(rng, 50)
        terrain = rng.uniform(*kind.hills) * rolling + 0.08 * self._noise(rng, 6)
        self.terrain = terrain.astype(np.float32)
        if rng.random() < kind.river:
            self._carve_river(rng)
        grain = sum(self._noise(rng, metres) for metres in (0.6, 1.5, 5, 25))
        fields = np.sign(self._noise(rng, 40)) * 0.05
        self.albedo = 0.38 + fields + rng.uniform(*kind.texture) * grain
        angle = rng.uniform(0, np.pi / 2)
        south, east = np.indices((side, side)) * cell
        for turn in (angle, angle + np.pi / 2):
            distance = east * np.cos(turn) + south * np.sin(turn) + rng.uniform(0, 100)
            self.is_street |= distance % rng.uniform(60, 140) < rng.uniform(6, 14)
        self.albedo = np.where(self.is_street, 0.15 + 0.35 * self.albedo, self.albedo)
        self.albedo[self.is_water] = 0.07
        self._build(rng, kind, angle)
        self._plant(rng, kind)

    def _noise(self, rng: np.random.Generator, metres: float) -> np.ndarray:
        return noise(rng, len(self.terrain), max(metres / self.cell, 1.5))

    def _around(
        self, x: float, y: float, reach: float, angle: float = 0
    ) -> tuple[Place, np.ndarray, np.ndarray]:
        """Find the cells near a place, and their metres from it along and across an angle."""
        last = len(self.terrain) - 1
        left, right, top, bottom = (
            int(np.clip((at + way * reach) / self.cell, 0, last))
            for at in (x, y)
            for way in (-1, 1)
        )
        south, east = np.ogrid[top : bottom + 1, left : right + 1]
        east = (east + 0.5) * self.cell - x
        south = (south + 0.5) * self.cell - y
        along = east * np.cos(angle) + south * np.sin(angle)
        across = south * np.cos(angle) - east * np.sin(angle)
        return np.s_[top : bottom + 1, left : right + 1], along, across

    def _box(
        self,
        centre: np.ndarray,
        half: np.ndarray,
        angle: float,
        height: float,
        tone: float,
        pitch: float = 0,
    ) -> _Thing:
        x, y = centre
        place, along, across = self._around(x, y, float(np.hypot(*half)), angle)
        inside = (np.abs(along) < half[0]) & (np.abs(across) < half[1])
        top = self.terrain[place].mean() + height + pitch * (half[1] - np.abs(across))
        return _Thing(place, np.where(inside, top, -np.inf), tone)

    def _build(self, rng: np.random.Generator, kind: Kind, angle: float) -> None:
        extent = len(self.terrain) * self.cell
        grain = self._noise(rng, 0.8) + self._noise(rng, 3)
        wanted = rng.uniform(*kind.built) * extent**2
        while wanted > 0:
            centre = rng.uniform(0, extent, 2)
            is_tower = rng.random() < kind.towers
            least, most = np.log(kind.half_sides)
            half = rng.uniform(6, 16, 2) if is_tower else np.exp(rng.uniform(least, most, 2))
            wanted -= 4 * half.prod()
            storeys = kind.tower_storeys if is_tower else kind.storeys
            height = _STOREY_METRES * rng.uniform(*storeys)
            pitch = 0 if is_tower or rng.random() < 0.55 else rng.uniform(1, 3.5) / half[1]
            turn = angle + rng.integers(2) * np.pi / 2
            tone = rng.uniform(0.15, 0.85)
            roof = self._box(centre, half, turn, height, tone, pitch)
            is_taken = (self.is_water | self.is_street)[roof.place][np.isfinite(roof.heights)]
            if not is_taken.size or is_taken.mean() > 0.1:
                continue
            roof.albedo = tone + rng.choice([0.003, 0.015, 0.04]) * grain[roof.place]
            roof.is_surveyed, roof.is_imaged = rng.random(2) > _CHANGED_SHARE / 2 * (not is_tower)
            self.structures.append(roof)
            # Tanks, stairs and machines.
            for _ in range(rng.poisson(0.2 + half.prod() / 25 * (pitch == 0))):
                at = centre + rng.uniform(-0.6, 0.6, 2) * half.min()
                size = rng.uniform(0.4, 1 + half.min() / 4, 2)
                top = height + rng.uniform(0.5, 3.5)
                self.structures.append(self._box(at, size, turn, top, rng.random()))
        # Chimneys and masts.
        for _ in range(rng.poisson(extent**2 / 10_000 / max(1, 2 * self.cell))):
            half = np.full(2, rng.uniform(0.4, 2))
            at = rng.uniform(0, extent, 2)
            height = _STOREY_METRES * rng.uniform(3, kind.tower_storeys[1])
            self.structures.append(self._box(at, half, angle, height, 0.4))
        # Walls, fences and poles.
        for _ in range(min(len(self.structures) // 2, 400)):
            half = np.array([rng.choice([0.3, rng.uniform(2, 12)]), 0.2])
            height = rng.uniform(1.5, 3) if half[0] > 1 else rng.uniform(5, 10)
            turn = angle + rng.integers(2) * np.pi / 2
            self.structures.append(self._box(rng.uniform(0, extent, 2), half, turn, height, 0.4))

    def _plant(self, rng: np.random.Generator, kind: Kind) -> None:
        extent = len(self.terrain) * self.cell
        lumps = self._noise(rng, 1.2) + 1.3 * self._noise(rng, 3.5)
        woods = self._noise(rng, 50)
        usual = rng.uniform(2.5, 5.5)
        deciduous = rng.uniform(0.1, 0.8)
        count = int(1.6 * rng.uniform(*kind.wooded) * extent**2 / (np.pi * usual**2))
        places = rng.integers(len(woods), size=(3 * count + 1, 2))
        suits = woods[*places.T] + rng.normal(0, 1, len(places)) - 99 * self.is_water[*places.T]
        for y, x in places[np.argsort(-suits)[:count]] * self.cell:
            radius = float(np.clip(usual * rng.lognormal(0, 0.4), 1, 11))
            place, east, south = self._around(x, y, 1.3 * radius)
            dome = 1 - (east**2 + south**2) / radius**2 + 0.15 * lumps[place]
            top = 1 + rng.uniform(0.6, 2.2) * radius + radius * np.sqrt(dome.clip(0))
            heights = np.where(dome > 0, self.terrain[place] + top + 0.45 * lumps[place], -np.inf)
            crown = _Thing(place, heights, rng.uniform(0.1, 0.28) + 0.015 * lumps[place])
            crown.sheds_leaves = rng.uniform(0.3, 1) * (rng.random() < deciduous)
            crown.is_surveyed, crown.is_imaged = rng.random(2) > _CHANGED_SHARE
            self.crowns.append(crown)

    def _carve_river(self, rng: np.random.Generator) -> None:
        extent = len(self.terrain) * self.cell
        south, east = np.indices(self.terrain.shape, np.float32) * self.cell
        course = extent * rng.uniform(0.3, 0.7) + 18 * np.sin(east / 55 + rng.uniform(0, 6))
        from_bank = np.abs(south - course) - min(11, extent / 24)
        self.is_water = from_bank < 0
        above_water = self.terrain - self.terrain.min() + 2
        self.terrain = (above_water * np.tanh(from_bank.clip(0) / 25)).astype(np.float32)

    def _cars(self, rng: np.random.Generator) -> list[_Thing]:
        street = np.argwhere(self.is_street & ~self.is_water)[:, ::-1] * self.cell
        count = min(int(len(street) * self.cell**2 / 150), 150)
        places = street[rng.integers(max(len(street), 1), size=count)]
        half = np.array([2.2, 0.9])
        return [self._box(at, half, rng.uniform(0, 3), 1.5, rng.random()) for at in places]

    def _assembled(self, structures: list[_Thing], crowns: list[_Thing]) -> Scenery:
        cover = np.where(self.is_water, WATER, GROUND).astype(np.uint8)
        scenery = Scenery(self.terrain, self.terrain.copy(), self.albedo.astype(np.float32), cover)
        for things, label in ((structures, BUILDING), (crowns, TREE)):
            for thing in things:
                above = thing.heights > scenery.heights[thing.place]
                np.copyto(scenery.heights[thing.place], thing.heights, where=above)
                np.copyto(scenery.albedo[thing.place], thing.albedo, where=above)
                scenery.cover[thing.place][above] = label
        return scenery

    def whole(self) -> Scenery:
        """Give every building and tree, as if nothing ever changed."""
        return self._assembled(self.structures, self.crowns)

    def surveyed(self, rng: np.random.Generator, is_winter: bool = False) -> np.ndarray:
        """Give the LiDAR's heights. Its pulses go some way into a crown, or right through it."""
        structures = [thing for thing in self.structures if thing.is_surveyed] + self._cars(rng)
        under = self._assembled(structures, []).heights
        heights = self._assembled(structures, [c for c in self.crowns if c.is_surveyed]).heights
        gaps = self._noise(rng, 0.5) + 0.6 * self._noise(rng, 2) - rng.uniform(-0.3, 1.3)
        gaps += rng.uniform(0, 1) * rng.standard_normal(gaps.shape)
        if is_winter:
            gaps = rng.uniform(1, 5) * (gaps + rng.uniform(0, 2))
        depth = (0.5 * gaps).clip(0, 1) ** rng.uniform(1, 2) * (heights - under)
        return np.asarray(heights - depth + rng.normal(0, 0.03, heights.shape), np.float32)

    def imaged(self, leafless: float, season: float, rng: np.random.Generator) -> Scenery:
        """Give one date's scenery. `leafless` runs from 0 to 1, and `season` changes its look."""
        structures = [thing for thing in self.structures if thing.is_imaged] + self._cars(rng)
        crowns = [c for c in self.crowns if c.is_imaged and c.sheds_leaves * leafless < 0.4]
        scenery = self._assembled(structures, crowns)
        change = sum(self._noise(rng, metres) for metres in (0.8, 2, 8))
        scenery.albedo += season * np.where(scenery.cover == TREE, 0.03, 0.015) * change
        for crown in self.crowns:
            if crown.sheds_leaves * leafless >= 0.4:
                scenery.albedo[crown.place][np.isfinite(crown.heights)] *= 0.7
        is_leaf = scenery.cover == TREE
        scenery.heights[is_leaf] = cv2.blur(scenery.heights, (3, 3))[is_leaf]
        return scenery
