"""Rating DSMs: each one's expected error, which are clearly worse, and which add to a fusion."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from rasterio.windows import Window

from delemera.cluster.pool import task_resources
from delemera.dataset.stack_summary import StackSummary
from delemera.geodata.align.resample import Resampler
from delemera.geodata.raster.geotiff import open_raster, read_padded
from delemera.geodata.raster.grid import Grid
from delemera.geodata.raster.warp import ComputedLayer
from delemera.model.folder import Model
from delemera.prediction.engine import Computed
from delemera.prediction.mapper import Mapper
from delemera.prediction.merging import voting_heights
from delemera.stack.members import Member
from delemera.stack.tiles import (
    area_of,
    around,
    box_of,
    box_on,
    overlaps_of,
    shared_areas,
    window_of,
)

_FEWEST_WINDOWS = 4
# The normal deviate that is exceeded one time in ten.
_ONE_IN_TEN = 1.28
# Among fewer, each DSM also averages noise away, of which the bound shows little.
_ENOUGH_OTHERS = 4


@dataclass(frozen=True)
class Rating:
    """A row of ratings.csv. docs/prediction.md explains each column."""

    id: str
    rank: int | None = None
    expected_error: float | None = None
    share_within_1m: float | None = None
    mean_prediction: float | None = None
    valid_share: float | None = None
    pixels: int = 0
    status: str = "ok"
    reason: str = ""
    warnings: list[str] = field(default_factory=list)
    expected_error_low: float | None = None
    expected_error_high: float | None = None
    adds_to_fusion: bool | None = None

    @property
    def badness(self) -> float:
        """What it is ranked by."""
        return (self.mean_prediction if self.expected_error is None else self.expected_error) or 0


def rating_of(model: Model, name: str, prediction: Path, is_calibrated: bool = True) -> Rating:
    """Rate a DSM by means over its map, or else over its `Uncalibrated` layers."""
    bound = model.bound if model.target.is_height_error else None
    pixels = 0
    totals = np.zeros(3)
    with open_raster(prediction) as raster:
        area = raster.width * raster.height
        for _, window in raster.block_windows(1):
            bands = raster.read(window=window).reshape(raster.count, -1)
            bands = bands.compress(np.isfinite(bands[0]), axis=1)
            bands = bands if is_calibrated else model.target.bands(bands, bound)
            pixels += bands.shape[1]
            sums = [np.abs(bands[0])]
            sums += [bound.means(bands), bound.chances_within_1m(bands)] if bound else []
            totals[: len(sums)] += [values.sum(dtype=np.float64) for values in sums]
    if not pixels:
        return Rating(name, status="skipped", reason="All of it is water. Land is 0 in `water`.")
    mean, error, share = (totals / pixels).tolist()
    rating = Rating(name, mean_prediction=mean, valid_share=pixels / area, pixels=pixels)
    if bound is None:
        return replace(rating, share_within_1m=model.target.share_within_1m(mean))
    rating = replace(rating, expected_error=error, share_within_1m=share)
    if bound.scene_factor is None:
        return rating
    factor = bound.scene_factor * bound.site_factor
    return replace(rating, expected_error_low=error / factor, expected_error_high=error * factor)


def ranked(ratings: list[Rating], is_worse: Callable[[Rating, Rating], bool]) -> list[Rating]:
    """Rank the ratings, best first. One ties with its rank's first unless it `is_worse`."""
    rated = sorted((r for r in ratings if r.status == "ok"), key=lambda rating: rating.badness)
    in_order: list[Rating] = []
    first = 0
    for place, rating in enumerate(rated):
        if place and is_worse(rating, rated[first]):
            first = place
        in_order.append(replace(rating, rank=first + 1))
    return in_order + [rating for rating in ratings if rating.status != "ok"]


