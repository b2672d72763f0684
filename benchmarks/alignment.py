"""Plant shifts on real DSMs by editing their transforms, and see how far the estimate moves.

python benchmarks/alignment.py SAN_FERNANDO_FOLDER [--peer xdem]
"""

import argparse
import json
import logging
import shutil
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import rasterio
from affine import Affine

from delemera.config.align import AlignSettings
from delemera.core.layout import Layout
from delemera.geodata.align.scene import align_scene
from delemera.geodata.reproject import reproject_scene
from delemera.geodata.truth import grid_site
from delemera.inputs.sources import Source

Estimator = Callable[[Path], tuple[float, float] | None]
DISTANCE_RANGES = ((1, 5), (5, 10), (10, 14), (14, 18))


def ours(lidar: Path, folder: Path) -> Estimator:
    layout = Layout(folder)
    grid_site(layout, "site", Source("truth", str(lidar)), {}, strict=True)

    def estimate(dsm: Path) -> tuple[float, float] | None:
        settings = {"crs": None, "geoid": None}
        reproject_scene(layout, "scene", "site", Source("dsm", str(dsm)), {}, settings, True)
        found = align_scene(layout, "scene", None, AlignSettings(), True)
        return (found["dx"], found["dy"]) if found["status"] == "ok" else None

    return estimate


def xdem_nuth_kaab(lidar: Path, _: Path) -> Estimator:
    import xdem

    def estimate(dsm: Path) -> tuple[float, float] | None:
        reference = xdem.DEM(str(dsm))
        fit = xdem.coreg.NuthKaab()
        fit.fit(reference, xdem.DEM(str(lidar)).reproject(reference), random_state=0)
        shift = fit.meta["outputs"]["affine"]
        return shift["shift_x"], shift["shift_y"]

    return estimate


def plant(dsm: Path, copy: Path, east: float, north: float) -> Path:
    shutil.copyfile(dsm, copy)
    with rasterio.open(copy, "r+") as raster:
        t = raster.transform
        raster.transform = Affine(t.a, t.b, t.c + east, t.d, t.e, t.f + north)
    return copy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--peer", choices=["xdem"])
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    dsms = sorted([*arguments.data.glob("sgm/*_dsm.tif"), *arguments.data.glob("s2p/pair_*.tif")])
    rng = np.random.default_rng(arguments.seed)
    misses: list[float] = []
    undetermined = set()
    with tempfile.TemporaryDirectory() as folder:
        make = xdem_nuth_kaab if arguments.peer else ours
        estimate = make(arguments.data / "lidar_dsm.tif", Path(folder))
        for dsm in dsms:
            unmoved, row = estimate(dsm), []
            for low, high in DISTANCE_RANGES:
                distance, angle = rng.uniform(low, high), rng.uniform(0, 2 * np.pi)
                planted = distance * np.array([np.cos(angle), np.sin(angle)])
                moved = estimate(plant(dsm, Path(folder) / "moved.tif", *planted))
                if unmoved is None or moved is None:
                    undetermined.add(dsm.name)
                else:
                    row.append(float(np.hypot(*(np.subtract(moved, unmoved) - planted))))
            print(dsm.name, *(f"{miss:.3f}" for miss in row), flush=True)
            misses += row
    cases = len(dsms) * len(DISTANCE_RANGES)
    result = {
        "cases": cases,
        "answered": len(misses),
        "share_of_cases_within_0.15_m": sum(miss <= 0.15 for miss in misses) / cases,
        "median_miss_m": float(np.median(misses)),
        "worst_miss_m": max(misses),
        "undetermined_dsms": sorted(undetermined),
    }
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
