"""From LiDAR to error maps: our `errors` target, and the same DAG of PDAL, gdalwarp and xdem.

python -m benchmarks.error_maps [--scenes 50] [--rounds 1]

All run under Snakemake on two cores. The chain runs twice: with a process of xdem for each scene,
and with one for all, which forks onto both cores. A miss is from the planted dx and dy.
"""

import argparse
import json
import math
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import rasterio

from benchmarks import cheap_site, peers
from benchmarks.commands import snakemake, timed, workflow
from benchmarks.gridding import pdal_command
from delemera.core.files import Record

CHAIN = Path(__file__).parent.absolute() / "chained_tools"
SIDE = 1024
POINTS = 6_000_000


def _grid_options(path: Path) -> list[str]:
    with rasterio.open(path) as dsm:
        options = ["-t_srs", dsm.crs.to_string(), "-te", *dsm.bounds, "-ts", dsm.width, dsm.height]
    return [str(option) for option in options]


def _chained(
    site: Path, scenes: list[str], folder: Path, our_truth: Path, one_process: bool
) -> Record:
    # xdem brings its own GDAL and PROJ, which must not read conda's data files.
    alone = ["env", "-u", "PROJ_DATA", "-u", "GDAL_DATA"]
    python = [f"PYTHONPATH={peers.from_pypi(peers.XDEM)}", sys.executable]
    config = {
        "one_process": one_process,
        "scenes": {scene: _grid_options(site / f"dsm/{scene}.tif") for scene in scenes},
        "pdal": pdal_command(site / "lidar.laz", "truth.tif", our_truth),
        "xdem": [*alone, *python, str(CHAIN / "coregister.py"), str(site)],
    }
    folder.mkdir()
    (folder / "run.json").write_text(json.dumps(config))
    command = snakemake(CHAIN / "Snakefile", "--configfile", "run.json")
    return timed(command, folder, peers.pdal_and_gdal())


def _accuracy(results: Path, planted: dict[str, dict[str, float]]) -> Record:
    misses = []
    errors = []
    for scene, shift in planted.items():
        found = json.loads((results / f"aligned/{scene}.json").read_text())
        misses.append(math.dist((found["dx"], found["dy"]), (shift["dx"], shift["dy"])))
        with rasterio.open(results / f"errors/{scene}.tif") as raster:
            errors.append(float(np.abs(raster.read(1, masked=True)).mean()))
    return {
        "median_miss_m": statistics.median(misses),
        "worst_miss_m": max(misses),
        "mean_absolute_error_m": statistics.mean(errors),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", type=int, default=50)
    parser.add_argument("--rounds", type=int, default=1)
    arguments = parser.parse_args()
    runs: dict[str, list[Record]] = {"delemera": [], "process_each": [], "one_process": []}
    with tempfile.TemporaryDirectory() as scratch:
        site = Path(scratch) / "site"
        planted = cheap_site.write_site(site, arguments.scenes, SIDE, POINTS)
        for number in range(arguments.rounds):
            ours = Path(scratch) / f"delemera-{number}"
            spent = workflow(ours, {"scenes": str(site / "scenes.csv")}, "--", "errors")
            runs["delemera"].append(spent | _accuracy(ours / "results", planted))
            for name in ("process_each", "one_process"):
                theirs = Path(scratch) / f"{name}-{number}"
                truth = ours / "results/truth/lidar.tif"
                spent = _chained(site, list(planted), theirs, truth, name == "one_process")
                runs[name].append(spent | _accuracy(theirs, planted))
    median = {name: statistics.median(r["seconds"] for r in each) for name, each in runs.items()}
    ratio = {"times_as_fast": {name: time / median["delemera"] for name, time in median.items()}}
    print(json.dumps(vars(arguments) | runs | ratio, indent=2))


if __name__ == "__main__":
    main()
