"""The engine of `rate`, `fuse`, `correct` and `predict`: a registered stack, tile by tile.

A tile's task reads its DSMs once, and writes its own piece of every product that was ordered. The
pieces are kept beside the output until it is whole, so a stopped run goes on from them.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from rasterio.windows import Window

from delemera.cluster.pool import Pool, task_resources
from delemera.core.files import FilePath, keep_only, resumable_folder
from delemera.core.records import digest, file_stamps
from delemera.core.stamps import VERSIONS
from delemera.core.warnings import warn
from delemera.geodata.raster.grid import Grid, widened
from delemera.geodata.raster.mosaic import Mosaic, Piece
from delemera.geodata.raster.warp import Layer, remembered
from delemera.inputs.scene_table import Scene
from delemera.inputs.sources import with_sidecars
from delemera.prediction.merging import FADE_PIXELS, FusedGround, fuse_tile
from delemera.prediction.outputs import files_of
from delemera.stack.members import Member, Stack
from delemera.stack.registration import Survey
from delemera.stack.sources import UnusableDsms
from delemera.stack.tiles import (
    HALO,
    area_of,
    around,
    box_of,
    box_on,
    boxes_on,
    common_grid,
    overlaps_of,
    shared_areas,
    tile_sides,
    tiles_of,
    window_of,
)
from delemera.stack.votes import COARSER

if TYPE_CHECKING:
    from delemera.prediction.mapper import Mapper
    from delemera.prediction.open_dsm import Prepared

logger = logging.getLogger(__name__)

# Beyond a fusion's fade, for interpolating the votes.
_SPARE_PIXELS = 4


@dataclass(frozen=True)
class Options:
    """The keywords of a command that say how its work is done."""

    tile_size: int | None = None
    cores: int | None = None
    scheduler: str | None = None
    trust_code: bool = False
    device: str | None = None
    exclude: FilePath | None = None


@dataclass(frozen=True)
class Order:
    """What to make. The work is kept beside `output`. With no `mapper`, a fusion is the median.

    `mapped` are the ids of the scenes that get a map. `fused` names the DSMs in messages, if they
    are to be fused. Only the tiles in `area` are fused. If it `warns`, the user is told each DSM's
    warnings before the long work.
    """

    output: Path
    scenes: Mapping[str, Scene]
    mapper: "Mapper | None" = None
    mapped: Sequence[str] = ()
    fused: Path | None = None
    area: Grid | None = None
    warns: bool = False


@dataclass(frozen=True)
class Part:
    """A window of a DSM's own pixels for the model, and the piece of its map if it gets one."""

    dsm: "Prepared"
    window: Window
    piece: Piece | None

    def read_under(self, grid: Grid) -> Layer:
        """Read the DSM once, at the stack's level, for a pass over `grid` and for its map."""
        member = self.dsm.member
        assert member
        under = _own_window(member.grid, grid, box_of(widened(grid.whole, _SPARE_PIXELS)))
        return remembered(member, under or self.window)


@dataclass(frozen=True)
class Tile:
    """One task. Its `members` are fused on `grid` into `piece`, if there is one.

    With `surroundings`, a window that reaches beyond `grid`, the model passes once over them.
    """

    grid: Grid
    parts: list[Part]
    members: list[Member]
    piece: Piece | None
    surroundings: Window | None

    @property
    def is_finished(self) -> bool:
        """Whether an earlier run wrote all of its pieces."""
        pieces = [self.piece, *(part.piece for part in self.parts)]
        return all(piece.path.exists() for piece in pieces if piece)


def _compute(mapper: "Mapper | None", label: str, tile: Tile) -> None:
    if mapper:
        mapper.compute(tile, label)
    elif tile.piece:
        tile.piece.write(fuse_tile(tile.members, tile.grid))


def _own_window(own: Grid, grid: Grid, box: np.ndarray) -> Window | None:
    """Find a DSM's `own` pixels under a box of the tiles' grid."""
    under = window_of(boxes_on(own, grid, box[None])[0])
    wide = widened(under, 0 if own is grid else _SPARE_PIXELS)
    inside = overlaps_of(box_of(wide), box_of(own.whole))
    return window_of(inside) if area_of(inside) else None


