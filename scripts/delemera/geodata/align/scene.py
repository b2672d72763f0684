"""The align stage: move the truth, never the DSM, and resample it once from the gridded LiDAR."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from rasterio.windows import Window

from delemera.core.errors import InputError
from delemera.core.files import Record, read_record, scratch_folder
from delemera.core.layout import Layout, record_of
from delemera.geodata.align.height_scale import estimate_height_scale
from delemera.geodata.align.patches import Patch, PatchReader
from delemera.geodata.align.shift import Shift, estimate_shift
from delemera.geodata.crs.datums import offsets_in
from delemera.geodata.crs.ground import true_ground
from delemera.geodata.crs.scene_grid import no_overlap
from delemera.geodata.raster.geotiff import (
    is_placeholder,
    open_raster,
    write_placeholder,
    write_raster,
)
from delemera.geodata.raster.grid import Grid
from delemera.geodata.raster.warp import Reader, save_layer, warped
from delemera.geodata.raster.water import open_water
from delemera.geodata.stage import run_stage
from delemera.geodata.statistics import ErrorStatistics

_DATUM_SIZED_METRES = 5.0
_SCALE_SAMPLES_PER_BLOCK, _MOST_SCALE_SAMPLES = 50_000, 500_000


@contextmanager
def _open_water(
    layout: Layout, site: str, scene: str, path: str | None, grid: Grid
) -> Iterator[Any]:
    """The scene's own mask, else the site's, else None. Either lies on the true ground."""
    with scratch_folder(layout.aligned_water(scene)) as scratch:
        mask = layout.water(site)
        if path is not None:
            mask = scratch / "water.tif"
            with open_water(path, grid) as layer:
                save_layer(layer, mask)
        with open_raster(mask) as dataset:
            yield None if is_placeholder(dataset) else dataset


def _is_flat(patches: list[Patch]) -> bool:
    """Whether nine tenths of the truth lie within a metre of a plane, so a shift does no harm."""
    residuals = []
    for patch in patches:
        truth = patch.truth[::4, ::4]
        row, column = np.nonzero(np.isfinite(truth))
        if len(row) >= 3:
            terms = np.column_stack([row, column, np.ones(len(row))])
            heights = truth[row, column].astype(np.float64)
            residual = heights - terms @ np.linalg.lstsq(terms, heights, rcond=None)[0]
            residuals.append(np.abs(residual - np.median(residual)))
    return bool(residuals) and bool(np.mean(np.concatenate(residuals) < 1) >= 0.9)


class _Comparison:
    """Statistics of the DSM against one placing of the truth, on dry ground."""

    def __init__(self, surface: Any, read_truth: Reader, water: Any, ground: Grid) -> None:
        statistics, rng = ErrorStatistics(), np.random.default_rng(0)
        windows, pairs = list(ground.blocks()), []
        each = max(100, min(_SCALE_SAMPLES_PER_BLOCK, _MOST_SCALE_SAMPLES // len(windows)))
        with ExitStack() as stack:
            read_water = water and stack.enter_context(warped(water, ground))
            for window in windows:
                dsm, truth = surface.read(1, window=window), read_truth(window)
                if read_water:
                    truth[read_water(window) > 0] = np.nan
                statistics.add(dsm, truth)
                if len(index := np.flatnonzero(np.isfinite(dsm + truth))):
                    index = rng.choice(index, min(each, len(index)), replace=False, shuffle=False)
                    pairs.append([dsm.flat[index], truth.flat[index]])
        self.statistics = statistics.record()
        self.samples = np.concatenate(pairs, axis=1) if pairs else np.empty((2, 0))


def _warnings(path: str, shift: Shift, dz: float, scale: float | None, trains: bool) -> list[str]:
    warnings = []
    if shift.doubt:
        outcome = "Its surfaces agree, so it still trains." if trains else (
            "It is left out of the chips. Check its truth, or raise `align.max_shift`."
        )  # fmt: skip
        warnings.append(f"{path}: its shift is undetermined, because {shift.doubt}. {outcome}")
    if scale is not None and (scale > 2 or 0.25 < scale < 0.36):
        which = "dsm" if scale > 1 else "truth"
        warnings.append(
            f"{path}: its heights vary {scale:.2f} times as much as the truth's. If the {which} "
            f"is in feet, set `{which}_z_unit`."
        )
    elif abs(dz) > _DATUM_SIZED_METRES:
        warnings.append(
            f"{path}: lies {abs(dz):.1f} m {'above' if dz > 0 else 'below'} the truth, which was "
            "removed as dz. A different vertical datum (ellipsoid and geoid) is the likely cause."
        )
    return warnings


def _write_water(path: Path, water: Any, ground: Grid, grid: Grid) -> None:
    if water is None:
        write_placeholder(path)
        return
    with warped(water, ground) as read:
        write_raster(path, grid, ((w, read(w) > 0) for w in grid.blocks()), ["water"], "uint8")


def _align(layout: Layout, before: Record, water_path: str | None, reach: float) -> Record:
    scene, site, path = before["id"], before["site"], before["dsm"]["path"]
    knots = np.array(before["datum_offsets"]) if before["datum_offsets"] else None
    with ExitStack() as stack:
        surface, reprojected, truth = (
            stack.enter_context(open_raster(raster))
            for raster in (layout.surface(scene), layout.reprojected(scene), layout.truth(site))
        )
        grid = Grid.of(surface)
        as_given = Grid.from_record(before["dsm"]["grid"])
        water = stack.enter_context(_open_water(layout, site, scene, water_path, as_given))
        read_patches = PatchReader(surface, reprojected, truth, water, knots)
        shift = estimate_shift(read_patches, reach)
        ground = true_ground(grid, shift.dx, shift.dy)
        # Most scenes are one block, which is then warped only once.
        read_moved = lru_cache(maxsize=1)(stack.enter_context(warped(truth, ground)))

        def moved(window: Window, dz: float = 0.0) -> np.ndarray:
            return read_moved(window) + offsets_in(knots, grid, window) + np.float32(dz)

        unmoved = _Comparison(surface, lambda w: reprojected.read(1, window=w), water, grid)
        level = _Comparison(surface, moved, water, ground)
        if not level.statistics["pixels"]:
            if water is None:
                raise no_overlap(path, grid, Grid.of(truth))
            remedy = "Check `water`: water must be nonzero there, and land zero."
            raise InputError(path, "has no dry pixel in common with the truth", remedy)
        dz = level.statistics["median"]
        write_raster(
            layout.aligned(scene), grid, ((w, moved(w, dz)) for w in grid.blocks()), ["height_m"]
        )
        _write_water(layout.aligned_water(scene), water, ground, grid)
        aligned = stack.enter_context(open_raster(layout.aligned(scene)))
        after = _Comparison(surface, lambda w: aligned.read(1, window=w), water, ground).statistics
        trains = not shift.doubt or after["within_1m"] >= (
            0.5 if _is_flat(read_patches(0, 0, margin=0)) else 0.9
        )

    scale = estimate_height_scale(*level.samples)
    return {
        "status": "undetermined" if shift.doubt else "ok",
        "reason": shift.doubt,
        "dx": round(shift.dx, 4),
        "dy": round(shift.dy, 4),
        "dz": dz,
        "cost_ratio": shift.cost_ratio,
        "height_scale": None if scale is None else round(scale, 4),
        "trains": trains,
        "before": unmoved.statistics,
        "after": after,
        "warnings": _warnings(path, shift, dz, scale, trains),
    }


def align_scene(
    layout: Layout, scene: str, water: str | None, settings: Record, strict: bool
) -> Record:
    before = {"dx": 0.0, "dy": 0.0, "dz": 0.0} | read_record(record_of(layout.reprojected(scene)))
    return run_stage(
        lambda: _align(layout, before, water, settings["max_shift"]),
        [layout.aligned(scene), layout.aligned_water(scene)],
        before,
        strict,
    )
