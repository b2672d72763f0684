"""The align stage: move the truth, never the DSM, and resample it once from the gridded LiDAR."""

import math
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
from rasterio.io import DatasetReader
from rasterio.windows import Window

from delemera.config.geodata import AlignSettings
from delemera.core.errors import InputError
from delemera.core.files import scratch_folder
from delemera.core.layout import Layout
from delemera.geodata.align.estimate import Estimate, estimate_at, estimate_pose
from delemera.geodata.align.fit import WRONG_UNIT_SCALE
from delemera.geodata.align.patches import DX, ROTATION, SCALE, TILT_EAST, PatchReader
from delemera.geodata.align.pose import MetricGrid, Pose
from delemera.geodata.align.resample import Resampler
from delemera.geodata.crs.datums import offsets_in
from delemera.geodata.crs.ground import true_ground
from delemera.geodata.crs.scene_grid import can_reach, no_overlap
from delemera.geodata.masks import Mask, SceneMasks, marks_land, open_scene_masks
from delemera.geodata.own_pixels import open_own_pixels
from delemera.geodata.raster.geotiff import (
    open_raster,
    read_padded,
    write_placeholder,
    write_raster,
)
from delemera.geodata.raster.grid import Grid, Reader
from delemera.geodata.raster.warp import layer_of, warp
from delemera.geodata.records import SceneRecord, Uncertainty
from delemera.geodata.skips import run_stage
from delemera.geodata.statistics import ErrorStatistics
from delemera.geodata.unreached import Unreached, lidar_reach

COARSE_TRUTH = 3.0
_DATUM_SIZED_METRES = 5.0


@dataclass(frozen=True)
class HeightUnit:
    """The unit that an input's heights were read in, and what said so."""

    name: str
    source: str

    @property
    def is_metres(self) -> bool:
        return self.name == "m"


def _undetermined(estimate: Estimate) -> list[str]:
    if not estimate.doubt:
        return []
    if estimate.trains:
        outcome = "Its surfaces agree, so it still trains."
    elif estimate.far:
        outcome = (
            "It is left out of the chips. Raise `align.max_shift` to "
            f"{math.ceil(1.1 * estimate.far.reach + 1)}, or give `align_dx` and `align_dy`."
        )
    else:
        outcome = (
            "It is left out of the chips. Check that it is not mostly noise, and that `truth` is "
            "of this ground. If you know its shift, give `align_dx` and `align_dy`."
        )
    return [f"its shift is undetermined, because {estimate.doubt}. {outcome}"]


def _wrong_unit(scale: float | None, dsm: HeightUnit, truth: HeightUnit) -> list[str]:
    """A side that was converted from feet is the likelier to be wrong."""
    if scale is None or not (scale > WRONG_UNIT_SCALE or 0.25 < scale < 0.36):
        return []
    sides = [("dsm", dsm), ("truth", truth)]
    (larger, large_unit), (smaller, small_unit) = sides if scale > 1 else sides[::-1]
    if not small_unit.is_metres:
        remedy = (
            f"The {smaller} was read as {small_unit.name}, by its {small_unit.source}. If it is in "
            f"metres, set `{smaller}_z_unit` to m."
        )
    elif large_unit.is_metres:
        remedy = f"If the {larger} is in feet, set `{larger}_z_unit`."
    else:
        remedy = "Check both files' height units and scales."
    return [f"its heights vary {scale:.2f} times as much as the truth's. {remedy}"]


def warnings_for(scene: SceneRecord, estimate: Estimate) -> list[str]:
    dsm = HeightUnit(scene.dsm.z_unit, scene.dsm.z_unit_source)
    truth = HeightUnit(scene.truth_z_unit, scene.truth_z_unit_source)
    units = _wrong_unit(scene.height_scale, dsm, truth)
    warnings = _undetermined(estimate) + units
    if not units and abs(scene.dz) > _DATUM_SIZED_METRES:
        warnings.append(
            f"lies {abs(scene.dz):.1f} m {'above' if scene.dz > 0 else 'below'} the truth, which "
            "was removed as dz. A different vertical datum (ellipsoid and geoid) is the likely "
            "cause."
        )
    if scene.truth_coarseness >= COARSE_TRUTH:
        warnings.append(
            f"its truth is coarse, with cells {scene.truth_coarseness:.1f} times as wide as its "
            "pixels, so real detail that is smaller counts as error. Use a finer truth, or "
            "coarsen the DSM with `gdalwarp -r average -tr`."
        )
    return [f"{scene.dsm.path}: {warning}" for warning in warnings]


