"""From DSM files to a registered stack. Its cost for each DSM is bounded, whatever their size."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, groupby
from typing import Self

import numpy as np

from delemera.cluster.pool import Pool
from delemera.core.errors import InputError
from delemera.core.spelling import spelt
from delemera.geodata.crs.datums import is_on
from delemera.geodata.crs.ground import pixel_metres
from delemera.geodata.raster.grid import Grid
from delemera.inputs.scene_table import Scene
from delemera.stack.adjustment import Links, adjust
from delemera.stack.links import REACH_METRES, measure_links
from delemera.stack.members import Member, Stack, Standing, datum_of
from delemera.stack.sources import Dsm, UnusableDsms, masks_of, survey
from delemera.stack.tiles import Groups, area_of, box_on, common_grid, places_of, shared_areas
from delemera.stack.votes import Ballot, find_copies

_LINKS_EACH = 3
_MOST_TRIES_EACH = 12
# DSMs whose links are measured in one task. They share their partners' windows.
_DSMS_A_TASK = 7

Pair = tuple[int, int]


def _next_pairs(boxes: np.ndarray, links: Links, tried: set[Pair]) -> list[Pair]:
    """Each DSM against a few earlier ones that cover most of it, and any that join two groups."""
    tied = [pair for pair, link in links.items() if link.ties]
    groups = Groups(len(boxes), tied)
    counts = Counter(number for number, _ in tied)
    tries = Counter(number for number, _ in tried)
    pairs = []
    for number, box in enumerate(boxes):
        areas = shared_areas(boxes[:number], box)
        quarters = np.ceil(4 * areas / area_of(box))
        others = np.argsort(-quarters, kind="stable")[: np.count_nonzero(areas)]
        while len(others) and tries[number] < _MOST_TRIES_EACH:
            other = int(others[0])
            others = others[1:]
            is_apart = groups.labels[other] != groups.labels[number]
            if (number, other) not in tried and (counts[number] < _LINKS_EACH or is_apart):
                pairs.append((number, other))
                groups.join([number, other])
                counts[number] += 1
                tries[number] += 1
            if counts[number] >= _LINKS_EACH:
                others = others[groups.labels[others] != groups.labels[number]]
    return pairs


def _links(dsms: Sequence[Dsm], grid: Grid, boxes: np.ndarray, reach: float, pool: Pool) -> Links:
    """In rounds, since a link that fails needs another in its place."""
    links: Links = {}
    tried: set[Pair] = set()
    while pairs := _next_pairs(boxes, links, tried):
        batches = groupby(pairs, key=lambda pair: pair[0] // _DSMS_A_TASK)
        tasks = [[(dsms[a], dsms[b]) for a, b in batch] for _, batch in batches]
        measured = chain(*pool.map(partial(measure_links, grid, reach), tasks, "registering"))
        links |= {pair: link for pair, link in zip(pairs, measured, strict=True) if link}
        tried.update(pairs)
    return links


def _register_place(dsms: Sequence[Dsm], place: int, reach: float, pool: Pool) -> list[Member]:
    grids = [dsm.known_grid for dsm in dsms]
    grid = common_grid(grids)
    boxes = np.array([box_on(grid, own) for own in grids])
    centres = (boxes[:, :2] + boxes[:, 2:] - grid.shape[::-1]) / 2 * pixel_metres(grid) * [1, -1]
    is_pinned = np.array([dsm.known_shift is not None for dsm in dsms])
    datum = datum_of(dsms)
    sets_level = np.array([is_on(datum, dsm.vertical) for dsm in dsms])
    links = _links(dsms, grid, boxes, reach, pool)
    groups = [dsms[label].id for label in Groups(len(dsms), links).labels.tolist()]
    ballot = Ballot(dsms, grid, boxes)

    def placed() -> list[Member]:
        offsets = adjust(links, centres, ballot.votes, is_pinned, sets_level)
        parts = zip(dsms, offsets, groups, strict=True)
        return [Member.placed(dsm, offset, grid, place, group) for dsm, offset, group in parts]

    ballot.heed_lineage()
    ballot.heed_pixels()
    members = placed()
    strangers = ballot.strangers(members, links)
    if strangers:
        # From the start, so that the others lie exactly as they would without them.
        rest = [dsm for number, dsm in enumerate(dsms) if number not in strangers]
        left_out = [replace(members[n], standing=Standing("stranger")) for n in strangers]
        return _register_place(rest, place, reach, pool) + left_out
    votes = ballot.votes
    ballot.heed_copies(members, links, partial(pool.map, find_copies, name="looking for copies"))
    ballot.heed_bends(links)
    if (votes != ballot.votes).any():
        members = placed()
    members = [replace(m, standing=own) for m, own in zip(members, ballot.standings, strict=True)]
    for (number, other), link in links.items():
        if link.bend:
            members[number].bends[dsms[other].id] = round(link.bend, 2)
            members[other].bends[dsms[number].id] = round(link.bend, 2)
    return members


def register(dsms: Sequence[Dsm], pool: Pool, reach: float = REACH_METRES) -> Stack:
    """Register DSMs to each other, place by place.

    The finest come first, and then the order is by id, so that the order given changes nothing.
    """
    finest = min((dsm.pixel_size for dsm in dsms), default=1)
    dsms = sorted(dsms, key=lambda dsm: (round(10 * math.log(dsm.pixel_size / finest)), dsm.id))
    members = []
    for place, numbers in enumerate(places_of([dsm.known_grid for dsm in dsms])):
        members += _register_place([dsms[number] for number in numbers], place, reach, pool)
    return Stack(sorted(members, key=lambda member: member.id))


@dataclass
class Survey:
    """The DSMs that can be used, and why each of the others cannot, by id.

    `reach` is the largest shift between two of them, in metres.
    """

    dsms: list[Dsm]
    skipped: dict[str, InputError] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    reach: float = REACH_METRES
    _stack: Stack | None = None

    @classmethod
    def of_stack(cls, stack: Stack) -> Self:
        """Make the survey of DSMs that are already registered."""
        return cls([member.dsm for member in stack.members], _stack=stack)

    @classmethod
    def of(
        cls,
        scenes: Sequence[Scene],
        pool: Pool,
        exclude: str | None = None,
        reach: float = REACH_METRES,
    ) -> Self:
        """Survey each row's DSM. `exclude` masks changed ground, beside the rows' own masks."""
        found = cls([], reach=reach)
        results = pool.map(partial(survey, exclude=exclude), scenes, "surveying")
        named: dict[str, str] = {}
        for scene, result in zip(scenes, results, strict=True):
            if isinstance(result, InputError):
                found.skipped[scene.id] = result
            else:
                found.dsms.append(result)
                named |= masks_of(scene, exclude)
        near = {path for dsm in found.dsms for path in dsm.masks}
        found.warnings = [
            f"{path}: lies on none of its DSMs, so {spelt(column)} masked nothing. Check its CRS."
            for path, column in named.items()
            if path not in near
        ]
        return found

    def skip(self, errors: dict[str, InputError]) -> None:
        """Leave out these DSMs, by id. The rest must then be registered again."""
        self.skipped = self.skipped | errors
        if any(dsm.id in errors for dsm in self.dsms):
            self.dsms = [dsm for dsm in self.dsms if dsm.id not in errors]
            self._stack = None

    def registered(self, pool: Pool) -> Stack:
        """Register the DSMs, once. One that proves to be damaged is skipped, and moves no other."""
        while self._stack is None:
            try:
                self._stack = register(self.dsms, pool, self.reach)
            except UnusableDsms as unusable:
                self.skip(unusable.errors)
        return self._stack
