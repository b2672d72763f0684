"""The chips and test blocks that a run will have, and the chip size that suits the ground."""

from dataclasses import dataclass, replace
from pathlib import Path

from delemera.audit.check.coverage import Coverage
from delemera.config.diagnosis import FEWEST_TEST_BLOCKS
from delemera.config.settings import Settings
from delemera.core.layout import Layout
from delemera.core.warnings import as_warning
from delemera.dataset.blocks import fitting_block_size, kept_block_sizes, pixel_reach, place_chips
from delemera.dataset.splits import Split
from delemera.geodata.crs.ground import utm_zone

# A verdict's interval is too wide to be of much use with fewer.
_AMPLE_TEST_BLOCKS = 3 * FEWEST_TEST_BLOCKS
_USUAL_SIZES, _SMALLEST_SIZE = (256, 128, 64), 32


@dataclass(frozen=True)
class SceneGround:
    id: str
    site: str
    known: Coverage


@dataclass(frozen=True)
class Forecast:
    """`chips` is by scene. Alignment moves each scene a little, so the run's counts will differ."""

    size: int
    chips: dict[str, int]
    test_blocks: int

    @property
    def allows_verdict(self) -> bool:
        return self.test_blocks >= FEWEST_TEST_BLOCKS


def forecast_chips(scenes: list[SceneGround], settings: Settings, is_new: bool = False) -> Forecast:
    """A project that `is_new` has no block size from an earlier run to keep."""
    size, least, split = settings.chips.size, settings.chips.min_valid, Split.of(settings)
    grids = {scene.site: scene.known.grid for scene in reversed(scenes)}
    zones = {site: utm_zone(grid.crs, *grid.centre) for site, grid in grids.items()}
    pixels = [pixel_reach(scene.known.grid, zones[scene.site]) for scene in scenes]
    block_size = settings.chips.block_size or (
        fitting_block_size(size, pixels)
        if is_new
        else kept_block_sizes(Layout(Path(settings.results)), size, pixels)[str(size)]
    )
    chips, test_blocks = {}, set()
    for scene in scenes:
        places = filter(None, place_chips(scene.known.grid, zones[scene.site], block_size, size))
        blocks = [
            place.block.name
            for place in places
            if (share := scene.known.share_of(place.window)) >= least and share > 0
        ]
        chips[scene.id] = len(blocks)
        test_blocks |= {b for b in blocks if split.of_chip(b, scene.id, scene.site) == "test"}
    return Forecast(size, chips, len(test_blocks))


def propose_chip_size(scenes: list[SceneGround], settings: Settings) -> Forecast:
    """The largest usual size with ample test ground. A smaller one only if a verdict needs it."""

    def with_size(size: int) -> Forecast:
        chips = replace(settings.chips, size=size, block_size=None)
        return forecast_chips(scenes, replace(settings, chips=chips), is_new=True)

    for size in _USUAL_SIZES:
        if (forecast := with_size(size)).test_blocks >= _AMPLE_TEST_BLOCKS:
            return forecast
    return forecast if forecast.test_blocks > FEWEST_TEST_BLOCKS else with_size(_SMALLEST_SIZE)


def describe_forecast(forecast: Forecast) -> str:
    blocks = "1 test block" if forecast.test_blocks == 1 else f"{forecast.test_blocks} test blocks"
    counts = (
        f"about {sum(forecast.chips.values()):,} chips of {forecast.size} pixels and {blocks}, "
        f"where it needs {FEWEST_TEST_BLOCKS}"
    )
    if not forecast.allows_verdict:
        return as_warning(f"no verdict is possible, with {counts}.")
    if forecast.test_blocks < FEWEST_TEST_BLOCKS + 2:
        return f"A verdict is only just possible, with {counts}."
    return f"A verdict is possible, with {counts}."


def verdict_outlook(scenes: list[SceneGround], forecast: Forecast, settings: Settings) -> str:
    outlook = describe_forecast(forecast)
    if forecast.test_blocks >= FEWEST_TEST_BLOCKS + 2:
        return outlook
    better = propose_chip_size(scenes, settings)
    if not (better.allows_verdict and better.test_blocks > forecast.test_blocks):
        return f"{outlook} Add ground: more DSMs of the same ground add no blocks."
    unset = " and remove `chips.block_size`" if settings.chips.block_size else ""
    return f"{outlook} Set `chips.size` to {better.size}{unset}, for about {better.test_blocks}."