def inverted_water(path: str) -> str:
    return (
        f"{path}: marks the land and not the water, since the truth is uneven under it, and low "
        "and level elsewhere. It was inverted. Prediction has no truth to tell by, so give "
        '`water` a mask that is nonzero on water: `gdal_calc -A FILE --calc="A==0" --hideNoData`.'
    )


def measures(pose: Pose | None, free: list[int]) -> dict[str, float | None]:
    """A pose, or its errors, in the record's units. None for what was not fitted."""
    pose = pose or Pose(*[math.nan] * 7)
    values = {
        "tilt_east": (TILT_EAST, 1000 * pose.tilt_east),
        "tilt_north": (TILT_EAST, 1000 * pose.tilt_north),
        "rotation": (ROTATION, math.degrees(pose.rotation)),
        "height_scale": (SCALE, pose.scale),
    }
    return {
        name: round(value, 5) if unknown in free and math.isfinite(value) else None
        for name, (unknown, value) in values.items()
    }


def uncertainty_of(estimate: Estimate) -> Uncertainty:
    fit = estimate.fit
    if fit is None or fit.errors is None:
        return Uncertainty()
    shift: dict[str, float | None] = {}
    if DX in fit.free:
        east, north = fit.weakest
        widest = math.hypot(east, north)
        shift = {
            "shift": round(widest, 4),
            "dx": round(max(min(fit.errors.dx, widest), abs(east)), 4),
            "dy": round(max(min(fit.errors.dy, widest), abs(north)), 4),
            "labels": None if estimate.label_doubt is None else round(estimate.label_doubt, 4),
        }
    return Uncertainty(**shift, **measures(fit.errors, fit.free))


_UNKNOWNS = {"rotation": ROTATION, "scale": SCALE, "tilt": TILT_EAST}


@dataclass(frozen=True)
class _Row:
    """What the scene table says of a scene's alignment."""

    water: str | None
    exclude: str | None
    known_shift: Pose | None
    remove: Collection[str]


def _applied(estimate: Estimate, row: _Row) -> tuple[Pose, list[str]]:
    """The part of the pose that moves the truth, and what it removes besides the shift."""
    fit = estimate.fit
    if fit is None or not estimate.trains:
        return row.known_shift or Pose(), []
    removed = [name for name, unknown in _UNKNOWNS.items() if name in row.remove]
    removed = [name for name in removed if _UNKNOWNS[name] in fit.free]
    pose = row.known_shift or Pose(round(fit.pose.dx, 4), round(fit.pose.dy, 4))
    if "rotation" in removed:
        pose = replace(pose, rotation=fit.pose.rotation)
    if "tilt" in removed:
        pose = replace(pose, tilt_east=fit.pose.tilt_east, tilt_north=fit.pose.tilt_north)
    if "scale" in removed:
        pose = replace(pose, scale=fit.pose.scale)
    return pose, removed


