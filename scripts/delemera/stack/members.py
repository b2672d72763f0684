"""A registered stack. Each DSM in it is a layer that lies where the stack does, at its level."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
from rasterio.windows import Window

from delemera.geodata.crs.datums import commonest_datum
from delemera.geodata.crs.ground import pixel_metres
from delemera.geodata.raster.grid import Grid, apply
from delemera.stack.sources import Dsm
from delemera.stack.tiles import boxes_on, places_on

# Why a DSM has no vote. It is a `copy`, or a `tile` that shares a strip of one DSM with its
# neighbour. It `repeats` the DSMs of an output of ours, is far `coarser`, or is `bent`. Or it is a
# `stranger` that shows other ground, and fills no gap either.
Reason = Literal["copy", "tile", "repeats", "coarser", "bent", "stranger"]


@dataclass(frozen=True)
class Offset:
    """The metres that a DSM lies east of, north of and above its stack.

    If the shift is not `determined`, as on flat ground or in noise, dx and dy are 0. The tilts are
    in m/km, about the DSM's centre.
    """

    dx: float = 0.0
    dy: float = 0.0
    dz: float = 0.0
    determined: bool = False
    tilt_east: float = 0.0
    tilt_north: float = 0.0


@dataclass(frozen=True)
class Standing:
    """Why a DSM may have no vote. It counts only where those that it `yields_to` are void."""

    why: Reason | None = None
    yields_to: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Member:
    """A DSM with its offset, in its own terms too.

    `move` is in the units of its CRS. `plane` is how high it lies at its centre, and how much
    higher with each column and row. `place` numbers the DSMs that may touch, and `group` names the
    first of those that are linked. `bends` has the depth of any bowl between it and another, by id.
    """

    dsm: Dsm
    offset: Offset
    move: tuple[float, float]
    plane: tuple[float, float, float]
    place: int
    group: str
    standing: Standing = field(default_factory=Standing)
    bends: dict[str, float] = field(default_factory=dict)

    @classmethod
    def placed(cls, dsm: Dsm, offset: Offset, stack: Grid, place: int, group: str) -> Self:
        """Place a DSM. `offset` is along the stack's axes, beyond any shift that its row gives."""
        own = dsm.known_grid
        columns = own.width / 2 + np.array([0, 1, 0])
        rows = own.height / 2 + np.array([0, 0, 1])
        places = places_on(stack, own, columns, rows)
        # Metres east and north, for one of its own columns and one of its rows.
        steps = (places[:, 1:] - places[:, :1]) * np.multiply(pixel_metres(stack), [1, -1])[:, None]
        across, down = np.linalg.solve(steps, [-offset.dx, -offset.dy]).tolist()
        move = np.subtract(apply(own.transform, across, down), apply(dsm.grid.transform, 0, 0))
        per_column, per_row = (np.array([offset.tilt_east, offset.tilt_north]) @ steps).tolist()
        plane = offset.dz, per_column / 1000, per_row / 1000
        return cls(dsm, offset, (float(move[0]), float(move[1])), plane, place, group)

    @property
    def id(self) -> str:
        return self.dsm.id

    @property
    def is_stranger(self) -> bool:
        return self.standing.why == "stranger"

    @property
    def total_offset(self) -> Offset:
        """Its offset, with any shift that its row gives."""
        east, north = self.dsm.known_shift or (0, 0)
        return replace(self.offset, dx=self.offset.dx + east, dy=self.offset.dy + north)

    @cached_property
    def grid(self) -> Grid:
        """Its own pixels, moved to where the stack lies."""
        return self.dsm.grid.moved(*self.move)

    def footprint(self, grid: Grid) -> np.ndarray:
        """Give boxes on `grid` that hold all of its heights."""
        return boxes_on(grid, self.grid, self.dsm.blocks)

    def levelled(self, heights: np.ndarray, window: Window, sign: int = 1) -> np.ndarray:
        """Take heights on a window of it to the stack's level, or back with a `sign` of -1."""
        level, per_column, per_row = self.plane
        columns = np.arange(window.width) + window.col_off + (1 - self.grid.width) / 2
        rows = np.arange(window.height) + window.row_off + (1 - self.grid.height) / 2
        moved = heights - (sign * (level + per_column * columns)).astype(np.float32)
        moved -= (sign * per_row * rows).astype(np.float32)[:, None]
        return np.asarray(moved)

    def read(self, window: Window) -> np.ndarray:
        """Read a window of its own pixels, at the stack's level."""
        return self.levelled(self.dsm.read(window), window)


def datum_of(dsms: Sequence[Dsm]) -> str | None:
    """Choose a stack's vertical datum: the commonest of its pinned DSMs, or else of them all."""
    deciding = [dsm for dsm in dsms if dsm.known_shift is not None] or dsms
    return commonest_datum([dsm.vertical for dsm in sorted(deciding, key=lambda dsm: dsm.id)])


@dataclass(frozen=True)
class Stack:
    """Registered DSMs. `members` are in the order of their ids."""

    members: list[Member]

    @cached_property
    def by_id(self) -> dict[str, Member]:
        return {member.id: member for member in self.members}

    @cached_property
    def places(self) -> dict[int, list[Member]]:
        """The members that may touch, by the number of their place."""
        places: dict[int, list[Member]] = {}
        for member in self.members:
            places.setdefault(member.place, []).append(member)
        return places
