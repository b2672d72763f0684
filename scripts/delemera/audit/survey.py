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

from delemera.audit.findings import Evidence, Fault, Outline, Patch, Symptom
from delemera.core.layout import Layout
from delemera.geodata.align.pose import labelled_ground
from delemera.geodata.crs.ground import LONLAT, convert, utm_zone
from delemera.geodata.raster.geotiff import grid_of, is_placeholder, open_raster
from delemera.geodata.raster.grid import Grid, apply
from delemera.geodata.records import SceneRecord, TruthRecord

# The rows and the columns of a window of a site's lattice.
Cells = tuple[range, range]
REACH_CELLS = 100


def shared_cells(ours: Cells, theirs: Cells) -> int:
    """Count the cells that two windows have in common."""
    return math.prod(
        len(range(max(one.start, other.start), min(one.stop, other.stop)))
        for one, other in zip(ours, theirs, strict=True)
    )


@dataclass(frozen=True)
class Lattice:
    """Row r and column c lie c steps east and r steps south of the zone's origin."""

    zone: CRS
    step: float

    @classmethod
    def for_site(cls, layout: Layout, scenes: list[SceneRecord]) -> Self:
        """Choose 1.5 m cells, held to one to five pixels, but larger if a scene would span 700."""
        site = grid_of(layout.truth(scenes[0].site))
        pixel = float(np.median([scene.pixel for scene in scenes]))
        usual = min(max(1.5, pixel), 5 * pixel)
        longest = max(scene.pixel * max(scene.dsm.grid.size) for scene in scenes)
        return cls(utm_zone(site.crs, *site.centre), max(usual, longest / 700))

    def under(self, grid: Grid, margin: int = 0) -> Cells:
        """Find the cells under a grid, with `margin` more on each side."""
        x, y = convert(grid.crs, self.zone, *grid.outline())
        rows, columns = (
            range(math.floor(axis.min()) - margin, math.ceil(axis.max()) + margin)
            for axis in (-y / self.step, x / self.step)
        )
        return rows, columns

    def sample(self, dataset: DatasetReader, ground: Grid, cells: Cells) -> np.ndarray:
        """Read the pixel at each cell's centre, as (band, row, column), with NaN outside."""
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

    def outlines(self, mask: np.ndarray, cells: Cells) -> tuple[Outline, ...]:
        """Trace the outer ring of each patch of a mask, in degrees."""
        step = self.step
        transform = Affine(step, 0, cells[1].start * step, 0, -step, -cells[0].start * step)
        rings = []
        for polygon, _ in features.shapes(mask.astype(np.uint8), mask, transform=transform):
            degrees = convert(self.zone, LONLAT, *np.array(polygon["coordinates"][0]).T)
            points = np.transpose(degrees).tolist()
            rings.append(tuple((round(x, 7), round(y, 7)) for x, y in points))
        return tuple(rings)


@dataclass(frozen=True)
class Survey:
    """One scene's layers on the lattice. `wide_truth` reaches REACH_CELLS beyond the others."""

    scene: SceneRecord
    site: TruthRecord
    step: float
    cells: Cells
    dsm: np.ndarray
    orthos: dict[str, np.ndarray]
    bands: dict[str, np.ndarray]
    error: np.ndarray
    water: np.ndarray
    wide_truth: np.ndarray

    @property
    def truth(self) -> np.ndarray:
        """A view of the truth under the DSM."""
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

    def shows(self, fault: Fault, evidence: Evidence, patch: Patch | None = None) -> Symptom:
        """Make the symptom of a fault that touches the whole scene."""
        return Symptom(fault, self.scene.id, evidence, trains=self.scene.trains, patch=patch)


def survey_scene(layout: Layout, scene: SceneRecord, site: TruthRecord, lattice: Lattice) -> Survey:
    """Sample a scene's rasters and its truth, at the ground that its labels come from."""
    with open_raster(layout.surface(scene.id)) as surface:
        ground = labelled_ground(scene, Grid.of(surface))
        cells = lattice.under(ground)
        bands = dict(zip(surface.descriptions, lattice.sample(surface, ground, cells), strict=True))
    with open_raster(layout.errors(scene.id)) as errors:
        (error,) = lattice.sample(errors, ground, cells)
    with open_raster(layout.aligned_water(scene.id)) as mask:
        water = np.zeros(error.shape, bool)
        if not is_placeholder(mask):
            water = lattice.sample(mask, ground, cells)[0] > 0
    with open_raster(layout.truth(scene.site)) as truth:
        (wide,) = lattice.sample(truth, Grid.of(truth), lattice.under(ground, REACH_CELLS))
    dsm = bands.pop("dsm")
    orthos = {side: bands.pop(side) for side in scene.orthos}
    return Survey(scene, site, lattice.step, cells, dsm, orthos, bands, error, water, wide)