class _MovedTruth:
    """The truth at a pose, block by block. Most scenes are one block, which is made only once."""

    def __init__(
        self,
        read: Reader,
        masks: SceneMasks,
        grid: Grid,
        frame: MetricGrid,
        pose: Pose,
        knots: np.ndarray | None,
    ) -> None:
        self._read = read
        self._masks = masks
        self._knots = knots
        self._grid = grid
        self._frame = frame
        self._pose = pose
        self.block = lru_cache(maxsize=1)(self._block)

    def ground(self, window: Window) -> Grid:
        return self._frame.ground(self._grid.part(window), self._pose)

    def _block(self, window: Window) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Heights, the part of them that is removed scale, and the masks."""
        pose = self._pose
        water, excluded = self._masks.covering(self.ground(window))
        heights = self._read(window)
        heights[excluded] = np.nan
        stretch = heights * np.float32(pose.scale - 1)
        east, north = self._frame.metres(self._grid.part(window))
        heights += stretch + offsets_in(self._knots, self._grid, window)
        heights += pose.tilt_east * east + pose.tilt_north * north[:, None]
        return heights, stretch, water, excluded


def _nothing_shared(path: str, row: _Row, masks: SceneMasks, grid: Grid, truth: Grid) -> InputError:
    if row.known_shift:
        cause = "has no dry pixel in common with the truth at its known shift"
        remedy = "`align_dx` and `align_dy` are the metres that the DSM lies east and north of it."
    elif masks.exclude:
        cause = "has no pixel in common with the truth outside `exclude`"
        remedy = "Check `exclude`: ground to leave out must be nonzero there, and the rest zero."
    elif masks.water:
        cause = "has no dry pixel in common with the truth"
        remedy = "Check `water`: water must be nonzero there, and land zero."
    else:
        return no_overlap(path, grid, truth)
    return InputError(path, cause, remedy)


def _as_it_lies(surface: DatasetReader, reprojected: Path, masks: SceneMasks) -> ErrorStatistics:
    statistics = ErrorStatistics()
    grid = Grid.of(surface)
    with open_raster(reprojected) as truth:
        for window in grid.blocks():
            # Under a DSM that was resampled, a second band has the truth at its own pixels.
            heights = read_padded(truth, window, band=truth.count)
            heights[np.logical_or(*masks.covering(grid.part(window)))] = np.nan
            statistics.add(read_padded(surface, window) - heights)
    return statistics


def _level(surface: DatasetReader, moved: _MovedTruth) -> tuple[float, float] | None:
    """The median height of the DSM over the moved truth, and how much of that the scale took."""
    statistics = ErrorStatistics()
    stretches = []
    for window in Grid.of(surface).blocks():
        heights, stretch, water, _ = moved.block(window)
        statistics.add(read_padded(surface, window) - np.where(water, np.nan, heights))
        stretches.append(stretch[::31, ::31].ravel())
    median = statistics.median()
    if median is None:
        return None
    known = np.concatenate(stretches)
    return median, float(np.nanmedian(known)) if np.isfinite(known).any() else 0.0


@dataclass
class _Written:
    """The errors on dry ground, and counts of the scene's pixels."""

    errors: ErrorStatistics = field(default_factory=ErrorStatistics)
    with_dry_truth: int = 0
    excluded: int = 0


def _write_truth(path: Path, surface: DatasetReader, moved: _MovedTruth, offset: float) -> _Written:
    written = _Written()
    grid = Grid.of(surface)

    def blocks() -> Iterator[tuple[Window, np.ndarray]]:
        for window in grid.blocks():
            heights, _, water, excluded = moved.block(window)
            heights = heights + np.float32(offset)
            dry = np.where(water, np.nan, heights)
            written.errors.add(read_padded(surface, window) - dry)
            written.with_dry_truth += int(np.isfinite(dry).sum())
            written.excluded += int(excluded.sum())
            yield window, heights

    write_raster(path, grid, blocks(), ["height_m"])
    return written


def _write_water(path: Path, water: Mask | None, moved: _MovedTruth, grid: Grid) -> None:
    if water is None:
        write_placeholder(path)
        return
    blocks = ((window, water.covers(moved.ground(window))) for window in grid.blocks())
    write_raster(path, grid, blocks, ["water"], "uint8")


