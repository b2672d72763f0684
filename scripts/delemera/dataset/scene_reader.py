"""A window of a scene as a chip, the same for training and for prediction."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import product
from typing import TYPE_CHECKING, Self

import numpy as np
from rasterio.io import DatasetReader
from rasterio.windows import Window

from delemera.config.dataset import ChipSettings
from delemera.core.layout import Layout
from delemera.dataset.bands import HEIGHTS, LIFT, Bands, Chip, LabelledChip, in_order
from delemera.dataset.blocks import chip_starts
from delemera.dataset.ground import Surroundings
from delemera.dataset.others import companion_layers, summary
from delemera.dataset.same_ground import Glimpse
from delemera.geodata.pairs.records import ASSUMED_PIXEL_METRES, PairRecord
from delemera.geodata.raster.geotiff import grid_of, is_placeholder, open_raster, read_padded
from delemera.geodata.raster.grid import Grid, Reader, cut
from delemera.geodata.records import SceneRecord

if TYPE_CHECKING:
    from delemera.stack.companions import CompanionReader

_STRIP_PIXELS = 2**18


@dataclass(frozen=True)
class ChipWindow:
    """A chip's window. `counted` is how many of its rows and columns no later chip has."""

    window: Window
    counted: tuple[int, int]
    known_share: float

    def is_kept(self, settings: ChipSettings) -> bool:
        """Tell whether enough of its errors are known for it to be stored."""
        return self.known_share > 0 and self.known_share >= settings.min_valid


def _void(window: Window) -> np.ndarray:
    return np.full((window.height, window.width), np.nan, np.float32)


