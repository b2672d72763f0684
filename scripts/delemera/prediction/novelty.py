"""Input unlike what the model was trained on: brought to its altitude, or else warned of."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
from rasterio.windows import Window

from delemera.core.errors import InputError
from delemera.core.spelling import spelt
from delemera.core.text import name_some
from delemera.dataset.bands import HEIGHTS, ORTHOS, Bands, Chip, Moments, MomentSums
from delemera.dataset.derived import typical_roughness
from delemera.dataset.fitted import FittedVariant
from delemera.dataset.ground import Ground
from delemera.dataset.steps import Standardize
from delemera.geodata.raster.grid import BLOCK
from delemera.model.folder import Model
from delemera.model.training_ground import Altitudes, share_far_taller
from delemera.prediction.filled_holes import FilledHoles
from delemera.prediction.open_dsm import OpenDsm
from delemera.stack.companions import Companions

_MOST_PIXELS = 2**17
_FEWEST_CHIPS = 8


class Probes:
    """`corners` are the rows and columns of chips that have something to rate."""

    def __init__(self, surface: OpenDsm, model: Model, corners: list[tuple[int, int]]) -> None:
        self._surface = surface
        self._model = model
        side = model.fitted.window
        count = min(len(corners), max(_FEWEST_CHIPS, _MOST_PIXELS // side**2))
        places = np.linspace(0, len(corners) - 1, count).round().astype(int)
        self._windows = [Window(corners[at][1], corners[at][0], side, side) for at in places]

    @cached_property
    def chips(self) -> list[Chip]:
        """Without companions, which are slow to read and which only the network needs."""
        return list(map(replace(self._surface.reader, companions=None).chip, self._windows))

    @cached_property
    def _in_company(self) -> list[Chip]:
        return list(map(self._surface.reader.chip, self._windows))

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

    def of_altitude(self, altitudes: Altitudes, ground: Ground) -> float:
        """The ground is moved to the nearest altitude at which the model trained."""

        def levelled(bands: Bands, window: Window) -> Bands:
            level = float(ground.read(window).mean())
            return {HEIGHTS: bands[HEIGHTS] + np.float32(altitudes.nearest(level) - level)}

        return self._change(levelled)

    def of_stretch(self, given: dict[str, Moments]) -> float:
        """These bands get training's mean and deviation."""
        seen = self._model.fitted.moments
        standard = Standardize(given)

        def stretched(bands: Bands, _: Window) -> Bands:
            plain = standard(bands)
            return {name: plain[name] * seen[name].deviation + seen[name].mean for name in given}

        return self._change(stretched)


_MOST_OUT_OF_RANGE = 0.01
_MOST_WITHOUT_BAND = 0.1
_MOST_DEVIATIONS = 1.5
_PIXEL_SIZE_SLACK = 1.1
_MOST_OBLONG = 1.5
_FAR_FACTOR = 2.0
# How far the map may move when the altitude, or the bands' stretch, is made familiar. On familiar
# ground the first is exactly 0, so it can be strict.
_MOST_ALTITUDE_CHANGE = 0.05
_MOST_STRETCH_CHANGE = 0.5
_MOST_ROUGHNESS_FACTOR = 3.0
_MOST_FAR_TALLER = 0.01
_LEAST_COVERAGE = 0.85


