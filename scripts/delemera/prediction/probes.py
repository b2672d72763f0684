"""Whether something unfamiliar in a DSM matters: undo it on a few chips, and see the map move."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np
from rasterio.windows import Window

from delemera.dataset.bands import HEIGHTS, Bands, Chip
from delemera.dataset.ground import Ground
from delemera.dataset.moments import Moments
from delemera.dataset.steps import Standardize
from delemera.model.altitudes import Altitudes
from delemera.model.folder import Model
from delemera.prediction.surface import OpenDsm

_MOST_PIXELS, _FEWEST_CHIPS = 2**17, 8


class Probes:
    """`corners` are the rows and columns of chips that have something to rate."""

    def __init__(self, surface: OpenDsm, model: Model, corners: list[tuple[int, int]]) -> None:
        self._surface, self._model, side = surface, model, model.fitted.window
        count = min(len(corners), max(_FEWEST_CHIPS, _MOST_PIXELS // side**2))
        places = np.linspace(0, len(corners) - 1, count).round().astype(int)
        self._windows = [Window(corners[at][1], corners[at][0], side, side) for at in places]

    @cached_property
    def chips(self) -> list[Chip]:
        return list(map(self._surface.reader.chip, self._windows))

    def _predicted(self, chips: list[Chip]) -> np.ndarray:
        pipeline, predictor = self._model.pipeline, self._model.predictor
        each = [
            predictor(pipeline.inputs(chip)[None])[0][pipeline.is_rated(chip)] for chip in chips
        ]
        return np.concatenate(each)

    @cached_property
    def _as_it_is(self) -> np.ndarray:
        return self._predicted(self.chips)

    def _change(self, undo: Callable[[Bands, Window], Bands]) -> float:
        """The map's mean change, as a share of its mean once the bands are familiar."""
        undone = [
            replace(chip, bands=chip.bands | undo(chip.bands, window))
            for chip, window in zip(self.chips, self._windows, strict=True)
        ]
        familiar = self._predicted(undone)
        return float(np.abs(self._as_it_is - familiar).mean() / max(np.abs(familiar).mean(), 1e-9))

    def of_altitude(self, altitudes: Altitudes) -> float:
        """The ground is moved to the nearest altitude at which the model trained."""
        surface = self._surface
        shape, pixel = (surface.grid.height, surface.grid.width), np.mean(surface.pixel_size)
        ground = Ground.under(surface.read, shape, float(pixel))

        def levelled(bands: Bands, window: Window) -> Bands:
            level = float(ground.read(window).mean())
            return {HEIGHTS: bands[HEIGHTS] + np.float32(altitudes.nearest(level) - level)}

        return self._change(levelled)

    def of_stretch(self, given: dict[str, Moments]) -> float:
        """These bands get training's mean and deviation."""
        seen, standard = self._model.fitted.moments, Standardize(given)

        def stretched(bands: Bands, _: Window) -> Bands:
            plain = standard(bands)
            return {name: plain[name] * seen[name].deviation + seen[name].mean for name in given}

        return self._change(stretched)
