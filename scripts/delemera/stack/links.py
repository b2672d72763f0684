"""How one DSM lies against another, measured on a bounded sample of the ground that they share."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
from rasterio.windows import Window

from delemera.geodata.align.pose import Pose
from delemera.geodata.align.resample import Resampler, shifted
from delemera.geodata.align.shift import Windows, refine_shift, search_shift
from delemera.geodata.crs.ground import pixel_metres
from delemera.geodata.raster.grid import Grid, cut, widened
from delemera.geodata.raster.warp import ComputedLayer, Layer
from delemera.stack.copies import spread
from delemera.stack.sources import Dsm, blaming, open_mask_near
from delemera.stack.ties import Ties
from delemera.stack.tiles import (
    area_of,
    around,
    box_on,
    boxes_on,
    even_sides,
    overlaps_of,
    shared_areas,
    touched,
)

REACH_METRES = 30.0
_LEAST_REACH_PIXELS = 5
# A window has this many cells a side. Cells are no finer than this, so that it spans the reach.
_SIDE = 256
_FINEST_CELL_METRES = 0.25
# Of an overlap's windows: how many give ties, for a small overlap and for a large one.
_WINDOWS_TIED = 6, 16
_WINDOWS_SEARCHED = 4
_TRIES_EACH = 4
_TIE_SIDE = 24
_FEWEST_SHARED_PIXELS = 48
# With no relief in common, only ground this quiet shows that a level is no cloud's.
_QUIET_METRES = 0.3
_CLOUD_METRES = 40.0
# Shifts between real DSMs scatter by their ties' noise where they share a square of this side.
_SHIFT_SCATTER_PIXELS = 240
# Steps that spread points evenly over a square, however few are taken (Roberts's R2 sequence).
_EVEN_STEPS = np.array([0.754878, 0.569840])


@dataclass(frozen=True)
class Link:
    """The metres that a DSM lies east and north of another, beyond any shifts that rows give.

    A shift of None did not stand out, and one that did is uncertain by about `doubt` metres.
    Without `ties`, nothing tells the level. Their places are metres from the centre of the stack's
    grid. `bend` is the depth of any bowl or saddle between the two. `fullest` are two small grids
    of ground that both have.
    """

    shift: tuple[float, float] | None
    doubt: float
    ties: Ties
    bend: float
    fullest: list[Grid]


def _spread_out(boxes: np.ndarray, overlap: np.ndarray) -> Iterator[np.ndarray]:
    """Order windows so that the first few span the overlap. Those it hardly touches come last."""
    areas = shared_areas(boxes, overlap)
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    penalties = np.where(areas < areas.max() / 4, 1e9, 0.0)
    for step in range(len(boxes)):
        point = overlap[:2] + (0.2 + step * _EVEN_STEPS) % 1 * (overlap[2:] - overlap[:2])
        nearest = (np.hypot(*(centres - point).T) + penalties).argmin()
        penalties[nearest] = np.inf
        yield boxes[nearest]


def _differences(windows: Windows, shift: tuple[float, float]) -> Iterator[np.ndarray]:
    """Each window's heights, moved back by the shift, less the reference's."""
    columns = shift[0] / windows.pixel[0]
    rows = -shift[1] / windows.pixel[1]
    whole = Window(round(columns), round(rows), *windows.heights.shape[:0:-1])
    rest = columns - whole.col_off, rows - whole.row_off
    for heights, reference in zip(windows.heights, windows.reference, strict=True):
        yield shifted(cut(heights, widened(whole, 2)), windows.pixel, *rest) - reference


def _ties(windows: Windows, shift: tuple[float, float], side: int) -> Ties:
    parts = zip(_differences(windows, shift), windows.corners.tolist(), strict=True)
    return Ties.joined([Ties.of(part, windows.pixel, side, corner) for part, corner in parts])


def _without_cloud(windows: Windows, at: Pose, factor: int) -> Windows:
    """Void the heights that lie far off the level of the ground on which the two agree."""
    sample = (windows.heights[:, ::8, ::8] - windows.reference[:, ::8, ::8]).ravel()
    if spread(sample) < _CLOUD_METRES / 2:
        return windows
    coarse = windows.coarser(factor)
    ties = _ties(coarse, (at.dx, at.dy), _TIE_SIDE // 3).agreeing()
    if not ties:
        return windows
    apart = windows.heights - windows.reference - np.float32(np.median(ties.rise))
    is_cloud = np.abs(apart) > _CLOUD_METRES + np.ptp(ties.rise)
    return replace(windows, heights=np.where(is_cloud, np.float32(np.nan), windows.heights))


def _shift_of(windows: Windows, reach: float) -> tuple[float, float] | None:
    shared = np.isfinite(windows.heights + windows.reference).sum(axis=(1, 2))
    order = np.argsort(-shared, kind="stable")
    # Cloud or water may fill the first few.
    for chosen in np.array_split(order, range(_WINDOWS_SEARCHED, len(order), _WINDOWS_SEARCHED)):
        parts = (part[chosen] for part in (windows.heights, windows.reference, windows.corners))
        heights, reference, corners = parts
        some = Windows(heights, reference, corners, windows.pixel)
        rough = search_shift(some, reach)
        shift = refine_shift(_without_cloud(some, rough.pose, rough.pixels), rough, reach)
        if shift:
            return shift
    return None


def _doubt_of(windows: Windows, ties: Ties) -> float:
    """Matching displaces whole buildings, so noisy DSMs need much ground to fix a shift."""
    if not ties:
        return math.inf
    shared = np.count_nonzero(np.isfinite(windows.heights + windows.reference))
    scatter = float(np.median(ties.noise)) * _SHIFT_SCATTER_PIXELS / math.sqrt(shared)
    return math.hypot(max(windows.pixel) / 50, scatter)


def _fullest(windows: Windows, parts: list[Grid]) -> list[Grid]:
    """Two quarters of windows. Any that is nearly the fullest will do, so links choose alike."""
    height, width = (max(1, side // 2) for side in parts[0].shape)
    shared = np.isfinite(windows.heights + windows.reference)
    quarters = [
        (number, Window(left, top, width, height))
        for left in (0, width)
        for top in (0, height)
        for number in range(len(parts))
    ]
    counts = np.array([np.count_nonzero(shared[n][part.toslices()]) for n, part in quarters])
    order = np.argsort(-np.minimum(counts, 0.6 * counts.max()), kind="stable")[:2]
    return [parts[quarters[at][0]].part(quarters[at][1]) for at in order if counts[at]]


class _Sampler:
    """Reads DSMs in windows of a stack's grid. Links share windows, so each is read once."""

    def __init__(self, grid: Grid, files: ExitStack) -> None:
        self._grid = grid
        self._pixel = max(pixel_metres(grid))
        self._files = files
        self._masks: dict[tuple[str, str], Layer | None] = {}
        self._read: dict[tuple[str, int, Window], np.ndarray] = {}

    def _factor(self, pair: Sequence[Dsm]) -> int:
        """How many of the grid's pixels make a cell. It is as coarse as the coarser DSM."""
        overlap = overlaps_of(*(box_on(self._grid, dsm.known_grid) for dsm in pair))
        for_reach = min(_FINEST_CELL_METRES / self._pixel, math.sqrt(area_of(overlap)) / _SIDE)
        coarser = max(dsm.pixel_size for dsm in pair) / self._pixel
        return max(1, min(int(max(for_reach, coarser) + 0.01), *self._grid.shape))

    def _masked(self, dsm: Dsm, part: Grid) -> Iterator[np.ndarray]:
        for path, column in dsm.masks.items():
            if (dsm.id, path) not in self._masks:
                opened = open_mask_near(path, column, dsm.grid)
                self._masks[dsm.id, path] = self._files.enter_context(opened)
            mask = self._masks[dsm.id, path]
            if mask:
                yield Resampler(mask).nearest(part) > 0

    def _heights(self, dsm: Dsm, factor: int, window: Window) -> np.ndarray:
        if (dsm.id, factor, window) not in self._read:
            part = self._grid.coarser(factor).part(window)
            source = Resampler(ComputedLayer(dsm.known_grid, dsm.read))
            if source.window_under(part):
                heights = source.nearest(part)
            else:
                heights = source.averaged(part, factor * self._pixel)
            with blaming(dsm.id):
                for is_masked in self._masked(dsm, part):
                    heights[is_masked] = np.nan
            self._read[dsm.id, factor, window] = heights
        return self._read[dsm.id, factor, window]

    def _slip(self, dsm: Dsm, cells: Grid) -> np.ndarray:
        """The metres east and north that reading whole pixels has moved the DSM."""
        under = Resampler(ComputedLayer(dsm.known_grid, dsm.read)).window_under(cells)
        return np.multiply(under[1:], dsm.pixel) * [1, -1] if under else np.zeros(2)

    def _shared_windows(self, pair: Sequence[Dsm], factor: int) -> list[Window]:
        cells = self._grid.coarser(factor)
        # A fine DSM under a coarse one would be read for kilometres.
        finer = factor * self._pixel / min(dsm.pixel_size for dsm in pair)
        side = int(np.clip(5 * _SIDE / finer, _SIDE // 4, _SIDE))
        sides = even_sides(cells, (side, side))
        footprints = [boxes_on(cells, dsm.known_grid, dsm.blocks) for dsm in pair]
        common = set.intersection(*(touched(boxes, cells, sides) for boxes in footprints))
        if not common:
            return []
        corners = np.array(sorted(common))[:, ::-1] * sides
        candidates = _spread_out(
            np.hstack([corners, corners + sides]), overlaps_of(*map(around, footprints))
        )
        wanted = int(np.clip(math.sqrt(len(common)) / 2, *_WINDOWS_TIED))
        tried = (Window(*box[:2].tolist(), *sides) for box in candidates)

        def is_shared(window: Window) -> bool:
            ours, theirs = (self._heights(dsm, factor, window) for dsm in pair)
            return int(np.count_nonzero(np.isfinite(ours + theirs))) >= _FEWEST_SHARED_PIXELS

        return list(islice(filter(is_shared, islice(tried, _TRIES_EACH * wanted)), wanted))

    def link(self, dsm: Dsm, other: Dsm, reach: float) -> Link | None:
        """None if the two have no heights in common."""
        factor = self._factor([dsm, other])
        chosen = self._shared_windows([dsm, other], factor)
        if not chosen:
            return None
        cells = self._grid.coarser(factor)
        fine = pixel_metres(self._grid)
        pixel = factor * fine[0], factor * fine[1]
        corners = factor * np.array([[window.col_off, window.row_off] for window in chosen])
        windows = Windows(
            np.stack([self._heights(dsm, factor, window) for window in chosen]),
            np.stack([self._heights(other, factor, window) for window in chosen]),
            (corners - np.divide(self._grid.shape[::-1], 2)) * fine * [1, -1],
            pixel,
        )
        slip_east, slip_north = (self._slip(dsm, cells) - self._slip(other, cells)).tolist()
        seen = _shift_of(windows, max(reach, _LEAST_REACH_PIXELS * max(pixel)))
        ties, bend = _ties(windows, seen or (slip_east, slip_north), _TIE_SIDE).trusted()
        if ties and not seen and np.median(ties.noise) > _QUIET_METRES:
            ties = ties.chosen(slice(0))
        shift = (seen[0] - slip_east, seen[1] - slip_north) if seen else None
        fullest = _fullest(windows, [cells.part(window) for window in chosen])
        return Link(shift, _doubt_of(windows, ties), ties, bend, fullest)


def measure_links(grid: Grid, reach: float, pairs: Sequence[tuple[Dsm, Dsm]]) -> list[Link | None]:
    """Measure the first DSM of each pair against the second, in windows of their stack's grid."""
    with ExitStack() as files:
        sampler = _Sampler(grid, files)
        return [sampler.link(dsm, other, reach) for dsm, other in pairs]
