"""The time and memory from a folder of ready-made pairs to a quick verdict and its report."""

import argparse
import csv
import json
import shutil
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.commands import REPO, timed

EXAMPLE = REPO / "examples/pairs"


def _memory_mb() -> float:
    """Of all this process's descendants together, with shared pages counted once."""
    total = 0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total / 2**20


def _stage_seconds(results: Path) -> dict[str, float]:
    seconds = {}
    for path in sorted(results.glob("benchmarks/**/*.tsv")):
        (row,) = csv.DictReader(path.read_text().splitlines(), delimiter="\t")
        seconds[str(path.relative_to(results / "benchmarks").with_suffix(""))] = float(row["s"])
    return seconds


def measure(folder: Path, count: int, suffix: str, cores: int) -> dict[str, object]:
    making = [str(EXAMPLE / "make_pairs.py"), "chips", "--count", str(count), "--format", suffix]
    timed([sys.executable, *making], folder)
    shutil.copy(EXAMPLE / "config.yaml", folder)
    delemera = [sys.executable, "-m", "delemera"]
    samples = [0.0]
    is_over = threading.Event()
    init = timed([*delemera, "init", ".", "--pairs", "chips"], folder)

    def watch() -> None:
        while not is_over.wait(1):
            samples.append(_memory_mb())

    threading.Thread(target=watch, daemon=True).start()
    run = timed([*delemera, "run", "--cores", str(cores)], folder)
    is_over.set()
    variant = json.loads((folder / "results/verdict.json").read_text())["variants"]["global"]
    return {
        "pairs": count,
        "format": suffix,
        "init": init,
        "run": run | {"peak_mb_together": round(max(samples))},
        "stage_seconds": _stage_seconds(folder / "results"),
        **{key: variant[key] for key in ("verdict", "skill", "interval", "test_blocks")},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=20_000)
    parser.add_argument("--format", choices=["npy", "tif", "png"], default="tif")
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--keep", type=Path, help="a new folder to work in, which is kept")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        found = measure(folder, arguments.count, arguments.format, arguments.cores)
    print(json.dumps(found, indent=2))


if __name__ == "__main__":
    main()
