"""A scene sampled on a coarse lattice of true ground, which all of a site's scenes share."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from pyproj import CRS

from delemera.core.files import Record
from delemera.core.layout import Layout
from delemera.geodata.crs.ground import convert, true_ground, utm_zone
from delemera.geodata.raster.geotiff import is_placeholder, open_raster
from delemera.geodata.raster.grid import Grid, apply

_FINEST_METRES, _MOST_CELLS_A_SIDE = 1.5, 700
REACH_CELLS = 100


@dataclass(frozen=True)
class Lattice:
    """Row r and column c lie c steps east and r steps south of the zone's origin."""

    zone: CRS
    step: float

    @classmethod
    def for_site(cls, layout: Layout, scenes: list[Record]) -> Self:
        with open_raster(layout.truth(scenes[0]["site"])) as truth:
            site = Grid.of(truth)
        pixels = [max(scene["pixel_size"]) for scene in scenes]
        sides = [max(s["dsm"]["grid"]["size"]) * max(s["pixel_size"]) for s in scenes]
        step = max(_FINEST_METRES, float(np.median(pixels)), max(sides) / _MOST_CELLS_A_SIDE)
        return cls(utm_zone(site.crs, *site.centre), step)

    def under(self, grid: Grid, margin: int = 0) -> tuple[range, range]:
        x, y = convert(grid.crs, self.zone, *grid.outline())
        rows, columns = (
            range(math.floor(axis.min()) - margin, math.ceil(axis.max()) + margin)
            for axis in (-y / self.step, x / self.step)
        )
        return rows, columns

    def sample(self, dataset: Any, ground: Grid, cells: tuple[range, range]) -> np.ndarray:
        """(band, row, column): the pixel at each cell's centre, or NaN outside the raster."""
        south, east = (np.meshgrid(*cells, indexing="ij") + np.array(0.5)) * self.step
        places = apply(~ground.transform, *convert(self.zone, ground.crs, east, -south))
        column, row = (np.floor(place).astype(np.int64) for place in places)
        values = np.full((dataset.count, *row.shape), np.nan, np.float32)
        for window in ground.blocks():
            down, across = row - window.row_off, column - window.col_off
            inside = (down >= 0) & (down < window.height) & (across >= 0) & (across < window.width)
            if inside.any():
                values[:, inside] = dataset.read(window=window)[:, down[inside], across[inside]]
        return values


@dataclass(frozen=True)
class Survey:
    """`wide_truth` reaches REACH_CELLS beyond the other layers. `water` is None without a mask."""

    record: Record
    step: float
    corner: tuple[int, int]
    dsm: np.ndarray
    orthos: dict[str, np.ndarray]
    error: np.ndarray
    water: np.ndarray | None
    wide_truth: np.ndarray

    @property
    def truth(self) -> np.ndarray:
        return self.wide_truth[REACH_CELLS:-REACH_CELLS, REACH_CELLS:-REACH_CELLS]


def survey_scene(layout: Layout, record: Record, lattice: Lattice) -> Survey:
    scene = record["id"]
    with open_raster(layout.surface(scene)) as surface:
        ground = true_ground(Grid.of(surface), record["dx"], record["dy"])
        cells = lattice.under(ground)
        bands = dict(zip(surface.descriptions, lattice.sample(surface, ground, cells), strict=True))
    with open_raster(layout.errors(scene)) as errors:
        (error,) = lattice.sample(errors, ground, cells)
    with open_raster(layout.aligned_water(scene)) as mask:
        water = None if is_placeholder(mask) else lattice.sample(mask, ground, cells)[0] > 0
    with open_raster(layout.truth(record["site"])) as truth:
        (wide,) = lattice.sample(truth, Grid.of(truth), lattice.under(ground, REACH_CELLS))
    corner = cells[0].start, cells[1].start
    return Survey(record, lattice.step, corner, bands.pop("dsm"), bands, error, water, wide)
