"""The engine of `rate`, `fuse`, `correct` and `predict`: a registered stack, tile by tile.

A tile's task reads its DSMs once, and writes its own piece of every product that was ordered. The
pieces are kept beside the output until it is whole, so a stopped run goes on from them.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from rasterio.windows import Window

from delemera.cluster.pool import Pool, ThreadPool, task_resources
from delemera.core.files import keep_only, resumable_folder
from delemera.core.records import digest, file_stamps
from delemera.core.stamps import VERSIONS
from delemera.geodata.raster.grid import Grid, widened
from delemera.geodata.raster.mosaic import Mosaic, Piece
from delemera.geodata.raster.warp import Layer, cached, remembered
from delemera.inputs.scene_table import Scene
from delemera.inputs.sources import with_sidecars
from delemera.prediction.fused_ground import FusedGround
from delemera.prediction.merging import FADE_PIXELS, Vote, fuse_tile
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
    tile_sides,
    tiles_of,
    window_of,
)
from delemera.stack.votes import COARSER

if TYPE_CHECKING:
    from delemera.prediction.mapper import Mapper, Prepared

logger = logging.getLogger(__name__)

# Beyond a fusion's fade, for interpolating the votes.
_SPARE_PIXELS = 4


@dataclass(frozen=True)
class Order:
    """What to make. The work is kept beside `output`. With no `mapper`, a fusion is the median.

    `mapped` are the ids of the scenes that get a map. `fused` names the DSMs in messages, if they
    are to be fused. Only the tiles in `area` are fused. `tell` hears each DSM's warnings,
    before the long work.
    """

    output: Path
    scenes: Mapping[str, Scene]
    mapper: "Mapper | None" = None
    mapped: Sequence[str] = ()
    fused: Path | None = None
    area: Grid | None = None
    tile_size: int | None = None
    tell: Callable[[str], object] = lambda _: None


@dataclass(frozen=True)
class _Part:
    """A window of a DSM's own pixels for the model, and the piece of its map if it gets one."""

    dsm: "Prepared"
    window: Window
    piece: Piece | None


@dataclass(frozen=True)
class _Tile:
    """`members` are fused on `grid` into `piece`, if there is one.

    With `surroundings`, a window that reaches beyond `grid`, the model passes once over them.
    """

    grid: Grid
    parts: list[_Part]
    members: list[Member] = field(default_factory=list)
    piece: Piece | None = None
    surroundings: Window | None = None

    @property
    def is_finished(self) -> bool:
        pieces = [self.piece, *(part.piece for part in self.parts)]
        return all(piece.path.exists() for piece in pieces if piece)


def _pass_over(mapper: "Mapper", tile: _Tile, surroundings: Window) -> None:
    grid = tile.grid.part(surroundings)
    layers: dict[str, Layer] = {member.id: member for member in tile.members}
    for part in tile.parts:
        member = part.dsm.member
        assert member
        under = _own_window(member.grid, grid, box_of(widened(grid.whole, _SPARE_PIXELS)))
        layers[member.id] = remembered(member, under or part.window)
    inside = Window(-surroundings.col_off, -surroundings.row_off, *tile.grid.shape[::-1])
    estimate, fusion = mapper.pass_over(tile.members, layers, grid, inside if tile.piece else None)
    for part in tile.parts:
        assert part.piece and estimate
        heights = layers[part.dsm.id].read(part.window)
        part.piece.write(mapper.read_map(part.dsm, part.window, heights, estimate))
    if tile.piece:
        assert fusion is not None
        tile.piece.write(fusion)


def _compute(mapper: "Mapper | None", label: str, tile: _Tile) -> None:
    """Write a tile's pieces. `label` names the progress among its DSMs, if that is to be shown."""
    if mapper is None:
        assert tile.piece
        tile.piece.write(fuse_tile(tile.members, {m.id: m for m in tile.members}, tile.grid))
        return
    if tile.surroundings:
        _pass_over(mapper, tile, tile.surroundings)
        return
    companions = [other for part in tile.parts for other in part.dsm.companions.kept]
    layers: dict[str, Layer] = {m.id: cached(m) for m in [*companions, *tile.members]}

    def predict(part: _Part) -> Vote | None:
        bands, vote = mapper.predict(part.dsm, part.window, layers, votes=bool(tile.piece))
        if part.piece:
            part.piece.write(bands)
        return vote

    votes = ThreadPool(task_resources()).map(predict, tile.parts, label, mapper.is_serial)
    if tile.piece:
        cast = list(filter(None, votes))
        tile.piece.write(fuse_tile(tile.members, layers, tile.grid, cast, mapper.error_scale))


def _own_window(own: Grid, grid: Grid, box: np.ndarray) -> Window | None:
    """The DSM's pixels under a box of the tiles' grid."""
    wide = widened(
        window_of(boxes_on(own, grid, box[None])[0]), 0 if own is grid else _SPARE_PIXELS
    )
    inside = overlaps_of(box_of(wide), box_of(own.whole))
    return window_of(inside) if area_of(inside) else None


