"""Gridding one LAZ file: our grid job, PDAL's `writers.gdal` in bin mode, and decoding alone.

python -m benchmarks.gridding [--points N] [--rounds 3]

Each is a whole process, imports included, and they take turns. Ours also drops noise, chooses
the cell size and fills pinholes. PDAL is told our cell size and origin, so the rasters compare.
"""

import argparse
import json
import statistics
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

import numpy as np
import rasterio

from benchmarks import cheap_site, peers
from benchmarks.commands import REPO, timed
from delemera.core.files import Record
from delemera.core.job import JOB_FLAG
from delemera.core.stamps import Recipe

# Only the fields that gridding needs, on every core.
_DECODE = """
import laspy
fields = laspy.DecompressionSelection.base().decompress_z().decompress_classification()
with laspy.open("lidar.laz", decompression_selection=fields.decompress_flags()) as cloud:
    for chunk in cloud.chunk_iterator(1_000_000):
        pass
"""


def pdal_command(cloud: Path, output: str, like: Path) -> list[str]:
    with rasterio.open(like) as ours:
        options = {
            "resolution": ours.res[0], "origin_x": ours.bounds.left, "origin_y": ours.bounds.bottom,
            "width": ours.width, "height": ours.height, "binmode": "true", "output_type": "max",
            "data_type": "float32", "gdalopts": "COMPRESS=DEFLATE,ZLEVEL=1,TILED=YES",
        }  # fmt: skip
    settings = [f"--writers.gdal.{name}={value}" for name, value in options.items()]
    return ["pdal", "translate", "--stream", str(cloud), output, "-w", "writers.gdal", *settings]


def _agreement(ours: Path, theirs: Path) -> float:
    """The share of the cells that PDAL filled where we have the same height."""
    with rasterio.open(ours) as one, rasterio.open(theirs) as other:
        gaps = np.abs(other.read(1, masked=True) - one.read(1)).compressed()
    return float(np.mean(gaps < 1e-3))


def _write_order(folder: Path) -> None:
    """As the rule would, so that Snakemake's own start is not timed."""
    order = {"source": {"role": "truth", "path": "lidar.laz"}, "settings": {}}
    recipe = Recipe("grid_lidar", 0, ["truth/lidar.tif"], {"order": json.dumps(order)}, [], [])
    job = {"wildcards": {"site": "lidar"}, "threads": 1, "log": "log", "recipes": [asdict(recipe)]}
    (folder / "config").write_text(json.dumps({"results": "results", "strict": True}))
    (folder / "order").write_text(json.dumps(job))
    (folder / "results/stamps/truth").mkdir(parents=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=50_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with_pdal = peers.pdal_and_gdal()
    ours = [sys.executable, str(REPO / "scripts/grid_lidar.py"), JOB_FLAG, "config", "order"]
    runs: dict[str, list[Record]] = {"delemera": [], "pdal": [], "decoding": []}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        cloud = folder / "lidar.laz"
        truth = folder / "results/truth/lidar.tif"
        cheap_site.write_cloud(cloud, arguments.points)
        _write_order(folder)
        for _ in range(arguments.rounds):
            runs["delemera"].append(timed(ours, folder))
            runs["pdal"].append(timed(pdal_command(cloud, "pdal.tif", truth), folder, with_pdal))
            runs["decoding"].append(timed([sys.executable, "-c", _DECODE], folder))
        agreement = _agreement(truth, folder / "pdal.tif")
    median = {name: statistics.median(r["seconds"] for r in each) for name, each in runs.items()}
    ratios = {
        "times_pdals_speed": median["pdal"] / median["delemera"],
        "times_decodings_time": median["delemera"] / median["decoding"],
    }
    print(json.dumps(vars(arguments) | runs | ratios | {"equal_cells": agreement}, indent=2))


if __name__ == "__main__":
    main()