class _Census:
    """Over the pixels that will be rated: counts and sums by band, and where the chips are."""

    def __init__(self, surface: OpenDsm, model: Model) -> None:
        fitted = model.fitted
        self.known = Counter[str]()
        self.outside = Counter[str]()
        self.sums = {name: MomentSums() for name in (HEIGHTS, *fitted.bands)}
        self.voids = 0
        self.corners = list[tuple[int, int]]()
        side = fitted.window
        reader = replace(surface.reader, surroundings=None, companions=None)
        for window in surface.grid.blocks(side * max(1, BLOCK // side)):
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
        return self.outside[name] / max(self.known[name], 1)


@dataclass(frozen=True)
class Lift:
    """Reads the metres that take this ground to a level `altitude`."""

    ground: Ground
    altitude: float

    def __call__(self, window: Window) -> np.ndarray:
        return np.float32(self.altitude) - self.ground.read(window)


def _lift(surface: OpenDsm, census: _Census, probes: Probes, model: Model) -> Lift | None:
    """What takes the ground to training's altitude, if the model would be misled without it."""
    seen = model.fitted.moments[HEIGHTS]
    # The first models recorded only the heights' mean and deviation.
    altitudes = model.description.altitudes or Altitudes(
        seen.deviation, [math.floor(seen.mean / seen.deviation) + step for step in (-1, 0, 1)]
    )
    ground = Ground.under(surface.read, surface.reader.shape, surface.reader.pixel_size)
    if probes.of_altitude(altitudes, ground) <= _MOST_ALTITUDE_CHANGE:
        return None
    return Lift(ground, altitudes.usual_near(census.sums[HEIGHTS].moments().mean))


def _range_warnings(probes: Probes, model: Model) -> list[str]:
    low, high = model.fitted.moments[HEIGHTS].range or (-np.inf, np.inf)
    heights = np.stack([model.pipeline.read(chip)[HEIGHTS] for chip in probes.chips])
    share = ((heights < low) | (heights > high)).sum() / max(np.isfinite(heights).sum(), 1)
    if share <= _MOST_OUT_OF_RANGE:
        return []
    return [
        f"{share:.0%} of its heights lie outside the height range that the model saw, {low:.0f} to "
        f"{high:.0f} m, so do not trust the result there. Check {spelt('dsm_z_unit')}."
    ]


def _tower_warnings(probes: Probes, tallest: float | None) -> list[str]:
    if tallest is None or (share := share_far_taller(probes.chips, tallest)) <= _MOST_FAR_TALLER:
        return []
    return [
        f"about {share:.0%} of it is smooth and far taller than anything true that the model saw, "
        f"which stood up to {tallest:.0f} m above the ground. The model may take real towers or "
        "ridges for blunders. Train on a site that has some too."
    ]


def _roughness_warnings(probes: Probes, model: Model) -> list[str]:
    seen = model.fitted.roughness
    if not seen:
        return []
    own = typical_roughness(model.pipeline.normalized(chip)[HEIGHTS] for chip in probes.chips)
    if own is None:
        return []
    smoothest, roughest = model.description.roughnesses or (seen, seen)
    factor = max(own / roughest, smoothest / own)
    if factor <= _MOST_ROUGHNESS_FACTOR:
        return []
    return [
        f"it is {factor:.1f} times {'rougher' if own > seen else 'smoother'} than the DSMs that "
        "the model saw, so the result may be far off. Check "
        f"{spelt('dsm_z_unit')}, or train on DSMs of this sensor and matcher."
    ]


def _band_warnings(census: _Census, probes: Probes, fitted: FittedVariant) -> list[str]:
    warnings = []
    unfamiliar = {}
    for name in (name for name in fitted.bands if name != HEIGHTS):
        given = census.sums[name].moments()
        seen = fitted.moments[name]
        share = 1 - census.known[name] / census.known[HEIGHTS]
        is_optional = name in ORTHOS and name not in fitted.needed_orthos
        if share > _MOST_WITHOUT_BAND and not is_optional:
            warnings.append(
                f"{_spelt_band(name)} is void over {share:.0%} of its heights, so the model "
                "assumed an average value there. Give one that covers the DSM."
            )
        is_own_standard = fitted.normalize == "local" and name in ORTHOS
        is_shifted = abs(given.mean - seen.mean) > _MOST_DEVIATIONS * seen.deviation
        is_odd = is_shifted or census.share_outside(name) > _MOST_OUT_OF_RANGE
        if is_odd and given.range and not is_own_standard:
            unfamiliar[name] = given
    if unfamiliar and (change := probes.of_stretch(unfamiliar)) > _MOST_STRETCH_CHANGE:
        means = "; ".join(
            f"{_spelt_band(name)} has a mean of {given.mean:.4g} and a deviation of "
            f"{given.deviation:.4g}, where the model saw {fitted.moments[name].mean:.4g} and "
            f"{fitted.moments[name].deviation:.4g}"
            for name, given in unfamiliar.items()
        )
        warnings.append(
            f"{means}. That changes the map by {change:.0%}. Give it training's unit, bit depth "
            "and stretch."
        )
    return warnings


def _spelt_band(name: str) -> str:
    return spelt(name) if name in ORTHOS else f"the band `{name}`"


def suits_pixels(model: Model, size: float) -> bool:
    """The base model's users chose no model, so they cannot be left to judge its fitness."""
    low, high = model.fitted.pixel_size_range
    return not model.description.is_base or low / _FAR_FACTOR <= size <= high * _FAR_FACTOR


def require_known_pixels(model: Model, path: str, size: float) -> None:
    if not suits_pixels(model, size):
        low, high = model.fitted.pixel_size_range
        cause = f"has pixels of {size:.3g} m, and the base model knows {low:g} to {high:g} m"
        remedy = "Train a model on DSMs like it, with their LiDAR."
        if size < low:
            remedy = (
                f"Resample it with `gdalwarp -tr {low:g} {low:g}`, or train a model on such DSMs."
            )
        raise InputError(path, cause, remedy)


def _pixel_warnings(size: tuple[float, float], fitted: FittedVariant) -> list[str]:
    low, high = fitted.pixel_size_range
    is_usual = low / _PIXEL_SIZE_SLACK <= np.mean(size) <= high * _PIXEL_SIZE_SLACK
    if is_usual and max(size) / min(size) <= _MOST_OBLONG:
        return []
    seen = f"{low:.3g}" if f"{low:.3g}" == f"{high:.3g}" else f"{low:.3g} to {high:.3g}"
    return [
        f"its pixel size is {size[0]:.3g} x {size[1]:.3g} m, and the model saw {seen} m, so the "
        "result may be far off. Train on DSMs with pixels like these."
    ]


def band_warnings(model: Model) -> list[str]:
    warnings = []
    bound = model.description.bound
    if model.fitted.prediction_target.predicts_mean(model.genome["loss"]):
        warnings.append(
            "The model was trained with the `mse` loss, so band 1 is a mean and not a median. For "
            "a median, leave `mse` out of `search.genes.loss`."
        )
    if not bound and model.fitted.prediction_target.has_bound:
        warnings.append("The model has no calibration from validation ground, so band 2 is absent.")
    coverage = bound.test_coverage if bound else None
    if coverage is not None and coverage < _LEAST_COVERAGE:
        warnings.append(
            f"Band 2 held for only {coverage:.0%} of the pixels on the model's test ground. Train "
            "on more ground, so that validation is more like the rest."
        )
    return warnings


def _company_warnings(companions: Companions, is_derived: bool) -> list[str]:
    warnings = []
    if companions.repeats:
        warnings.append(
            f"{name_some(companions.repeats)} had no say in its rating: each repeats it or another "
            "DSM, or was made by `fuse` or `correct`."
        )
    # A fusion has already heard the other DSMs.
    if not companions.kept and not is_derived:
        warnings.append(
            "no other DSM shares its ground, so it was rated alone, with less skill. Give more "
            f"DSMs of the place, as rows of a table or as {spelt('others')}."
        )
    return warnings


def stack_warnings(model: Model, companions: Companions) -> list[str]:
    """Word the warnings for a DSM whose map is read from a pass over its stack."""
    assert companions.member
    dsm = companions.member.dsm
    require_known_pixels(model, dsm.source.path, dsm.pixel_size)
    warnings = _pixel_warnings(dsm.pixel, model.fitted)
    warnings += _company_warnings(companions, bool(dsm.made_from))
    return [f"{dsm.source.path}: {warning}" for warning in warnings]


def prepare(surface: OpenDsm, model: Model) -> OpenDsm:
    """The DSM as the model should read it, with its filled holes known and its warnings added."""
    fitted = model.fitted
    require_known_pixels(model, surface.path, surface.reader.pixel_size)
    census = _Census(surface, model)
    if not census.known[HEIGHTS]:
        remedy = f"Land is 0 in {spelt('water')}."
        warning = f"{surface.path}: all of it is water, so nothing is rated. {remedy}"
        return replace(surface, warnings=[*surface.warnings, warning])
    probes = Probes(surface, model, census.corners)
    warnings = []
    lift = _lift(surface, census, probes, model) if fitted.reads_altitude else None
    if lift:
        surface = replace(surface, reader=replace(surface.reader, lift=lift))
        probes = Probes(surface, model, census.corners)
        warnings.append(
            "its ground lies at another altitude than training's, and this model reads altitude. "
            "So it was rated as if its ground were level, at training's altitude."
        )
    if fitted.reads_altitude:
        warnings += _range_warnings(probes, model)
    # Other pixels have another roughness, and one warning of that is enough.
    warnings += _pixel_warnings(surface.pixel_size, fitted) or _roughness_warnings(probes, model)
    warnings += _tower_warnings(probes, model.description.tallest)
    warnings += _band_warnings(census, probes, fitted)
    if census.voids and "valid" not in fitted.channels:
        warnings.append(
            f"has {census.voids:,} void pixels, and the model saw none, so do not trust the result "
            "near them. Train with `chips.min_valid` below 1."
        )
    if min(surface.grid.width, surface.grid.height) < fitted.window:
        warnings.append(
            f"is narrower than the model's chips of {fitted.window} pixels, so it was padded with "
            "voids. Give a larger part of the DSM if there is one."
        )
    companions = surface.reader.companions and surface.reader.companions.companions
    if fitted.reads_others:
        warnings += _company_warnings(companions or Companions(), surface.is_derived)
    if fitted.mask_water and surface.reader.water is None:
        warnings.append(
            f"has no {spelt('water')} mask, so all of it was taken for land. This model never saw "
            "water, and its values there mean nothing."
        )
    warnings = surface.warnings + [f"{surface.path}: {warning}" for warning in warnings]
    holes = FilledHoles.of([chip.heights for chip in probes.chips])
    return replace(surface, warnings=warnings, filled_holes=holes)
