"""What a `surface` model reads of a stack: heights to choose among, and how the DSMs lie.

Heights are in metres above the stack's median, squashed. So altitude means nothing to the network,
and its cost does not depend on the number of DSMs. Each pixel's channels depend on the ground
near it alone.
"""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from delemera.dataset.bands import HEIGHTS, Bands, Context, level_of
from delemera.dataset.derived import local_mean
from delemera.geodata.statistics import Ranked
from delemera.targets import mixture
from delemera.targets.estimate import CANDIDATES, FEATURES, squashed

# The extremes of up to 12 DSMs. Of many more, the extremes would nearly all be blunders.
_QUANTILES = {"lowest": 0.04, "lower": 0.15, "low": 0.3, "high": 0.7, "higher": 0.85}
_QUANTILES["highest"] = 0.96
# Detail is measured in cells of this side. A window starts at a multiple of it.
CELL = 8
_FLAT_METRES = 1.5
_WALL_METRES = 5.0


def _square(side: int) -> np.ndarray:
    return np.ones((side, side), np.uint8)


def _disc(side: int) -> np.ndarray:
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side))


def filled(heights: np.ndarray) -> np.ndarray:
    """Close the voids with means of ever coarser cells, so that filters can pass over them."""
    known = np.isfinite(heights)
    if known.all() or not known.any():
        return heights if known.all() else np.zeros_like(heights)
    rows, columns = heights.shape
    layers = cv2.merge([np.where(known, heights, 0), known.astype(np.float32)])
    even = cv2.copyMakeBorder(layers, 0, rows % 2, 0, columns % 2, cv2.BORDER_REPLICATE)
    sums, shares = cv2.split(cv2.resize(even, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
    with np.errstate(invalid="ignore"):
        coarse = filled(sums / shares)
    return np.where(known, heights, cv2.resize(coarse, None, fx=2, fy=2)[:rows, :columns])


def _sharpest(heights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find the DSM with the most walls and the fewest voids nearby.

    Gives its heights, its cover, and the logarithm of its lead over the next.
    Quantiles forget which DSM is which, and could not tell a sharp one from a blurred one.
    """
    rows, columns = heights.shape[1:]
    cells = -(-columns // CELL), -(-rows // CELL)

    def nearby(values: np.ndarray) -> np.ndarray:
        whole = cv2.copyMakeBorder(values, 0, -rows % CELL, 0, -columns % CELL, cv2.BORDER_REFLECT)
        means = cv2.resize(whole, cells, interpolation=cv2.INTER_AREA).astype(np.float32)
        return cv2.blur(means, (7, 7)) / 255

    walls, covers = np.empty((2, len(heights), *cells[::-1]), np.float32)
    for number, dsm in enumerate(heights):
        # In bytes, which are several times faster. A void gives 0.
        bends = cv2.convertScaleAbs(cv2.Laplacian(dsm, -1), alpha=255 / _WALL_METRES)
        steep = cv2.subtract(bends, 255 * _FLAT_METRES / _WALL_METRES)
        # A true wall bends the surface along a thin line. Noise bends it all over.
        walls[number] = nearby(cv2.morphologyEx(steep, cv2.MORPH_TOPHAT, _square(2)))
        covers[number] = nearby(cv2.compare(dsm, dsm, cv2.CMP_EQ))
    merits = (walls + 1e-3) * covers**4 + 1e-3
    best = merits.argmax(axis=0)[None]
    leaders = np.log(np.sort(merits, axis=0)[-2:])

    def in_pixels(values: np.ndarray) -> np.ndarray:
        return values.repeat(CELL, -2).repeat(CELL, -1)[..., :rows, :columns]

    chosen = np.take_along_axis(heights, in_pixels(best), 0)[0]
    cover = np.take_along_axis(covers, best, 0)[0]
    return chosen, in_pixels(cover), in_pixels(leaders[-1] - leaders[0])


def _discord(heights: np.ndarray, middle: np.ndarray) -> np.ndarray:
    """Tell, from near 0 to 1, whether the DSMs nearby differ by more than noise.

    Noise averages out over a few pixels, and a matcher's errors do not.
    """
    rows, columns = middle.shape
    cells = -(-columns // 4), -(-rows // 4)
    means = [
        cv2.resize(cv2.patchNaNs(dsm - middle), cells, interpolation=cv2.INTER_AREA)
        for dsm in heights
    ]
    apart = cv2.blur(cv2.dilate(np.ptp(means, axis=0), _square(5)), (3, 3))
    return cv2.resize(np.clip((apart - 0.5) / 0.6, 0.1, 1), (columns, rows))


def _clutter(heights: np.ndarray) -> np.ndarray:
    """Measure how much of the ground nearby is neither a plane nor a clean wall."""
    is_bent = cv2.compare(np.abs(cv2.Laplacian(cv2.medianBlur(heights, 3), -1)), 0.6, cv2.CMP_GT)
    patches = cv2.morphologyEx(is_bent, cv2.MORPH_OPEN, _square(3))
    return np.asarray(cv2.blur(patches, (25, 25)) / np.float32(64))


def _smoothed(heights: np.ndarray, metres: float = 1.0) -> np.ndarray:
    """Average the heights nearby that lie on the same surface."""
    return cv2.bilateralFilter(heights, 9, sigmaColor=metres, sigmaSpace=3)


def _pull(heights: np.ndarray, quantiles: list[np.ndarray], metres: float) -> list[np.ndarray]:
    """Sum the weighted distances to the quantiles within about so many metres, and the weights."""
    pull = np.zeros_like(heights)
    weight = np.full_like(heights, 1e-4)
    for quantile in quantiles:
        apart = quantile - heights
        near = np.square(np.maximum(1 - np.square(apart / (2.3 * metres)), 0))
        pull += near * apart
        weight += near
    return [pull, weight]


def _settled(start: np.ndarray, quantiles: list[np.ndarray]) -> np.ndarray:
    """Move each height to the nearest at which the DSMs crowd, by two steps of mean shift."""
    heights = start
    for metres in (2.0, 1.0):
        pull, weight = _pull(heights, quantiles, metres)
        heights = _smoothed(heights + pull / weight, metres)
    return heights


def _hillsides(middle: np.ndarray, pixel: float, narrowest_metres: float = 18.0) -> np.ndarray:
    """Measure the ground's rise per pixel, across and down, as (2, y, x). `pixel` is in metres.

    Medians pass over walls and roofs. A narrow slope is left out, since it may be a matcher's ramp.
    """
    rows, columns = middle.shape
    coarse = np.ascontiguousarray(middle[::4, ::4])
    rises = [cv2.Sobel(coarse, -1, *axis, ksize=1, scale=1 / 8) for axis in ((1, 0), (0, 1))]
    usual = np.abs([cv2.medianBlur(cv2.medianBlur(rise, 5), 5) for rise in rises])
    steepness = np.hypot(*usual)
    side = min(9, int(narrowest_metres / (4 * pixel)) | 1)
    usual *= cv2.erode(steepness, _square(side)) / (steepness + 1e-6)
    return np.array([cv2.resize(rise, None, fx=4, fy=4)[:rows, :columns] for rise in usual])


def _surfaces(
    middle: np.ndarray, quantiles: dict[str, np.ndarray], slopes: np.ndarray
) -> dict[str, np.ndarray]:
    """Filter the median and the quantiles into more candidate heights.

    Matchers fatten what stands up and bridge what lies between, so most of these are lower.
    What a filter loses merely by reaching down these `slopes` is given back.
    """
    low = quantiles["low"]
    plain = cv2.medianBlur(low, 5)
    steepest = np.hypot(*slopes)
    diagonal = slopes.sum(axis=0)
    return {
        "despeckled": cv2.medianBlur(middle, 5),
        "smoothed": _smoothed(middle),
        "settled": _settled(plain, [middle, *quantiles.values()]),
        "thinned": cv2.erode(low, _disc(3)) + steepest,
        "eroded": cv2.erode(plain, _disc(7)) + 3 * steepest,
        "street": cv2.blur(cv2.erode(plain, _square(13)), (5, 5)) + 6 * diagonal,
        "ground": cv2.blur(cv2.erode(plain, _square(27)), (7, 7)) + 13 * diagonal,
        "dilated": cv2.dilate(middle, _disc(5)) - 2 * steepest,
    }


def _standing(middle: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """Measure the height above the ground of the wider neighbourhood. It betrays many a blunder."""
    coarse = cv2.medianBlur(np.ascontiguousarray(middle[::4, ::4]), 5)
    ground = cv2.blur(cv2.erode(coarse, _square(11)), (3, 3))
    rows, columns = middle.shape
    above = middle - cv2.resize(ground, None, fx=4, fy=4)[:rows, :columns]
    return np.asarray(above - np.minimum(20 * slopes.sum(axis=0), above.clip(0)))


@dataclass(frozen=True)
class StackSummary:
    """`channels` are the `FEATURES` and then the `CANDIDATES`. `middle` has no voids.

    `quantiles` are in metres. They leave out the highest, which is most often a blunder.
    """

    middle: np.ndarray
    channels: np.ndarray
    quantiles: list[np.ndarray]

    @classmethod
    def of(cls, heights: np.ndarray, ranked: Ranked | None = None, pixel: float = 0) -> Self:
        """Summarise (DSM, y, x) heights, with NaN in voids. `ranked` is the same, if sorted.

        With a `pixel`, in metres, a hillside is summarised as if it were level.
        """
        ranked = ranked or Ranked.of(heights)
        count = ranked.count.astype(np.float32)
        middle = filled(ranked.median)
        is_void = count == 0
        named = {name: ranked.quantile(share) for name, share in _QUANTILES.items()}
        for values in named.values():
            np.copyto(values, middle, where=is_void)
        slopes = _hillsides(middle, pixel) if pixel else np.zeros((2, 1, 1), np.float32)
        quantiles = [middle, *list(named.values())[:-1]]
        named |= _surfaces(middle, named, slopes)
        sharpest, cover, lead = _sharpest(heights)
        named["sharpest"] = np.where(np.isnan(sharpest), middle, sharpest)
        deepest = cv2.dilate(count, _square(33))
        company = cv2.blur(cv2.dilate(np.float32(count > 1), _square(25)), (9, 9))
        features = {
            "count": 2 * count / (count + 3) - 1,
            "share": count / np.maximum(deepest, 1) - 1,
            "cover": cover - 1,
            "lead": lead / 2,
            "company": company,
            "range": squashed(cv2.dilate(named["highest"] - named["lowest"], _square(9))),
            # Where DSMs can be compared, it only teaches the habits of generated ground.
            "standing": squashed(_standing(middle, slopes) / 8) * (1 - company),
            "detail": squashed(named["sharpest"] - cv2.medianBlur(named["sharpest"], 3)),
            "discord": _discord(heights, middle),
            "clutter": _clutter(named["sharpest"]),
        }
        channels = np.empty((len(FEATURES) + len(CANDIDATES), *middle.shape), np.float32)
        channels[: len(FEATURES)] = [features[name] for name in FEATURES]
        for channel, name in zip(channels[len(FEATURES) :], CANDIDATES, strict=True):
            channel[:] = squashed(named[name] - middle)
        return cls(middle, channels, quantiles)

    def drawn_to_the_dsms(self, heights: np.ndarray) -> np.ndarray:
        """Despeckle fused heights, and draw them to where the DSMs nearby crowd.

        It does so only where DSMs differ widely by more than noise, and by less than they differ.
        """
        drawn = cv2.medianBlur(cv2.medianBlur(heights, 5), 5)
        for metres in (2.0, 1.0, 0.5):
            sums = _pull(drawn, self.quantiles, metres)
            pull, weight = (cv2.GaussianBlur(each, (13, 13), 2.5) for each in sums)
            drawn += pull / (weight + 1e-3)
        named = dict(zip(FEATURES, self.channels, strict=False))
        reach = cv2.dilate(self.quantiles[-1] - self.quantiles[1], _square(3))
        share = named["company"] * cv2.erode((5 * named["discord"] - 4).clip(0), _square(17))
        return np.asarray(heights + share * (drawn - heights).clip(-reach, reach))

    def with_own(self, heights: np.ndarray) -> np.ndarray:
        """Add the channel by which one DSM's error is read. The network does not see it."""
        own = np.nan_to_num(squashed(heights - self.middle))
        return np.concatenate([self.channels, own[None]])


def mixture_candidates(heights: np.ndarray, context: Context) -> Bands:
    """Derive the heights that a mixture model chooses among, by channel.

    Each is in metres above the DSM, squashed, so altitude means nothing to the network. With no
    companion, the DSM stands in for them.
    """

    def highest(values: np.ndarray, side: int) -> np.ndarray:
        return cv2.dilate(np.nan_to_num(values, nan=-np.inf), _square(side))

    theirs = [heights] * len(mixture.OF_COMPANIONS)
    middle = heights
    if "count" in context:
        count = context["count"]
        theirs = [np.where(count > 0, context[name], heights) for name in mixture.OF_COMPANIONS]
        is_outvoted = (count > 1) | np.isnan(heights)
        middle = np.where(is_outvoted, context["median"], heights)
    # Above the ground, so that a hillside does not bend the filters.
    ground = context[level_of(HEIGHTS)]
    relief = middle - ground
    near, wide = (local_mean(relief, side) for side in (7, 25))  # Sides are in pixels.
    surfaces = near, wide, -highest(-relief, 9), highest(relief, 5), 0
    candidates = [*theirs, *(surface + ground for surface in surfaces)]
    channels = zip(mixture.CANDIDATE_CHANNELS, candidates, strict=True)
    return {name: mixture.squashed(values - heights) for name, values in channels}
