"""What changes a DSM's predictions: a lift to training's altitude, and its filled holes."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
from rasterio.windows import Window

from delemera.core.errors import InputError
from delemera.dataset.bands import HEIGHTS, Bands, Chip, Moments, MomentSums
from delemera.dataset.ground import Ground
from delemera.dataset.steps import Standardize
from delemera.geodata.raster.grid import BLOCK
from delemera.model.folder import Model
from delemera.model.training_ground import Altitudes
from delemera.prediction.filled_holes import FilledHoles
from delemera.prediction.open_dsm import OpenDsm

_MOST_PIXELS = 2**17
_FEWEST_CHIPS = 8
_FAR_FACTOR = 2.0
# How far the map may move with altitude. On familiar ground it moves by 0, so this can be strict.
_MOST_ALTITUDE_CHANGE = 0.05


class Census:
    """Over the pixels that will be rated: counts and sums by band, and where the chips are."""

    def __init__(self, dsm: OpenDsm, model: Model) -> None:
        fitted = model.fitted
        self.known = Counter[str]()
        self.outside = Counter[str]()
        self.sums = {name: MomentSums() for name in (HEIGHTS, *fitted.bands)}
        self.voids = 0
        self.corners = list[tuple[int, int]]()
        side = fitted.window
        reader = replace(dsm.reader, surroundings=None, companions=None)
        for window in dsm.grid.blocks(side * max(1, BLOCK // side)):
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
                    self.corners.append((window.row_off + top, window.col_off + left))

    def share_outside(self, name: str) -> float:
        """Give the share of a band's values that lie outside the range that the model saw."""
        return self.outside[name] / max(self.known[name], 1)


class Probes:
    """A few chips spread over a DSM, on which the model is tried."""

    def __init__(self, dsm: OpenDsm, model: Model, census: Census) -> None:
        self.census = census
        self._dsm = dsm
        self._model = model
        corners = census.corners
        side = model.fitted.window
        count = min(len(corners), max(_FEWEST_CHIPS, _MOST_PIXELS // side**2))
        places = np.linspace(0, len(corners) - 1, count).round().astype(int)
        self._windows = [Window(corners[at][1], corners[at][0], side, side) for at in places]

    @cached_property
    def chips(self) -> list[Chip]:
        """The chips without companions, which are slow to read and only the network needs."""
        return list(map(replace(self._dsm.reader, companions=None).chip, self._windows))

    @cached_property
    def _in_company(self) -> list[Chip]:
        return list(map(self._dsm.reader.chip, self._windows))

    def _predicted(self, chips: list[Chip]) -> np.ndarray:
        pipeline = self._model.pipeline
        predictor = self._model.predictor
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

    def altitude_effect(self, altitudes: Altitudes, ground: Ground) -> float:
        """Measure the map's change when the ground moves to the nearest altitude of training."""

        def levelled(bands: Bands, window: Window) -> Bands:
            level = float(ground.read(window).mean())
            return {HEIGHTS: bands[HEIGHTS] + np.float32(altitudes.nearest(level) - level)}

        return self._change(levelled)

    def stretch_effect(self, given: dict[str, Moments]) -> float:
        """Measure the map's change when these bands get training's mean and deviation."""
        seen = self._model.fitted.moments
        standard = Standardize(given)

        def stretched(bands: Bands, _: Window) -> Bands:
            plain = standard(bands)
            return {name: plain[name] * seen[name].deviation + seen[name].mean for name in given}

        return self._change(stretched)


@dataclass(frozen=True)
class Lift:
    """Reads the metres that take this ground to a level `altitude`."""

    ground: Ground
    altitude: float

    def __call__(self, window: Window) -> np.ndarray:
        return np.float32(self.altitude) - self.ground.read(window)


def _lift(dsm: OpenDsm, model: Model, probes: Probes) -> Lift | None:
    """What takes the ground to training's altitude, if the model would be misled without it."""
    seen = model.fitted.moments[HEIGHTS]
    # The first models recorded only the heights' mean and deviation.
    altitudes = model.description.altitudes or Altitudes(
        seen.deviation, [math.floor(seen.mean / seen.deviation) + step for step in (-1, 0, 1)]
    )
    ground = Ground.under(dsm.read, dsm.reader.shape, dsm.reader.pixel_size)
    if probes.altitude_effect(altitudes, ground) <= _MOST_ALTITUDE_CHANGE:
        return None
    return Lift(ground, altitudes.usual_near(probes.census.sums[HEIGHTS].moments().mean))


def suits_pixels(model: Model, size: float) -> bool:
    """Tell whether a model takes this pixel size. Only the base model refuses: nobody chose it."""
    low, high = model.fitted.pixel_size_range
    return not model.description.is_base or low / _FAR_FACTOR <= size <= high * _FAR_FACTOR


def require_known_pixels(model: Model, path: str, size: float) -> None:
    """Refuse a DSM whose pixel size does not suit the model."""
    if not suits_pixels(model, size):
        low, high = model.fitted.pixel_size_range
        cause = f"has pixels of {size:.3g} m, and the base model knows {low:g} to {high:g} m"
        remedy = "Train a model on DSMs like it, with their LiDAR."
        if size < low:
            remedy = (
                f"Resample it with `gdalwarp -tr {low:g} {low:g}`, or train a model on such DSMs."
            )
        raise InputError(path, cause, remedy)


def adapt(dsm: OpenDsm, model: Model) -> tuple[OpenDsm, Probes]:
    """Return the DSM as the model should read it, and probes of it as it then is."""
    require_known_pixels(model, dsm.path, dsm.reader.pixel_size)
    census = Census(dsm, model)
    probes = Probes(dsm, model, census)
    if not census.known[HEIGHTS]:
        return dsm, probes
    if model.fitted.reads_altitude and (lift := _lift(dsm, model, probes)):
        dsm = replace(dsm, reader=replace(dsm.reader, lift=lift))
        probes = Probes(dsm, model, census)
    holes = FilledHoles.of([chip.heights for chip in probes.chips])
    return replace(dsm, filled_holes=holes), probes
