"""`fuse` on real DSMs with planted shifts, tilts, cloud, copies and voids, beside the clean run.

python -m benchmarks.planted_fusions SCENES.csv MODEL [--mixes 20] [--dsms 6] [--side 400]

Each result is shifted onto the LiDAR and scored less its median error, on ground that all have. A
planted cloud or void hides ground, so the clean run that a mix is held against is void there too.
"""

import argparse
import json
import logging
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import rasterio
from affine import Affine
from rasterio.windows import Window
from scipy import ndimage

import delemera
from delemera.geodata.align.shift import Windows, refine_shift, search_shift
from delemera.geodata.raster.grid import Grid
from delemera.geodata.raster.warp import warp
from delemera.inputs.scene_table import read_scene_table

_MARGIN = 24
_REACH = 20


@dataclass(frozen=True)
class Dsm:
    """`planted` is its shift east and north in metres, and its two tilts in m/km."""

    heights: np.ndarray
    transform: Affine
    planted: tuple[float, ...] = (0, 0, 0, 0)


def patch(shape: tuple[int, ...], share: float, rng: np.random.Generator) -> np.ndarray:
    field = ndimage.gaussian_filter(rng.standard_normal(shape), shape[0] / 8)
    return np.asarray(field < np.quantile(field, share))


def planted(dsms: list[Dsm], rng: np.random.Generator) -> tuple[list[Dsm], list[Dsm]]:
    """The mix, and the clean DSMs that show the same ground."""
    mix = []
    clean = []
    pixel = dsms[0].transform.a
    rows, columns = np.indices(dsms[0].heights.shape) - len(dsms[0].heights) / 2
    tilted, clouded, holed, copied = rng.permutation(len(dsms))[:4].tolist()
    for number, dsm in enumerate(dsms):
        heights = dsm.heights + rng.uniform(-20, 20)
        hidden = np.zeros(heights.shape, bool)
        tilts = rng.uniform(-10, 10, 2) if number in (tilted, copied) else np.zeros(2)
        east, north = tilts / 1000 * pixel
        heights = heights + east * columns - north * rows
        if number in (clouded, holed):
            hidden = patch(heights.shape, rng.uniform(0.2, 0.6), rng)
            cloud = 300 + 6 * np.sin(columns / 18) * np.cos(rows / 26)
            heights = np.where(hidden, cloud if number == clouded else np.nan, heights)
        shift = rng.uniform(-6, 6, 2)
        mix.append(Dsm(heights, Affine.translation(*shift) * dsm.transform, (*shift, *tilts)))
        clean.append(replace(dsm, heights=np.where(hidden, np.nan, dsm.heights)))
    mix += [replace(mix[copied], heights=mix[copied].heights.round(1) + up) for up in (0, 16)]
    return mix, clean


def fused_errors(
    model: str, dsms: list[Dsm], grid: Grid, truth: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Also gives each DSM's shift and tilts as they were found, less what was planted."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for number, dsm in enumerate(dsms):
            profile = {"count": 1, "dtype": "float32", "crs": grid.crs, "transform": dsm.transform}
            path = folder / f"{number}.tif"
            with rasterio.open(path, "w", "GTiff", grid.width, grid.height, **profile) as raster:
                raster.write(dsm.heights.astype(np.float32), 1)
        rows = "".join(f"{number},{number}.tif\n" for number in range(len(dsms)))
        (folder / "dsms.csv").write_text(f"id,dsm\n{rows}")
        delemera.fuse(model, folder / "dsms.csv", folder / "fused.tif")
        with rasterio.open(folder / "fused.tif") as raster:
            offsets = json.loads(raster.tags()["DELEMERA_OFFSETS"])
            pixel = grid.transform.a
            both = Windows(warp(raster, grid)[None], truth[None], np.zeros((1, 2)), (pixel, pixel))
            shift = refine_shift(both, search_shift(both, _REACH), _REACH)
            assert shift is not None
            errors = warp(raster, grid.moved(*shift), "bilinear") - truth
    keys = "dx", "dy", "tilt_east", "tilt_north"
    found = [[offsets.get(str(n), {}).get(key, np.nan) for key in keys] for n in range(len(dsms))]
    unplanted = np.subtract(found, [dsm.planted for dsm in dsms])
    return errors[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN], unplanted


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", type=Path)
    parser.add_argument("model")
    parser.add_argument("--mixes", type=int, default=20)
    parser.add_argument("--dsms", type=int, default=6)
    parser.add_argument("--side", type=int, default=400)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    table = read_scene_table(arguments.scenes)
    window = Window(100, 80, arguments.side, arguments.side)
    dsms = []
    for scene in table.scenes.values():
        with rasterio.open(scene.dsm.path) as raster:
            grid = Grid.of(raster).part(window)
            heights = raster.read(1, window=window, masked=True).astype(np.float32).filled(np.nan)
        dsms.append(Dsm(heights, grid.transform))
    (site,) = table.sites.values()
    with rasterio.open(site.path) as raster:
        truth = warp(raster, grid)
    model = arguments.model
    ratios = []
    misses = []
    for seed in range(arguments.mixes):
        rng = np.random.default_rng(seed)
        chosen = [dsms[number] for number in rng.permutation(len(dsms))[: arguments.dsms]]
        runs = [fused_errors(model, run, grid, truth) for run in planted(chosen, rng)]
        errors = np.stack([run[0] for run in runs])
        # Where the whole stack lies is a free choice, so the median miss is none.
        miss = runs[0][1][: len(chosen)] - runs[1][1]
        misses.append(miss - np.nanmedian(miss, axis=0))
        errors = errors[:, np.isfinite(errors).all(axis=0)]
        mixed, clean = np.abs(errors - np.median(errors, axis=1, keepdims=True)).mean(axis=1)
        ratios.append(round(float(mixed / clean), 3))
        print(f"mix {seed}: {mixed:.3f} m, and {clean:.3f} m when clean", flush=True)
    east, north, tilt_east, tilt_north = np.concatenate(misses).T
    figures = {
        "within_3_percent": sum(ratio <= 1.03 for ratio in ratios),
        "ratios": ratios,
        "left_out": int(np.isnan(east).sum()),
        "shift_miss_m_50_90": np.nanquantile(np.hypot(east, north), [0.5, 0.9]).round(2).tolist(),
        "tilt_miss_50_90": np.nanquantile(np.hypot(tilt_east, tilt_north), [0.5, 0.9])
        .round(1)
        .tolist(),
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
