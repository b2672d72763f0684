"""What a run will have and take: its chips, its test blocks and its time."""

from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
from rasterio.windows import Window

from delemera.config.search import FEWEST_TEST_BLOCKS
from delemera.config.settings import Settings
from delemera.core.layout import Layout
from delemera.core.warnings import as_warning
from delemera.dataset.blocks import fitting_block_size, kept_block_sizes, pixel_reach, place_chips
from delemera.dataset.splits import Split
from delemera.geodata.crs.ground import convert, near_in_longitude, utm_zone
from delemera.geodata.raster.grid import Grid, apply
from delemera.geodata.raster.heights import HeightRaster

_SAMPLES = 256


def _spread(extent: int, most: int) -> np.ndarray:
    """Evenly spaced places along a side, in pixels."""
    count = min(extent, most)
    return (np.arange(count) + 0.5) * extent / count


@dataclass(frozen=True)
class Coverage:
    """Where a grid has heights. `is_filled` samples it evenly, and by default all is filled."""

    grid: Grid
    is_filled: np.ndarray = field(default_factory=lambda: np.ones((1, 1), bool))

    @classmethod
    def of(cls, raster: HeightRaster) -> Self:
        """Sample a raster's voids. One that is too large to read whole counts as filled."""
        grid = raster.grid
        if raster.is_sampled:
            return cls(grid)
        is_filled = np.empty(grid.shape, bool)
        for window in grid.blocks():
            is_filled[window.toslices()] = np.isfinite(raster.read(window))
        rows, columns = (_spread(side, _SAMPLES).astype(int) for side in is_filled.shape)
        return cls(grid, is_filled[np.ix_(rows, columns)])

    def shared_with(self, truth: list["Coverage"], grid: Grid) -> "Coverage":
        """Find where both have heights, on a scene's grid. A truth of unknown extent covers all."""
        in_dsm = _covered(grid, [self])
        return Coverage(grid, in_dsm & _covered(grid, truth) if truth else in_dsm)

    def at(self, column: np.ndarray, row: np.ndarray) -> np.ndarray:
        """Tell whether each place, in the grid's pixels, has a height."""
        across = column / self.grid.width
        down = row / self.grid.height
        inside = (across >= 0) & (across < 1) & (down >= 0) & (down < 1)
        rows, columns = self.is_filled.shape
        covered = np.zeros(inside.shape, bool)
        covered[inside] = self.is_filled[
            (down[inside] * rows).astype(int), (across[inside] * columns).astype(int)
        ]
        return covered

    def share_of(self, window: Window, samples: int = 8) -> float:
        """Estimate the share of a window that has heights, from `samples` places a side."""
        columns = window.col_off + _spread(window.width, samples)
        rows = window.row_off + _spread(window.height, samples)
        return float(self.at(*np.meshgrid(columns, rows)).mean())


def _covered(grid: Grid, parts: list[Coverage]) -> np.ndarray:
    pixels = np.meshgrid(_spread(grid.width, _SAMPLES), _spread(grid.height, _SAMPLES))
    x, y = apply(grid.transform, *pixels)
    places = {crs: np.array(convert(grid.crs, crs, x, y)) for crs in {p.grid.crs for p in parts}}
    covered = np.zeros(x.shape, bool)
    for part in parts:
        to_pixels = ~near_in_longitude(part.grid, grid).transform
        points = places[part.grid.crs]
        with np.errstate(invalid="ignore"):
            # A site may have thousands of tiles, and the scene's corners rule most of them out.
            column, row = apply(to_pixels, *points[:, [0, 0, -1, -1], [0, -1, 0, -1]])
            is_apart = column.max() < 0 or column.min() > part.grid.width
            if not (is_apart or row.max() < 0 or row.min() > part.grid.height):
                covered |= part.at(*apply(to_pixels, *points))
    return covered


@dataclass(frozen=True)
class SceneGround:
    """A scene, and where its error will be `known`."""

    id: str
    site: str
    known: Coverage


@dataclass(frozen=True)
class Forecast:
    """`chips` is by scene. Alignment moves each scene a little, so the run's counts will differ."""

    size: int
    chips: dict[str, int]
    test_blocks: int


def blocks_by_split(chips: list[tuple[str, str, str]], split: Split) -> Counter[str]:
    """Count each split's blocks, from each chip's block, scene and site."""
    blocks, scenes, sites = np.array(chips, str).reshape(-1, 3).T
    places = set(zip(blocks.tolist(), split.of_chips(blocks, scenes, sites).tolist(), strict=True))
    return Counter(part for _, part in places)


def forecast_chips(scenes: list[SceneGround], settings: Settings, is_new: bool = False) -> Forecast:
    """Count the chips and test blocks to come. A project that `is_new` keeps no old block size."""
    size = settings.chips.size
    least = settings.chips.min_valid
    split = Split.of(settings)
    grids = {scene.site: scene.known.grid for scene in reversed(scenes)}
    zones = {site: utm_zone(grid.crs, *grid.centre) for site, grid in grids.items()}
    pixels = [pixel_reach(scene.known.grid, zones[scene.site]) for scene in scenes]
    block_size = settings.chips.block_size or (
        fitting_block_size(size, pixels)
        if is_new
        else kept_block_sizes(Layout(Path(settings.results)), size, pixels)[str(size)]
    )
    chips = {}
    labels = []
    for scene in scenes:
        places = filter(None, place_chips(scene.known.grid, zones[scene.site], block_size, size))
        blocks = [
            place.block.name
            for place in places
            if (share := scene.known.share_of(place.window)) >= least and share > 0
        ]
        chips[scene.id] = len(blocks)
        labels += [(block, scene.id, scene.site) for block in blocks]
    return Forecast(size, chips, blocks_by_split(labels, split)["test"])


