"""One DSM's accuracy against its LiDAR, and the DSM moved onto that LiDAR. Nothing is trained.

docs/accuracy.md defines each figure.
"""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import Self

import numpy as np
from rasterio.windows import Window
from scipy import ndimage

from delemera.core.errors import InputError
from delemera.core.files import scratch_folder
from delemera.core.layout import Layout
from delemera.geodata.align.pose import MetricGrid, labelled_ground
from delemera.geodata.crs.datums import offsets_in
from delemera.geodata.land_cover import MOST_CLASSES, open_land_cover
from delemera.geodata.raster.geotiff import open_raster, read_padded, write_cog
from delemera.geodata.raster.grid import Grid
from delemera.geodata.raster.warp import Reader, warp
from delemera.geodata.records import SceneRecord, StageRecord
from delemera.geodata.skips import run_stage
from delemera.geodata.statistics import ErrorStatistics
from delemera.scoring.pixel_sample import PixelSample

SLOPE_EDGES = (0, 5, 15, 30, 45, 90)
HEIGHT_EDGES = (-math.inf, 1, 3, 10, 20, math.inf)
_MOST_PIXELS = 4_000_000
# Wider than most buildings. The ground is what is left when anything narrower is cut away.
_OPENING_METRES = 60
_MOST_MARGIN = 256
_LAGS = tuple(int(2 ** (step / 2)) for step in range(1, 19) if step != 3)
_NO_CORRELATION = 0.1
_FEWEST_PAIRS = 200
_HISTOGRAM_BINS = 81


@dataclass(frozen=True)
class Figures:
    """In metres, of the DSM minus the truth, but for the count and the share."""

    pixels: int = 0
    bias: float | None = None
    median: float | None = None
    nmad: float | None = None
    mae: float | None = None
    rmse: float | None = None
    le90: float | None = None
    completeness: float | None = None

    @classmethod
    def of(cls, errors: np.ndarray) -> Self:
        """One for each pixel that has a truth, with NaN where the DSM has no height."""
        statistics = ErrorStatistics()
        statistics.add(errors, np.zeros_like(errors))
        usual = statistics.record()
        known = errors[np.isfinite(errors)].astype(np.float64)
        if not known.size:
            return cls(completeness=0.0)
        return cls(
            pixels=known.size,
            bias=round(float(known.mean()), 5),
            median=usual.median,
            nmad=usual.nmad,
            mae=usual.mae,
            rmse=usual.rmse,
            le90=round(float(np.quantile(np.abs(known), 0.9)), 5),
            completeness=usual.completeness,
        )


@dataclass(frozen=True, kw_only=True)
class Accuracy(StageRecord):
    """`variogram` has each distance in metres, and the spread of the errors' differences there."""

    id: str
    dx: float | None = None
    dy: float | None = None
    dz: float | None = None
    pixel_size: float = 0.0
    whole: Figures = field(default_factory=Figures)
    groups: dict[str, dict[str, Figures]] = field(default_factory=dict)
    histogram_edges: list[float] = field(default_factory=list)
    histogram: list[float] = field(default_factory=list)
    variogram: list[tuple[float, float]] = field(default_factory=list)
    correlation_length: float | None = None


def _widened(window: Window, margin: int) -> Window:
    sides = window.width + 2 * margin, window.height + 2 * margin
    return Window(window.col_off - margin, window.row_off - margin, *sides)


def _slopes_and_heights(
    truth: Reader, window: Window, pixel: tuple[float, float]
) -> tuple[np.ndarray, np.ndarray]:
    """The truth's slope in degrees, and its height above the ground."""
    margin = int(np.clip(_OPENING_METRES / min(pixel), 3, _MOST_MARGIN))
    heights = truth(_widened(window, margin))
    inside = np.s_[margin:-margin, margin:-margin]
    slopes = np.degrees(np.arctan(np.hypot(*np.gradient(heights, pixel[1], pixel[0]))))
    lowest = ndimage.minimum_filter(np.nan_to_num(heights, nan=np.inf), margin | 1)
    ground = ndimage.maximum_filter(np.where(np.isinf(lowest), -np.inf, lowest), margin | 1)
    return slopes[inside], (heights - ground)[inside]


def _between(
    errors: np.ndarray, values: np.ndarray, edges: tuple[float, ...]
) -> dict[str, Figures]:
    groups = {}
    for low, high in pairwise(edges):
        name = f"under {high}" if low == -math.inf else f"{low} to {high}"
        inside = (values >= low) & (values < high)
        if inside.any():
            groups[f"over {low}" if high == math.inf else name] = Figures.of(errors[inside])
    return groups


def _by_class(
    errors: np.ndarray, numbers: np.ndarray, names: dict[int, str], path: str
) -> dict[str, Figures]:
    present = np.unique(numbers[np.isfinite(numbers)])
    if len(present) > MOST_CLASSES or (present % 1).any():
        cause = f"has {len(present):,} values, and classes are up to {MOST_CLASSES} whole numbers"
        raise InputError(path, cause, "Name a raster of land cover in `classes`.")
    return {names.get(int(n), f"{n:g}"): Figures.of(errors[numbers == n]) for n in present}