class Computed:
    """The tiles of an order, and the pieces that they make. `prepared` is by id."""

    def __init__(self, order: Order, stack: Stack, folder: Path) -> None:
        self._order = order
        self.stack = stack
        self.ground = FusedGround.of(stack, order.fused) if order.fused and stack.members else None
        self.folder = folder / self._key()
        self.prepared: dict[str, Prepared] = {}
        self.map_pieces = defaultdict[str, list[Piece]](list)
        self.fusion_pieces: list[Piece] = []
        self._tiles: list[_Tile] = []

    def _key(self) -> str:
        """Pieces serve a later run only if all that they were made from is the same."""
        order = self._order
        scenes = [order.scenes[name] for name in sorted(order.scenes)]
        masks = [mask for scene in scenes for mask in (scene.water, scene.exclude) if mask]
        files = [*(file for scene in scenes for file in scene.rasters), *masks]
        files += [member.dsm.source.path for member in self.stack.members]
        return digest(
            [
                [version("delemera"), VERSIONS["fuse_dsms"], VERSIONS["rate_dsms"]],
                [file_stamps(with_sidecars(files)), repr(scenes)],
                [repr(member) for member in self.stack.members],
                [order.mapper and order.mapper.key, order.tile_size, bool(order.fused)],
                order.area and repr(order.area.record()),
                sorted(order.mapped),
            ]
        )

    def prepare(self, names: Sequence[str], pool: Pool) -> None:
        """Let the model look over each DSM as a whole. `names` are those that get a map."""
        mapper = self._order.mapper
        if mapper is None:
            return
        fused = [member.id for member in self.ground.members] if self.ground else []
        scenes = [self._order.scenes[name] for name in sorted({*names, *fused})]
        self.prepared = mapper.prepare(scenes, self.stack, self.folder, pool)
        for warning in dict.fromkeys(w for dsm in self.prepared.values() for w in dsm.warnings):
            self._order.tell(warning)

    def _part(self, dsm: "Prepared", grid: Grid, box: np.ndarray, mapped: set[str]) -> _Part | None:
        window = _own_window(dsm.placed_grid, grid, box)
        if window is None:
            return None
        if dsm.id not in mapped:
            return _Part(dsm, window, None)
        pieces = self.map_pieces[dsm.id]
        pieces.append(Piece.of(dsm.grid, window, dsm.folder / f"{len(pieces)}.tif"))
        return _Part(dsm, window, pieces[-1])

    def _add_tiles(self, grid: Grid, names: list[str], mapped: set[str], fuses: bool) -> None:
        members = [self.stack.by_id[name] for name in names if name in self.stack.by_id]
        footprints = [m.footprint(grid) for m in members] or [box_of(grid.whole)[None]]
        sides = tile_sides(
            grid,
            footprints,
            self._order.tile_size or (self._order.mapper.tile_size if self._order.mapper else None),
            is_striped=2 * sum(member.dsm.is_striped for member in members) > len(members),
        )
        # Registration may have moved a DSM over the grid's edge, and its map must be whole.
        outer = around(np.vstack([*footprints, box_of(grid.whole)]))
        for window, numbers in tiles_of(grid, footprints, sides).items():
            box = box_of(widened(window, FADE_PIXELS + _SPARE_PIXELS if fuses else 0))
            box = np.where(
                box_of(window) == box_of(grid.whole), around(np.stack([outer, box])), box
            )
            present = [self.prepared[names[n]] for n in numbers] if self.prepared else []
            parts = list(filter(None, (self._part(dsm, grid, box, mapped) for dsm in present)))
            if not (fuses and self._is_wanted(grid, window)):
                self._tiles.append(_Tile(grid.part(window), [p for p in parts if p.piece]))
                continue
            voters = (
                [part.dsm.id for part in parts] if self.prepared else [names[n] for n in numbers]
            )
            if voters:
                piece = self._fusion_piece(grid, window)
                voting = [self.stack.by_id[name] for name in voters]
                self._tiles.append(_Tile(grid.part(window), parts, voting, piece))

    def _add_passes(self, grid: Grid, members: list[Member], mapped: set[str], fuses: bool) -> None:
        """The tiles depend on the members alone, so that every command gives the same map."""
        footprints = [member.footprint(grid) for member in members]
        is_striped = 2 * sum(member.dsm.is_striped for member in members) > len(members)
        outer = around(np.vstack([*footprints, box_of(grid.whole)]))
        sides = tile_sides(grid, footprints, None, is_striped)
        for window, numbers in tiles_of(grid, footprints, sides).items():
            present = [members[number] for number in numbers]
            box = np.where(box_of(window) == box_of(grid.whole), outer, box_of(window))
            own = [self.prepared[member.id] for member in present if member.id in mapped]
            parts = list(filter(None, (self._part(dsm, grid, box, mapped) for dsm in own)))
            is_fused = fuses and self._is_wanted(grid, window)
            if parts or is_fused:
                piece = self._fusion_piece(grid, window) if is_fused else None
                corner = np.tile(box_of(window)[:2], 2)
                surroundings = widened(window_of(box - corner), HALO)
                self._tiles.append(_Tile(grid.part(window), parts, present, piece, surroundings))

    def _is_wanted(self, grid: Grid, window: Window) -> bool:
        area = self._order.area
        return area is None or bool(area_of(overlaps_of(box_on(grid, area), box_of(window))) > 0)

    def _fusion_piece(self, grid: Grid, window: Window) -> Piece:
        path = self.folder / "fusion" / f"{len(self.fusion_pieces)}.tif"
        self.fusion_pieces.append(Piece.of(grid, window, path))
        return self.fusion_pieces[-1]

    def stack_of(self, name: str) -> tuple[Grid, list[Member]]:
        """Give the grid and the members of the pass from which a DSM's map is read."""
        member = self.stack.by_id[name]
        if not self.prepared[name].companions.kept:
            return member.grid, [member]
        members = [
            other
            for other in self.stack.places[member.place]
            if other.standing.why != "stranger" and not other.dsm.made_from
        ]
        alike = [
            other for other in members if other.dsm.pixel_size * COARSER > member.dsm.pixel_size
        ]
        return common_grid([other.dsm.known_grid for other in alike]), members

    def _plan_passes(self, mapped: set[str]) -> None:
        """Maps share the fusion's pass, if it is of the same stack."""
        waiting = sorted(mapped)
        stacks = {name: self.stack_of(name) for name in waiting}
        if self.ground:
            fused = self.ground.grid, self.ground.members
            is_plain = not any(member.dsm.is_fusion for member in self.ground.members)
            shared = {name for name in waiting if is_plain and stacks[name] == fused}
            self._add_passes(*fused, shared, fuses=True)
            waiting = [name for name in waiting if name not in shared]
        while waiting:
            stack = stacks[waiting[0]]
            shared = {name for name in waiting if stacks[name] == stack}
            self._add_passes(*stack, shared, fuses=False)
            waiting = [name for name in waiting if name not in shared]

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

    def compute(self, names: Sequence[str], pool: Pool) -> None:
        """Make every piece that is not there yet. `names` are the DSMs that get a map."""
        mapped = set(names)
        mapper = self._order.mapper
        if mapper and mapper.passes_once:
            planned = {name for name in mapped if mapper.is_in_pass(self.stack.by_id.get(name))}
            self._plan_passes(planned)
        else:
            fused = [member.id for member in self.ground.members] if self.ground else []
            planned = set(fused)
            if self.ground:
                self._add_tiles(self.ground.grid, fused, mapped, fuses=True)
        for grid, group in self._frames(mapped - planned):
            self._add_tiles(grid, group, mapped, fuses=False)
        # Only now, since an earlier run may have skipped a DSM and gone on without it.
        keep_only(self.folder)
        waiting = [tile for tile in self._tiles if not tile.is_finished]
        if len(waiting) < len(self._tiles):
            done = len(self._tiles) - len(waiting)
            logger.info("Going on from an earlier run: %d of %d tiles.", done, len(self._tiles))
        is_serial = bool(mapper and mapper.is_serial)
        labels = ("", "predicting") if len(waiting) == 1 else ("computing tiles", "")
        pool.map(partial(_compute, mapper, labels[1]), waiting, labels[0], is_serial)