def propose_chip_size(scenes: list[SceneGround], settings: Settings) -> Forecast:
    """Choose the largest chip with ample test ground, and 32 pixels only if a verdict needs it."""

    def with_size(size: int) -> Forecast:
        chips = replace(settings.chips, size=size, block_size=None)
        return forecast_chips(scenes, replace(settings, chips=chips), is_new=True)

    for size in (256, 128, 64):
        forecast = with_size(size)
        # A verdict's interval is too wide to be of much use with fewer.
        if forecast.test_blocks >= 3 * FEWEST_TEST_BLOCKS:
            return forecast
    return forecast if forecast.test_blocks > FEWEST_TEST_BLOCKS else with_size(32)


def describe_forecast(forecast: Forecast) -> str:
    """Say whether there will be enough test blocks for a verdict."""
    blocks = "1 test block" if forecast.test_blocks == 1 else f"{forecast.test_blocks} test blocks"
    counts = (
        f"about {sum(forecast.chips.values()):,} chips of {forecast.size} pixels and {blocks}, "
        f"where it needs {FEWEST_TEST_BLOCKS}"
    )
    if forecast.test_blocks < FEWEST_TEST_BLOCKS:
        return as_warning(f"no verdict is possible, with {counts}.")
    if forecast.test_blocks < FEWEST_TEST_BLOCKS + 2:
        return f"A verdict is only just possible, with {counts}."
    return f"A verdict is possible, with {counts}."


def verdict_outlook(scenes: list[SceneGround], forecast: Forecast, settings: Settings) -> str:
    """Say whether a verdict is possible, and how to get more test blocks if they are few."""
    outlook = describe_forecast(forecast)
    if forecast.test_blocks >= FEWEST_TEST_BLOCKS + 2:
        return outlook
    better = propose_chip_size(scenes, settings)
    if better.test_blocks < FEWEST_TEST_BLOCKS or better.test_blocks <= forecast.test_blocks:
        return f"{outlook} Add ground: more DSMs of the same ground add no blocks."
    unset = " and remove `chips.block_size`" if settings.chips.block_size else ""
    return f"{outlook} Set `chips.size` to {better.size}{unset}, for about {better.test_blocks}."


# Seconds on one core of the machine in docs/performance.md.
_A_POINT = 0.35e-6
_A_TRUTH_PIXEL = 0.2e-6
_A_DSM_PIXEL = 1.0e-6
_A_SCENE = 2.0
_A_LOOSE_PAIR = 0.005
_A_RUN = 40.0
_A_GFLOP = 0.06
_A_QUICK_TRIAL = 2.5
_A_TRIAL = 3.5
# In paired runs: the champion with its rivals, the controls and the learning curves.
_TRIALS_BESIDES_RUNS = 30


@dataclass
class Workload:
    """The counts that a run's time depends on."""

    points: int = 0
    truth_pixels: int = 0
    scenes: int = 0
    dsm_pixels: int = 0
    loose_pairs: int = 0


def _in_words(seconds: float) -> str:
    unit, length = ("minute", 60) if seconds < 90 * 60 else ("hour", 3600)
    count = max(1, round(seconds / length))
    count = count if count < 20 else 5 * round(count / 5)
    return f"{count} {unit}{'' if count == 1 else 's'}"


def _search_seconds(settings: Settings, cores: int) -> float | None:
    """None if nothing bounds a birth's cost."""
    search = settings.search
    gflops = settings.training.max_gflops
    if gflops is None:
        return None
    birth = gflops * _A_GFLOP
    births = search.births * birth / min(search.workers or cores, cores)
    if search.time_limit:
        births = min(births, 60 * search.time_limit)
    return len(settings.variants) * (births + search.champion_factor * birth)


def describe_duration(work: Workload, settings: Settings, cores: int) -> str:
    """Say roughly how long a first run takes on so many CPU cores, in full and in quick mode."""
    sites = work.points * _A_POINT + work.truth_pixels * _A_TRUTH_PIXEL
    data = _A_RUN + (sites + work.scenes * _A_SCENE + work.dsm_pixels * _A_DSM_PIXEL) / cores
    data += work.loose_pairs * _A_LOOSE_PAIR
    chains = sum(max(1, 2 * len(variant.steps)) for variant in settings.variants)
    trials = chains * settings.diagnose.runs + len(settings.variants) * _TRIALS_BESIDES_RUNS
    quick = _in_words(data + trials * _A_QUICK_TRIAL / min(cores, trials))
    start = f"On {cores} CPU core{'' if cores == 1 else 's'}, a first run takes"
    if settings.diagnose.quick:
        return f"{start} roughly {quick}."
    search = _search_seconds(settings, cores)
    if search is None:
        whole = f"{_in_words(data)} to its search, which `training.max_gflops` does not bound"
    else:
        whole = _in_words(data + search + trials * _A_TRIAL / min(cores, trials))
    return f"{start} roughly {whole}. With `diagnose.quick`, it takes {quick}."
