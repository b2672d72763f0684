"""How right a saved model's error maps are, and what a large one costs.

python benchmarks/prediction.py RESULTS SCENES.csv [--variants clahe global] [--side 10000]

RESULTS is a finished run on that table. A side of 0 leaves out the large DSM, which needs about
4 GB of disk in the temporary folder.
"""

import argparse
import json
import logging
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import rasterio
from rasterio.warp import reproject
from rasterio.windows import Window

import delemera
from delemera.dataset.blocks import place_chips
from delemera.geodata.grid import Grid
from delemera.geodata.ground import true_ground, utm_zone
from delemera.prediction.blending import chip_stride
from delemera.scene_table import Scene, read_scene_table

TILE_SIZES = (100, 333)


def read(path: Path) -> np.ndarray:
    with rasterio.open(path) as raster:
        return np.asarray(raster.read())


def ground_to_test(results: Path, scene: Scene, grid: Grid) -> np.ndarray:
    """1 in the test chips that the summary scored, and 2 in those left out for their holes."""
    chips = delemera.open_chips(results)
    kept = chips.isel(chip=(chips.scene == scene.id).values)
    corners = set(zip(kept.row.values.tolist(), kept.column.values.tolist(), strict=True))
    aligned = json.loads((results / f"aligned/{scene.id}.json").read_text())
    ground, settings = true_ground(grid, aligned["dx"], aligned["dy"]), chips.attrs
    with rasterio.open(results / f"truth/{scene.site}.tif") as truth:
        site = Grid.of(truth)
    zone = utm_zone(site.crs, *site.centre)
    kinds = np.zeros((grid.height, grid.width), int)
    for place in filter(None, place_chips(ground, zone, settings["block_size"], settings["size"])):
        if aligned["trains"] and place.block.split(settings["split"], settings["seed"]) == "test":
            top, left = place.window.row_off, place.window.col_off
            bottom, right = max(top + place.counted[0], 0), max(left + place.counted[1], 0)
            kinds[max(top, 0) : bottom, max(left, 0) : right] = 1 + ((top, left) not in corners)
    return kinds


def rate(model: Path, scene: Scene, output: Path, **options: int) -> list[str]:
    dsm = scene.dsm
    overrides = {"dsm_crs": dsm.crs, "dsm_z_unit": dsm.z_unit, "dsm_nodata": dsm.nodata}
    warnings: list[str] = delemera.predict(
        model, dsm.path, output, water=scene.water, **scene.orthos, **overrides, **options
    )
    return warnings


def score(results: Path, scenes: list[Scene], variant: str, output: Path) -> None:
    samples, warned = [], 0
    for scene in scenes:
        warned += bool(rate(results / "search" / variant / "model", scene, output))
        with (
            rasterio.open(results / f"errors/{scene.id}.tif") as true,
            rasterio.open(output) as made,
        ):
            error, grid = np.abs(true.read(1)), Grid.of(true)
            # The errors are on another grid than the DSM's if `reproject.crs` is set.
            bands = np.full((2, *error.shape), np.nan, np.float32)
            place = {"dst_crs": true.crs, "dst_transform": true.transform, "tolerance": 1e-9}
            reproject(rasterio.band(made, [1, 2]), bands, **place)
        kinds = ground_to_test(results, scene, grid)
        samples.append(
            np.stack([*bands, error, kinds])[:, (kinds > 0) & np.isfinite(error + bands[0])]
        )
    said, bound, error, kinds = np.concatenate(samples, axis=1)
    is_covered, is_scored = error <= bound, kinds == 1
    summary = json.loads((results / "search" / variant / "summary.json").read_text())["test"]
    mae = np.abs(said - error)[is_scored].mean()
    fifths = np.array_split(is_covered[is_scored][np.argsort(said[is_scored])], 5)
    each = [np.mean((s[2] <= s[1])[s[3] == 1]) for s in samples if (s[3] == 1).any()]
    print(
        f"{variant}: {is_scored.sum():,} test pixels (the summary has {summary['pixels']:,})\n"
        f"  MAE {mae:.3f} m, {mae / summary['mae'] - 1:+.1%} from its {summary['mae']:.3f}\n"
        f"  band 1 covers {np.mean((error <= said)[is_scored]):.1%}, "
        f"band 2 {is_covered[is_scored].mean():.1%}\n"
        f"  band 2 by fifth of band 1: {', '.join(f'{part.mean():.1%}' for part in fifths)}\n"
        f"  band 2 by DSM: {min(each):.1%} to {max(each):.1%}\n"
        f"  band 2 with the chips left out for holes ({np.mean(~is_scored):.0%} of pixels): "
        f"{is_covered.mean():.1%}\n"
        f"  DSMs with a warning: {warned} of {len(scenes)}"
    )


def compare_tiles(model: Path, scene: Scene, output: Path) -> None:
    rate(model, scene, output)
    whole = read(output)[0]
    for size in TILE_SIZES:
        rate(model, scene, output, tile_size=size)
        change = np.abs(read(output)[0] - whole) / np.nanmean(whole)
        print(
            f"  tiles of {size}: mean change {np.nanmean(change):.1e}, most {np.nanmax(change):.1e}"
        )
    # A seam would make the steps between columns larger where chips start. Every fourth
    # column is the yardstick, because pooling gives the steps a rhythm of their own.
    stride = chip_stride(delemera.load_model(model).preprocessing["window"])
    steps = np.abs(np.diff(whole, axis=1, prepend=np.nan)) / (whole + 0.1)
    ratio = np.nanmean(steps[:, ::stride]) / np.nanmean(steps[:, ::4])
    print(f"  step at chips' edges: {ratio:.2f} x usual")


def write_large(source: str, path: Path, side: int) -> None:
    """The raster mirrored over and over, voids and all."""
    with rasterio.open(source) as small:
        values, profile = small.read(1), small.profile
    rows, columns = (np.pad(np.arange(n), (0, side), "symmetric")[:side] for n in values.shape)
    profile |= {"width": side, "height": side, "count": 1, "compress": None}
    profile |= {"tiled": True, "blockxsize": 256, "blockysize": 256}
    with rasterio.open(path, "w", **profile) as large:
        for top in range(0, side, 256):
            strip = values[np.ix_(rows[top : top + 256], columns)]
            large.write(strip, 1, window=Window(0, top, side, len(strip)))


def measure_large(model: Path, scene: Scene, side: int, folder: Path) -> None:
    command = [sys.executable, "-m", "delemera", "predict", str(model), str(folder / "dsm.tif")]
    for name, source in {"dsm": scene.dsm.path, **scene.orthos}.items():
        write_large(source, folder / f"{name}.tif", side)
    for name in scene.orthos:
        command += [f"--{name}", str(folder / f"{name}.tif")]
    process = subprocess.Popen([*command, "-o", str(folder / "large.tif")])
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, "the prediction failed"
    print(
        f"{side:,} x {side:,} pixels: {usage.ru_maxrss / 1024:.0f} MB at most, "
        f"{usage.ru_utime + usage.ru_stime:.0f} s of CPU"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("scenes", type=Path)
    parser.add_argument("--variants", nargs="+", default=["clahe", "global"])
    parser.add_argument("--side", type=int, default=10_000)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    scenes, results = list(read_scene_table(arguments.scenes).scenes.values()), arguments.results
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for variant in arguments.variants:
            score(results, scenes, variant, folder / "map.tif")
            compare_tiles(
                model := results / "search" / variant / "model", scenes[0], folder / "map.tif"
            )
        if arguments.side:
            measure_large(model, scenes[0], arguments.side, folder)


if __name__ == "__main__":
    main()