def _cut(
    grid: Grid, members: list[Member], most: int | None, margin: int
) -> Iterator[tuple[Window, np.ndarray, list[int]]]:
    """Give each tile's window, its box with a `margin`, and the numbers of the members on it."""
    footprints = [member.footprint(grid) for member in members] or [box_of(grid.whole)[None]]
    is_striped = 2 * sum(member.dsm.is_striped for member in members) > len(members)
    sides = tile_sides(grid, footprints, most, is_striped)
    # Registration may have moved a DSM over the grid's edge, and its map must be whole.
    outer = around(np.vstack([*footprints, box_of(grid.whole)]))
    for window, numbers in tiles_of(grid, footprints, sides).items():
        box = box_of(widened(window, margin))
        is_at_edge = box_of(window) == box_of(grid.whole)
        yield window, np.where(is_at_edge, around(np.stack([outer, box])), box), numbers


class Computed:
    """The tiles of an order, and the pieces that they make. `prepared` is by id."""

    def __init__(self, order: Order, survey: Survey, stack: Stack, root: Path, pool: Pool) -> None:
        self.order = order
        self.survey = survey
        self.stack = stack
        self.pool = pool
        self.ground = FusedGround.of(stack, order.fused) if order.fused and stack.members else None
        self.folder = root / self._key()
        self.prepared: dict[str, Prepared] = {}
        self.map_pieces = defaultdict[str, list[Piece]](list)
        self.fusion_pieces: list[Piece] = []
        self._tiles: list[Tile] = []

    def _key(self) -> str:
        """Pieces serve a later run only if all that they were made from is the same."""
        order = self.order
        scenes = [order.scenes[name] for name in sorted(order.scenes)]
        files = files_of(scenes) + [member.dsm.source.path for member in self.stack.members]
        return digest(
            [
                [version("delemera"), VERSIONS["fuse_dsms"], VERSIONS["rate_dsms"]],
                [file_stamps(with_sidecars(files)), repr(scenes)],
                [repr(member) for member in self.stack.members],
                [order.mapper and order.mapper.key, bool(order.fused)],
                order.area and repr(order.area.record()),
                sorted(order.mapped),
            ]
        )

    def _part(self, dsm: "Prepared", grid: Grid, box: np.ndarray, mapped: set[str]) -> Part | None:
        window = _own_window(dsm.placed_grid, grid, box)
        if window is None:
            return None
        if dsm.id not in mapped:
            return Part(dsm, window, None)
        pieces = self.map_pieces[dsm.id]
        pieces.append(Piece.of(dsm.grid, window, dsm.folder / f"{len(pieces)}.tif"))
        return Part(dsm, window, pieces[-1])

    def _add_tiles(
        self, grid: Grid, names: list[str], mapped: set[str], fuses: bool, is_pass: bool
    ) -> None:
        """Cut a grid into the tasks that map some of these DSMs, and may fuse them all.

        A pass's tiles depend on its members alone, so that every command gives the same map.
        """
        area = box_on(grid, self.order.area) if self.order.area else None
        members = [self.stack.by_id[name] for name in names if name in self.stack.by_id]
        most = self.order.mapper.tile_size if self.order.mapper and not is_pass else None
        margin = FADE_PIXELS + _SPARE_PIXELS if fuses and not is_pass else 0
        for window, box, numbers in _cut(grid, members, most, margin):
            is_fused = fuses and (area is None or shared_areas(area, box_of(window)) > 0)
            takes_votes = is_fused and self.order.mapper and not is_pass
            present = [names[number] for number in numbers]
            read = [self.prepared[name] for name in present if takes_votes or name in mapped]
            parts = list(filter(None, (self._part(dsm, grid, box, mapped) for dsm in read)))
            present = [part.dsm.id for part in parts] if takes_votes else present
            piece = self._fusion_piece(grid, window) if is_fused and present else None
            if parts or piece:
                stacked = [self.stack.by_id[name] for name in present if piece or is_pass]
                halo = widened(window_of(box - np.tile(box_of(window)[:2], 2)), HALO)
                tile = Tile(grid.part(window), parts, stacked, piece, halo if is_pass else None)
                self._tiles.append(tile)

    def _fusion_piece(self, grid: Grid, window: Window) -> Piece:
        path = self.folder / "fusion" / f"{len(self.fusion_pieces)}.tif"
        self.fusion_pieces.append(Piece.of(grid, window, path))
        return self.fusion_pieces[-1]

    def stack_of(self, name: str) -> tuple[Grid, list[Member]]:
        """Give the grid and the members of the pass from which a DSM's map is read."""
        member = self.stack.by_id[name]
        if not self.prepared[name].companions.kept:
            return member.grid, [member]
        place = self.stack.places[member.place]
        members = [other for other in place if not (other.is_stranger or other.dsm.made_from)]
        alike = [m.dsm for m in members if m.dsm.pixel_size * COARSER > member.dsm.pixel_size]
        return common_grid([dsm.known_grid for dsm in alike]), members

    def _add_passes(self, mapped: set[str]) -> None:
        """Plan one pass for each stack. Maps share the fusion's, if it is of the same stack."""
        waiting = {name: self.stack_of(name) for name in sorted(mapped)}

        def add(grid: Grid, members: list[Member], fuses: bool) -> None:
            has_maps = not (fuses and any(member.dsm.is_fusion for member in members))
            shared = {name for name in waiting if has_maps and waiting[name] == (grid, members)}
            self._add_tiles(grid, [member.id for member in members], shared, fuses, is_pass=True)
            for name in shared:
                del waiting[name]

        if self.ground:
            add(self.ground.grid, self.ground.members, fuses=True)
        while waiting:
            add(*next(iter(waiting.values())), fuses=False)

    def _frames(self, names: set[str]) -> Iterator[tuple[Grid, list[str]]]:
        """Group DSMs that are only mapped: those that read each other, and have like pixels."""
        groups = defaultdict[tuple[object, ...], list[str]](list)
        for name in sorted(names):
            dsm = self.prepared[name]
            member = self.stack.by_id.get(name)
            if member and dsm.companions.kept:
                scale = round(math.log(member.dsm.pixel_size, COARSER))
                groups[member.place, scale].append(name)
            else:
                groups[name,].append(name)
        for group in groups.values():
            grids = [self.prepared[name].placed_grid for name in group]
            yield grids[0] if len(grids) == 1 else common_grid(grids), group

    def _plan(self, mapped: set[str]) -> None:
        mapper = self.order.mapper
        fused = [member.id for member in self.ground.members] if self.ground else []
        if mapper:
            self.prepared = mapper.prepare(self, sorted({*mapped, *fused}))
        if self.order.warns:
            warn(*(warning for dsm in self.prepared.values() for warning in dsm.warnings))
        planned = set(fused)
        if mapper and mapper.passes_once:
            planned = {name for name in mapped if mapper.is_in_pass(self.prepared[name].member)}
            self._add_passes(planned)
        elif self.ground:
            self._add_tiles(self.ground.grid, fused, mapped, fuses=True, is_pass=False)
        for grid, group in self._frames(mapped - planned):
            self._add_tiles(grid, group, mapped, fuses=False, is_pass=False)

    def compute(self, mapped: set[str]) -> None:
        """Make every piece that is not there yet. `mapped` are the DSMs that get a map."""
        self._plan(mapped)
        # Only now, since an earlier run may have skipped a DSM and gone on without it.
        keep_only(self.folder)
        waiting = [tile for tile in self._tiles if not tile.is_finished]
        if done := len(self._tiles) - len(waiting):
            logger.info("Going on from an earlier run: %d of %d tiles.", done, len(self._tiles))
        mapper = self.order.mapper
        is_serial = bool(mapper and mapper.is_serial)
        # With one tile, the progress is shown among its DSMs.
        of_tiles, of_dsms = ("", "predicting") if len(waiting) == 1 else ("computing tiles", "")
        self.pool.map(partial(_compute, mapper, of_dsms), waiting, of_tiles, is_serial)

    def write(self, mosaics: Sequence[tuple[Mosaic, Path]]) -> None:
        """Join each mosaic's pieces into its output."""
        self.pool.map(_write, mosaics, "writing")


def _write(order: tuple[Mosaic, Path]) -> None:
    mosaic, output = order
    mosaic.write(output, task_resources().threads)


@contextmanager
def computed(order: Order, survey: Survey, pool: Pool) -> Iterator[Computed | None]:
    """Compute an order's tiles. Gives None if no DSM that it asks for can be used.

    A DSM that proves unusable joins the survey's `skipped`, and the work starts again without it.
    """
    # A DSM with no georeferencing is in no stack, and can still be mapped alone.
    refused = survey.skipped.keys() & order.mapped
    unplaced = {n for n in refused if order.mapper and order.mapper.maps_alone(order.scenes[n])}
    with resumable_folder(order.output) as folder:
        while True:
            is_wanted = order.fused or any(dsm.id in order.scenes for dsm in survey.dsms)
            stack = survey.registered(pool) if is_wanted else Stack([])
            names = {name for name in order.mapped if name in stack.by_id or name in unplaced}
            if not (names or (order.fused and stack.members)):
                yield None
                return
            work = Computed(order, survey, stack, folder, pool)
            try:
                work.compute(names)
            except UnusableDsms as unusable:
                unplaced -= unusable.errors.keys()
                survey.skip(unusable.errors)
            else:
                yield work
                return
