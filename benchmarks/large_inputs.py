"""Time and peak memory of the data stages on a large cloud and a large DSM.

python benchmarks/large_inputs.py [--points 100000000] [--side 20000]

It needs about 12 GB of disk in the temporary folder.
"""

import argparse
import csv
import json
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import laspy
import numpy as np
import rasterio
from affine import Affine
from pyproj import CRS
from rasterio.windows import Window

REPO = Path(__file__).resolve().parents[1]
UTM, WEST, NORTH = "EPSG:32721", 354_000, 6_190_000
DENSITY, PIXEL, SHIFT = 4, 0.25, 3.0


def surface(east: np.ndarray, south: np.ndarray) -> np.ndarray:
    """Rolling ground, and a house of its own size and height on most 25 m plots."""
    lot = np.sin((east // 25) * 12.9898 + (south // 25) * 78.233) * 43758.5453 % 1
    is_house = (east % 25 < 22 * lot) & (south % 25 > 5 + 12 * (7 * lot % 1))
    heights: np.ndarray = 40 + 3 * np.sin(east / 70) + 2 * np.cos(south / 45)
    return heights + is_house * (4 + 9 * (31 * lot % 1))


def write_cloud(path: Path, points: int) -> None:
    header = laspy.LasHeader(version="1.4", point_format=6)
    header.scales, header.offsets = np.full(3, 0.01), np.array([WEST, NORTH, 0.0])
    header.add_crs(CRS(UTM))
    side, strips = math.sqrt(points / DENSITY), math.ceil(points / 1e6)
    rng, count = np.random.default_rng(0), points // strips
    with laspy.open(path, "w", header=header) as cloud:
        for strip in range(strips):
            east, south = (
                side * np.sort(rng.random(count)),
                side * (strip + rng.random(count)) / strips,
            )
            chunk = laspy.ScaleAwarePointRecord.zeros(count, header=header)
            chunk.x, chunk.y, chunk.z = WEST + east, NORTH - south, surface(east, south)
            cloud.write_points(chunk)


def write_dsm(path: Path, side: int) -> None:
    transform = Affine(PIXEL, 0, WEST + SHIFT, 0, -PIXEL, NORTH)
    shape = {"width": side, "height": side, "count": 1, "dtype": "float32"}
    centres, rng = (np.arange(side) + 0.5) * PIXEL, np.random.default_rng(1)
    with rasterio.open(
        path, "w", "GTiff", crs=UTM, transform=transform, tiled=True, **shape
    ) as dsm:
        for top in range(0, side, 256):
            heights = surface(centres[None], centres[top : top + 256, None])
            heights += 0.3 * rng.standard_normal(heights.shape, np.float32)
            dsm.write(heights, 1, window=Window(0, top, side, len(heights)))


def measure(folder: Path, points: int, side: int, target: str) -> dict[str, Any]:
    folder.mkdir()
    write_cloud(folder / "lidar.laz", points)
    write_dsm(folder / "dsm.tif", side)
    (folder / "scenes.csv").write_text("id,dsm,truth\nlarge,dsm.tif,lidar.laz\n")
    (folder / "run.json").write_text(json.dumps({"scenes": "scenes.csv", "variants": ["global"]}))
    command = [sys.executable, "-m", "snakemake", "-s", str(REPO / "Snakefile")]
    command += ["--configfile", "run.json", "--cores", "2", "--quiet", "all", "--", target]
    _, status, usage = os.wait4(subprocess.Popen(command, cwd=folder).pid, 0)
    assert status == 0, "the workflow failed"
    stages = {}
    for table in sorted(
        (folder / "results/benchmarks").rglob("*.tsv"), key=lambda p: p.stat().st_mtime
    ):
        (row,) = csv.DictReader(table.read_text().splitlines(), delimiter="\t")
        name = table.relative_to(folder / "results/benchmarks").parts[0].removesuffix(".tsv")
        # Snakemake writes NA for a job that ended before its first sample.
        stages[name] = {
            key: None if row[key] in ("NA", "-") else float(row[key])
            for key in ("s", "cpu_time", "max_rss")
        }
    # Snakemake only samples each job's memory. The kernel knows the true peak.
    result = {"points": points, "side": side, "stages": stages, "peak_mb": usage.ru_maxrss / 1024}
    if (aligned := folder / "results/aligned/large.json").exists():
        found = json.loads(aligned.read_text())
        result |= {"planted_shift": [SHIFT, 0], "found_shift": [found["dx"], found["dy"]]}
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=100_000_000)
    parser.add_argument("--side", type=int, default=20_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        tenth = measure(Path(folder) / "tenth", arguments.points // 10, 256, "grid")
        whole = measure(Path(folder) / "whole", arguments.points, arguments.side, "normalize")
    print(json.dumps({"tenth": tenth, "whole": whole}, indent=2))


if __name__ == "__main__":
    main()
