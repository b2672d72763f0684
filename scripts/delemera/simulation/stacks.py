"""Stacks for the base model, of every kind that users have, with a matcher's errors laid on them.

Laying errors takes milliseconds. Rendering and matching a site takes seconds, so training would run
out of such ground. Lengths across are in pixels, and heights in metres.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np

from delemera.dataset.stack_summary import filled
from delemera.geodata.statistics import known_median
from delemera.simulation.landscape import KINDS, Landscape, noise

SIDE = 128
PIXELS = (0.25, 0.3, 0.3, 0.3, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5, 1.0, 1.0, 2.5)
_KINDS = (*KINDS, "suburb", "towers", "park")


def _disc(radius: float) -> np.ndarray:
    side = 2 * round(radius) + 1
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side))


def _blurred(heights: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(heights, (0, 0), sigma)


def _towards(heights: np.ndarray, other: np.ndarray, share: np.ndarray | np.float32) -> np.ndarray:
    return np.asarray(heights + (other - heights) * share.clip(0, 1))


def moved(heights: np.ndarray, east: float, south: float) -> np.ndarray:
    """Shift a square raster by whole pixels."""
    shift = np.array([[1, 0, east], [0, 1, south]], np.float32)
    return cv2.warpAffine(
        heights, shift, heights.shape, flags=cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE
    )


def _shade(heights: np.ndarray, azimuth: float, steepness: float) -> np.ndarray:
    """Measure how deep each pixel lies in a shadow that falls `steepness` metres a pixel."""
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


class Habits:
    """What one matcher does to all the DSMs of a site.

    `window` is the radius that it cannot resolve. `sunk`, `raised` and `bias` are fields that its
    DSMs share, and so are errors that no fusion can see.
    """

    def __init__(self, side: int, pixel: float, rng: np.random.Generator) -> None:
        poorness = rng.uniform(0.3, 1)
        # A matcher's window is some pixels of the images, which a fine grid oversamples.
        self.window = window = rng.uniform(0.8, 1.2 + 1.8 * poorness) * max(1, 0.5 / pixel) ** 0.7
        coarse = max(1, pixel / 0.5) ** 0.7
        self.fattening = window * rng.uniform(0, 1.2)
        self.bridging = poorness * rng.uniform(0, 1.7)
        self.blur = window * rng.uniform(0.2, 0.8)
        self.noise = coarse * (0.1 + poorness * rng.uniform(0.1, 0.9)) * 0.8
        self.grain = window * rng.uniform(1.5, 5)
        self.blunders = poorness * rng.uniform(0.3, 1.3)
        self.blunder_grain = rng.uniform(2, 14)
        self.voids = rng.random() * (rng.random() < 0.8)
        self.scatter = rng.choice([0, rng.uniform(0.3, 1.5)])
        self.step = rng.choice([0.01, 0.01, 0.07, 0.3, 0.6])
        self.fills_holes = rng.random() < 0.08
        self.sun = rng.uniform(0, 2 * np.pi)
        self.sunk = noise(rng, side, 5 * window)
        self.raised = noise(rng, side, 4 * window)
        bias_metres = coarse * rng.uniform(0.05, 0.4)
        self.bias = bias_metres * (noise(rng, side, 30) + noise(rng, side, 7) / 2)


def _resolved(surface: np.ndarray, habits: Habits, rng: np.random.Generator) -> np.ndarray:
    """Keep what a window sees: no gap or object narrower than itself, and roofs too wide."""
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
    ripple = ripple * unevenness + 0.6 * noise(rng, side, 28)
    heights += habits.noise * luck * ripple + habits.bias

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
        radius = int(rng.integers(8, 30))
        square = np.ones((2 * radius + 1,) * 2, np.uint8)
        smooth = _blurred(cv2.morphologyEx(whole, cv2.MORPH_OPEN, square), radius / 4)
    else:
        smooth = _blurred(whole, float(np.exp(rng.uniform(-0.2, 2.3))))
    return accurate(smooth, rng.choice([0, rng.uniform(0, 0.2)]), rng)


@dataclass(frozen=True)
class Site:
    """The LiDAR's heights and those that a satellite finds, each with leaves and without."""

    pixel: float
    layers: np.ndarray

    @classmethod
    def make(cls, seed: int, number: int) -> Self:
        """Generate the site of this number, whose kind and pixel size follow from it."""
        rng = np.random.default_rng([seed, 0, number])
        pixel = PIXELS[number % len(PIXELS)]
        land = Landscape(KINDS[_KINDS[number % len(_KINDS)]], 2 * SIDE, pixel, rng)
        seasons = [land.imaged(leafless, 0, rng).heights for leafless in (0, 1)]
        return cls(pixel, np.stack([land.surveyed(rng), land.surveyed(rng, True), *seasons]))

    def part(self, rng: np.random.Generator) -> Self:
        """Draw a square of `SIDE` pixels, with its heights scaled at random."""
        top, left = rng.integers(self.layers.shape[1] - SIDE + 1, size=2)
        layers = self.layers[:, top : top + SIDE, left : left + SIDE]
        return replace(self, layers=layers * np.float32(rng.uniform(0.7, 1.4)))

    @property
    def truth(self) -> np.ndarray:
        return np.asarray(self.layers[0])

    def pairs(self, count: int, rng: np.random.Generator) -> "Stack":
        """Make one matcher's DSMs, from many dates."""
        habits = Habits(SIDE, self.pixel, rng)
        summer, winter = (moved(layer, *rng.normal(0, 0.35, 2)) for layer in self.layers[2:])
        summer = grown(summer, self.truth, rng)
        cold = rng.random() ** 2
        dates = [winter if rng.random() < cold else summer for _ in range(count)]
        return Stack(self.truth, np.stack([matched(surface, habits, rng) for surface in dates]))


