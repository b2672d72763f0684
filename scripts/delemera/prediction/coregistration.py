"""DSMs read on one grid and registered to each other, with no LiDAR."""

import math
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np
from rasterio.windows import Window
from scipy import sparse
from scipy.cluster.hierarchy import DisjointSet

from delemera.core.errors import InputError
from delemera.dataset.companions import Link, Repeats, link_between
from delemera.geodata.align.arrays import Offset
from delemera.geodata.align.levels import USUAL_PLANE, WIDEST_PLANE, Ties, robust_solution
from delemera.geodata.align.resample import Resampler
from delemera.geodata.crs.ground import convert, metres_per_unit, near_in_longitude, pixel_metres
from delemera.geodata.crs.scene_grid import scene_grid
from delemera.geodata.raster.geotiff import open_raster
from delemera.geodata.raster.grid import Grid, apply, require_size_within_limits
from delemera.geodata.raster.warp import warp

_SAME_SIZE = 1.02
# In pixels: a footprint that ends on a pixel's edge must not gain a column by rounding.
_SLACK = 1e-3
_LEAST_FILLED_SHARE = 0.02


def box_on(grid: Grid, other: Grid) -> np.ndarray:
    """The left, top, right and bottom of `other`, in whole pixels of `grid`."""
    x, y = convert(other.crs, grid.crs, *near_in_longitude(other, grid).outline())
    with np.errstate(invalid="ignore"):
        places = np.array(apply(~grid.transform, x, y))
    return np.append(np.floor(places.min(axis=1) + _SLACK), np.ceil(places.max(axis=1) - _SLACK))


def fused_grid(table: Path, grids: Sequence[Grid]) -> Grid:
    """The finest DSM's pixels, carried on over them all. Of equals, it takes the first's."""
    sizes = [math.prod(pixel_metres(grid)) for grid in grids]
    finest = next(g for g, size in zip(grids, sizes, strict=True) if size < _SAME_SIZE * min(sizes))
    lattice = finest if finest.is_north_up else scene_grid(str(table), finest, None)
    boxes = np.array([box_on(lattice, grid) for grid in grids])
    corner = boxes[:, :2].min(axis=0)
    far_corner = boxes[:, 2:].max(axis=0)
    remedy = "List only the DSMs of one place, and check `dsm_crs`."
    if not np.isfinite(boxes).all() or (
        np.prod(boxes[:, 2:] - boxes[:, :2], axis=1).sum()
        < _LEAST_FILLED_SHARE * np.prod(far_corner - corner)
    ):
        raise InputError(table, "its DSMs lie far apart, and do not overlap", remedy)
    left, top, width, height = (int(number) for number in (*corner, *(far_corner - corner)))
    require_size_within_limits(table, width, height, remedy)
    return lattice.part(Window(left, top, width, height))


@dataclass(frozen=True)
class Piece:
    """One DSM. `offset` is where it lies from the fused DSM, and `box` where it lay as given.

    A copy has no vote beside its original, and one that `is_derived` has none beside any other.
    Its rasters are opened for each read, since there may be more DSMs than a process may open.
    """

    id: str
    heights: Path
    errors: Path
    grid: Grid
    box: np.ndarray
    offset: Offset
    is_derived: bool = False
    copy_of: "Piece | None" = None
    error_band: int = 1
    error_scale: float = 1.0

    @property
    def centre(self) -> tuple[float, float]:
        """In metres from the grid's."""
        width, height = pixel_metres(self.grid)
        column, row = (self.box[:2] + self.box[2:]) / 2
        return (column - self.grid.width / 2) * width, (self.grid.height / 2 - row) * height

    def _ground(self, window: Window) -> Grid:
        east, north = metres_per_unit(self.grid.crs, *self.grid.centre)
        return self.grid.part(window).moved(self.offset.dx / east, self.offset.dy / north)

    @property
    def moved_box(self) -> np.ndarray:
        width, height = pixel_metres(self.grid)
        moved: np.ndarray = self.box + 2 * [-self.offset.dx / width, self.offset.dy / height]
        return moved

    def read(self, window: Window) -> np.ndarray:
        with open_raster(self.heights) as raster:
            heights = Resampler(raster).interpolated(self._ground(window))
        width, height = pixel_metres(self.grid)
        column, row = (self.box[:2] + self.box[2:]) / 2
        east = (np.arange(window.width) + window.col_off + 0.5 - column) * width
        north = (row - np.arange(window.height)[:, None] - window.row_off - 0.5) * height
        return np.asarray(heights - self.offset.rise(east, north))

    def read_errors(self, window: Window) -> np.ndarray:
        with open_raster(self.errors) as raster:
            return warp(raster, self._ground(window), band=self.error_band) * self.error_scale


