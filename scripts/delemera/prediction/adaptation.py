"""What changes a DSM's predictions: a lift to training's altitude, and its filled holes."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np
from rasterio.windows import Window
from scipy import ndimage

from delemera.dataset.bands import HEIGHTS, Bands, Chip, Moments, MomentSums
from delemera.dataset.derived import local_mean
from delemera.dataset.ground import Ground
from delemera.dataset.scene_reader import SceneReader
from delemera.dataset.steps import Standardize
from delemera.geodata.raster.grid import BLOCK, Grid, Reader, widened
from delemera.model.folder import Model
from delemera.model.training_ground import Altitudes

_MOST_PIXELS = 2**17
_FEWEST_CHIPS = 8
# How far the map may move with altitude. On familiar ground it moves by 0, so this can be strict.
_MOST_ALTITUDE_CHANGE = 0.05
_FLAT_METRES = 1e-4


def _bends(heights: np.ndarray) -> np.ndarray:
    """Matching leaves noise in every pixel, and interpolation none."""
    return np.asarray(np.abs(ndimage.laplace(heights.astype(np.float64))), np.float32)


@dataclass(frozen=True)
class FilledHoles:
    """Finds holes filled by interpolation, whose smoothness a network mistakes for accuracy.

    `quiet` is how much the DSM's quiet ground bends, and `miss` what interpolation misses by.
    """

    quiet: float
    miss: float

    @classmethod
    def of(cls, samples: Sequence[np.ndarray], least_noise_metres: float = 0.05) -> Self | None:
        """Measure a DSM from some windows of its heights. None if it is smooth throughout."""
        bends = np.concatenate([local_mean(_bends(part), 5)[np.isfinite(part)] for part in samples])
        bends = bends[bends > _FLAT_METRES]
        relief = np.concatenate([(part - local_mean(part, 31)).ravel() for part in samples])
        quiet = float(np.quantile(bends, 0.25)) if bends.size else 0.0
        if quiet < least_noise_metres:
            return None
        return cls(quiet, 2 * float(np.nanmean(np.abs(relief))))

    def errors(self, read: Reader, window: Window, side: int = 7) -> np.ndarray:
        """Give the `miss` in a window's filled holes of `side` pixels or more, and 0 elsewhere.

        Level ground is not among them, since rounded heights have much of that.
        """
        margin = 2 * side
        heights = read(widened(window, margin))
        is_sloped = np.hypot(*np.gradient(heights)) > _FLAT_METRES
        is_smooth = (_bends(heights) < 0.15 * self.quiet) & is_sloped
        is_core = local_mean(is_smooth.astype(np.float32), side) > 0.75
        is_filled = local_mean(is_core.astype(np.float32), side + 2) > 0.25
        return np.asarray(is_filled[margin:-margin, margin:-margin] * np.float32(self.miss))


class Census:
    """Over the pixels that will be rated: counts and sums by band, and where the chips are."""

    def __init__(self, reader: SceneReader, grid: Grid, model: Model) -> None:
        fitted = model.fitted
        self.known = Counter[str]()
        self.outside = Counter[str]()
        self.sums = {name: MomentSums() for name in (HEIGHTS, *fitted.bands)}
        self.voids = 0
        self.chips = list[Window]()
        side = fitted.window
        reader = replace(reader, surroundings=None, companions=None)
        for window in grid.blocks(side * max(1, BLOCK // side)):
            ground = reader.chip(window)
            is_rated = model.pipeline.is_rated(ground)
            self.voids += int((~is_rated).sum())
            for name, sums in self.sums.items():
                values = ground.bands[name][is_rated & np.isfinite(ground.bands[name])]
                low, high = fitted.moments[name].range or (-np.inf, np.inf)
                self.known[name] += values.size
                self.outside[name] += int(((values < low) | (values > high)).sum())
                sums.add(values)
            for top, left in product(range(0, window.height, side), range(0, window.width, side)):
                if is_rated[top : top + side, left : left + side].any():
                    self.chips.append(
                        Window(window.col_off + left, window.row_off + top, side, side)
                    )


@dataclass(frozen=True)
class Lift:
    """Reads the metres that take this ground to a level `altitude`."""

    ground: Ground
    altitude: float

    def __call__(self, window: Window) -> np.ndarray:
        return np.float32(self.altitude) - self.ground.read(window)


class Probes:
    """A few chips spread over a DSM, on which the model is tried."""

    def __init__(self, reader: SceneReader, model: Model, census: Census) -> None:
        self.reader = reader
        self.model = model
        self.census = census
        count = min(len(census.chips), max(_FEWEST_CHIPS, _MOST_PIXELS // model.fitted.window**2))
        places = np.linspace(0, len(census.chips) - 1, count).round().astype(int)
        self._windows = [census.chips[at] for at in places]

    @cached_property
    def chips(self) -> list[Chip]:
        """The chips without companions, which are slow to read and only the network needs."""
        return list(map(replace(self.reader, companions=None).chip, self._windows))

    @cached_property
    def _in_company(self) -> list[Chip]:
        return list(map(self.reader.chip, self._windows))

    def _predicted(self, chips: list[Chip]) -> np.ndarray:
        pipeline = self.model.pipeline
        predictor = self.model.predictor
        each = [
            predictor(pipeline.inputs(chip)[None])[0][pipeline.is_rated(chip)] for chip in chips
        ]
        return np.concatenate(each)

    @cached_property
    def _as_it_is(self) -> np.ndarray:
        return self._predicted(self._in_company)

    def _change(self, undo: Callable[[Bands, Window], Bands]) -> float:
        """The map's mean change, as a share of its mean once the bands are familiar."""
        undone = [
            replace(chip, bands=chip.bands | undo(chip.bands, window))
            for chip, window in zip(self._in_company, self._windows, strict=True)
        ]
        familiar = self._predicted(undone)
        return float(np.abs(self._as_it_is - familiar).mean() / max(np.abs(familiar).mean(), 1e-9))

    def lift(self) -> Lift | None:
        """Find what takes the ground to training's altitude, if that changes the map."""
        seen = self.model.fitted.moments[HEIGHTS]
        # The first models recorded only the heights' mean and deviation.
        altitudes = self.model.description.altitudes or Altitudes(
            seen.deviation, [math.floor(seen.mean / seen.deviation) + step for step in (-1, 0, 1)]
        )
        ground = Ground.under(self.reader.heights, self.reader.shape, self.reader.pixel_size)

        def levelled(bands: Bands, window: Window) -> Bands:
            level = float(ground.read(window).mean())
            return {HEIGHTS: bands[HEIGHTS] + np.float32(altitudes.nearest(level) - level)}

        if self._change(levelled) <= _MOST_ALTITUDE_CHANGE:
            return None
        return Lift(ground, altitudes.usual_near(self.census.sums[HEIGHTS].moments().mean))

    def stretch_effect(self, given: dict[str, Moments]) -> float:
        """Measure the map's change when these bands get training's mean and deviation."""
        seen = self.model.fitted.moments
        standard = Standardize(given)

        def stretched(bands: Bands, _: Window) -> Bands:
            plain = standard(bands)
            return {name: plain[name] * seen[name].deviation + seen[name].mean for name in given}

        return self._change(stretched)


def adapt(reader: SceneReader, grid: Grid, model: Model) -> tuple[Probes, FilledHoles | None]:
    """Probe a DSM, and find its filled holes. The probes' `reader` has any lift that it needs."""
    census = Census(reader, grid, model)
    probes = Probes(reader, model, census)
    if not census.known[HEIGHTS]:
        return probes, None
    if model.fitted.reads_altitude and (lift := probes.lift()):
        probes = Probes(replace(reader, lift=lift), model, census)
    return probes, FilledHoles.of([chip.heights for chip in probes.chips])
