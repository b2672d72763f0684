"""Time and peak memory of the data stages on a large cloud and a large DSM.

python -m benchmarks.large_inputs [--points 100000000] [--side 20000]

It needs about 12 GB of disk in the temporary folder.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from affine import Affine
from rasterio.windows import Window

from benchmarks.cheap_site import DSM_CRS, NORTH, WEST, surface, write_cloud

REPO = Path(__file__).resolve().parents[1]
PIXEL = 0.25
SHIFT = 3.0


def write_dsm(path: Path, side: int) -> None:
    transform = Affine(PIXEL, 0, WEST + SHIFT, 0, -PIXEL, NORTH)
    shape = {"width": side, "height": side, "count": 1, "dtype": "float32"}
    centres = (np.arange(side) + 0.5) * PIXEL
    rng = np.random.default_rng(1)
    with rasterio.open(
        path, "w", "GTiff", crs=DSM_CRS, transform=transform, tiled=True, **shape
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
    aligned = folder / "results/aligned/large.json"
    if aligned.exists():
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
