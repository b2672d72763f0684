"""How one DSM lies against another, measured on a bounded sample of the ground that they share."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, fields, replace
from itertools import islice
from typing import Self

import numpy as np
from rasterio.windows import Window

from delemera.geodata.align.fit import off_plane
from delemera.geodata.align.pose import Pose
from delemera.geodata.align.resample import Resampler, shifted
from delemera.geodata.align.shift import Windows, refine_shift, search_shift
from delemera.geodata.crs.ground import pixel_metres
from delemera.geodata.raster.grid import Grid, cut, widened
from delemera.geodata.raster.warp import ComputedLayer, Layer
from delemera.stack.copies import spread
from delemera.stack.sources import Dsm, blaming, open_mask_near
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
_TIE_SIDE = 24
_FEWEST_SHARED_PIXELS = 48
# With no relief in common, only ground this quiet shows that a level is no cloud's.
_QUIET_METRES = 0.3
_CLOUD_METRES = 40.0
# Shifts between real DSMs scatter by their ties' noise where they share a square of this side.
_SHIFT_SCATTER_PIXELS = 240
# Steps that spread points evenly over a square, however few are taken (Roberts's R2 sequence).
_EVEN_STEPS = np.array([0.754878, 0.569840])
_LEAST_NOISE_METRES = 0.03
# Ties this near the plane are kept, however quiet. Other links may show them to be the right ones.
_NEAR_METRES = 2.0


@dataclass(frozen=True)
class Ties:
    """Cells of ground that two DSMs share: each one's place in metres, median rise and noise.

    Cloud, water and blunders may cover most of an overlap, so no median will do. Their differences
    are rough and follow no plane, and that tells them from clear ground. `rise` is the difference
    of the DSMs' heights. `cell` is the same number in every link that has that cell.
    """

    cell: np.ndarray
    east: np.ndarray
    north: np.ndarray
    rise: np.ndarray
    noise: np.ndarray

    @classmethod
    def of(
        cls, differences: np.ndarray, pixel: tuple[float, float], side: int, corner: Sequence[float]
    ) -> Self:
        """Cut differences into cells of `side` pixels. `corner` is their north-west corner."""
        rows, columns = (-(-extent // side) for extent in differences.shape)
        padded = np.full((rows * side, columns * side), np.nan, np.float32)
        padded[: differences.shape[0], : differences.shape[1]] = differences
        cells = padded.reshape(rows, side, columns, side).swapaxes(1, 2).reshape(-1, side**2)
        known = np.isfinite(cells)
        counts = known.sum(axis=1)
        used = np.flatnonzero(counts >= min(_FEWEST_SHARED_PIXELS, side**2 // 2))
        middle = (counts[used, None] - 1) // 2
        rise = np.take_along_axis(np.sort(cells[used]), middle, 1)
        spread = np.take_along_axis(np.sort(np.abs(cells[used] - rise)), middle, 1)
        within = np.indices((side, side)).reshape(2, -1) + 0.5
        down, across = within @ known[used].T / counts[used]
        west = corner[0] + used % columns * side * pixel[0]
        north = corner[1] - used // columns * side * pixel[1]
        return cls(
            west + 1j * north,
            west + across * pixel[0],
            north - down * pixel[1],
            rise[:, 0].astype(np.float64),
            np.hypot(_LEAST_NOISE_METRES, spread[:, 0] / 2, dtype=np.float64),
        )

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Put several sets of ties together."""
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    def __len__(self) -> int:
        return len(self.rise)

    def chosen(self, which: np.ndarray | slice) -> "Ties":
        """Keep the ties that a mask or a slice picks."""
        return Ties(*(getattr(self, field.name)[which] for field in fields(self)))

    def terms(self, centres: np.ndarray | None = None) -> np.ndarray:
        """Compute what a level in metres and two tilts in m/km add to each, as (cell, 3).

        The tilts are about each cell's own place in `centres`, or else about the middle of all.
        """
        places = np.column_stack([self.east, self.north])
        east, north = (places - (places.mean(axis=0) if centres is None else centres)).T / 1000
        return np.column_stack([np.ones(len(self)), east, north])

    def agreeing(self, planes_tried: int = 100, steepest_m_per_km: float = 100.0) -> "Ties":
        """Keep the ties on the plane that the most, and the quietest, lie on."""
        if len(self) < 2:
            return self
        terms = self.terms()
        tolerance = 2 * self.noise + 0.1
        chances = 1 / tolerance / (1 / tolerance).sum()
        triples = np.random.default_rng(0).choice(len(self), (planes_tried, 3), p=chances)
        tilted = (np.linalg.pinv(terms[triples]) @ self.rise[triples][..., None])[..., 0]
        tilted = tilted[np.abs(tilted[:, 1:]).max(axis=1) < steepest_m_per_km]
        level = np.outer(self.rise[triples[:, 0]], [1, 0, 0])
        misses = (np.vstack([level, tilted]) @ terms.T - self.rise) / tolerance
        best = (np.exp(-(misses**2) / 2) @ chances).argmax()
        metres = np.abs(misses[best]) * tolerance
        return self.chosen(metres < np.maximum(3 * tolerance, _NEAR_METRES))

    def _bend(self, better: float = 3.0, fewest_cells: int = 24) -> np.ndarray | None:
        """Each cell's height off a plane, on a bowl or saddle that fits so many times `better`."""
        if len(self) < fewest_cells:
            return None
        ones, east, north = self.terms().T
        size = np.hypot(east, north).max()
        east = east / size
        north = north / size
        flat = off_plane(np.stack([ones, east, north]), self.rise)[1]
        curved = np.stack([ones, east, north, east**2, east * north, north**2])
        left = off_plane(curved, self.rise)[1]
        floor = max(float(np.median(np.abs(left))), float(np.median(self.noise)) / 2)
        return flat - left if np.median(np.abs(flat)) > better * floor else None

    def trusted(self) -> tuple["Ties", float]:
        """Choose the ties that give the level, and measure the depth of any bend between the DSMs.

        A bowl touches any plane somewhere, so there all the ties are kept, and count for little.
        """
        bend = self._bend()
        if bend is None:
            return self.agreeing(), 0.0
        return replace(self, noise=np.hypot(self.noise, bend.std())), float(np.ptp(bend))

    @property
    def lot(self) -> np.ndarray:
        """A number from 0 to 1 for each cell, so that links which are thinned keep the same."""
        return np.asarray(np.abs(self.cell) * 1000 % 1)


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
        heights = windows.heights[chosen]
        reference = windows.reference[chosen]
        some = Windows(heights, reference, windows.corners[chosen], windows.pixel)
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

    def _shared_windows(
        self, pair: Sequence[Dsm], factor: int, tries_each: int = 4
    ) -> list[Window]:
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

        return list(islice(filter(is_shared, islice(tried, tries_each * wanted)), wanted))

    def link(self, dsm: Dsm, other: Dsm, reach: float) -> Link | None:
        """Measure one DSM against the other. None if they have no heights in common."""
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