def shared_areas(boxes: np.ndarray, box: np.ndarray) -> np.ndarray:
    sides = np.minimum(boxes[:, 2:], box[2:]) - np.maximum(boxes[:, :2], box[:2])
    areas: np.ndarray = np.prod(np.maximum(sides, 0), axis=1)
    return areas


def area_of(box: np.ndarray) -> float:
    return float(np.prod(box[2:] - box[:2]))


def box_of(window: Window) -> np.ndarray:
    left = window.col_off
    top = window.row_off
    return np.array([left, top, left + window.width, top + window.height])


_LINKS_EACH = 4
_MOST_TRIES_EACH = 12
_MOST_COMPARED = 40
_USUAL_SHIFT_METRES = 0.3
_WIDEST_SHIFT_METRES = 1000.0
_MOST_TIES_EACH = 256

# By the numbers of a piece and of the earlier one that it was measured against.
Links = dict[tuple[int, int], Link]


def _groups(count: int, links: Iterable[tuple[int, int]]) -> DisjointSet:
    groups = DisjointSet(range(count))
    for pair in links:
        groups.merge(*pair)
    return groups


def _measure_links(pieces: Sequence[Piece], advance: Callable[[], object]) -> Links:
    """Each against a few of the best that cover most of it, and any that join two groups."""
    boxes = np.array([piece.box for piece in pieces])
    groups = _groups(len(pieces), ())
    links: Links = {}
    for number, piece in enumerate(pieces):
        areas = shared_areas(boxes[:number], piece.box)
        quarters = np.ceil(4 * areas / area_of(piece.box))
        tried = 0
        tied = 0
        for other in np.argsort(-quarters, kind="stable")[: np.count_nonzero(areas)].tolist():
            if tried == _MOST_TRIES_EACH or (
                tied >= _LINKS_EACH and groups.connected(number, other)
            ):
                continue
            tried += 1
            corner = np.maximum(boxes[other], piece.box)[:2]
            far_corner = np.minimum(boxes[other], piece.box)[2:]
            link = link_between(piece, pieces[other], np.append(corner, far_corner))
            if link:
                links[number, other] = link
                groups.merge(number, other)
                tied += bool(link.ties)
        advance()
    return links


def _shifts(count: int, links: Links, pixel: float) -> np.ndarray:
    """(piece, 2)."""
    clear = {pair: link for pair, link in links.items() if link.determined}
    if not clear:
        return np.zeros((count, 2))
    rows = np.arange(len(clear)).repeat(2)
    signs = np.tile([1.0, -1.0], len(clear))
    terms = sparse.coo_array((signs, (rows, np.ravel(list(clear)))), shape=(len(clear), count))
    noise = np.array([pixel / math.sqrt(1 + len(link.ties)) for link in clear.values()])
    sizes = np.full(count, _USUAL_SHIFT_METRES), np.full(count, _WIDEST_SHIFT_METRES)
    measured = np.array([[link.dx, link.dy] for link in clear.values()])
    shares = np.ones(len(clear))
    return np.column_stack([robust_solution(terms, d, noise, shares, *sizes) for d in measured.T])