def _write(order: tuple[Mosaic, Path]) -> None:
    mosaic, output = order
    mosaic.write(output, task_resources().threads)


def write_mosaics(mosaics: Sequence[tuple[Mosaic, Path]], pool: Pool) -> None:
    """Join each mosaic's pieces into its output."""
    pool.map(_write, mosaics, "writing")


def _unplaced(order: Order, survey: Survey) -> set[str]:
    """Those with no georeferencing. They are in no stack, and can still be mapped alone."""
    mapper = order.mapper
    names = survey.skipped.keys() & order.mapped
    return {name for name in names if mapper and mapper.maps_alone(order.scenes[name])}


@contextmanager
def computed(order: Order, survey: Survey, pool: Pool) -> Iterator[Computed | None]:
    """Compute an order's tiles. Gives None if no DSM that it asks for can be used.

    A DSM that proves unusable joins the survey's `skipped`, and the work starts again without it.
    """
    unplaced = _unplaced(order, survey)
    with resumable_folder(order.output) as folder:
        while True:
            is_wanted = order.fused or any(dsm.id in order.scenes for dsm in survey.dsms)
            stack = survey.registered(pool) if is_wanted else Stack([])
            names = [name for name in order.mapped if name in stack.by_id or name in unplaced]
            if not (names or (order.fused and stack.members)):
                yield None
                return
            work = Computed(order, stack, folder)
            try:
                work.prepare(names, pool)
                work.compute(names, pool)
            except UnusableDsms as unusable:
                unplaced -= unusable.errors.keys()
                survey.skip(unusable.errors)
            else:
                yield work
                return
