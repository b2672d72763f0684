"""Warnings of input unlike what a model was trained on. Nothing here changes a prediction."""

import numpy as np

from delemera.core.spelling import spelt
from delemera.core.text import name_some
from delemera.dataset.bands import HEIGHTS, ORTHOS
from delemera.dataset.derived import typical_roughness
from delemera.dataset.fitted import FittedVariant
from delemera.model.folder import Model
from delemera.model.training_ground import share_far_taller
from delemera.prediction.adaptation import Probes
from delemera.prediction.open_dsm import OpenDsm
from delemera.stack.companions import Companions

_MOST_OUT_OF_RANGE = 0.01
_MOST_WITHOUT_BAND = 0.1
_MOST_DEVIATIONS = 1.5
_PIXEL_SIZE_SLACK = 1.1
_MOST_OBLONG = 1.5
# How far the map may move when the bands get training's stretch.
_MOST_STRETCH_CHANGE = 0.5
_MOST_ROUGHNESS_FACTOR = 3.0
_MOST_FAR_TALLER = 0.01
_LEAST_COVERAGE = 0.85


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


def _band_warnings(probes: Probes, fitted: FittedVariant) -> list[str]:
    census = probes.census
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
    if unfamiliar and (change := probes.stretch_effect(unfamiliar)) > _MOST_STRETCH_CHANGE:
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


def model_warnings(model: Model) -> list[str]:
    """Word the warnings that hold for every map of this model, whatever the DSM."""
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
    warnings = _pixel_warnings(dsm.pixel, model.fitted)
    warnings += _company_warnings(companions, bool(dsm.made_from))
    return [f"{dsm.source.path}: {warning}" for warning in warnings]


def dsm_warnings(dsm: OpenDsm, model: Model, probes: Probes) -> list[str]:
    """Word the warnings for a DSM that is read on its own, from what `adapt` returned."""
    fitted = model.fitted
    census = probes.census
    if not census.known[HEIGHTS]:
        remedy = f"Land is 0 in {spelt('water')}."
        return [f"{dsm.path}: all of it is water, so nothing is rated. {remedy}"]
    warnings = []
    if dsm.reader.lift:
        warnings.append(
            "its ground lies at another altitude than training's, and this model reads altitude. "
            "So it was rated as if its ground were level, at training's altitude."
        )
    if fitted.reads_altitude:
        warnings += _range_warnings(probes, model)
    # Other pixels have another roughness, and one warning of that is enough.
    warnings += _pixel_warnings(dsm.pixel_size, fitted) or _roughness_warnings(probes, model)
    warnings += _tower_warnings(probes, model.description.tallest)
    warnings += _band_warnings(probes, fitted)
    if census.voids and "valid" not in fitted.channels:
        warnings.append(
            f"has {census.voids:,} void pixels, and the model saw none, so do not trust the result "
            "near them. Train with `chips.min_valid` below 1."
        )
    if min(dsm.grid.width, dsm.grid.height) < fitted.window:
        warnings.append(
            f"is narrower than the model's chips of {fitted.window} pixels, so it was padded with "
            "voids. Give a larger part of the DSM if there is one."
        )
    companions = dsm.reader.companions and dsm.reader.companions.companions
    if fitted.reads_others:
        warnings += _company_warnings(companions or Companions(), dsm.is_derived)
    if fitted.mask_water and dsm.reader.water is None:
        warnings.append(
            f"has no {spelt('water')} mask, so all of it was taken for land. This model never saw "
            "water, and its values there mean nothing."
        )
    return [f"{dsm.path}: {warning}" for warning in warnings]
