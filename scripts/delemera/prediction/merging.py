"""Merging DSMs: which ones a fusion takes, and each tile's median or weighed heights."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from delemera.core.errors import InputError
from delemera.dataset.derived import local_mean
from delemera.geodata.align.resample import Resampler
from delemera.geodata.crs.datums import is_on
from delemera.geodata.raster.grid import Grid, require_size_within_limits, widened
from delemera.geodata.raster.warp import ComputedLayer, Layer
from delemera.geodata.statistics import NORMAL_MAD, Ranked, weighted_median
from delemera.stack.members import Member, Stack, datum_of
from delemera.stack.sources import COUNT_BAND, SPREAD_BAND
from delemera.stack.tiles import area_of, around, box_on, common_grid, finest_lattice

INPUTS_BAND = "predicted error of the inputs (m)"
# A vote is needed this many pixels beyond a tile.
FADE_PIXELS = 16
# Of a logistic distribution: the distance that holds 90% of it, over that which holds half.
BOUND_OVER_MEDIAN = 2.68
_FLOOR_METRES = 0.3
_SAME_SURFACE_METRES = 0.7
# Masked water has a height and no prediction. It counts only where nothing else does.
_UNRATED_METRES = 1e4
_CLOUD_METRES = 50.0
_CLOUD_CELL = 64


def _lie_far_apart(members: list[Member], least_filled_share: float = 0.02) -> bool:
    grids = [member.dsm.known_grid for member in members]
    lattice = finest_lattice(grids)
    boxes = np.array([box_on(lattice, grid) for grid in grids])
    if len({member.place for member in members}) == 1:
        return False
    if not np.isfinite(boxes).all():
        return True
    return bool(area_of(boxes).sum() < least_filled_share * area_of(around(boxes)))


@dataclass(frozen=True)
class FusedGround:
    """The DSMs that a fusion takes. Its `grid` has the finest one's pixels, over them all."""

    members: list[Member]
    grid: Grid
    left_out: dict[str, InputError]

    @property
    def vertical(self) -> str | None:
        """The datum of the fused heights. It is unknown if any linked group is not on it."""
        datum = datum_of([member.dsm for member in self.members])
        on_it = {member.group for member in self.members if is_on(datum, member.dsm.vertical)}
        return datum if all(member.group in on_it for member in self.members) else None

    @classmethod
    def of(cls, stack: Stack, table: Path) -> Self:
        """Leave out DSMs unlike the rest or far from most. If no place has most, refuse `table`."""
        members = [member for member in stack.members if not member.is_stranger]
        cause = "does not show the ground that the other DSMs agree on"
        remedy = (
            "It may be cloud, noise, or no DSM. If it is only misplaced, give its `align_dx` and "
            "`align_dy` in a scene table."
        )
        strangers = [member.dsm for member in stack.members if member.is_stranger]
        left_out = {dsm.id: InputError(dsm.source.path, cause, remedy) for dsm in strangers}
        if _lie_far_apart(members):
            remedy = "List only the DSMs of one place, and check `dsm_crs`."
            places = [member.place for member in members]
            main = int(np.bincount(places).argmax())
            if 2 * places.count(main) <= len(places):
                raise InputError(table, "its DSMs lie far apart, and do not overlap", remedy)
            cause = "lies far from the other DSMs"
            far = [member.dsm for member in members if member.place != main]
            left_out |= {dsm.id: InputError(dsm.source.path, cause, remedy) for dsm in far}
            members = [member for member in members if member.place == main]
        grid = common_grid([member.dsm.known_grid for member in members])
        widest = max(members, key=lambda m: math.prod(m.grid.shape) * m.dsm.pixel_size**2)
        remedy = f"The result has the finest DSM's pixels. Crop {widest.id}, or leave it out."
        require_size_within_limits(table, grid.width, grid.height, remedy)
        return cls(members, grid, left_out)


@dataclass(frozen=True)
class Vote:
    """What a model makes of one DSM: its heights at the stack's level, and their median errors."""

    heights: Layer
    errors: Layer