@dataclass(frozen=True)
class Stack:
    """`heights` are (DSM, y, x). A crop takes at least the `fewest` first ones."""

    truth: np.ndarray
    heights: np.ndarray
    fewest: int = 0

    def crop(self, side: int, depth: int, rng: np.random.Generator, tries: int = 20) -> "Stack":
        """Draw a square of up to `depth` DSMs, turned at random. The first has some heights."""
        needed = min(self.fewest, 1)
        for _ in range(tries):
            top, left = rng.integers(len(self.truth) - side + 1, size=2)
            place = np.s_[top : top + side, left : left + side]
            order = [*range(needed), *(needed + rng.permutation(len(self.heights) - needed))]
            chosen = rng.permutation(order[: max(depth, self.fewest)])
            layers = np.stack([self.truth[place], *(self.heights[n][place] for n in chosen)])
            if np.isfinite(layers[1]).mean() > 0.1:
                break
        turned = np.rot90(layers[:, :: rng.choice([-1, 1])], int(rng.integers(4)), (1, 2)).copy()
        return Stack(turned[0], turned[1:])


def _alike(site: Site, rng: np.random.Generator) -> Stack:
    return site.pairs(rng.choice([6, 10, 16]), rng)


def _mixed(site: Site, rng: np.random.Generator) -> Stack:
    return Stack(site.truth, np.concatenate([site.pairs(2, rng).heights for _ in range(4)]))


def _deviation(rng: np.random.Generator) -> float:
    return float(np.exp(rng.uniform(np.log(0.02), np.log(0.9))))


def _accurate(site: Site, rng: np.random.Generator, kept: int | None = None) -> Stack:
    usual = _deviation(rng)
    unequal = rng.choice([0, 0, 0.8])
    deviations = usual * rng.lognormal(0, unequal, 6)
    truth = site.layers[rng.integers(2)]
    heights = np.stack([accurate(truth, deviation, rng) for deviation in deviations])
    for dsm in heights[: rng.choice([0, len(heights)])]:
        dsm[noise(rng, SIDE, rng.uniform(3, 30)) > rng.uniform(0.8, 2.5)] = np.nan
    return Stack(truth, heights[:kept])


def with_excellent(stack: Stack, rng: np.random.Generator) -> Stack:
    """Put a DSM that has every detail first in a stack. Each crop then has it and another."""
    excellent = accurate(stack.truth, _deviation(rng) / 2, rng)
    return Stack(stack.truth, np.stack([excellent, *stack.heights]), fewest=2)


def _one_oversmoothed(site: Site, rng: np.random.Generator) -> Stack:
    is_accurate = rng.random() < 0.55
    stack = _accurate(site, rng) if is_accurate else site.pairs(3, rng)
    sharp = stack.heights
    smooth = oversmoothed(sharp[rng.choice([0, 2])], rng)
    return Stack(stack.truth, np.stack([smooth, *sharp[: rng.choice([1, 1, 2])]]), fewest=2)


def lone_fusion(stack: Stack, rng: np.random.Generator) -> Stack:
    """Fuse a stack into one DSM: its median, sharp or smoothed as a mesh would be."""
    median = filled(known_median(stack.heights))
    if rng.random() < 0.4:
        median = cv2.GaussianBlur(cv2.medianBlur(median, 5), (0, 0), rng.uniform(0.4, 2))
    return Stack(stack.truth, median[None])


def _changed(site: Site, rng: np.random.Generator) -> Stack:
    """Build or dig something between the dates. The truth is of any one of them."""
    stack = (_accurate if rng.random() < 0.5 else _alike)(site, rng)
    is_changed = noise(rng, SIDE, rng.uniform(20, 50)) > 1
    change = is_changed * np.float32(rng.choice([-1, 1]) * rng.uniform(2, 30))
    is_later = rng.random(len(stack.heights)) < rng.uniform(0.2, 0.8)
    return Stack(
        stack.truth + rng.choice(is_later) * change,
        stack.heights + is_later[:, None, None] * change,
    )


# Each kind's share of the stacks, and its maker.
_MAKERS: list[tuple[float, Callable[[Site, np.random.Generator], Stack]]] = [
    (0.34, _alike),
    (0.06, _mixed),
    (0.1, _accurate),
    (0.1, lambda site, rng: _accurate(site, rng, kept=1)),
    (0.06, lambda site, rng: with_excellent(site.pairs(6, rng), rng)),
    (0.15, _one_oversmoothed),
    (0.16, lambda site, rng: lone_fusion(_alike(site, rng), rng)),
    (0.03, _changed),
]


def laid_stack(site: Site, rng: np.random.Generator, steep_share: float = 0.15) -> Stack:
    """Lay errors of one kind on a part of a site, and put a share of the stacks on a hillside."""
    _, make = _MAKERS[rng.choice(len(_MAKERS), p=[share for share, _ in _MAKERS])]
    stack = make(site.part(rng), rng)
    if rng.random() > steep_share:
        return stack
    east, south = np.indices((SIDE, SIDE), np.float32)
    hills = rng.normal(0, 0.5) * east + rng.normal(0, 0.5) * south
    hills = (site.pixel * (hills + rng.uniform(0, 15) * noise(rng, SIDE, 50))).astype(np.float32)
    return replace(stack, truth=stack.truth + hills, heights=stack.heights + hills)