def _summary_in(window: Window, heights: np.ndarray, companions: "CompanionReader") -> Bands:
    """Summarise the companions by strips, since a large window's would not all fit in memory."""
    step = max(1, _STRIP_PIXELS // window.width)
    parts = []
    for top in range(0, window.height, step):
        strip = heights[top : top + step]
        place = Window(window.col_off, window.row_off + top, window.width, len(strip))
        parts.append(summary(strip, companions.read(place)))
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


@dataclass(frozen=True)
class SceneReader:
    """Reads a scene's windows as chips, with NaN beyond its edges and any context that it has.

    If it `reads_stack`, they have the companions themselves in place of their summary.
    """

    bands: Mapping[str, Reader]
    shape: tuple[int, int]
    pixel_size: float
    water: Reader | None = None
    error: Reader = field(default=_void)
    surroundings: Surroundings | None = None
    companions: "CompanionReader | None" = None
    lift: Reader | None = None
    reads_stack: bool = False

    @classmethod
    def of_rasters(
        cls,
        surface: DatasetReader,
        pixel_size: float,
        water: DatasetReader | None = None,
        errors: DatasetReader | None = None,
    ) -> Self:
        """Read from open rasters. `surface` has the DSM and other inputs as described bands."""
        numbers = enumerate(surface.descriptions, start=1)
        return cls(
            {name: partial(read_padded, surface, band=number) for number, name in numbers},
            surface.shape,
            pixel_size,
            None if water is None or is_placeholder(water) else partial(read_padded, water),
            _void if errors is None else partial(read_padded, errors),
        )

    @classmethod
    def of_arrays(
        cls, bands: Bands, pixel_size: float, water: np.ndarray, error: np.ndarray | None = None
    ) -> Self:
        """Read from (y, x) arrays in memory."""
        return cls(
            {name: partial(cut, values) for name, values in bands.items()},
            bands[HEIGHTS].shape,
            pixel_size,
            partial(cut, water),
            _void if error is None else partial(cut, error),
        )

    @classmethod
    def of_loose_pair(cls, pair: PairRecord, stack: np.ndarray) -> Self:
        """Read from a `stack` of (layer, y, x): the record's layers, the error, and water as 1."""
        *layers, error, water = stack
        bands = dict(zip(pair.layers, layers, strict=True))
        return cls.of_arrays(bands, pair.pixel_size or ASSUMED_PIXEL_METRES, water, error)

    def with_bands(self, names: Iterable[str]) -> Self:
        """Give a reader of exactly these bands. One that the scene lacks is void."""
        return replace(self, bands={name: self.bands.get(name, _void) for name in names})

    def with_surroundings(self) -> Self:
        """Give a reader with the context for `local`. This takes a pass over the whole scene."""
        return replace(self, surroundings=Surroundings.of(self.bands, self.shape, self.pixel_size))

    def heights(self, window: Window) -> np.ndarray:
        """Read the DSM in metres, as (y, x)."""
        return self.bands[HEIGHTS](window)

    def glimpse(self) -> Glimpse:
        """Take the fingerprint of a scene that is small enough to read whole."""
        whole = Window(0, 0, *self.shape[::-1])
        return Glimpse.of(self.heights(whole), self.error(whole))

    def chip(self, window: Window) -> Chip:
        """Read a window's bands, water and context."""
        bands = {name: read(window) for name, read in self.bands.items()}
        context = self.surroundings.read(window) if self.surroundings else {}
        if self.companions and self.reads_stack:
            companions = self.companions.read(window)
            context |= companion_layers(companions, len(companions))
        elif self.companions:
            context |= _summary_in(window, bands[HEIGHTS], self.companions)
        if self.lift:
            context[LIFT] = self.lift(window)
        is_water = (self.water or _void)(window) > 0
        return Chip(bands, is_water, self.pixel_size, context=context)

    def chip_window(self, window: Window, counted: tuple[int, int]) -> ChipWindow:
        """Measure the share of a window whose error is known."""
        return ChipWindow(window, counted, float(np.isfinite(self.error(window)).mean()))

    def chip_windows(self, size: int) -> Iterator[ChipWindow]:
        """Yield windows that cover the whole scene, for one that lies in no blocks of ground."""
        rows, columns = (chip_starts(0, extent, extent, size) for extent in self.shape)
        for (row, height), (column, width) in product(rows, columns):
            yield self.chip_window(Window(column, row, size, size), (height, width))

    def labelled_chip(self, place: ChipWindow) -> LabelledChip:
        """Read a chip with its error, and the mask of the pixels that it counts."""
        chip = self.chip(place.window)
        rows, columns = place.counted
        counted = np.zeros(chip.water.shape, bool)
        counted[:rows, :columns] = True
        error = self.error(place.window)
        return LabelledChip(chip.bands, chip.water, chip.pixel_size, error, counted)


class TrainingScenes:
    """The table's rows that have an error map, as the earlier stages left them.

    `on_ground` are in the order of their ids, so that sorting the table starts no new search.
    """

    def __init__(self, layout: Layout, scene_ids: list[str], pairs: Sequence[PairRecord]) -> None:
        self._layout = layout
        self._stack = ExitStack()
        self.pairs = {pair.id: pair for pair in pairs}
        self.loose = [pair for pair in pairs if pair.is_loose]
        scenes = [SceneRecord.read(layout, scene) for scene in scene_ids]
        scenes += [_as_scene(pair) for pair in pairs if pair.on_ground]
        scenes.sort(key=lambda scene: scene.id)
        self.on_ground = {scene.id: scene for scene in scenes if not scene.is_skipped}

    def __enter__(self) -> Self:
        if self.loose:
            self._archive = self._stack.enter_context(np.load(self._layout.loose_pairs()))
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @cached_property
    def bands(self) -> list[str]:
        """Every band that any row which trains has."""
        names = [name for pair in self.pairs.values() for name in pair.layers]
        for scene in self.on_ground.values():
            if scene.trains:
                names += [*scene.orthos, *scene.bands]
        return in_order([HEIGHTS, *names])

    def home(self, scene: str) -> Layout:
        """Give the layout that holds the rasters of a scene or pair on the ground."""
        return self._layout.pairs() if scene in self.pairs else self._layout

    def grid(self, scene: str) -> Grid:
        """Read the grid of a scene or pair on the ground."""
        return grid_of(self.home(scene).surface(scene))

    @contextmanager
    def open(self, scene: str) -> Iterator[SceneReader]:
        """Open a scene or pair with all of `bands`. A loose pair needs this object entered."""
        if scene not in self.on_ground:
            stack = self._archive[f"{scene}.npy"]
            yield SceneReader.of_loose_pair(self.pairs[scene], stack).with_bands(self.bands)
            return
        home = self.home(scene)
        pixel_size = round(float(np.mean(self.on_ground[scene].pixel_size)), 6)
        with (
            open_raster(home.surface(scene)) as surface,
            open_raster(home.aligned_water(scene)) as water,
            open_raster(home.errors(scene)) as errors,
        ):
            yield SceneReader.of_rasters(surface, pixel_size, water, errors).with_bands(self.bands)


def _as_scene(pair: PairRecord) -> SceneRecord:
    assert pair.pixel_size is not None
    return SceneRecord(id=pair.id, site=pair.chip_site, trains=True, pixel_size=[pair.pixel_size])
