"""A DSM's companions: the other DSMs of its stack that may vouch for it, read on its own pixels."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from rasterio.windows import Window

from delemera.core.records import digest
from delemera.geodata.align.resample import Resampler
from delemera.geodata.raster.warp import Layer, cached
from delemera.stack.members import Member, Stack
from delemera.stack.tiles import places_on

# Enough for any one spot, and the most that are kept where they cover different parts.
ENOUGH = 16
MOST_KEPT = 32
_PROBES = 32


@dataclass(frozen=True)
class Companions:
    """The companions of `member`. `repeats` names those that were left out as no news."""

    member: Member | None = None
    kept: list[Member] = field(default_factory=list)
    repeats: list[str] = field(default_factory=list)

    def reader(self, layers: Mapping[str, Layer] | None = None) -> "CompanionReader":
        """Make their reader. `layers` may hold them by id, already being read for another use."""
        opened = [layers[other.id] if layers else cached(other) for other in self.kept]
        return CompanionReader(self, opened)


@dataclass(frozen=True)
class CompanionReader:
    """Reads a member's companions. `layers` has one for each that is kept."""

    companions: Companions
    layers: list[Layer]

    @cached_property
    def _resamplers(self) -> list[Resampler]:
        return list(map(Resampler, self.layers))

    def read(self, window: Window) -> np.ndarray:
        """Read (companion, y, x) on a window of the member's own pixels, and at its own level."""
        member = self.companions.member
        if member is None or not self.layers:
            return np.empty((0, window.height, window.width), np.float32)
        part = member.grid.part(window)
        heights = np.stack([resampler.nearest(part) for resampler in self._resamplers])
        return member.levelled(heights, window, sign=-1)


def _in_turn(members: list[Member]) -> list[Member]:
    """Voters first. Then by a hash of their ids, so that one more row changes few choices."""
    return sorted(members, key=lambda member: (member.standing.why is not None, digest(member.id)))


def companions_of(stack: Stack, member: Member, least_new_share: float = 0.25) -> Companions:
    """Choose companions until every part of the DSM has enough, so that its cost is bounded.

    What `fuse` or `correct` made has already heard the other DSMs. It has none, and is none.
    """
    found = Companions(member)
    if member.dsm.made_from:
        return found
    grid = member.grid
    along = (np.arange(_PROBES) + 0.5) / _PROBES
    probes = np.meshgrid(along * grid.width, along * grid.height)
    depth = np.zeros((_PROBES, _PROBES), int)
    originals = member.standing.yields_to if member.standing.why in ("copy", "tile") else []
    # Where each DSM lies whose word is already in.
    heard = {member.id: np.ones(depth.shape, bool)}
    for other in _in_turn([m for m in stack.places[member.place] if m.id != member.id]):
        if depth.min() >= ENOUGH or len(found.kept) == MOST_KEPT:
            break
        columns, rows = places_on(other.grid, grid, *probes)
        covers = (columns >= 0) & (columns < other.grid.width)
        covers &= (rows >= 0) & (rows < other.grid.height)
        if not covers.any() or other.is_stranger:
            continue
        betters = [heard[name] for name in other.standing.yields_to if name in heard]
        is_spare = bool(betters) and np.any(betters, axis=0)[covers].mean() > 0.5
        if other.dsm.made_from or other.id in originals or is_spare:
            if other.standing.why not in ("coarser", "bent", "tile"):
                found.repeats.append(other.id)
            if other.id in originals:
                heard[other.id] = covers
        elif np.mean(depth[covers] < ENOUGH) >= least_new_share:
            found.kept.append(other)
            heard[other.id] = covers
            depth += covers
    return found
