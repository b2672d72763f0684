"""The stacks that the base model learns from: of every kind that users have, and without end."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np

from delemera.dataset.stack_summary import filled
from delemera.geodata.statistics import known_median
from delemera.simulation.errors import Habits, accurate, grown, matched, moved, oversmoothed
from delemera.simulation.landscape import KINDS, Landscape, noise

SIDE = 128
_SITE_SIDE = 256
_TRIES = 20
PIXELS = (0.25, 0.3, 0.3, 0.3, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5, 1.0, 1.0, 2.5)
_KINDS = (*KINDS, "suburb", "towers", "park")


@dataclass(frozen=True)
class Site:
    """The LiDAR's heights and those that a satellite finds, each with leaves and without."""

    pixel: float
    layers: np.ndarray

    @classmethod
    def make(cls, seed: int, number: int) -> Self:
        rng = np.random.default_rng([seed, 0, number])
        pixel = PIXELS[number % len(PIXELS)]
        land = Landscape.make(KINDS[_KINDS[number % len(_KINDS)]], _SITE_SIDE, pixel, rng)
        seasons = [land.imaged(leafless, 0, rng).heights for leafless in (0, 1)]
        return cls(pixel, np.stack([land.surveyed(rng), land.surveyed(rng, True), *seasons]))

    def part(self, rng: np.random.Generator) -> Self:
        top, left = rng.integers(self.layers.shape[1] - SIDE + 1, size=2)
        layers = self.layers[:, top : top + SIDE, left : left + SIDE]
        return replace(self, layers=layers * np.float32(rng.uniform(0.7, 1.4)))

    @property
    def truth(self) -> np.ndarray:
        return np.asarray(self.layers[0])

    def pairs(self, count: int, rng: np.random.Generator) -> list[np.ndarray]:
        """One matcher's DSMs, from many dates."""
        habits = Habits.drawn(SIDE, self.pixel, rng)
        summer, winter = (moved(layer, *rng.normal(0, 0.35, 2)) for layer in self.layers[2:])
        summer = grown(summer, self.truth, rng)
        cold = rng.random() ** 2
        dates = [winter if rng.random() < cold else summer for _ in range(count)]
        return [matched(surface, habits, rng) for surface in dates]


@dataclass(frozen=True)
class Stack:
    """`heights` are (DSM, y, x). A crop takes at least the `fewest` first ones."""

    truth: np.ndarray
    heights: np.ndarray
    fewest: int = 0

    def crop(self, side: int, depth: int, rng: np.random.Generator) -> "Stack":
        """Draw a square of up to `depth` DSMs, turned at random. The first has some heights."""
        needed = min(self.fewest, 1)
        for _ in range(_TRIES):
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
    return Stack(site.truth, np.stack(site.pairs(rng.choice([6, 10, 16]), rng)))


def _mixed(site: Site, rng: np.random.Generator) -> Stack:
    return Stack(site.truth, np.stack([dsm for _ in range(4) for dsm in site.pairs(2, rng)]))


def _deviation(rng: np.random.Generator) -> float:
    return float(np.exp(rng.uniform(np.log(0.02), np.log(0.9))))


def _accurate(site: Site, rng: np.random.Generator) -> Stack:
    usual = _deviation(rng)
    unequal = rng.choice([0, 0, 0.8])
    deviations = usual * rng.lognormal(0, unequal, 6)
    truth = site.layers[rng.integers(2)]
    heights = np.stack([accurate(truth, deviation, rng) for deviation in deviations])
    for dsm in heights[: rng.choice([0, len(heights)])]:
        dsm[noise(rng, SIDE, rng.uniform(3, 30)) > rng.uniform(0.8, 2.5)] = np.nan
    return Stack(truth, heights)


def _lone_accurate(site: Site, rng: np.random.Generator) -> Stack:
    stack = _accurate(site, rng)
    return Stack(stack.truth, stack.heights[:1])


def with_excellent(stack: Stack, rng: np.random.Generator) -> Stack:
    excellent = accurate(stack.truth, _deviation(rng) / 2, rng)
    return Stack(stack.truth, np.stack([excellent, *stack.heights]), fewest=2)


def _one_excellent(site: Site, rng: np.random.Generator) -> Stack:
    return with_excellent(Stack(site.truth, np.stack(site.pairs(6, rng))), rng)


def _one_oversmoothed(site: Site, rng: np.random.Generator) -> Stack:
    is_accurate = rng.random() < 0.55
    stack = _accurate(site, rng) if is_accurate else Stack(site.truth, np.stack(site.pairs(3, rng)))
    sharp = stack.heights
    smooth = oversmoothed(sharp[rng.choice([0, 2])], rng)
    return Stack(stack.truth, np.stack([smooth, *sharp[: rng.choice([1, 1, 2])]]), fewest=2)


def lone_fusion(stack: Stack, rng: np.random.Generator) -> Stack:
    """A median as sharp as it comes, or one that is smoothed as a mesh would be."""
    median = filled(known_median(stack.heights))
    if rng.random() < 0.4:
        median = cv2.GaussianBlur(cv2.medianBlur(median, 5), (0, 0), rng.uniform(0.4, 2))
    return Stack(stack.truth, median[None])


def _lone_fusion(site: Site, rng: np.random.Generator) -> Stack:
    return lone_fusion(_alike(site, rng), rng)


def _changed(site: Site, rng: np.random.Generator) -> Stack:
    """Something was built or dug between the dates, and the truth is of any one of them."""
    stack = (_accurate if rng.random() < 0.5 else _alike)(site, rng)
    is_changed = noise(rng, SIDE, rng.uniform(20, 50)) > 1
    change = is_changed * np.float32(rng.choice([-1, 1]) * rng.uniform(2, 30))
    is_later = rng.random(len(stack.heights)) < rng.uniform(0.2, 0.8)
    return Stack(
        stack.truth + rng.choice(is_later) * change,
        stack.heights + is_later[:, None, None] * change,
    )


_SHARES: dict[Callable[[Site, np.random.Generator], Stack], float] = {
    _alike: 0.34,
    _mixed: 0.06,
    _accurate: 0.1,
    _lone_accurate: 0.1,
    _one_excellent: 0.06,
    _one_oversmoothed: 0.15,
    _lone_fusion: 0.16,
    _changed: 0.03,
}
_STEEP_SHARE = 0.15


def laid_stack(site: Site, rng: np.random.Generator) -> Stack:
    """Lay errors of one kind on a part of a site."""
    make = list(_SHARES)[rng.choice(len(_SHARES), p=list(_SHARES.values()))]
    stack = make(site.part(rng), rng)
    if rng.random() > _STEEP_SHARE:
        return stack
    east, south = np.indices((SIDE, SIDE), np.float32)
    hills = rng.normal(0, 0.5) * east + rng.normal(0, 0.5) * south
    hills = (site.pixel * (hills + rng.uniform(0, 15) * noise(rng, SIDE, 50))).astype(np.float32)
    return replace(stack, truth=stack.truth + hills, heights=stack.heights + hills)
