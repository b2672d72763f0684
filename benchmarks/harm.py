"""What a model does to DSMs that are already good: real LiDAR surfaces with planted noise.

python -m benchmarks.harm LIDAR_FOLDER [--model MODEL]

For each surface and noise, it gives the MAE of a fusion of four over their median's, the metres
that `correct` adds to the MAE of one, and how many blurred copies of that one outrank it or tie
with it. A copy whose true error is less is not counted.
"""

import argparse
import json
import logging
import tempfile
from pathlib import Path

import numpy as np
import rasterio
from rasterio.windows import Window
from scipy import ndimage

import delemera
from benchmarks.surface import Figures, band_on
from delemera.dataset.stack_summary import filled
from delemera.model.folder import Model

_SIDE = 512
_NOISES = (0.15, 0.5)
_BLURS = (1, 3, 8)


def harm(model: Model, lidar: Path, noise: float, folder: Path) -> Figures:
    with rasterio.open(lidar) as source:
        width, height = min(_SIDE, source.width), min(_SIDE, source.height)
        middle = Window((source.width - width) // 2, (source.height - height) // 2, width, height)
        truth = source.read(1, window=middle, masked=True).astype(np.float32).filled(np.nan)
        profile = {"crs": source.crs, "transform": source.window_transform(middle)}
    profile |= {"dtype": "float32", "nodata": np.nan}

    def written(name: str, heights: np.ndarray) -> Path:
        path = folder / f"{name}.tif"
        with rasterio.open(path, "w", "GTiff", width, height, 1, **profile) as raster:
            raster.write(np.where(np.isnan(truth), np.nan, heights), 1)
        return path

    def mae(heights: np.ndarray) -> float:
        return float(np.nanmean(np.abs(heights - truth)))

    dsms = truth + np.random.default_rng(0).normal(0, noise, (4, *truth.shape)).astype(np.float32)
    files = [written(str(number), dsm) for number, dsm in enumerate(dsms)]
    delemera.fuse(model, files, folder / "fused.tif")
    delemera.correct(model, files[0], folder / "corrected.tif")
    outranked = tied = 0
    for blur in _BLURS:
        copy = written("blurred", ndimage.gaussian_filter(filled(dsms[0]), blur))
        first, second = delemera.rate(model, [files[0], copy], folder / "rated")
        # A little blur removes more noise than detail from flat ground.
        if mae(band_on(copy, copy)) > mae(dsms[0]):
            outranked += first.id == "blurred" and second.rank == 2
            tied += second.rank == 1
    return {
        "fused": mae(band_on(folder / "fused.tif", files[0])) / mae(np.median(dsms, axis=0)),
        "added": mae(band_on(folder / "corrected.tif", files[0])) - mae(dsms[0]),
        "outranked": outranked,
        "tied": tied,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lidar", type=Path)
    parser.add_argument("--model", default="base")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    model = delemera.load_model(arguments.model)
    each = []
    for lidar in sorted(arguments.lidar.glob("*.tif")):
        for noise in _NOISES:
            with tempfile.TemporaryDirectory() as folder:
                each.append(harm(model, lidar, noise, Path(folder)))
            print(lidar.stem, noise, {key: round(v, 3) for key, v in each[-1].items()}, flush=True)
    print(json.dumps({f"worst_{key}": max(one[key] for one in each) for key in each[0]}, indent=2))


if __name__ == "__main__":
    main()
