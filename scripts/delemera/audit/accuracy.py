"""One DSM's accuracy against its truth, and the DSM moved onto it. See docs/accuracy.md."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from rasterio.windows import Window
from scipy import ndimage

from delemera.audit.figures import Accuracy, Figures
from delemera.core.errors import InputError
from delemera.core.files import Record, scratch_folder, write_table
from delemera.core.layout import Layout
from delemera.geodata.align.pose import MetricGrid, labelled_ground
from delemera.geodata.align.resample import Resampler
from delemera.geodata.align.to_control import CLOUD_METRES, heights_at, place_on
from delemera.geodata.control import Control, read_control
from delemera.geodata.crs.datums import offsets_in, unconverted_warnings, with_datum
from delemera.geodata.crs.ground import pixel_metres, true_ground
from delemera.geodata.land_cover import MOST_CLASSES, LandCover, open_land_cover
from delemera.geodata.masks import open_scene_masks
from delemera.geodata.own_pixels import open_own_pixels
from delemera.geodata.raster.geotiff import open_raster, read_padded, write_cog
from delemera.geodata.raster.grid import Grid, widened
from delemera.geodata.raster.style import HEIGHT_BAND
from delemera.geodata.raster.warp import ComputedLayer, layer_of, on_grid, warp
from delemera.geodata.records import SceneRecord, TruthRecord
from delemera.geodata.skips import run_stage
from delemera.geodata.statistics import COMPLETE_WITHIN_METRES, NORMAL_MAD, ErrorStatistics
from delemera.geodata.unreached import Unreached, lidar_reach
from delemera.inputs.scene_table import Scene
from delemera.inputs.sources import Source
from delemera.scoring.pixel_sample import PixelSample
from delemera.stack.sources import Dsm, open_mask_near, surveyed

_MOST_DRAWN = 3000
_COLUMNS = ("x", "y", "truth", "delivered_error", "aligned_error")


@dataclass(frozen=True)
class SparseRow:
    """A row's two inputs, with the settings that apply to them. `reach` is the largest shift."""

    dsm: Source
    truth: Source
    known_shift: tuple[float, float] | None
    geoid: str | None
    reach: float

    @classmethod
    def of(cls, order: Record) -> Self:
        """Rebuild a row from a job's parameters."""
        dsm = Source(**order["dsm"])
        truth = Source(**order["truth"])
        return cls(dsm, truth, order["known_shift"], order["geoid"], order["reach"])


def _outside_masks(control: Control, dsm: Dsm) -> Control:
    for path, column in dsm.masks.items():
        with open_mask_near(path, column, dsm.grid) as mask:
            if mask:
                control = control.only(~(heights_at(mask, control, np.zeros((1, 2)))[:, 0] >= 0.5))
    if not len(control):
        raise InputError(control.path, "lies wholly in `exclude`", "Give heights on other ground.")
    return control


def _write_moved(layout: Layout, dsm: Dsm, record: Accuracy, vertical: str | None) -> None:
    output = layout.registered(dsm.id)
    grid = true_ground(dsm.grid, record.dx or 0, record.dy or 0)
    blocks = ((window, dsm.read(window) - record.dz) for window in grid.blocks())
    with scratch_folder(output) as scratch:
        declared = replace(grid, crs=with_datum(grid.crs, vertical))
        write_cog(output, declared, blocks, {HEIGHT_BAND: "m"}, scratch)


def _write_errors(layout: Layout, name: str, control: Control, errors: np.ndarray) -> None:
    cells = np.column_stack([control.x, control.y, control.z.round(4), errors.round(4)])
    rows = np.where(np.isnan(cells), np.array(None), cells).tolist()
    named = (dict(zip(_COLUMNS, row, strict=True)) for row in rows)
    write_table(layout.errors(name).with_suffix(".csv"), _COLUMNS, named)


