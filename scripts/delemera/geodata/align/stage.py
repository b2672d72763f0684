"""The align stage: move the truth, never the DSM, and resample it once from the gridded LiDAR."""

import math
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from rasterio.io import DatasetReader
from rasterio.windows import Window

from delemera.config.geodata import AlignSettings
from delemera.core.errors import InputError
from delemera.core.files import scratch_folder
from delemera.core.layout import Layout
from delemera.geodata.align.estimate import Estimate, PatchReader, estimate_at, estimate_pose
from delemera.geodata.align.fit import DX, ROTATION, SCALE, TILT_EAST, WRONG_UNIT_SCALE
from delemera.geodata.align.pose import Pose
from delemera.geodata.align.resample import Resampler
from delemera.geodata.crs.datums import offsets_in
from delemera.geodata.crs.ground import true_ground
from delemera.geodata.crs.scene_grid import can_reach, no_overlap
from delemera.geodata.masks import SceneMasks, open_scene_masks, write_water
from delemera.geodata.own_pixels import open_own_pixels
from delemera.geodata.raster.geotiff import open_raster, read_padded
from delemera.geodata.raster.grid import Grid, Reader
from delemera.geodata.raster.warp import ComputedLayer, layer_of, save_layer, warp
from delemera.geodata.records import SceneRecord, Uncertainty
from delemera.geodata.skips import run_stage
from delemera.geodata.statistics import ErrorStatistics
from delemera.geodata.unreached import Unreached, lidar_reach

_UNKNOWNS = {"rotation": ROTATION, "scale": SCALE, "tilt": TILT_EAST}
# For a window: the moved truth, the part of it that is removed scale, water, and excluded ground.
_MovedTruth = Callable[[Window], tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]]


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


def _wrong_unit(scene: SceneRecord) -> list[str]:
    """Warn of a height scale that suggests feet. Suspect first a side that was converted."""
    scale = scene.height_scale
    if scale is None or not (scale > WRONG_UNIT_SCALE or 0.25 < scale < 0.36):
        return []
    units = {"dsm": scene.dsm.z_unit, "truth": scene.truth_z_unit}
    sources = {"dsm": scene.dsm.z_unit_source, "truth": scene.truth_z_unit_source}
    larger, smaller = ("dsm", "truth") if scale > 1 else ("truth", "dsm")
    if units[smaller] != "m":
        remedy = (
            f"The {smaller} was read as {units[smaller]}, by its {sources[smaller]}. If it is in "
            f"metres, set `{smaller}_z_unit` to m."
        )
    elif units[larger] == "m":
        remedy = f"If the {larger} is in feet, set `{larger}_z_unit`."
    else:
        remedy = "Check both files' height units and scales."
    return [f"its heights vary {scale:.2f} times as much as the truth's. {remedy}"]


def _warnings(scene: SceneRecord, estimate: Estimate) -> list[str]:
    units = _wrong_unit(scene)
    warnings = _undetermined(estimate) + units
    if not units and abs(scene.dz) > 5:
        warnings.append(
            f"lies {abs(scene.dz):.1f} m {'above' if scene.dz > 0 else 'below'} the truth, which "
            "was removed as dz. A different vertical datum (ellipsoid and geoid) is the likely "
            "cause."
        )
    if scene.truth_coarseness >= 3:
        warnings.append(
            f"its truth is coarse, with cells {scene.truth_coarseness:.1f} times as wide as its "
            "pixels, so real detail that is smaller counts as error. Use a finer truth, or "
            "coarsen the DSM with `gdalwarp -r average -tr`."
        )
    return [f"{scene.dsm.path}: {warning}" for warning in warnings]


def _inverted_water(path: str) -> str:
    return (
        f"{path}: marks the land and not the water, since the truth is uneven under it, and low "
        "and level elsewhere. It was inverted. Prediction has no truth to tell by, so give "
        '`water` a mask that is nonzero on water: `gdal_calc -A FILE --calc="A==0" --hideNoData`.'
    )


def _measures(pose: Pose, free: list[int]) -> dict[str, Any]:
    """Convert the fitted parts of a pose, or of its errors, to the record's fields and units."""
    values = {
        "tilt_east": (TILT_EAST, 1000 * pose.tilt_east),
        "tilt_north": (TILT_EAST, 1000 * pose.tilt_north),
        "rotation": (ROTATION, math.degrees(pose.rotation)),
        "height_scale": (SCALE, pose.scale),
    }
    return {
        name: round(value, 5)
        for name, (unknown, value) in values.items()
        if unknown in free and math.isfinite(value)
    }


def _uncertainty(estimate: Estimate) -> Uncertainty:
    fit = estimate.fit
    if fit is None or fit.errors is None:
        return Uncertainty()
    errors = _measures(fit.errors, fit.free)
    if DX in fit.free:
        east, north = fit.weakest
        widest = math.hypot(east, north)
        errors["shift"] = round(widest, 4)
        errors["dx"] = round(max(min(fit.errors.dx, widest), abs(east)), 4)
        errors["dy"] = round(max(min(fit.errors.dy, widest), abs(north)), 4)
        errors["labels"] = None if estimate.label_doubt is None else round(estimate.label_doubt, 4)
    return Uncertainty(**errors)


def _with_estimate(scene: SceneRecord, estimate: Estimate) -> SceneRecord:
    """Record what was measured, whether or not it is applied."""
    fit = estimate.fit
    far = estimate.far
    measured = _measures(fit.pose, fit.free) if fit and estimate.trains else {}
    if estimate.rough_scale is not None:
        measured["height_scale"] = round(estimate.rough_scale, 4)
    return replace(
        scene,
        **measured,
        status="undetermined" if estimate.doubt else "ok",
        reason=estimate.doubt,
        trains=estimate.trains,
        far_shift=(round(far.dx, 1), round(far.dy, 1)) if far else None,
        uncertainty=_uncertainty(estimate),
        cost_ratio=estimate.cost_ratio,
    )


