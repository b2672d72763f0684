"""A step turns one chip's bands into others. These are the built-in ones: the normalisations."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from delemera.config.variants import ClaheSettings
from delemera.dataset.bands import HEIGHTS, ORTHOS, Bands, deviation_of, level_of
from delemera.dataset.fitted import FittedVariant
from delemera.dataset.moments import Moments

# It leaves its argument as it was.
Step = Callable[[Bands], Bands]
_UNIFORM_DEVIATION = 12**-0.5


def centred(heights: np.ndarray) -> np.ndarray:
    known = heights[np.isfinite(heights)]
    return heights - np.median(known) if known.size else heights


def clahe(heights: np.ndarray, clip_limit: float, tiles: int) -> np.ndarray:
    """OpenCV's CLAHE on the chip stretched to 8 bits, from 0 to 1. Voids stay NaN."""
    import cv2

    known = np.isfinite(heights)
    if not known.any():
        return heights
    filled = np.where(known, heights, np.median(heights[known]))
    stretched = (filled - filled.min()) / max(np.ptp(filled), 1e-6)
    grey = cv2.createCLAHE(clip_limit, (tiles, tiles)).apply((stretched * 255).round().astype("u1"))
    return np.where(known, grey / np.float32(255), np.nan)


@dataclass(frozen=True)
class Standardize:
    """One mean and one deviation for each of these bands, in every chip."""

    moments: dict[str, Moments]

    def __call__(self, bands: Bands) -> Bands:
        scaled = {
            name: (bands[name] - moments.mean) / moments.deviation
            for name, moments in self.moments.items()
            if name in bands
        }
        return bands | scaled


@dataclass(frozen=True)
class CentreHeights:
    scale: float

    def __call__(self, bands: Bands) -> Bands:
        return bands | {HEIGHTS: centred(bands[HEIGHTS]) / self.scale}


@dataclass(frozen=True)
class EqualizeHeights:
    settings: ClaheSettings

    def __call__(self, bands: Bands) -> Bands:
        equalized = clahe(bands[HEIGHTS], self.settings.clip_limit, self.settings.tiles)
        return bands | {HEIGHTS: (equalized - 0.5) / _UNIFORM_DEVIATION}


def _mapping(read: np.ndarray, stepped: np.ndarray) -> tuple[float, float]:
    """The gain and offset by which the user's steps moved a band, judged by its quartiles."""
    known = np.isfinite(read + stepped)
    if stepped is read or not known.any():
        return 1.0, 0.0
    before, after = read[known], stepped[known]
    if np.mean(before == after) > 0.5:
        return 1.0, 0.0
    (low, middle, high), moved = np.quantile([before, after], [0.25, 0.5, 0.75], axis=1).T
    gain = (moved[2] - moved[0]) / (high - low) if high > low and moved[2] > moved[0] else 1.0
    if (before - before.mean()) @ (after - after.mean()) < 0:
        gain = -gain
    return float(gain), float(moved[1] - gain * middle)


def localised(read: Bands, stepped: Bands, context: Bands) -> Bands:
    """Heights above their surroundings, and orthos by their own scene's mean and deviation.

    Those are of the bands as they were read, so they follow any step that moves or scales a band.
    """
    bands = dict(stepped)
    for name in (name for name in (HEIGHTS, *ORTHOS) if name in read):
        gain, offset = _mapping(read[name], stepped[name])
        bands[name] = stepped[name] - (gain * context[level_of(name)] + offset)
        if name != HEIGHTS:
            bands[name] /= abs(gain) * context[deviation_of(name)]
    return bands


_FOR_HEIGHTS: dict[str, Callable[[FittedVariant, Moments], Step]] = {
    "global": lambda fitted, moments: Standardize({HEIGHTS: moments}),
    "centred": lambda fitted, moments: CentreHeights(fitted.centred_scale),
    "local": lambda fitted, moments: Standardize({HEIGHTS: Moments(0, fitted.local_scale or 1)}),
    "clahe": lambda fitted, moments: EqualizeHeights(fitted.clahe or ClaheSettings()),
}


def normalization_steps(fitted: FittedVariant) -> list[Step]:
    """The other bands are standardised alike in every variant, so variants differ in one thing.

    For `local` these follow `localised`, which has already standardised the orthos.
    """
    if fitted.normalize == "none":
        return []
    moments = fitted.stepped or fitted.moments
    apart = (HEIGHTS, *ORTHOS) if fitted.normalize == "local" else (HEIGHTS,)
    steps: list[Step] = [Standardize({n: m for n, m in moments.items() if n not in apart})]
    if HEIGHTS in fitted.bands:
        steps.append(_FOR_HEIGHTS[fitted.normalize](fitted, moments[HEIGHTS]))
    return steps
