"""Scenes sampled on a coarse lattice of true ground, so that a site's DSMs can be overlaid."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from affine import Affine
from pyproj import CRS
from rasterio import features
from rasterio.io import DatasetReader

from delemera.audit.remedies import Outline
from delemera.core.layout import Layout
from delemera.geodata.align.pose import labelled_ground
from delemera.geodata.crs.ground import LONLAT, convert, utm_zone
from delemera.geodata.raster.geotiff import is_placeholder, open_raster
from delemera.geodata.raster.grid import Grid, apply
from delemera.geodata.records import SceneRecord, TruthRecord

# A row and a column of the site's lattice.
Corner = tuple[int, int]


def cut(values: np.ndarray, corner: Corner, to: Corner, shape: tuple[int, ...]) -> np.ndarray:
    """A layer whose top left is at `corner`, in another window of the lattice. NaN outside."""
    layer = np.full(shape, np.nan, np.float32)
    top = to[0] - corner[0]
    left = to[1] - corner[1]
    part = values[max(top, 0) : max(top + shape[0], 0), max(left, 0) : max(left + shape[1], 0)]
    layer[max(-top, 0) :, max(-left, 0) :][: part.shape[0], : part.shape[1]] = part
    return layer


@dataclass(frozen=True)
class SceneLayers:
    """A scene's heights and dry errors on the site's lattice.

    `is_beyond` marks errors that no neighbouring cell of the truth comes near explaining.
    """

    scene: str
    trains: bool
    corner: Corner
    dsm: np.ndarray
    error: np.ndarray
    is_beyond: np.ndarray

    def dsm_in(self, corner: Corner, shape: tuple[int, ...]) -> np.ndarray:
        return cut(self.dsm, self.corner, corner, shape)

    def error_in(self, corner: Corner, shape: tuple[int, ...]) -> np.ndarray:
        return cut(self.error, self.corner, corner, shape)

    def overlaps(self, other: "SceneLayers") -> bool:
        return all(
            -other.dsm.shape[axis] < other.corner[axis] - self.corner[axis] < self.dsm.shape[axis]
            for axis in (0, 1)
        )


_USUAL_METRES = 1.5
_MOST_PIXELS_A_CELL = 5
_MOST_CELLS_A_SIDE = 700
REACH_CELLS = 100


@dataclass(frozen=True)
class Lattice:
    """Row r and column c lie c steps east and r steps south of the zone's origin."""

    zone: CRS
    step: float

    @classmethod
    def for_site(cls, layout: Layout, scenes: list[SceneRecord]) -> Self:
        with open_raster(layout.truth(scenes[0].site)) as truth:
            site = Grid.of(truth)
        pixel = float(np.median([scene.pixel for scene in scenes]))
        step = min(max(_USUAL_METRES, pixel), _MOST_PIXELS_A_CELL * pixel)
        step = max(
            step,
            max(scene.pixel * max(scene.dsm.grid.size) for scene in scenes) / _MOST_CELLS_A_SIDE,
        )
        return cls(utm_zone(site.crs, *site.centre), step)

    def under(self, grid: Grid, margin: int = 0) -> tuple[range, range]:
        x, y = convert(grid.crs, self.zone, *grid.outline())
        rows, columns = (
            range(math.floor(axis.min()) - margin, math.ceil(axis.max()) + margin)
            for axis in (-y / self.step, x / self.step)
        )
        return rows, columns

    def sample(
        self, dataset: DatasetReader, ground: Grid, cells: tuple[range, range]
    ) -> np.ndarray:
        """(band, row, column): the pixel at each cell's centre, or NaN outside the raster."""
        south, east = (np.meshgrid(*cells, indexing="ij") + np.array(0.5)) * self.step
        places = apply(~ground.transform, *convert(self.zone, ground.crs, east, -south))
        column, row = (np.floor(place).astype(np.int64) for place in places)
        values = np.full((dataset.count, *row.shape), np.nan, np.float32)
        for window in ground.blocks():
            down = row - window.row_off
            across = column - window.col_off
            inside = (down >= 0) & (down < window.height) & (across >= 0) & (across < window.width)
            if inside.any():
                values[:, inside] = dataset.read(window=window)[:, down[inside], across[inside]]
        return values

    def outlines(self, mask: np.ndarray, corner: Corner) -> tuple[Outline, ...]:
        """The outer ring of each patch of a mask, in degrees."""
        step = self.step
        transform = Affine(step, 0, corner[1] * step, 0, -step, -corner[0] * step)
        rings = []
        for polygon, _ in features.shapes(mask.astype(np.uint8), mask, transform=transform):
            degrees = convert(self.zone, LONLAT, *np.array(polygon["coordinates"][0]).T)
            rings.append(
                tuple((round(x, 7), round(y, 7)) for x, y in np.transpose(degrees).tolist())
            )
        return tuple(rings)


@dataclass(frozen=True)
class Survey:
    """`wide_truth` reaches REACH_CELLS beyond the other layers. `water` is None without a mask."""

    scene: SceneRecord
    site: TruthRecord
    step: float
    cells: tuple[range, range]
    dsm: np.ndarray
    orthos: dict[str, np.ndarray]
    bands: dict[str, np.ndarray]
    error: np.ndarray
    water: np.ndarray | None
    wide_truth: np.ndarray

    @property
    def corner(self) -> Corner:
        return self.cells[0].start, self.cells[1].start

    @property
    def truth(self) -> np.ndarray:
        return self.wide_truth[REACH_CELLS:-REACH_CELLS, REACH_CELLS:-REACH_CELLS]

    @cached_property
    def offsets(self) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's metres east and north of the middle of the cells that have an error."""
        rows, columns = map(np.asarray, np.indices(self.error.shape, np.float32))
        known = np.isfinite(self.error)
        if known.any():
            rows = rows - rows[known].mean()
            columns = columns - columns[known].mean()
        return columns * self.step, -rows * self.step


def survey_scene(layout: Layout, scene: SceneRecord, site: TruthRecord, lattice: Lattice) -> Survey:
    with open_raster(layout.surface(scene.id)) as surface:
        ground = labelled_ground(scene, Grid.of(surface))
        cells = lattice.under(ground)
        bands = dict(zip(surface.descriptions, lattice.sample(surface, ground, cells), strict=True))
    with open_raster(layout.errors(scene.id)) as errors:
        (error,) = lattice.sample(errors, ground, cells)
    with open_raster(layout.aligned_water(scene.id)) as mask:
        water = None if is_placeholder(mask) else lattice.sample(mask, ground, cells)[0] > 0
    with open_raster(layout.truth(scene.site)) as truth:
        (wide,) = lattice.sample(truth, Grid.of(truth), lattice.under(ground, REACH_CELLS))
    dsm = bands.pop("dsm")
    orthos = {side: bands.pop(side) for side in scene.orthos}
    return Survey(scene, site, lattice.step, cells, dsm, orthos, bands, error, water, wide)