class _Pairs:
    """The errors of pixels some way apart along a row or a column. Blunders sway no median."""

    def __init__(self, pixel: float, median: float) -> None:
        self._pixel = pixel
        self._median = median
        self._samples = {lag: PixelSample(0.25, 200_000) for lag in _LAGS}

    def add(self, errors: np.ndarray) -> None:
        errors = errors - self._median
        for lag, sample in self._samples.items():
            for ones, others in (
                (errors[lag:, ::2], errors[:-lag, ::2]),
                (errors[::2, lag:], errors[::2, :-lag]),
            ):
                sample.add(np.isfinite(ones + others), np.abs(ones - others), np.abs(ones + others))

    def _spreads(self) -> Iterator[tuple[float, float, float]]:
        """Each distance, with the spread of the pairs' differences and of their sums."""
        for lag, sample in self._samples.items():
            differences, sums = sample.layers()
            if differences.size >= _FEWEST_PAIRS:
                yield lag * self._pixel, float(np.median(differences)), float(np.median(sums))

    def variogram(self) -> list[tuple[float, float]]:
        """Dowd's."""
        return [
            (round(distance, 3), round(1.4826 * apart / math.sqrt(2), 5))
            for distance, apart, _ in self._spreads()
        ]

    def correlation_length(self) -> float | None:
        """A variogram also rises where noise merely differs in size, so it cannot tell this."""
        nearer = 0.0
        before = 1.0
        for distance, apart, summed in self._spreads():
            correlation = (summed**2 - apart**2) / max(summed**2 + apart**2, 1e-12)
            if correlation < _NO_CORRELATION:
                crossing = np.interp(_NO_CORRELATION, [correlation, before], [distance, nearer])
                return round(float(crossing), 2)
            nearer = distance
            before = correlation
        return None


def _write_registered(layout: Layout, scene: SceneRecord) -> None:
    """Only its georeferencing and its level change, so no height is interpolated."""
    output = layout.registered(scene.id)
    with (
        scratch_folder(output) as scratch,
        open_raster(layout.surface(scene.id)) as dsm,
        open_raster(layout.aligned(scene.id)) as aligned,
        open_raster(layout.truth(scene.site)) as truth,
    ):
        grid = Grid.of(dsm)
        ground = labelled_ground(scene, grid)
        frame = MetricGrid(grid, (scene.centre[0], scene.centre[1]))
        knots = np.array(scene.datum_offsets) if scene.datum_offsets else None
        scale = (scene.height_scale or 1) if "scale" in scene.removed else 1

        def undone(heights: np.ndarray, window: Window) -> np.ndarray:
            heights = heights - offsets_in(knots, grid, window)
            if "tilt" in scene.removed:
                east, north = frame.metres(grid.part(window))
                heights = (
                    heights
                    - ((scene.tilt_east or 0) * east + (scene.tilt_north or 0) * north[:, None])
                    / 1000
                )
            return np.asarray(heights / scale, np.float32)

        levels = ErrorStatistics()
        for window in grid.blocks():
            levels.add(
                undone(aligned.read(1, window=window), window), warp(truth, ground.part(window))
            )
        level = np.float32(levels.median() or 0)

        def blocks() -> Iterator[tuple[Window, np.ndarray]]:
            for window in grid.blocks():
                yield window, undone(dsm.read(1, window=window), window)[None] - level

        write_cog(output, ground, blocks(), {"height_m": "m"}, {}, scratch)


def _measured(
    layout: Layout, scene: SceneRecord, classes: str | None, record: Accuracy
) -> Accuracy:
    sample = PixelSample(most=_MOST_PIXELS)
    pixel = scene.pixel_size[0], scene.pixel_size[-1]
    pairs = _Pairs(float(np.mean(pixel)), scene.statistics.median or 0)
    with ExitStack() as stack:
        error_map = stack.enter_context(open_raster(layout.errors(scene.id)))
        truth = partial(read_padded, stack.enter_context(open_raster(layout.aligned(scene.id))))
        ground = labelled_ground(scene, Grid.of(error_map))
        cover = None
        if classes:
            scratch = stack.enter_context(scratch_folder(layout.registered(scene.id)))
            cover = stack.enter_context(open_land_cover(classes, ground, scratch))
        for window in ground.blocks():
            errors = error_map.read(1, window=window)
            slopes, heights = _slopes_and_heights(truth, window, pixel)
            numbers = cover.on(ground.part(window)) if cover else errors
            sample.add(np.isfinite(heights), errors, slopes, heights, numbers)
            pairs.add(errors)
    errors, slopes, heights, numbers = sample.layers()
    whole = replace(Figures.of(errors), pixels=scene.statistics.pixels)
    groups = {
        "slope": _between(errors, slopes, SLOPE_EDGES),
        "height": _between(errors, heights, HEIGHT_EDGES),
    }
    if classes and cover:
        groups["class"] = _by_class(errors, numbers, cover.names, classes)
    reach = max(1.5 * (whole.le90 or 0), 0.01)
    counts, edges = np.histogram(errors[np.isfinite(errors)], _HISTOGRAM_BINS, (-reach, reach))
    return replace(
        record,
        whole=whole,
        groups=groups,
        histogram_edges=edges.astype(float).round(4).tolist(),
        histogram=(counts / np.isfinite(errors).sum()).round(6).tolist(),
        variogram=pairs.variogram(),
        correlation_length=pairs.correlation_length(),
    )


def assess_scene(layout: Layout, name: str, classes: str | None, strict: bool) -> Accuracy:
    scene = SceneRecord.read(layout, name)
    record = Accuracy(id=name, status=scene.status, reason=scene.reason)
    if not scene.is_skipped and not scene.trains:
        record = replace(
            record, status="skipped", reason=f"It could not be aligned: {scene.reason}"
        )

    def work() -> Accuracy:
        _write_registered(layout, scene)
        placed = replace(record, dx=scene.dx, dy=scene.dy, dz=scene.dz, pixel_size=scene.pixel)
        return _measured(layout, scene, classes, placed)

    return run_stage(work, [layout.registered(name)], record, strict)
