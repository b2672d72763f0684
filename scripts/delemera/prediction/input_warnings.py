"""Warnings of input unlike what a model was trained on. Nothing here changes a prediction."""

from collections.abc import Iterator

import numpy as np

from delemera.core.spelling import spelt
from delemera.core.text import name_some
from delemera.dataset.bands import HEIGHTS, ORTHOS
from delemera.dataset.derived import typical_roughness
from delemera.model.folder import Model
from delemera.model.training_ground import share_far_taller
from delemera.prediction.adaptation import Probes
from delemera.stack.companions import Companions

_MOST_OUT_OF_RANGE = 0.01
# How far the map may move when the bands get training's stretch.
_MOST_STRETCH_CHANGE = 0.5


def _range_warnings(probes: Probes) -> Iterator[str]:
    low, high = probes.model.fitted.moments[HEIGHTS].range or (-np.inf, np.inf)
    heights = np.stack([probes.model.pipeline.read(chip)[HEIGHTS] for chip in probes.chips])
    share = ((heights < low) | (heights > high)).sum() / max(np.isfinite(heights).sum(), 1)
    if share > _MOST_OUT_OF_RANGE:
        yield (
            f"{share:.0%} of its heights lie outside the height range that the model saw, "
            f"{low:.0f} to {high:.0f} m, so do not trust the result there. Check "
            f"{spelt('dsm_z_unit')}."
        )


def _tower_warnings(probes: Probes, most_share: float = 0.01) -> Iterator[str]:
    tallest = probes.model.description.tallest
    if tallest is not None and (share := share_far_taller(probes.chips, tallest)) > most_share:
        yield (
            f"about {share:.0%} of it is smooth and far taller than anything true that the model "
            f"saw, which stood up to {tallest:.0f} m above the ground. The model may take real "
            "towers or ridges for blunders. Train on a site that has some too."
        )


def _roughness_warnings(probes: Probes, most_factor: float = 3.0) -> Iterator[str]:
    model = probes.model
    seen = model.fitted.roughness
    heights = (model.pipeline.normalized(chip)[HEIGHTS] for chip in probes.chips)
    if not seen or (own := typical_roughness(heights)) is None:
        return
    smoothest, roughest = model.description.roughnesses or (seen, seen)
    factor = max(own / roughest, smoothest / own)
    if factor > most_factor:
        yield (
            f"it is {factor:.1f} times {'rougher' if own > seen else 'smoother'} than the DSMs "
            f"that the model saw, so the result may be far off. Check {spelt('dsm_z_unit')}, or "
            "train on DSMs of this sensor and matcher."
        )


def _band_warnings(probes: Probes, most_void: float = 0.1) -> Iterator[str]:
    census = probes.census
    fitted = probes.model.fitted
    unfamiliar = {}
    for name in (name for name in fitted.bands if name != HEIGHTS):
        given = census.sums[name].moments()
        seen = fitted.moments[name]
        share = 1 - census.known[name] / census.known[HEIGHTS]
        is_optional = name in ORTHOS and name not in fitted.needed_orthos
        if share > most_void and not is_optional:
            yield (
                f"{_spelt_band(name)} is void over {share:.0%} of its heights, so the model "
                "assumed an average value there. Give one that covers the DSM."
            )
        is_own_standard = fitted.normalize == "local" and name in ORTHOS
        is_shifted = abs(given.mean - seen.mean) > 1.5 * seen.deviation
        is_odd = is_shifted or census.outside[name] > _MOST_OUT_OF_RANGE * census.known[name]
        if is_odd and given.range and not is_own_standard:
            unfamiliar[name] = given
    if unfamiliar and (change := probes.stretch_effect(unfamiliar)) > _MOST_STRETCH_CHANGE:
        means = "; ".join(
            f"{_spelt_band(name)} has a mean of {given.mean:.4g} and a deviation of "
            f"{given.deviation:.4g}, where the model saw {fitted.moments[name].mean:.4g} and "
            f"{fitted.moments[name].deviation:.4g}"
            for name, given in unfamiliar.items()
        )
        yield (
            f"{means}. That changes the map by {change:.0%}. Give it training's unit, bit depth "
            "and stretch."
        )


