"""How right a saved model's error maps are, and what a large one costs.

python -m benchmarks.prediction RESULTS SCENES.csv [--variants global] [--side 10000]

RESULTS is a finished run on that table. A side of 0 leaves out the large DSM, which needs about
4 GB of disk in the temporary folder.
"""

import argparse
import json
import logging
import sys
import tempfile
from pathlib import Path

import numpy as np
import rasterio
from rasterio.warp import reproject
from rasterio.windows import Window

import delemera
from benchmarks.commands import timed
from delemera.core.files import Record
from delemera.core.layout import Layout
from delemera.dataset.blocks import place_chips
from delemera.dataset.store import ChipStore
from delemera.geodata.align.pose import labelled_ground
from delemera.geodata.crs.ground import utm_zone
from delemera.geodata.raster.grid import Grid
from delemera.geodata.records import SceneRecord
from delemera.inputs.scene_table import Scene, read_scene_table
from delemera.prediction.blending import chip_stride

TILE_SIZES = (100, 333)


def read(path: Path) -> np.ndarray:
    with rasterio.open(path) as raster:
        return np.asarray(raster.read())


def ground_to_test(results: Path, scene: Scene, grid: Grid) -> np.ndarray:
    """1 in the test chips that the summary scored, and 2 in those left out for their holes."""
    chips = delemera.open_chips(results)
    kept = chips.isel(chip=(chips.scene == scene.id).values)
    corners = set(zip(kept.row.values.tolist(), kept.column.values.tolist(), strict=True))
    aligned = SceneRecord.read(Layout(results), scene.id)
    ground = labelled_ground(aligned, grid)
    store = ChipStore(Layout(results).chips())
    with rasterio.open(results / f"truth/{scene.site}.tif") as truth:
        site = Grid.of(truth)
    zone = utm_zone(site.crs, *site.centre)
    kinds = np.zeros((grid.height, grid.width), int)
    for place in filter(None, place_chips(ground, zone, chips.attrs["block_size"], store.size)):
        split = store.split.of_block(place.block.name)
        if aligned.trains and split == "test":
            top = place.window.row_off
            left = place.window.col_off
            bottom = max(top + place.counted[0], 0)
            right = max(left + place.counted[1], 0)
            kinds[max(top, 0) : bottom, max(left, 0) : right] = 1 + ((top, left) not in corners)
    return kinds


def rate(model: Path, scene: Scene, output: Path, **options: int) -> list[str]:
    dsm = scene.dsm
    overrides = {"dsm_crs": dsm.crs, "dsm_z_unit": dsm.z_unit, "dsm_nodata": dsm.nodata}
    files = {"water": scene.water, "bands": scene.bands, **scene.orthos}
    warnings: list[str] = delemera.predict(
        model, dsm.path, output, dsm_band=dsm.band, **files, **overrides, **options
    )
    return warnings


def score(results: Path, scenes: list[Scene], variant: str, output: Path) -> Record:
    samples = []
    warned = 0
    for scene in scenes:
        warned += bool(rate(results / "search" / variant / "model", scene, output))
        with (
            rasterio.open(results / f"errors/{scene.id}.tif") as true,
            rasterio.open(output) as made,
        ):
            error = np.abs(true.read(1))
            grid = Grid.of(true)
            # The errors are on another grid than the DSM's if `reproject.crs` is set.
            bands = np.full((2, *error.shape), np.nan, np.float32)
            place = {"dst_crs": true.crs, "dst_transform": true.transform, "tolerance": 1e-9}
            reproject(rasterio.band(made, [1, 2]), bands, **place)
        kinds = ground_to_test(results, scene, grid)
        samples.append(
            np.stack([*bands, error, kinds])[:, (kinds > 0) & np.isfinite(error + bands[0])]
        )
    said, bound, error, kinds = np.concatenate(samples, axis=1)
    is_covered = error <= bound
    is_scored = kinds == 1
    summary = json.loads((results / "search" / variant / "summary.json").read_text())["test"]
    mae = np.abs(said - error)[is_scored].mean()
    fifths = np.array_split(is_covered[is_scored][np.argsort(said[is_scored])], 5)
    each = [np.mean((s[2] <= s[1])[s[3] == 1]) for s in samples if (s[3] == 1).any()]
    return {
        "test_pixels": [int(is_scored.sum()), summary["pixels"]],
        "mae": [float(mae), summary["mae"]],
        "band_1_covers": np.mean((error <= said)[is_scored]),
        "band_2_covers": is_covered[is_scored].mean(),
        "band_2_by_fifth_of_band_1": [part.mean() for part in fifths],
        "band_2_in_the_worst_and_best_dsm": [min(each), max(each)],
        "band_2_with_chips_left_out_for_holes": is_covered.mean(),
        "dsms_with_a_warning": warned,
    }


def compare_tiles(model: Path, scene: Scene, output: Path) -> Record:
    rate(model, scene, output)
    whole = read(output)[0]
    changes = {}
    for size in TILE_SIZES:
        rate(model, scene, output, tile_size=size)
        change = np.abs(read(output)[0] - whole) / np.nanmean(whole)
        changes[size] = float(np.nanmean(change))
    # A seam would make the steps between columns larger where chips start. Every fourth
    # column is the yardstick, because pooling gives the steps a rhythm of their own.
    stride = chip_stride(delemera.load_model(model).preprocessing["window"])
    steps = np.abs(np.diff(whole, axis=1, prepend=np.nan)) / (whole + 0.1)
    ratio = np.nanmean(steps[:, ::stride]) / np.nanmean(steps[:, ::4])
    return {"mean_change_by_tile_size": changes, "step_at_chip_edges": float(ratio)}


def write_large(source: str, path: Path, side: int) -> None:
    """The raster mirrored over and over, voids and all."""
    with rasterio.open(source) as small:
        values = small.read(1)
        profile = small.profile
    rows, columns = (np.pad(np.arange(n), (0, side), "symmetric")[:side] for n in values.shape)
    profile |= {"width": side, "height": side, "count": 1, "compress": None}
    profile |= {"tiled": True, "blockxsize": 256, "blockysize": 256}
    with rasterio.open(path, "w", **profile) as large:
        for top in range(0, side, 256):
            strip = values[np.ix_(rows[top : top + 256], columns)]
            large.write(strip, 1, window=Window(0, top, side, len(strip)))


def measure_large(model: Path, scene: Scene, side: int, folder: Path) -> Record:
    command = [sys.executable, "-m", "delemera", "predict", str(model), str(folder / "dsm.tif")]
    for name, source in {"dsm": scene.dsm.path, **scene.orthos}.items():
        write_large(source, folder / f"{name}.tif", side)
    for name in scene.orthos:
        command += [f"--{name}", str(folder / f"{name}.tif")]
    return {"side": side} | timed([*command, "-o", "large.tif"], folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("scenes", type=Path)
    parser.add_argument("--variants", nargs="+", default=["global"])
    parser.add_argument("--side", type=int, default=10_000)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    scenes = list(read_scene_table(arguments.scenes).scenes.values())
    results = arguments.results
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        found = {}
        for variant in arguments.variants:
            model = (results / "search" / variant / "model").absolute()
            output = folder / "map.tif"
            found[variant] = score(results, scenes, variant, output)
            found[variant] |= compare_tiles(model, scenes[0], output)
        if arguments.side:
            found["large"] = measure_large(model, scenes[0], arguments.side, folder)
    print(json.dumps(found, indent=2))


if __name__ == "__main__":
    main()
