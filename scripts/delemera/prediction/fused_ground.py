"""Which of a stack's DSMs a fusion takes, and the grid that it is written on."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from delemera.core.errors import InputError
from delemera.core.files import is_same_file
from delemera.geodata.crs.datums import is_on
from delemera.geodata.raster.grid import Grid, require_size_within_limits
from delemera.stack.members import Member, Stack, datum_of
from delemera.stack.tiles import area_of, around, box_on, common_grid, finest_lattice

_LEAST_FILLED_SHARE = 0.02
_ONE_PLACE = "List only the DSMs of one place, and check `dsm_crs`."


def _lie_far_apart(members: list[Member]) -> bool:
    grids = [member.dsm.known_grid for member in members]
    lattice = finest_lattice(grids)
    boxes = np.array([box_on(lattice, grid) for grid in grids])
    if len({member.place for member in members}) == 1:
        return False
    if not np.isfinite(boxes).all():
        return True
    return bool(area_of(boxes).sum() < _LEAST_FILLED_SHARE * area_of(around(boxes)))


@dataclass(frozen=True)
class FusedGround:
    """The `grid` has the finest DSM's pixels, over all the footprints as they were given."""

    members: list[Member]
    grid: Grid
    left_out: dict[str, InputError] = field(default_factory=dict)

    def has(self, path: str) -> bool:
        """Tell whether this file is one of the DSMs."""
        return any(is_same_file(member.dsm.source.path, path) for member in self.members)

    @property
    def vertical(self) -> str | None:
        """The datum of the fused heights. It is unknown if any linked group is not on it."""
        datum = datum_of([member.dsm for member in self.members])
        on_it = {member.group for member in self.members if is_on(datum, member.dsm.vertical)}
        return datum if all(member.group in on_it for member in self.members) else None

    @classmethod
    def of(cls, stack: Stack, table: Path) -> Self:
        """DSMs that lie far from most are left out. If no place has most, `table` is refused."""
        members = [member for member in stack.members if member.standing.why != "stranger"]
        left_out = {
            member.id: InputError(
                member.dsm.source.path,
                "does not show the ground that the other DSMs agree on",
                "It may be cloud, noise, or no DSM. If it is only misplaced, give its `align_dx` "
                "and `align_dy` in a scene table.",
            )
            for member in stack.members
            if member.standing.why == "stranger"
        }
        if _lie_far_apart(members):
            places = [member.place for member in members]
            main = int(np.bincount(places).argmax())
            if 2 * places.count(main) <= len(places):
                raise InputError(table, "its DSMs lie far apart, and do not overlap", _ONE_PLACE)
            left_out |= {
                member.id: InputError(
                    member.dsm.source.path, "lies far from the other DSMs", _ONE_PLACE
                )
                for member in members
                if member.place != main
            }
            members = [member for member in members if member.place == main]
        grid = common_grid([member.dsm.known_grid for member in members])
        widest = max(members, key=lambda m: math.prod(m.grid.shape) * m.dsm.pixel_size**2)
        remedy = f"The result has the finest DSM's pixels. Crop {widest.id}, or leave it out."
        require_size_within_limits(table, grid.width, grid.height, remedy)
        return cls(members, grid, left_out)