def _align(layout: Layout, before: SceneRecord, row: _Row, settings: AlignSettings) -> SceneRecord:
    scene = before.id
    path = before.dsm.path
    start = row.known_shift or Pose()
    knots = np.array(before.datum_offsets) if before.datum_offsets else None
    with ExitStack() as stack:
        gridded = stack.enter_context(open_raster(layout.truth(before.site)))
        site = Grid.of(gridded)
        own = stack.enter_context(open_own_pixels(layout, scene))
        surface = own.surface
        grid = own.scene_grid
        truth = Resampler(layer_of(gridded))
        reach = 0.0 if row.known_shift else settings.max_shift
        if not can_reach(true_ground(grid, start.dx, start.dy), [site], reach):
            raise _nothing_shared(path, row, SceneMasks(), grid, site)
        scratch = stack.enter_context(scratch_folder(layout.aligned(scene)))
        around = settings.max_shift + start.reach + lidar_reach(grid, site)
        masks = stack.enter_context(
            open_scene_masks(layout, before, row.water, row.exclude, around, scratch)
        )
        in_place = stack.enter_context(own.in_place(scratch / "dsm.tif"))
        reader = PatchReader(in_place, truth, masks.present, knots)
        warnings = []
        if row.water and masks.water:
            overview = reader.frame.ground(reader.overview, start)
            cell = reader.overview_cell
            if marks_land(truth.averaged(overview, cell), masks.water.share(overview, cell), cell):
                masks.water.is_inverted = True
                warnings.append(inverted_water(row.water))

        reader.look_at(start)
        if row.known_shift:
            estimate = estimate_at(reader, row.known_shift)
        else:
            reader.centre_on_shared_ground()
            estimate = estimate_pose(reader, settings.max_shift)

        pose, removed = _applied(estimate, row)
        ground_of = partial(reader.frame.ground, pose=pose)
        read = partial(warp, gridded) if settings.resampling == "nearest" else truth.interpolated
        under = own.truth_under(read, site, ground_of, scratch / "truth.tif")
        moved = _MovedTruth(stack.enter_context(under), masks, grid, reader.frame, pose, knots)
        level = _level(surface, moved)
        if level is None:
            raise _nothing_shared(path, row, masks, grid, site)
        written = _write_truth(layout.aligned(scene), surface, moved, level[0])
        _write_water(layout.aligned_water(scene), masks.water, moved, grid)
        unmoved = _as_it_lies(surface, layout.reprojected(scene), masks)
        cover = stack.enter_context(open_raster(layout.cover(before.site)))
        unreached = Unreached(ground_of(grid), gridded, cover, masks)
        dry_lidar = written.with_dry_truth + unreached.pixels(written.with_dry_truth)

    fit = estimate.fit
    far = estimate.far
    measured = measures(fit.pose, fit.free) if fit and estimate.trains else measures(None, [])
    if estimate.rough_scale is not None:
        measured["height_scale"] = round(estimate.rough_scale, 4)
    aligned = replace(
        before,
        status="undetermined" if estimate.doubt else "ok",
        reason=estimate.doubt,
        trains=estimate.trains,
        dx=pose.dx,
        dy=pose.dy,
        dz=round(sum(level), 5),
        shift_source=None if estimate.doubt else "table" if row.known_shift else "fitted",
        far_shift=(round(far.dx, 1), round(far.dy, 1)) if far else None,
        tilt_east=measured["tilt_east"],
        tilt_north=measured["tilt_north"],
        rotation=measured["rotation"],
        height_scale=measured["height_scale"],
        uncertainty=uncertainty_of(estimate),
        removed=removed,
        centre=reader.frame.centre,
        cost_ratio=estimate.cost_ratio,
        truth_coarseness=round(reader.truth_cell / max(reader.pixel), 3),
        excluded_share=round(written.excluded / (grid.width * grid.height), 5),
        water_inverted=bool(masks.water and masks.water.is_inverted),
        before=unmoved.record(dry_lidar),
        after=written.errors.record(dry_lidar),
    )
    return replace(aligned, warnings=warnings + warnings_for(aligned, estimate))


def align_scene(
    layout: Layout,
    scene: str,
    water: str | None,
    settings: AlignSettings,
    strict: bool,
    *,
    exclude: str | None = None,
    known_shift: tuple[float, float] | None = None,
    remove: Collection[str] | None = None,
) -> SceneRecord:
    """`remove` takes the place of the settings' list for this scene."""
    shift = None if known_shift is None else Pose(*known_shift)
    row = _Row(water, exclude, shift, settings.remove if remove is None else remove)
    before = SceneRecord.beside(layout.reprojected(scene))
    return run_stage(
        lambda: _align(layout, before, row, settings),
        [layout.aligned(scene), layout.aligned_water(scene)],
        before,
        strict,
    )
