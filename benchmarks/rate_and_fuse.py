"""`rate`'s order and `fuse`'s heights against LiDAR, beside rivals that need no model.

python -m benchmarks.rate_and_fuse SCENES.csv MODEL [MODEL ...]

The table has overlapping DSMs of one site, which the models should never have seen. Every rival
gets the DSMs as `fuse` registered them. All are scored on the same pixels, each less its own median
error.
"""

import argparse
import json
import logging
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import rasterio
from rasterio.windows import Window
from scipy import stats

import delemera
from delemera.config.loading import resolve_settings
from delemera.core.layout import Layout
from delemera.geodata.align.stage import align_scene
from delemera.geodata.raster.geotiff import write_raster
from delemera.geodata.raster.grid import Grid
from delemera.geodata.raster.warp import warp
from delemera.geodata.reproject import reproject_scene
from delemera.geodata.truth import grid_site
from delemera.inputs.sources import Source
from delemera.prediction.dsm_table import DsmTable
from delemera.prediction.fuse import fused_heights, merged, registered_groups

Figures = dict[str, float]


@dataclass(frozen=True)
class Stack:
    """Registered DSMs as (DSM, y, x), the best rated first, with what `fuse` makes of them."""

    ids: list[str]
    heights: np.ndarray
    errors: np.ndarray
    fused: np.ndarray
    truth: np.ndarray


def aligned_truth(table: DsmTable, heights: np.ndarray, grid: Grid, folder: Path) -> np.ndarray:
    layout = Layout(folder / "results")
    (truth,) = table.sites.values()
    settings = resolve_settings({"scenes": str(table.path)})
    whole = Window(0, 0, grid.width, grid.height)
    path = folder / "median.tif"
    write_raster(path, grid, [(whole, heights)], ["height_m"])
    grid_site(layout, "site", truth, settings.grid, True)
    reproject_scene(layout, "a", "site", Source("dsm", str(path)), {}, settings.reproject, True)
    align_scene(layout, "a", None, settings.align, True)
    with rasterio.open(layout.aligned("a")) as raster:
        return warp(raster, grid)


def stack_of(model: Path, table: DsmTable, folder: Path) -> Stack:
    _, (pieces,) = registered_groups(delemera.load_model(model), table, folder)
    grid = pieces[0].grid
    whole = Window(0, 0, grid.width, grid.height)
    heights = np.stack([piece.read(whole) for piece in pieces])
    errors = np.stack([piece.read_errors(whole) for piece in pieces])
    # The truth is fitted to the rival, so that any gain from that is the rival's.
    truth = aligned_truth(table, np.nanmedian(heights, axis=0), grid, folder)
    return Stack([piece.id for piece in pieces], heights, errors, merged(pieces, whole), truth)


def accuracy(heights: np.ndarray, truth: np.ndarray) -> tuple[float, float]:
    errors = (heights - truth)[np.isfinite(heights + truth)]
    errors = np.abs(errors - np.median(errors))
    return float(errors.mean()), float((errors <= 1).mean())


def score_fusion(stack: Stack) -> Figures:
    median = np.nanmedian(stack.heights, axis=0)
    distances = np.nan_to_num(np.abs(stack.heights - median), nan=np.inf)
    rivals = {
        "fuse": stack.fused[0],
        "median": median,
        "median_weighed_by_distance_from_it": fused_heights(stack.heights, distances, np.ones(1)),
        "mean": np.nanmean(stack.heights, axis=0),
    }
    found = {}
    for name, heights in rivals.items():
        found[f"{name}_mae"], found[f"{name}_within_1m"] = accuracy(heights, stack.truth)
    found["mae_saved"] = 1 - found["fuse_mae"] / found["median_mae"]
    errors = np.abs(stack.fused[0] - stack.truth)
    known = np.isfinite(errors + stack.fused[2])
    found["band_3_rank_correlation"] = stats.spearmanr(stack.fused[2][known], errors[known])[0]
    return found


def score_order(model: Path, table: DsmTable, stack: Stack, folder: Path) -> Figures:
    found = delemera.evaluate(model, table.path, folder / "scores")
    scenes = [scene for scene in found.scenes if scene.pixels]
    true = np.array([scene.true_error for scene in scenes])
    distances = []
    voids = []
    for scene in scenes:
        own = stack.ids.index(scene.id)
        others = np.nanmedian(np.delete(stack.heights, own, axis=0), axis=0)
        distances.append(np.nanmean(np.abs(stack.heights[own] - others)))
        voids.append(np.isnan(stack.heights[own]).mean())
    return {
        "dsms": len(scenes),
        "skill": found.skill,
        "coverage": found.coverage,
        "rank_correlation": found.rank_correlation,
        "by_distance_from_the_others": stats.spearmanr(distances, true)[0],
        "by_voids": stats.spearmanr(voids, true)[0],
        "expected_over_true_error": np.mean([scene.expected_error for scene in scenes] / true),
        "share_within_1m_missed_by": np.mean(
            [abs(scene.share_within_1m - scene.true_share_within_1m) for scene in scenes]
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.filterwarnings("ignore", "All-NaN slice|Mean of empty slice")
    table = DsmTable(arguments.scenes)
    runs = []
    for model in arguments.models:
        with tempfile.TemporaryDirectory() as name:
            stack = stack_of(model, table, Path(name))
            figures = score_order(model, table, stack, Path(name)) | score_fusion(stack)
        runs.append({key: round(float(value), 4) for key, value in figures.items()})
        print(model, json.dumps(runs[-1]), flush=True)
    each = {key: [run[key] for run in runs] for key in runs[0]}
    print(json.dumps({key: {"mean": np.mean(v), "each": v} for key, v in each.items()}, indent=2))


if __name__ == "__main__":
    main()
