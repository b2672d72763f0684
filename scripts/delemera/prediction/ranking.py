"""DSMs against each other: whether one is clearly worse, and whether it adds to their fusion."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from rasterio.windows import Window

from delemera.cluster.pool import Pool
from delemera.geodata.align.resample import Resampler
from delemera.geodata.raster.geotiff import open_raster, read_padded
from delemera.geodata.raster.grid import Grid
from delemera.geodata.raster.warp import ComputedLayer
from delemera.model.folder import Model
from delemera.prediction.engine import Computed
from delemera.prediction.mapper import Mapper
from delemera.prediction.merging import voting_heights
from delemera.stack.members import Member
from delemera.stack.tiles import area_of, around, box_of, box_on, overlaps_of, window_of

_ACROSS = 4
_SIDE = 128
_FEWEST_WINDOWS = 4
# The normal deviate that is exceeded one time in ten.
_ONE_IN_TEN = 1.28
# Among fewer, each DSM also averages noise away, of which the bound shows little.
_ENOUGH_OTHERS = 4
_LEAST_NEW_SHARE = 0.1


def _spread_over(box: np.ndarray, across: int = _ACROSS) -> list[Window]:
    """Windows that sample a box evenly, and do not overlap."""
    whole = window_of(box)
    steps = [max(1, side // across) for side in (whole.width, whole.height)]
    width, height = (min(step, _SIDE) for step in steps)
    lefts = whole.col_off + (steps[0] - width) // 2 + steps[0] * np.arange(across)
    tops = whole.row_off + (steps[1] - height) // 2 + steps[1] * np.arange(across)
    return [Window(left, top, width, height) for top in tops.tolist() for left in lefts.tolist()]


@dataclass(frozen=True)
class Judge:
    """`maps` has each DSM's map, and its pixels where the stack lies, by id."""

    model: Model
    maps: Mapping[str, tuple[Path, Grid]]

    def _expected(self, name: str, parts: Sequence[Grid]) -> np.ndarray:
        """(part, y, x): the error to expect of a DSM on these grids."""
        path, grid = self.maps[name]
        bound = self.model.description.bound
        with open_raster(path) as raster:
            layers = [
                ComputedLayer(grid, partial(read_padded, raster, band=n))
                for n in raster.indexes[:2]
            ]
            bands = np.array([list(map(Resampler(layer).nearest, parts)) for layer in layers])
        is_height_error = self.model.fitted.prediction_target.is_height_error
        return bound.means(bands) if bound and is_height_error else np.asarray(bands[0])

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

    def is_worse(self, name: str, first: str, error: float, least_error: float) -> bool:
        """Whether a DSM is clearly worse than the `first`. Their whole errors are the last two.

        Voids lie where matching is hard, so the two are compared where both have a height. The
        difference must exceed what other ground and the model's own miss of a DSM could explain.
        """
        bound = self.model.description.bound
        doubt = math.log((bound and bound.scene_factor) or 1)
        theirs, ours = self._on_shared_ground(name, first)
        if len(ours) >= _FEWEST_WINDOWS:
            error, least_error = theirs.sum(), ours.sum()
            residuals = theirs / error - ours / least_error
            doubt = math.hypot(doubt, _ONE_IN_TEN * math.sqrt(len(ours)) * residuals.std(ddof=1))
        return bool(error > least_error * math.exp(doubt))


def _shown_by(window: Window, members: Sequence[Member], boxes: np.ndarray) -> list[Member]:
    is_there = area_of(overlaps_of(boxes, box_of(window))) > 0
    return [member for member, there in zip(members, is_there, strict=True) if there]


def _left_out_in_turn(mapper: Mapper, sample: tuple[Grid, list[Member]]) -> dict[str, np.ndarray]:
    """Fuse a window without each DSM in turn.

    Gives by id: its pixels, those that few others have, and how much the bounds widen without it.
    """
    grid, members = sample
    heights = voting_heights(members, {member.id: member for member in members}, grid)
    has_height = np.isfinite(heights)
    whole = mapper.fused_bounds(heights)
    found = {}
    for number, member in enumerate(members):
        is_shared = has_height.sum(axis=0) > _ENOUGH_OTHERS
        own = has_height[number]
        widening = 0.0
        if (own & is_shared).any():
            without = mapper.fused_bounds(np.delete(heights, number, axis=0))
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
                present = _shown_by(window, members, boxes)
                counts.update(other.id for other in present)
                yield grid.part(window), present


def contributions(mapper: Mapper, work: Computed, pool: Pool) -> dict[str, bool]:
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
    for found in pool.map(partial(_left_out_in_turn, mapper), samples, "comparing"):
        for name, sums in found.items():
            totals[name] += sums
    return adds | {
        name: bool(alone > _LEAST_NEW_SHARE * pixels or widening > 0)
        for name, (pixels, alone, widening) in totals.items()
        if pixels
    }