@dataclass(frozen=True)
class _Row:
    """What the scene table says of a scene's alignment."""

    water: str | None
    exclude: str | None
    known_shift: Pose | None
    remove: Collection[str]


def _applied(estimate: Estimate, row: _Row) -> tuple[Pose, list[str]]:
    """Choose the part of the pose that moves the truth, and name what it removes beyond a shift."""
    fit = estimate.fit
    if fit is None or not estimate.trains:
        return row.known_shift or Pose(), []
    removed = [name for name in _UNKNOWNS if name in row.remove and _UNKNOWNS[name] in fit.free]
    pose = row.known_shift or Pose(round(fit.pose.dx, 4), round(fit.pose.dy, 4))
    if "rotation" in removed:
        pose = replace(pose, rotation=fit.pose.rotation)
    if "tilt" in removed:
        pose = replace(pose, tilt_east=fit.pose.tilt_east, tilt_north=fit.pose.tilt_north)
    if "scale" in removed:
        pose = replace(pose, scale=fit.pose.scale)
    return pose, removed


def _moved(read: Reader, masks: SceneMasks, patches: PatchReader, pose: Pose) -> _MovedTruth:
    """Apply a pose's heights, the datum and the masks to a truth that is read at its place."""

    @lru_cache(maxsize=1)  # Most scenes are one block, which is then made only once.
    def block(window: Window) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        part = patches.grid.part(window)
        water, excluded = masks.covering(patches.frame.ground(part, pose))
        heights = read(window)
        heights[excluded] = np.nan
        stretch = heights * np.float32(pose.scale - 1)
        east, north = patches.frame.metres(part)
        heights += stretch + offsets_in(patches.knots, patches.grid, window)
        heights += pose.tilt_east * east + pose.tilt_north * north[:, None]
        return heights, stretch, water, excluded

    return block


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
    """Find the DSM's median height over the moved truth, and how much the scale has taken."""
    statistics = ErrorStatistics()
    stretches = []
    for window in Grid.of(surface).blocks():
        heights, stretch, water, _ = moved(window)
        statistics.add(read_padded(surface, window) - np.where(water, np.nan, heights))
        stretches.append(stretch[::31, ::31].ravel())
    median = statistics.median()
    if median is None:
        return None
    known = np.concatenate(stretches)
    return median, float(np.nanmedian(known)) if np.isfinite(known).any() else 0.0


def _write_truth(
    path: Path, surface: DatasetReader, moved: _MovedTruth, offset: float
) -> tuple[ErrorStatistics, Counter[str]]:
    """Write the truth, raised by `offset`. Returns the errors on dry ground, and pixel counts."""
    errors = ErrorStatistics()
    pixels = Counter[str]()

    def raised(window: Window) -> np.ndarray:
        heights, _, water, excluded = moved(window)
        heights = heights + np.float32(offset)
        dry = np.where(water, np.nan, heights)
        errors.add(read_padded(surface, window) - dry)
        pixels.update(dry=int(np.isfinite(dry).sum()), excluded=int(excluded.sum()))
        return heights

    save_layer(ComputedLayer(Grid.of(surface), raised), path, "height_m")
    return errors, pixels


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
        if row.water and masks.water and reader.is_land(masks.water, start):
            masks.water.is_inverted = True
            warnings.append(_inverted_water(row.water))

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
        moved = _moved(stack.enter_context(under), masks, reader, pose)
        level = _level(surface, moved)
        if level is None:
            raise _nothing_shared(path, row, masks, grid, site)
        errors, pixels = _write_truth(layout.aligned(scene), surface, moved, level[0])
        water = masks.water
        wet = (lambda window: water.covers(ground_of(grid.part(window)))) if water else None
        write_water(layout.aligned_water(scene), grid, wet)
        unmoved = _as_it_lies(surface, layout.reprojected(scene), masks)
        cover = stack.enter_context(open_raster(layout.cover(before.site)))
        unreached = Unreached(ground_of(grid), gridded, cover, masks)
        dry_lidar = pixels["dry"] + unreached.pixels(pixels["dry"])

    aligned = replace(
        _with_estimate(before, estimate),
        dx=pose.dx,
        dy=pose.dy,
        dz=round(sum(level), 5),
        shift_source=None if estimate.doubt else "table" if row.known_shift else "fitted",
        removed=removed,
        centre=reader.frame.centre,
        truth_coarseness=round(reader.truth_cell / max(reader.pixel), 3),
        excluded_share=round(pixels["excluded"] / (grid.width * grid.height), 5),
        water_inverted=bool(water and water.is_inverted),
        before=unmoved.record(dry_lidar),
        after=errors.record(dry_lidar),
    )
    return replace(aligned, warnings=warnings + _warnings(aligned, estimate))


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
    """Move the truth onto a scene's DSM, and write it with its water mask.

    `known_shift` is the DSM's metres east and north of the truth. `remove` overrides the settings.
    """
    shift = None if known_shift is None else Pose(*known_shift)
    row = _Row(water, exclude, shift, settings.remove if remove is None else remove)
    before = SceneRecord.beside(layout.reprojected(scene))
    rasters = [layout.aligned(scene), layout.aligned_water(scene)]
    return run_stage(lambda: _align(layout, before, row, settings), rasters, before, strict)