def _spread_over(box: np.ndarray, across: int = 4, most_pixels: int = 128) -> list[Window]:
    """Windows that sample a box evenly, and do not overlap."""
    whole = window_of(box)
    steps = [max(1, side // across) for side in (whole.width, whole.height)]
    width, height = (min(step, most_pixels) for step in steps)
    lefts = whole.col_off + (steps[0] - width) // 2 + steps[0] * np.arange(across)
    tops = whole.row_off + (steps[1] - height) // 2 + steps[1] * np.arange(across)
    return [Window(left, top, width, height) for top in tops.tolist() for left in lefts.tolist()]


@dataclass(frozen=True)
class Judge:
    """Compares DSMs. `maps` has each one's map, and its pixels where the stack lies, by id."""

    model: Model
    maps: Mapping[str, tuple[Path, Grid]]

    def _expected(self, name: str, parts: Sequence[Grid]) -> np.ndarray:
        """(part, y, x): the error to expect of a DSM on these grids."""
        path, grid = self.maps[name]
        with open_raster(path) as raster:
            readers = [partial(read_padded, raster, band=band) for band in raster.indexes[:2]]
            layers = [Resampler(ComputedLayer(grid, read)) for read in readers]
            bands = np.array([list(map(layer.nearest, parts)) for layer in layers])
        bound = self.model.bound if self.model.target.is_height_error else None
        return bound.means(bands) if bound else np.asarray(bands[0])

    def _on_shared_ground(self, name: str, first: str) -> np.ndarray:
        """(DSM, window): the sums of both DSMs' expected errors, where both have a height."""
        grid = self.maps[first][1]
        shared = overlaps_of(box_on(grid, self.maps[name][1]), box_of(grid.whole))
        if not area_of(shared) > 0:
            return np.empty((2, 0))
        parts = list(map(grid.part, _spread_over(shared)))
        errors = np.stack([self._expected(one, parts) for one in (name, first)])
        sums = np.where(np.isfinite(errors).all(axis=0), errors, 0).sum(axis=(2, 3))
        return np.asarray(sums[:, sums.all(axis=0)])

    def is_worse(self, one: Rating, first: Rating) -> bool:
        """Tell whether one DSM is clearly worse than the `first`.

        Voids lie where matching is hard, so the two are compared where both have a height. The
        difference must exceed what other ground and the model's own miss of a DSM could explain.
        """
        bound = self.model.bound
        doubt = math.log((bound and bound.scene_factor) or 1)
        error = one.badness
        least_error = first.badness
        theirs, ours = self._on_shared_ground(one.id, first.id)
        if len(ours) >= _FEWEST_WINDOWS:
            error = theirs.sum()
            least_error = ours.sum()
            residuals = theirs / error - ours / least_error
            doubt = math.hypot(doubt, _ONE_IN_TEN * math.sqrt(len(ours)) * residuals.std(ddof=1))
        return bool(error > least_error * math.exp(doubt))


def _left_out_in_turn(mapper: Mapper, sample: tuple[Grid, list[Member]]) -> dict[str, np.ndarray]:
    """Fuse a window without each DSM in turn.

    Gives by id: its pixels, those that few others have, and how much the bounds widen without it.
    """

    def bounds_of(heights: np.ndarray) -> np.ndarray:
        return np.asarray(mapper.model.predictor.estimate(StackSummary.of(heights).channels)[3])

    torch.set_num_threads(task_resources().threads)
    grid, members = sample
    heights = voting_heights(members, grid)
    has_height = np.isfinite(heights)
    is_shared = has_height.sum(axis=0) > _ENOUGH_OTHERS
    whole = bounds_of(heights)
    found = {}
    for number, member in enumerate(members):
        own = has_height[number]
        widening = 0.0
        if (own & is_shared).any():
            without = bounds_of(np.delete(heights, number, axis=0))
            widening = (without - whole)[own & is_shared].sum()
        found[member.id] = np.array([own.sum(), (own & ~is_shared).sum(), widening])
    return found


def _samples(grid: Grid, members: list[Member]) -> Iterator[tuple[Grid, list[Member]]]:
    """Choose windows until every DSM lies under several, and give each with its DSMs."""
    boxes = np.stack([around(member.footprint(grid)) for member in members])
    counts = Counter[str]()
    for member, box in zip(members, boxes, strict=True):
        if counts[member.id] < _FEWEST_WINDOWS:
            for window in _spread_over(box, 3):
                present = [members[n] for n in np.flatnonzero(shared_areas(boxes, box_of(window)))]
                counts.update(other.id for other in present)
                yield grid.part(window), present


def contributions(mapper: Mapper, work: Computed, least_new_share: float = 0.1) -> dict[str, bool]:
    """Tell by id whether a DSM adds to a fusion: few others cover it, or it narrows the bound.

    A DSM is missing if it has no company, or if the model does not pass once over a stack.
    """
    stacks: list[tuple[Grid, list[Member]]] = []
    adds = {}
    for name, dsm in work.prepared.items():
        if dsm.member and mapper.is_in_pass(dsm.member) and not dsm.member.dsm.made_from:
            if dsm.member.standing.yields_to:
                adds[name] = False
            stack = work.stack_of(name)
            if len(stack[1]) > 1 and stack not in stacks:
                stacks.append(stack)
    samples = [sample for stack in stacks for sample in _samples(*stack) if sample[1]]
    totals = defaultdict[str, np.ndarray](lambda: np.zeros(3))
    for found in work.pool.map(partial(_left_out_in_turn, mapper), samples, "comparing"):
        for name, sums in found.items():
            totals[name] += sums
    return adds | {
        name: bool(alone > least_new_share * pixels or widening > 0)
        for name, (pixels, alone, widening) in totals.items()
        if pixels
    }
