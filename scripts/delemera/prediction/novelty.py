"""Warnings for input unlike what the model was trained on."""

from collections import Counter
from itertools import product

import numpy as np

from delemera.core.spelling import spelt
from delemera.dataset.fitted import FittedVariant
from delemera.dataset.moments import Moments
from delemera.geodata.raster.grid import BLOCK
from delemera.model.folder import Model
from delemera.prediction.surface import Surface

_MOST_OUT_OF_RANGE, _MOST_UNFAMILIAR, _MOST_WITHOUT_ORTHO = 0.01, 2 / 3, 0.1
_MOST_ORTHO_DEVIATIONS = 1.5
_PIXEL_SIZE_SLACK, _MOST_OBLONG = 1.1, 1.5


class _Census:
    """Over the pixels that will be rated: counts and sums by band, and each chip's median."""

    def __init__(self, surface: Surface, model: Model) -> None:
        fitted = model.fitted
        self.known, self.outside = Counter[str](), Counter[str]()
        self.sums = dict.fromkeys(["dsm", *model.orthos], 0.0)
        self.voids, self.medians = 0, list[float]()
        side = fitted.window
        for window in surface.grid.blocks(side * max(1, BLOCK // side)):
            ground = surface.read(window)
            bands, heights, is_rated = ground.bands, ground.heights, model.pipeline.is_rated(ground)
            self.voids += int((~is_rated).sum())
            for name in self.sums:
                values = bands[name][is_rated & np.isfinite(bands[name])]
                low, high = fitted.moments[name].range or (-np.inf, np.inf)
                self.known[name] += values.size
                self.outside[name] += int(((values < low) | (values > high)).sum())
                self.sums[name] += float(values.sum(dtype=np.float64))
            for top, left in product(range(0, window.height, side), range(0, window.width, side)):
                chip = np.s_[top : top + side, left : left + side]
                if is_rated[chip].any():
                    self.medians.append(float(np.median(heights[chip][is_rated[chip]])))


def _height_warnings(census: _Census, model: Model) -> list[str]:
    fitted, medians = model.fitted, np.array(census.medians)
    reads_altitude = fitted.normalize == "global"
    found = []
    if (share := census.outside["dsm"] / census.known["dsm"]) > _MOST_OUT_OF_RANGE:
        low, high = fitted.moments["dsm"].range or (0, 0)
        found.append(
            f"{share:.0%} of its heights lie outside the height range that the model saw, "
            f"{low:.0f} to {high:.0f} m."
        )
    altitudes = model.description.altitudes if reads_altitude else None
    if altitudes and (share := 1 - altitudes.is_familiar(medians).mean()) > _MOST_UNFAMILIAR:
        bins, step = altitudes.bins, altitudes.step
        found.append(
            f"{share:.0%} of its ground is at an altitude that the model rarely or never saw. "
            f"Its median height is {np.median(medians):.0f} m, and most of training's ground "
            f"lay in the height range {bins[0] * step:.0f} to {(bins[-1] + 1) * step:.0f} m."
        )
    consequence = (
        "This model reads absolute heights, so do not trust the result there. Check "
        f"{spelt('dsm_z_unit')} and the vertical datum, or use a `centred` model."
        if reads_altitude
        else "This model ignores altitude, but the terrain may differ too. Check "
        f"{spelt('dsm_z_unit')}."
    )
    return [" ".join([*found, consequence])] if found else []


def _ortho_warnings(census: _Census, side: str, moments: Moments) -> list[str]:
    found, known = [], census.known[side]
    if (share := 1 - known / census.known["dsm"]) > _MOST_WITHOUT_ORTHO:
        found.append(
            f"{spelt(side)} is void over {share:.0%} of its heights, so the model assumed an "
            "average brightness there. Give an ortho that covers the DSM."
        )
    if known and moments.range:
        mean, (low, high) = census.sums[side] / known, moments.range
        is_shifted = abs(mean - moments.mean) > _MOST_ORTHO_DEVIATIONS * moments.deviation
        if is_shifted or census.outside[side] / known > _MOST_OUT_OF_RANGE:
            found.append(
                f"{spelt(side)} has a mean of {mean:.4g}, and "
                f"{census.outside[side] / known:.0%} of it "
                f"lies outside what the model saw: {low:.4g} to {high:.4g}, with a mean of "
                f"{moments.mean:.4g}. Give it the bit depth and stretch of training's orthos."
            )
    return found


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


def novelty_warnings(surface: Surface, model: Model) -> list[str]:
    fitted = model.fitted
    census = _Census(surface, model)
    if not census.known["dsm"]:
        remedy = f"Land is 0 in {spelt('water')}."
        return [f"{surface.path}: all of it is water, so nothing is rated. {remedy}"]
    found = _height_warnings(census, model) + _pixel_warnings(surface.pixel_size, fitted)
    for side in model.orthos:
        found += _ortho_warnings(census, side, fitted.moments[side])
    if census.voids and "valid" not in fitted.channels:
        found.append(
            f"has {census.voids:,} void pixels, and the model saw none, so do not trust the result "
            "near them. Train with `chips.min_valid` below 1."
        )
    if min(surface.grid.width, surface.grid.height) < fitted.window:
        found.append(
            f"is narrower than the model's chips of {fitted.window} pixels, so it was padded with "
            "voids. Give a larger part of the DSM if there is one."
        )
    if fitted.reads_others and not (surface.companions and surface.companions.kept):
        found.append(
            "no other DSM shares its ground, so it was rated alone, with less skill. Give more "
            f"DSMs of the place, as rows of a table or as {spelt('others')}."
        )
    if fitted.mask_water and surface.water is None:
        found.append(
            f"has no {spelt('water')} mask, so all of it was taken for land. This model never saw "
            "water, and its values there mean nothing."
        )
    return [f"{surface.path}: {warning}" for warning in found]
