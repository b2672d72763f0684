"""A step turns one chip's bands into others. These are the built-in ones: the normalisations."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from delemera.config.variants import ClaheSettings
from delemera.dataset.bands import HEIGHTS, Bands
from delemera.dataset.fitted import FittedVariant, Moments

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


_FOR_HEIGHTS: dict[str, Callable[[FittedVariant, Moments], Step]] = {
    "global": lambda fitted, moments: Standardize({HEIGHTS: moments}),
    "centred": lambda fitted, moments: CentreHeights(fitted.centred_scale),
    "clahe": lambda fitted, moments: EqualizeHeights(fitted.clahe or ClaheSettings()),
}


def normalization_steps(fitted: FittedVariant) -> list[Step]:
    """The other bands are standardised alike in every variant, so variants differ in one thing."""
    if fitted.normalize == "none":
        return []
    moments = fitted.stepped or fitted.moments
    steps: list[Step] = [Standardize({n: m for n, m in moments.items() if n != HEIGHTS})]
    if HEIGHTS in fitted.bands:
        steps.append(_FOR_HEIGHTS[fitted.normalize](fitted, moments[HEIGHTS]))
    return steps
