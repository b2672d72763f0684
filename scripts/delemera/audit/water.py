"""Water, where stereo matching has nothing to hold and the error is noise."""

import numpy as np
from scipy import ndimage

from delemera.audit.findings import Fault, Symptom
from delemera.audit.remedies import Patch, VariantChange
from delemera.audit.survey import Survey

_SHARES = "is {pixel_share:.0%} of the pixels and holds {error_share:.0%} of the error"
UNMASKED = Fault(
    kind="water", stage="normalize", harm=1.0, cause=f"water {_SHARES}", is_measured=True
)
UNKNOWN = Fault(
    kind="water",
    stage="align",
    harm=1.0,
    cause=f"low, level ground that looks like water and is in no mask {_SHARES}",
    advice="If it is water, name a mask in the `water` column, and use `mask_water: true`.",
    is_measured=True,
)
_MASK_IT = Patch(variants=(VariantChange(None, {"mask_water": True}),))

_LEAST_ERROR_SHARE = 0.2
_LEAST_EXCESS = 2.0
_LEVEL_METRES = 0.15
_LEAST_SQUARE_METRES = 400


def looks_like_water(truth: np.ndarray, step: float) -> np.ndarray:
    """Wide, level patches that lie no higher than their banks, unlike a flat roof."""
    highest = ndimage.maximum_filter(np.nan_to_num(truth, nan=np.inf), 3)
    lowest = ndimage.minimum_filter(np.nan_to_num(truth, nan=-np.inf), 3)
    patches, _ = ndimage.label(highest - lowest < _LEVEL_METRES)
    water = np.zeros(truth.shape, bool)
    sizes = np.bincount(patches.ravel())
    for label in np.flatnonzero(sizes[1:] * step**2 >= _LEAST_SQUARE_METRES) + 1:
        patch = ndimage.binary_dilation(patches == label, np.ones((3, 3)))
        banks = truth[ndimage.binary_dilation(patch, iterations=2) & ~patch]
        low, level, high = np.quantile(truth[patch], [0.05, 0.5, 0.95])
        if high - low < 2 * _LEVEL_METRES and (banks < level - 0.5).sum() <= 0.1 * banks.size:
            water |= patch
    return water


def find_water(survey: Survey) -> tuple[np.ndarray, np.ndarray]:
    """The masked water, and what else looks like water."""
    masked = np.zeros(survey.dsm.shape, bool) if survey.water is None else survey.water
    likely = looks_like_water(np.where(masked, np.nan, survey.truth), survey.step)
    return masked, likely


def audit_water(
    survey: Survey, masked: np.ndarray, likely: np.ndarray, always_masks: bool
) -> list[Symptom]:
    sizes = np.abs(survey.error)
    symptoms = []
    known = np.isfinite(sizes)
    total = max(float(np.nansum(sizes)), 1e-9)
    suspects = {UNKNOWN: likely} if always_masks else {UNKNOWN: likely, UNMASKED: masked}
    for fault, water in suspects.items():
        pixels = (water & known).sum() / max(known.sum(), 1)
        error = np.nansum(sizes[water]) / total
        is_worse = error * (1 - pixels) > _LEAST_EXCESS * pixels * (1 - error)
        if error >= _LEAST_ERROR_SHARE and is_worse:
            shares = {"pixel_share": float(pixels), "error_share": float(error)}
            evidence = {name: round(share, 3) for name, share in shares.items()}
            scene = survey.scene
            patch = _MASK_IT if fault is UNMASKED else None
            symptoms.append(Symptom(fault, scene.id, evidence, float(error), scene.trains, patch))
    return symptoms