def _spelt_band(name: str) -> str:
    return spelt(name) if name in ORTHOS else f"the band `{name}`"


def _pixel_warnings(size: tuple[float, float], model: Model, slack: float = 1.1) -> Iterator[str]:
    low, high = model.fitted.pixel_size_range
    is_oblong = max(size) / min(size) > 1.5
    if is_oblong or not low / slack <= np.mean(size) <= high * slack:
        seen = f"{low:.3g}" if f"{low:.3g}" == f"{high:.3g}" else f"{low:.3g} to {high:.3g}"
        yield (
            f"its pixel size is {size[0]:.3g} x {size[1]:.3g} m, and the model saw {seen} m, so "
            "the result may be far off. Train on DSMs with pixels like these."
        )


def model_warnings(model: Model, least_coverage: float = 0.85) -> Iterator[str]:
    """Word the warnings that hold for every map of this model, whatever the DSM."""
    if model.target.predicts_mean(model.genome["loss"]):
        yield (
            "The model was trained with the `mse` loss, so band 1 is a mean and not a median. For "
            "a median, leave `mse` out of `search.genes.loss`."
        )
    if not model.bound and model.target.has_bound:
        yield "The model has no calibration from validation ground, so band 2 is absent."
    coverage = model.bound.test_coverage if model.bound else None
    if coverage is not None and coverage < least_coverage:
        yield (
            f"Band 2 held for only {coverage:.0%} of the pixels on the model's test ground. Train "
            "on more ground, so that validation is more like the rest."
        )


def _company_warnings(companions: Companions) -> Iterator[str]:
    if companions.repeats:
        yield (
            f"{name_some(companions.repeats)} gave no second opinion of it: each repeats it or "
            "another DSM, or was made by `fuse` or `correct`."
        )
    # A fusion has already heard the other DSMs.
    is_derived = companions.member and companions.member.dsm.made_from
    if not companions.kept and not is_derived:
        yield (
            "no other DSM shares its ground, so it was rated alone, with less skill. Give more "
            f"DSMs of the place, as rows of a table or as {spelt('others')}."
        )


def stack_warnings(model: Model, pixel: tuple[float, float], others: Companions) -> list[str]:
    """Word the warnings for a DSM whose map is read from a pass over its stack."""
    return [*_pixel_warnings(pixel, model), *_company_warnings(others)]


def dsm_warnings(probes: Probes, pixel: tuple[float, float]) -> Iterator[str]:
    """Word the warnings for a DSM that is read on its own, from what `adapt` returned."""
    fitted = probes.model.fitted
    reader = probes.reader
    census = probes.census
    if not census.known[HEIGHTS]:
        yield f"all of it is water, so nothing is rated. Land is 0 in {spelt('water')}."
        return
    if reader.lift:
        yield (
            "its ground lies at another altitude than training's, and this model reads altitude. "
            "So it was rated as if its ground were level, at training's altitude."
        )
    if fitted.reads_altitude:
        yield from _range_warnings(probes)
    # Other pixels have another roughness, and one warning of that is enough.
    yield from list(_pixel_warnings(pixel, probes.model)) or _roughness_warnings(probes)
    yield from _tower_warnings(probes)
    yield from _band_warnings(probes)
    if census.voids and "valid" not in fitted.channels:
        yield (
            f"has {census.voids:,} void pixels, and the model saw none, so do not trust the result "
            "near them. Train with `chips.min_valid` below 1."
        )
    if min(reader.shape) < fitted.window:
        yield (
            f"is narrower than the model's chips of {fitted.window} pixels, so it was padded with "
            "voids. Give a larger part of the DSM if there is one."
        )
    if reader.companions:
        yield from _company_warnings(reader.companions.companions)
    if fitted.mask_water and reader.water is None:
        yield (
            f"has no {spelt('water')} mask, so all of it was taken for land. This model never saw "
            "water, and its values there mean nothing."
        )
