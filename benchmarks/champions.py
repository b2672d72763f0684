"""Run the whole workflow on a scene table for several seeds, and score the champions.

python benchmarks/champions.py SCENES.csv [--seeds 0 1 2] [--variants clahe global]
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

REPO = Path(__file__).resolve().parents[1]


def run(arguments: argparse.Namespace, seed: int, folder: Path) -> dict[str, dict[str, float]]:
    config = {
        "scenes": str(arguments.scenes.absolute()),
        "seed": seed,
        "chips": {"size": 64},
        "variants": arguments.variants,
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "run.json").write_text(json.dumps(config))
    command = [sys.executable, "-m", "snakemake", "-s", str(REPO / "Snakefile")]
    command += ["--configfile", "run.json", "--cores", str(arguments.cores)]
    start = time.monotonic()
    with (folder / "output.txt").open("w") as output:
        subprocess.run(command, cwd=folder, check=True, stdout=output, stderr=output)
    print(f"seed {seed}: {time.monotonic() - start:.0f} s", flush=True)
    scores = {}
    for variant in arguments.variants:
        summary = json.loads((folder / f"results/search/{variant}/summary.json").read_text())
        scores[variant] = summary["test"]
        scores["height_lookup"] = summary["baselines"]["height_lookup"]
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--variants", nargs="+", default=["clahe", "global"])
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--keep", type=Path, help="keep the runs in this folder")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        top = arguments.keep or Path(scratch)
        runs = [run(arguments, seed, top / f"seed_{seed}") for seed in arguments.seeds]
    result: dict[str, Any] = {"seeds": arguments.seeds}
    for name in runs[0]:
        result[name] = {}
        for score in ("skill", "mae", "iou", "ause"):
            values = [scores[name][score] for scores in runs]
            result[name][score] = {"mean": statistics.mean(values), "each": values}
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
