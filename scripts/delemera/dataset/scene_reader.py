"""A scene's rasters, read chip by chip."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Self

import numpy as np
from rasterio import DatasetReader
from rasterio.windows import Window

from delemera.core.layout import Layout, record_of
from delemera.core.records import load
from delemera.dataset.bands import HEIGHTS, Chip, in_order
from delemera.geodata.pairs.records import PairRecord
from delemera.geodata.raster.geotiff import is_placeholder, open_raster, read_padded
from delemera.geodata.raster.grid import Grid


@dataclass(frozen=True)
class MappedScene:
    """What the chips stage needs of errors/{id}.json. A skipped scene has only the first three."""

    id: str
    site: str
    status: str
    trains: bool = False
    dx: float | None = None
    dy: float | None = None
    rotation: float | None = None
    removed: tuple[str, ...] = ()
    centre: tuple[float, ...] = ()
    pixel_size: tuple[float, ...] = ()
    orthos: tuple[str, ...] = ()
    bands: tuple[str, ...] = ()
    excluded_share: float = 0.0
    is_pair: bool = False

    @classmethod
    def read(cls, layout: Layout, scene: str) -> Self:
        return load(cls, record_of(layout.errors(scene)))

    @classmethod
    def of_pair(cls, pair: PairRecord) -> Self:
        """For one that is split by ground."""
        assert pair.pixel_size is not None
        return cls(
            pair.id,
            pair.chip_site,
            "ok",
            trains=True,
            pixel_size=(pair.pixel_size,),
            bands=pair.layers,
            is_pair=True,
        )

    def home(self, layout: Layout) -> Layout:
        """Where its rasters are."""
        return layout.pairs() if self.is_pair else layout


def usable_scenes(
    layout: Layout, scene_ids: list[str], pairs: Sequence[PairRecord]
) -> list[MappedScene]:
    """In the order of their ids, so that sorting the table does not start a new search."""
    scenes = [MappedScene.read(layout, scene) for scene in scene_ids]
    scenes += [MappedScene.of_pair(pair) for pair in pairs if pair.on_ground]
    return sorted((s for s in scenes if s.status != "skipped"), key=lambda scene: scene.id)


def stored_bands(scenes: list[MappedScene], pairs: Sequence[PairRecord] = ()) -> list[str]:
    """Every band that any scene which trains has."""
    found = [name for scene in scenes if scene.trains for name in (*scene.orthos, *scene.bands)]
    return in_order([HEIGHTS, *found, *(name for pair in pairs for name in pair.layers)])


@dataclass(frozen=True)
class SceneReader:
    """A band that the scene lacks is void."""

    surface: DatasetReader
    errors: DatasetReader
    water: DatasetReader | None
    bands: list[str]
    pixel_size: float

    @property
    def grid(self) -> Grid:
        return Grid.of(self.surface)

    def error(self, window: Window) -> np.ndarray:
        return read_padded(self.errors, window)

    def band(self, name: str, window: Window) -> np.ndarray:
        if name not in self.surface.descriptions:
            return np.full((window.height, window.width), np.nan, np.float32)
        return read_padded(self.surface, window, self.surface.descriptions.index(name) + 1)

    def chip(self, window: Window) -> Chip:
        void = np.full((window.height, window.width), np.nan, np.float32)
        bands = {name: self.band(name, window) for name in self.bands}
        water = void if self.water is None else read_padded(self.water, window)
        return Chip(bands, water > 0, self.pixel_size)


@contextmanager
def open_scene(layout: Layout, scene: MappedScene, bands: list[str]) -> Iterator[SceneReader]:
    layout = scene.home(layout)
    with ExitStack() as stack:
        surface = stack.enter_context(open_raster(layout.surface(scene.id)))
        errors = stack.enter_context(open_raster(layout.errors(scene.id)))
        water = stack.enter_context(open_raster(layout.aligned_water(scene.id)))
        pixel_size = round(float(np.mean(scene.pixel_size)), 6)
        yield SceneReader(
            surface, errors, None if is_placeholder(water) else water, bands, pixel_size
        )