def _planes(pieces: Sequence[Piece], links: Links, votes: np.ndarray) -> np.ndarray:
    """(piece, 3): the level at its centre, and its two tilts. Only voters hold the whole level."""
    tied = {
        pair: link.ties.chosen(slice(None, None, 1 + len(link.ties) // _MOST_TIES_EACH))
        for pair, link in links.items()
        if link.ties
    }
    count = len(pieces)
    if not tied:
        return np.zeros((count, 3))
    blocks = []
    for (number, other), ties in tied.items():
        values = np.hstack([ties.terms(pieces[number].centre), -ties.terms(pieces[other].centre)])
        columns = np.tile(np.add.outer([3 * number, 3 * other], range(3)).ravel(), len(ties))
        rows = np.arange(len(ties)).repeat(6)
        blocks.append(sparse.coo_array((values.ravel(), (rows, columns)), (len(ties), 3 * count)))
    ties = Ties.joined(list(tied.values()))
    shares = np.concatenate([own.shares for own in tied.values()])
    usual = np.where(votes[:, None], USUAL_PLANE, WIDEST_PLANE)
    sizes = usual.ravel(), np.tile(WIDEST_PLANE, count)
    planes = robust_solution(sparse.vstack(blocks), ties.rise, ties.noise, shares, *sizes)
    return planes.reshape(count, 3)


def _middle(values: np.ndarray) -> float:
    """The median. Of two it is the earlier one, since their mean may lie between two datums."""
    order = np.argsort(values, kind="stable")
    return float(values[min(order[(len(values) - 1) // 2], order[len(values) // 2])])


def _placed(pieces: Sequence[Piece], links: Links, copies: Container[int] = ()) -> list[Piece]:
    """All overlaps are solved together. Each group then moves to its voters' median position."""
    count = len(pieces)
    shifts = _shifts(count, links, max(pixel_metres(pieces[0].grid)))
    votes = np.array([not (n in copies or piece.is_derived) for n, piece in enumerate(pieces)])
    planes = _planes(pieces, links, votes)
    shifted = [pair for pair, link in links.items() if link.determined]
    levelled = [pair for pair, link in links.items() if link.ties]
    for values, pairs in (
        (shifts[:, 0], shifted),
        (shifts[:, 1], shifted),
        (planes[:, 0], levelled),
    ):
        for group in map(sorted, _groups(count, pairs).subsets()):
            voters = [n for n in group if votes[n]] or group
            values[group] -= _middle(values[voters])
    determined = set(chain(*shifted))
    offsets = (
        Offset(dx, dy, dz, number in determined, *tilts)
        for number, (dx, dy, dz, *tilts) in enumerate(np.hstack([shifts, planes]).tolist())
    )
    return [replace(piece, offset=offset) for piece, offset in zip(pieces, offsets, strict=True)]


def _copies(pieces: Sequence[Piece], links: Links) -> dict[int, int]:
    """Each copy's original. The two are rated about alike, so only those just before are tried."""
    windows = {number: link.fullest for (number, _), link in reversed(links.items())}
    boxes = np.array([piece.box for piece in pieces])
    copies: dict[int, int] = {}
    for number in sorted(windows):
        present = np.flatnonzero(shared_areas(boxes[:number], box_of(windows[number]))).tolist()
        earlier = [other for other in present if other not in copies][-_MOST_COMPARED:]
        repeats = Repeats(*(pieces[other] for other in earlier))
        original = repeats.original_of(pieces[number], windows[number])
        if original is not None:
            copies[number] = earlier[original]
    return copies


def register_pieces(pieces: Sequence[Piece], advance: Callable[[], object]) -> list[list[Piece]]:
    """Takes them unmoved and the best first. Returns groups that share no ground."""
    pieces = sorted(pieces, key=lambda piece: piece.is_derived)
    links = _measure_links(pieces, advance)
    placed = _placed(pieces, links)
    copies = _copies(placed, links)
    if copies:
        placed = _placed(pieces, links, copies)
    for number, original in copies.items():
        placed[number] = replace(placed[number], copy_of=placed[original])
    groups = sorted(map(sorted, _groups(len(pieces), links).subsets()))
    return [[placed[number] for number in group] for group in groups]