def assess_at_control(
    layout: Layout, row: SparseRow, exclude: str | None, skipped: Accuracy
) -> Accuracy:
    """Measure a DSM at its control, and write it moved there. A dense truth stays `skipped`."""
    dsm = surveyed(Scene(skipped.id, "", row.dsm, exclude=exclude, known_shift=row.known_shift))
    control = read_control(row.truth, dsm.grid)
    if control is None:
        return replace(skipped, warnings=[])
    control = _outside_masks(control.on_datum(dsm.vertical, row.geoid, dsm.grid), dsm)
    as_known = ComputedLayer(dsm.known_grid, dsm.read)
    placement = place_on(as_known, control, 0 if row.known_shift else row.reach).placement
    dx, dy = row.known_shift or (placement.dx, placement.dy)

    errors = heights_at(dsm, control, np.array([[0, 0], [dx, dy]])) - control.z[:, None]
    is_cloud = np.fmax.reduce(errors, axis=1) - placement.dz < -CLOUD_METRES
    errors -= [0, placement.dz]
    _write_errors(layout, dsm.id, control, errors)
    delivered, aligned = np.where(is_cloud, np.nan, errors.T)
    told = [*dsm.warnings, *control.warnings]
    told += unconverted_warnings(row.dsm.path, control.vertical, dsm.vertical, row.geoid)
    if is_cloud.any():
        told.append(
            f"{control.path}: left out {is_cloud.sum():,} heights that lie over {CLOUD_METRES:g} m "
            f"above {dsm.id}, as returns from cloud do."
        )
    known = np.isfinite(aligned)
    metres = control.places_on(dsm.grid).T * pixel_metres(dsm.grid) * [1, -1]
    places = np.column_stack([metres - metres.min(axis=0), aligned])[known]
    record = Accuracy(
        id=dsm.id,
        warnings=told,
        dx=dx,
        dy=dy,
        dz=placement.dz,
        pixel_size=dsm.pixel_size,
        whole=Figures.of(aligned[known], None),
        delivered=Figures.of(delivered[np.isfinite(delivered)], None),
        truth="cells" if control.cell else "points",
        placement=placement,
        places=places[:: len(places) // _MOST_DRAWN + 1].round(2).tolist(),
    )
    _write_moved(layout, dsm, record, control.vertical)
    return record.with_histogram(aligned[known])


# Each range by name, with the value at which the next begins. Degrees, and metres above the ground.
_RANGES = {
    "slope": {"0 to 5": 5, "5 to 15": 15, "15 to 30": 30, "30 to 45": 45, "45 to 90": math.inf},
    "height": {"under 1": 1, "1 to 3": 3, "3 to 10": 10, "10 to 20": 20, "over 20": math.inf},
}
_MOST_PIXELS = 4_000_000
# Wider than most buildings. The ground is what is left when anything narrower is cut away.
_OPENING_METRES = 60
_MOST_MARGIN = 256
_LAGS = tuple(int(2 ** (step / 2)) for step in range(1, 19) if step != 3)


class _Groups:
    """The ground by slope, height and class, with how much of each group's LiDAR the DSM meets."""

    def __init__(self, truth: Resampler, ground: Grid, cover: LandCover | None) -> None:
        self._truth = truth
        self._ground = ground
        self._cover = cover
        self.names = {by: dict(enumerate(ranges)) for by, ranges in _RANGES.items()}
        if cover:
            self.names["class"] = cover.names
        self._lidar = {by: defaultdict[float, float](float) for by in self.names}
        self._close = {by: Counter[float]() for by in self.names}

    def _measures(self, window: Window) -> dict[str, np.ndarray]:
        """Measure the truth's slope, and its height above the ground."""
        pixel = pixel_metres(self._ground)
        margin = int(np.clip(_OPENING_METRES / min(pixel), 3, _MOST_MARGIN))
        heights = self._truth.interpolated(self._ground.part(widened(window, margin)))
        inside = np.s_[margin:-margin, margin:-margin]
        slopes = np.degrees(np.arctan(np.hypot(*np.gradient(heights, pixel[1], pixel[0]))))
        lowest = ndimage.minimum_filter(np.nan_to_num(heights, nan=np.inf), margin | 1)
        terrain = ndimage.maximum_filter(np.where(np.isinf(lowest), -np.inf, lowest), margin | 1)
        return {"slope": slopes[inside], "height": (heights - terrain)[inside]}

    def add(self, window: Window, lidar: np.ndarray, close: np.ndarray) -> list[np.ndarray]:
        """Count a window's dry LiDAR, and where the DSM is close to it. Returns its groups."""
        layers = []
        for by, values in self._measures(window).items():
            ranges = np.digitize(values, list(_RANGES[by].values()))
            layers.append(np.where(np.isfinite(values), ranges, np.nan).astype("f4"))
        if self._cover:
            layers.append(self._classes(self._cover, window))
        for by, numbers in zip(self.names, layers, strict=True):
            for number in np.unique(numbers[np.isfinite(numbers)]).tolist():
                inside = numbers == number
                self._lidar[by][number] += float(lidar[inside].sum())
                self._close[by][number] += int(close[inside].sum())
        return layers

    def _classes(self, cover: LandCover, window: Window) -> np.ndarray:
        numbers = cover.on(self._ground.part(window))
        seen = np.union1d(numbers[np.isfinite(numbers)], list(self._lidar["class"]))
        if len(seen) > MOST_CLASSES or (seen % 1).any():
            cause = f"has {len(seen):,} values, and classes are up to {MOST_CLASSES} whole numbers"
            raise InputError(cover.path, cause, "Name a raster of land cover in `classes`.")
        return numbers

    def figures(self, by: str, errors: np.ndarray, numbers: np.ndarray) -> dict[str, Figures]:
        """Compute each group's figures, from a sample of the errors with their groups' numbers."""
        groups = {}
        for number, lidar in sorted(self._lidar[by].items()):
            own = errors[numbers == number]
            if lidar or own.size:
                completeness = round(self._close[by][number] / lidar, 5) if lidar else None
                name = self.names[by].get(int(number), f"{number:g}")
                groups[name] = Figures.of(own, completeness)
        return groups


class _Pairs:
    """The errors of pixels some way apart along a row or a column. Blunders sway no median."""

    def __init__(self, pixel: float, median: float) -> None:
        self._pixel = pixel
        self._median = median
        self._samples = {lag: PixelSample(0.25, 200_000) for lag in _LAGS}

    def add(self, errors: np.ndarray) -> None:
        """Sample the pairs in one block of errors."""
        errors = errors - self._median
        for lag, sample in self._samples.items():
            for ones, others in (
                (errors[lag:, ::2], errors[:-lag, ::2]),
                (errors[::2, lag:], errors[::2, :-lag]),
            ):
                sample.add(np.isfinite(ones + others), np.abs(ones - others), np.abs(ones + others))

    def _spreads(self, fewest_pairs: int = 200) -> Iterator[tuple[float, float, float]]:
        """Each distance, with the spread of the pairs' differences and of their sums."""
        for lag, sample in self._samples.items():
            differences, sums = sample.layers()
            if differences.size >= fewest_pairs:
                yield lag * self._pixel, float(np.median(differences)), float(np.median(sums))

    def variogram(self) -> list[tuple[float, float]]:
        """Give Dowd's variogram: each distance with the errors' spread there, in metres."""
        return [
            (round(distance, 3), round(NORMAL_MAD * apart / math.sqrt(2), 5))
            for distance, apart, _ in self._spreads()
        ]

    def correlation_length(self, least: float = 0.1) -> float | None:
        """Find the metres at which the errors' correlation first falls under `least`.

        A variogram also rises where noise merely differs in size, so it cannot tell this.
        """
        nearer = 0.0
        before = 1.0
        for distance, apart, summed in self._spreads():
            correlation = (summed**2 - apart**2) / max(summed**2 + apart**2, 1e-12)
            if correlation < least:
                crossing = np.interp(least, [correlation, before], [distance, nearer])
                return round(float(crossing), 2)
            nearer = distance
            before = correlation
        return None


@dataclass(frozen=True)
class GroundFiles:
    """The files in a row's columns of these names."""

    classes: str | None = None
    water: str | None = None
    exclude: str | None = None


def _measured(layout: Layout, scene: SceneRecord, files: GroundFiles, record: Accuracy) -> Accuracy:
    sample = PixelSample(most=_MOST_PIXELS)
    as_given = PixelSample(most=_MOST_PIXELS)
    pairs = _Pairs(float(np.mean(scene.pixel_size)), scene.statistics.median or 0)
    with ExitStack() as stack:
        error_map = stack.enter_context(open_raster(layout.errors(scene.id)))
        aligned = stack.enter_context(open_raster(layout.aligned(scene.id)))
        surface = stack.enter_context(open_raster(layout.surface(scene.id)))
        unmoved = stack.enter_context(open_raster(layout.reprojected(scene.id)))
        water = stack.enter_context(open_raster(layout.aligned_water(scene.id)))
        truth = stack.enter_context(open_raster(layout.truth(scene.site)))
        scratch = stack.enter_context(scratch_folder(layout.registered(scene.id)))
        ground = labelled_ground(scene, Grid.of(error_map))
        around = math.hypot(scene.dx, scene.dy) + lidar_reach(ground, Grid.of(truth))
        masks = stack.enter_context(
            open_scene_masks(layout, scene, files.water, files.exclude, around, scratch)
        )
        classes = None
        if files.classes:
            classes = stack.enter_context(open_land_cover(files.classes, ground, around, scratch))
        groups = _Groups(Resampler(layer_of(truth)), ground, classes)
        reached = 0
        for window in ground.blocks():
            errors = error_map.read(1, window=window)
            is_dry = ~(read_padded(water, window) > 0)
            has_dry_truth = np.isfinite(aligned.read(1, window=window)) & is_dry
            reached += int(has_dry_truth.sum())
            is_close = (np.abs(errors) < COMPLETE_WITHIN_METRES) & is_dry
            numbers = groups.add(window, has_dry_truth, is_close)
            sample.add(np.isfinite(errors), errors, *numbers)
            pairs.add(errors)
            given = surface.read(1, window=window) - unmoved.read(unmoved.count, window=window)
            as_given.add(np.isfinite(given + errors), given)
        cover = stack.enter_context(open_raster(layout.cover(scene.site)))
        for window, lidar in Unreached(ground, truth, cover, masks).tiles(reached):
            if lidar.any():
                groups.add(window, lidar, np.zeros(lidar.shape, bool))
    errors, *numbers = sample.layers()
    whole = Figures.of(errors, scene.statistics.completeness)
    by_group = {
        by: groups.figures(by, errors, own) for by, own in zip(groups.names, numbers, strict=True)
    }
    return replace(
        record,
        whole=replace(whole, pixels=scene.statistics.pixels),
        groups=by_group,
        delivered=Figures.of(as_given.layers()[0], None),
        variogram=pairs.variogram(),
        correlation_length=pairs.correlation_length(),
    ).with_histogram(errors)


def _added_to_truth(scene: SceneRecord, grid: Grid) -> ComputedLayer:
    """The metres that alignment added for the vertical datum, and for a tilt that it removed."""
    frame = MetricGrid(grid, (scene.centre[0], scene.centre[1]))
    knots = np.array(scene.datum_offsets) if scene.datum_offsets else None

    def added(window: Window) -> np.ndarray:
        metres = np.zeros((window.height, window.width), np.float32)
        metres += offsets_in(knots, grid, window)
        if "tilt" in scene.removed:
            east, north = frame.metres(grid.part(window))
            metres += (scene.tilt_east or 0) / 1000 * east
            metres += (scene.tilt_north or 0) / 1000 * north[:, None]
        return metres

    return ComputedLayer(grid, added)


def _write_registered(layout: Layout, scene: SceneRecord) -> None:
    """Undo on the DSM's own pixels what alignment did to the truth. No height is interpolated."""
    output = layout.registered(scene.id)
    scale = (scene.height_scale or 1) if "scale" in scene.removed else 1
    with ExitStack() as stack:
        scratch = stack.enter_context(scratch_folder(output))
        aligned = stack.enter_context(open_raster(layout.aligned(scene.id)))
        truth = stack.enter_context(open_raster(layout.truth(scene.site)))
        own = stack.enter_context(open_own_pixels(layout, scene.id))
        ground = labelled_ground(scene, own.scene_grid)
        added = _added_to_truth(scene, own.scene_grid)

        levels = ErrorStatistics()
        for window in ground.blocks():
            undone = (aligned.read(1, window=window) - added.read(window)) / scale
            levels.add(undone - warp(truth, ground.part(window)))
        level = levels.median() or 0

        # It is smooth, so it may be interpolated, which is far faster between two CRSs.
        on_own_grid = on_grid(added, own.grid, scratch / "added.tif", "bilinear")
        added_under = stack.enter_context(on_own_grid)

        def blocks() -> Iterator[tuple[Window, np.ndarray]]:
            for window in own.grid.blocks():
                undone = (own.dsm.read(1, window=window) - added_under(window)) / scale
                yield window, undone - level

        placed = own.on(ground, by_way_of=ground)
        datum = TruthRecord.beside(layout.truth(scene.site)).vertical_datum
        placed = replace(placed, crs=with_datum(placed.crs, datum))
        write_cog(output, placed, blocks(), {"height_m": "m"}, scratch)


def assess_scene(
    layout: Layout, name: str, files: GroundFiles, strict: bool, row: SparseRow | None = None
) -> Accuracy:
    """Measure one DSM's accuracy, and write it moved onto its truth.

    If the earlier stages skipped it, its `row` is read again, since its truth may be sparse.
    """
    scene = SceneRecord.read(layout, name)
    record = Accuracy(id=name, status=scene.status, reason=scene.reason, warnings=scene.warnings)
    if scene.is_skipped and row:
        sparse = partial(assess_at_control, layout, row, files.exclude, record)
        return run_stage(sparse, [layout.registered(name)], Accuracy(id=name), strict)
    if not scene.is_skipped and not scene.trains:
        reason = f"It could not be aligned: {scene.reason}"
        record = replace(record, status="skipped", reason=reason)

    def work() -> Accuracy:
        _write_registered(layout, scene)
        placed = replace(record, dx=scene.dx, dy=scene.dy, dz=scene.dz, pixel_size=scene.pixel)
        return _measured(layout, scene, files, replace(placed, warnings=[]))

    return run_stage(work, [layout.registered(name)], record, strict)
