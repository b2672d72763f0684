"""A matcher's errors, laid straight on a true surface in milliseconds.

Rendering and matching a site takes seconds, so training would run out of such ground. Lengths
across are in pixels, and heights in metres.
"""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from delemera.dataset.stack_summary import filled
from delemera.simulation.landscape import noise


def _disc(radius: float) -> np.ndarray:
    side = 2 * round(radius) + 1
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side))


def _blurred(heights: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(heights, (0, 0), sigma)


def _towards(heights: np.ndarray, other: np.ndarray, share: np.ndarray | np.float32) -> np.ndarray:
    return np.asarray(heights + (other - heights) * share.clip(0, 1))


def moved(heights: np.ndarray, east: float, south: float) -> np.ndarray:
    """By whole pixels."""
    shift = np.array([[1, 0, east], [0, 1, south]], np.float32)
    return cv2.warpAffine(
        heights, shift, heights.shape, flags=cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE
    )


def _shade(heights: np.ndarray, azimuth: float, steepness: float) -> np.ndarray:
    """How deep each pixel lies in a shadow that falls `steepness` metres a pixel."""
    top = heights
    for step in 2 ** np.arange(5):
        ahead = moved(top, step * np.cos(azimuth), step * np.sin(azimuth))
        top = np.maximum(top, ahead - np.float32(step * steepness))
    return np.asarray(top - heights)


def grown(heights: np.ndarray, survey: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Widen what stands up, and reshape the crowns that a survey shows. Trees do not wait."""
    side = len(heights)
    reach = rng.uniform(0, 2) + noise(rng, side, rng.uniform(8, 30))
    is_rough = np.abs(survey - cv2.medianBlur(survey, 3)) > 0.15
    canopy = (5 * cv2.blur(is_rough.astype(np.float32), (7, 7)) - 0.75).clip(0, 1)
    growth = rng.uniform(0, 3) * (0.3 + noise(rng, side, 14))
    return np.asarray(_swollen(heights, reach, 4) + canopy * growth)


def _swollen(heights: np.ndarray, reach: np.ndarray, most: int) -> np.ndarray:
    swollen = heights
    for radius in range(1, most + 1):
        wider = _towards(heights, cv2.dilate(heights, _disc(radius)), reach - radius + 1)
        swollen = np.maximum(swollen, wider)
    return swollen


def bare_earth(heights: np.ndarray, radius: int) -> np.ndarray:
    square = np.ones((2 * radius + 1,) * 2, np.uint8)
    return _blurred(cv2.morphologyEx(heights, cv2.MORPH_OPEN, square), radius / 4)


@dataclass(frozen=True)
class Habits:
    """What one matcher does to all the DSMs of a site.

    `window` is the radius that it cannot resolve. `sunk`, `raised` and `bias` are fields that its
    DSMs share, and so are errors that no fusion can see.
    """

    window: float
    fattening: float
    bridging: float
    blur: float
    noise: float
    grain: float
    blunders: float
    blunder_grain: float
    voids: float
    scatter: float
    step: float
    fills_holes: bool
    sun: float
    sunk: np.ndarray
    raised: np.ndarray
    bias: np.ndarray

    @classmethod
    def drawn(cls, side: int, pixel: float, rng: np.random.Generator) -> Self:
        poorness = rng.uniform(0.3, 1)
        # A matcher's window is some pixels of the images, which a fine grid oversamples.
        window = rng.uniform(0.8, 1.2 + 1.8 * poorness) * max(1, 0.5 / pixel) ** 0.7
        coarse = max(1, pixel / 0.5) ** 0.7
        return cls(
            window=window,
            fattening=window * rng.uniform(0, 1.2),
            bridging=poorness * rng.uniform(0, 1.7),
            blur=window * rng.uniform(0.2, 0.8),
            noise=coarse * (0.1 + poorness * rng.uniform(0.1, 0.9)) * 0.8,
            grain=window * rng.uniform(1.5, 5),
            blunders=poorness * rng.uniform(0.3, 1.3),
            blunder_grain=rng.uniform(2, 14),
            voids=rng.random() * (rng.random() < 0.8),
            scatter=rng.choice([0, rng.uniform(0.3, 1.5)]),
            step=rng.choice([0.01, 0.01, 0.07, 0.3, 0.6]),
            fills_holes=rng.random() < 0.08,
            sun=rng.uniform(0, 2 * np.pi),
            sunk=noise(rng, side, 5 * window),
            raised=noise(rng, side, 4 * window),
            bias=coarse * rng.uniform(0.05, 0.4) * (noise(rng, side, 30) + noise(rng, side, 7) / 2),
        )


def _resolved(surface: np.ndarray, habits: Habits, rng: np.random.Generator) -> np.ndarray:
    """What a window sees: no gap or object narrower than itself, and roofs too wide."""
    side = len(surface)
    window = habits.window
    heights = cv2.medianBlur(surface, 3 if window < 1.8 else 5)
    closed = cv2.morphologyEx(heights, cv2.MORPH_CLOSE, _disc(window))
    heights = _towards(heights, closed, 0.6 + 0.5 * habits.raised)
    opened = cv2.morphologyEx(heights, cv2.MORPH_OPEN, _disc(1.6 * window))
    heights = _towards(heights, opened, 0.3 + 0.5 * (habits.sunk + noise(rng, side, 10)))
    reach = habits.fattening * (1 + 0.4 * habits.raised + 0.6 * noise(rng, side, 3 * window))
    return _swollen(heights, reach, 1 + int(1.5 * habits.fattening))


def matched(surface: np.ndarray, habits: Habits, rng: np.random.Generator) -> np.ndarray:
    """Make one pair's DSM of a square surface."""
    side = len(surface)
    luck = float(rng.lognormal(0, 0.35))
    heights = _resolved(surface, habits, rng)
    shadow = _shade(heights, habits.sun + rng.normal(0, 0.4), rng.uniform(0.4, 1.4))
    unseen = _shade(heights, rng.uniform(0, 2 * np.pi), rng.uniform(1, 4))
    hidden = np.maximum(shadow, unseen)
    # With nothing to hold there, a matcher runs a ramp down from the roof.
    ramp = habits.bridging * (0.55 + 0.5 * noise(rng, side, 12) + 0.2 * habits.raised)
    heights = moved(heights + hidden * ramp.clip(0, 1), *rng.normal(0, 0.25 * habits.window, 2))
    heights = _towards(heights, _blurred(heights, habits.blur), np.float32(rng.uniform(0.3, 1.2)))
    leaves = cv2.blur(np.minimum(np.abs(surface - cv2.medianBlur(surface, 3)), 1), (7, 7))
    shade = cv2.blur(np.minimum(hidden, 6), (3, 3))
    ripple = noise(rng, side, habits.grain) + rng.uniform(0, 0.3) * noise(rng, side, 1.4)
    # Real noise has long tails, and the longer one points up.
    ripple *= np.exp(0.4 * noise(rng, side, 16))
    ripple += 0.2 * ripple.clip(0) ** 2
    unevenness = 1 + 4 * leaves + 0.3 * shade + 0.4 * habits.sunk.clip(0)
    heights += (
        habits.noise * luck * (ripple * unevenness + 0.6 * noise(rng, side, 28)) + habits.bias
    )

    hardship = 0.25 * shade + 1.5 * leaves + 0.6 * noise(rng, side, 22)
    patches = hardship + noise(rng, side, habits.blunder_grain)
    is_blunder = patches > 3.3 - 2.4 * habits.blunders * luck
    size = rng.choice([3, 8, 15, 30])
    heights += is_blunder * size * (noise(rng, side, rng.uniform(3, 16)) + rng.normal(0.2, 0.5))
    if habits.voids:
        doubt = hardship + 0.8 * noise(rng, side, rng.uniform(1.5, 7)) + 0.6 * is_blunder
        heights[doubt > 3 - 2.9 * habits.voids * luck] = np.nan
    if habits.scatter:
        # Gridding a cloud of points frays every edge, and leaves pinholes.
        rows, columns = np.indices(heights.shape) + rng.normal(0, habits.scatter, (2, side, side))
        heights = heights[*np.rint([rows, columns]).astype(int).clip(0, side - 1)]
        heights[rng.random(heights.shape) < habits.voids * shade / 12] = np.nan
    heights = filled(heights) if habits.fills_holes else heights
    return np.asarray((heights / habits.step).round() * habits.step, np.float32)


def accurate(truth: np.ndarray, deviation: float, rng: np.random.Generator) -> np.ndarray:
    """Make a DSM that has every detail, as a drone's or another LiDAR's does."""
    ripple = noise(rng, len(truth), rng.choice([1, 1, 1, 1, 2, 4]))
    return np.asarray(truth + np.float32(deviation) * ripple, np.float32)


def oversmoothed(heights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Make a blurred DSM, or one of the bare earth. Either looks clean, and is far off."""
    whole = filled(heights)
    if rng.random() < 0.25:
        smooth = bare_earth(whole, int(rng.integers(8, 30)))
    else:
        smooth = _blurred(whole, float(np.exp(rng.uniform(-0.2, 2.3))))
    return accurate(smooth, rng.choice([0, rng.uniform(0, 0.2)]), rng)