def _strips(stack: np.ndarray, most_values: int = 2**20) -> list[slice]:
    """Rows of (DSM, y, x) that stay in the processor's cache."""
    rows = max(1, most_values // (len(stack) * stack.shape[2]))
    return [slice(top, top + rows) for top in range(0, stack.shape[1], rows)]


def _void_cloud(heights: np.ndarray, may_be_cloud: Sequence[bool]) -> None:
    """Where one DSM lies far above two or more others, void its heights at that level nearby.

    In the voids of the others, nothing else would tell that it is wrong.
    """
    if len(heights) < 3:
        return
    rows, columns = np.nonzero(np.fmax.reduce(heights) - np.fmin.reduce(heights) > _CLOUD_METRES)
    across = heights.shape[2] // _CLOUD_CELL + 1
    sizes = np.bincount(rows // _CLOUD_CELL * across + columns // _CLOUD_CELL)
    clouds = []
    for number in np.flatnonzero(sizes):
        top, left = np.multiply(divmod(number, across), _CLOUD_CELL)
        cell = heights[:, top : top + _CLOUD_CELL, left : left + _CLOUD_CELL]
        is_judged = np.isfinite(cell).sum(axis=0) > 2
        if 8 * sizes[number] > is_judged.sum():
            first, second = -np.sort(-cell, axis=0)[:2]
            is_outvoted = is_judged & (first - second > _CLOUD_METRES)
            if 8 * is_outvoted.sum() > is_judged.sum():
                owner = (cell == first)[:, is_outvoted].sum(axis=1).argmax()
                clouds.append((owner, top, left, (first + second)[is_outvoted].mean() / 2))
    for owner, top, left, halfway in clouds:
        # A cloud's fringe reaches into the cells around.
        near = (slice(max(at - _CLOUD_CELL, 0), at + 2 * _CLOUD_CELL) for at in (top, left))
        around = heights[:, *near]
        own = around[owner]
        is_alone = (around > own - _CLOUD_METRES).sum(axis=0) == 1
        own[is_alone & (own > halfway) & may_be_cloud[owner]] = np.nan


def voting_heights(
    members: Sequence[Member], grid: Grid, layers: Mapping[str, Layer] | None = None
) -> np.ndarray:
    """Read the members as (DSM, y, x), void wherever one yields to another or shows cloud.

    `layers` has, by id, any that are already being read for another purpose.
    """
    heights = np.empty((len(members), *grid.shape), np.float32)
    for number, member in enumerate(members):
        heights[number] = Resampler((layers or {}).get(member.id, member)).resampled(grid)
    numbers = {member.id: number for number, member in enumerate(members)}
    betters = {name for member in members for name in member.standing.yields_to} & numbers.keys()
    has_height = {name: np.isfinite(heights[numbers[name]]) for name in betters}
    for number, member in enumerate(members):
        for name in betters.intersection(member.standing.yields_to):
            heights[number, has_height[name]] = np.nan
    _void_cloud(heights, [not member.dsm.is_fusion for member in members])
    return heights


def fusions_band(members: Sequence[Member], band: int, grid: Grid, otherwise: float) -> np.ndarray:
    """Read a band of each earlier fusion as (DSM, y, x), with `otherwise` for other DSMs."""
    values = np.full((len(members), *grid.shape), otherwise, np.float32)
    for number, member in enumerate(members):
        if member.dsm.is_fusion:
            layer = ComputedLayer(member.grid, partial(member.dsm.read_band, band))
            values[number] = np.nan_to_num(Resampler(layer).nearest(grid), nan=otherwise)
    return values


def _plain_summary(heights: np.ndarray) -> list[np.ndarray]:
    """The median, the count and the NMAD of (DSM, y, x)."""
    ranked = Ranked.of(heights)
    distances = Ranked.of(np.abs(heights - ranked.median))
    return [ranked.median, ranked.count, NORMAL_MAD * distances.median]


def _counted_summary(
    heights: np.ndarray, counts: np.ndarray, spreads: np.ndarray
) -> list[np.ndarray]:
    """The same, where a height stands for `counts` DSMs that had these spreads."""
    median = weighted_median(heights, counts)
    distances = np.hypot(NORMAL_MAD * (heights - median), spreads)
    return [median, counts.sum(axis=0), weighted_median(distances, counts)]


def weighed(
    heights: np.ndarray, errors: np.ndarray, counts: np.ndarray, fades: np.ndarray | float = 1.0
) -> list[np.ndarray]:
    """Fuse heights of (DSM, y, x) by their errors, and give the errors' weighted median too.

    The weighted median chooses a surface. The heights near it are then averaged, each less towards
    its DSM's edge, so that no step shows where a DSM ends.
    """
    weights = counts * (np.nan_to_num(errors, nan=_UNRATED_METRES) + _FLOOR_METRES) ** -2
    chosen = weighted_median(heights, weights)
    error = weighted_median(errors, np.where(np.isnan(errors), 0, weights))
    apart = np.nan_to_num(heights - chosen)
    weights = weights * fades * np.exp(-np.square(apart / _SAME_SURFACE_METRES) / 2)
    return [chosen + (weights * apart).sum(0) / weights.sum(0).clip(min=1e-12), error]


def _by_votes(votes: Sequence[Vote], counts: np.ndarray, grid: Grid) -> np.ndarray:
    """The heights and errors as (2, y, x). `counts` is 0 wherever a DSM has no say."""
    heights, errors, fades = np.empty((3, *counts.shape), np.float32)
    wide = grid.part(widened(grid.whole, FADE_PIXELS))
    inside = np.s_[FADE_PIXELS:-FADE_PIXELS, FADE_PIXELS:-FADE_PIXELS]
    for number, vote in enumerate(votes):
        voted = Resampler(vote.heights).resampled(wide)
        filled = local_mean(np.isfinite(voted).astype(np.float32), 2 * FADE_PIXELS + 1)
        fades[number] = (2 * filled[inside] - 1).clip(min=0.02)
        heights[number] = np.where(counts[number] > 0, voted[inside], np.nan)
        errors[number] = Resampler(vote.errors).nearest(grid)
    errors[np.isnan(heights)] = np.nan
    stacks = heights, errors, counts * np.isfinite(heights), fades
    return np.hstack([weighed(*(stack[:, rows] for stack in stacks)) for rows in _strips(counts)])


def median_bands(members: Sequence[Member], heights: np.ndarray, grid: Grid) -> np.ndarray:
    """Make a fusion's four bands from the `voting_heights`: their median, with band 3 void."""
    bands = np.full((4, *grid.shape), np.nan, np.float32)
    fused, count, _, spread = bands
    has_fusion = any(member.dsm.is_fusion for member in members)
    if has_fusion:
        counts = fusions_band(members, COUNT_BAND, grid, 1) * np.isfinite(heights)
        spreads = fusions_band(members, SPREAD_BAND, grid, np.nan)
        # A fusion with three bands does not say how far its DSMs differed.
        is_untold = (np.isnan(spreads) & (counts > 1)).any(axis=0)
        spreads = np.nan_to_num(spreads)
    for rows in _strips(heights):
        fused[rows], count[rows], spread[rows] = (
            _counted_summary(heights[:, rows], counts[:, rows], spreads[:, rows])
            if has_fusion
            else _plain_summary(heights[:, rows])
        )
    # A spread of 0 would pass one DSM for many that agree.
    spread[count < 2] = np.nan
    if has_fusion:
        spread[is_untold] = np.nan
    return bands


def fuse_tile(
    members: Sequence[Member],
    grid: Grid,
    layers: Mapping[str, Layer] | None = None,
    votes: Sequence[Vote] = (),
    error_scale: float = 1.0,
) -> np.ndarray:
    """Make a fusion's four bands on a tile's grid. `layers` is as for `voting_heights`.

    With no `votes`, the heights are the median and band 3 is void. Otherwise band 3 is the votes'
    error, times `error_scale`.
    """
    heights = voting_heights(members, grid, layers)
    bands = median_bands(members, heights, grid)
    if votes:
        counts = fusions_band(members, COUNT_BAND, grid, 1) * np.isfinite(heights)
        bands[0], bands[2] = _by_votes(votes, counts, grid)
        bands[2] *= error_scale
    return bands
