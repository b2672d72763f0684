"""Real searches on one GPU, from a generated chip store that outgrows the trainer's cache.

python -m benchmarks.gpu_search FOLDER [CASE ...] [--chips N] [--size N] [--configfile FILE]

Each case runs `scripts/run_search.py` on its own dask workers, and is shortened as `CASES` says.
The figures come from its journal and summary, and from `nvidia-smi` twice a second. A birth's
seconds include reading its chips and validating it. The skills show only that training learns.
"""

import argparse
import json
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, median

import numpy as np

from benchmarks.commands import REPO, timed
from delemera.config.dataset import ChipSettings, SplitShares
from delemera.config.loading import merge, read_config_file, resolve_settings
from delemera.core.files import Record
from delemera.core.layout import Layout
from delemera.core.records import load
from delemera.dataset.bands import LabelledChip
from delemera.dataset.normalize import fit_variant
from delemera.dataset.splits import Split
from delemera.dataset.store import ChipLabels, StoreWriter
from delemera.evolution.journal import JournalReader
from delemera.search.folder import JOURNAL, SUMMARY, Summary

VARIANT = "global"
PLOT_PIXELS = 32
PATCH_PIXELS = 8
GPU_LOG_FIELDS = "timestamp,utilization.gpu,memory.used"


@dataclass(frozen=True)
class Case:
    """`changes` go over the defaults and `configfile`."""

    changes: Record
    configfile: str | None = None


CASES = {
    "default": Case({}),
    "paper": Case(
        {
            "training": {"epochs": 2, "steps_per_epoch": 20, "validation_chips": 16},
            "search": {"births": 5, "pool": 2, "initial_population": 4, "champion_factor": 1},
        },
        configfile="config/paper.yaml",
    ),
    "default_short": Case({"search": {"workers": 4, "champion_factor": 10}}),
}


def generated_chip(size: int, rng: np.random.Generator) -> LabelledChip:
    """Houses on a plain. The DSM is noisy where the orthos lack texture, and has blunders."""

    def squares(side: int) -> np.ndarray:
        return rng.random((size // side,) * 2, np.float32).repeat(side, 0).repeat(side, 1)

    def noise() -> np.ndarray:
        return rng.standard_normal((size, size), np.float32)

    truth = 40 + 15 * np.maximum(squares(PLOT_PIXELS) - 0.5, 0)
    texture = squares(PLOT_PIXELS)
    is_blunder = squares(PATCH_PIXELS) < 0.08
    error = (1.1 - texture) * noise() + is_blunder * 30 * (squares(PATCH_PIXELS) - 0.5)
    left = 120 + 30 * texture * noise()
    right = np.where(is_blunder, left[::-1], left) + 3 * noise()
    everywhere = np.ones((size, size), bool)
    bands = {"dsm": truth + error, "left": left.round(), "right": right.round()}
    return LabelledChip(bands, ~everywhere, 0.5, error=error, counted=everywhere)


def write_store(path: Path, chips: int, size: int) -> None:
    store = StoreWriter(path, size)
    rng = np.random.default_rng(0)
    split = Split(SplitShares(), 0)
    side = size / 2
    for number in range(chips):
        block = f"town_{number}_0"
        box = (number * side, 0, (number + 1) * side, side)
        labels = ChipLabels("town", "town", split.of_block(block), block, 0, 0, 0.5, *box)
        store.add(generated_chip(size, rng), labels)
    store.finish(ChipSettings(size=size, min_valid=1.0, block_size=side), split)


@contextmanager
def gpu_logged(log: Path) -> Iterator[None]:
    query = [f"--query-gpu={GPU_LOG_FIELDS}", "--format=csv,noheader,nounits", "--loop-ms=500"]
    with log.open("w") as lines:
        sampler = subprocess.Popen(["nvidia-smi", "--id=0", *query], stdout=lines)
        try:
            yield
        finally:
            sampler.terminate()
            sampler.wait()


def gpu_figures(log: Path, start: float, end: float) -> Record:
    """Utilisation is the share of the time from `start` to `end` in which a kernel was running."""
    busy = []
    megabytes = []
    for line in log.read_text().splitlines():
        stamp, percent, used = line.split(", ")
        megabytes.append(int(used))
        if start <= time.mktime(time.strptime(stamp, "%Y/%m/%d %H:%M:%S.%f")) <= end:
            busy.append(int(percent))
    return {"gpu_percent": round(mean(busy), 1), "gpu_peak_gib": round(max(megabytes) / 1024, 1)}


def search_figures(search: Path, gpu_log: Path) -> Record:
    births = JournalReader(search / JOURNAL).evaluated()
    trained = [one for one in births if one.is_viable]
    seconds = [one.seconds for one in trained]
    start = min(one.outcome.started for one in births)
    end = max(one.outcome.finished for one in births)
    crops = sum(one.outcome.details["steps"] * one.birth.genome["batch_size"] for one in trained)
    summary = load(Summary, search / SUMMARY)
    assert summary.test is not None, "the champion did not finish"
    return {
        "births": summary.statuses,
        "devices": summary.devices,
        "seconds_of_births": round(end - start, 1),
        "seconds_a_birth": [round(pick(seconds), 1) for pick in (min, median, max)],
        "crops_a_second": round(crops / (end - start), 1),
        **gpu_figures(gpu_log, start, end),
        "test_skill": summary.test.skill,
        "lookup_skill": summary.baselines["height_lookup"].skill,
    }


def prepare_case(case: Case, folder: Path, chips: int, size: int, overrides: Record) -> None:
    layout = Layout(folder / "results")
    write_store(layout.chips(), chips, size)
    config = read_config_file(REPO / case.configfile) if case.configfile else {}
    # A config that names no scenes would get the demo's settings.
    config = merge(merge(config, case.changes), {"scenes": "unused", **overrides})
    settings = resolve_settings(config)
    fit_variant(layout, settings.variant(VARIANT), settings.clahe)
    (folder / "run.json").write_text(json.dumps(config))


def run_case(folder: Path) -> Record:
    command = [sys.executable, str(REPO / "scripts/run_search.py"), VARIANT]
    with gpu_logged(folder / "gpu.csv"):
        seconds = timed([*command, "--configfile", "run.json"], folder)["seconds"]
    search = Layout(folder / "results").search(VARIANT)
    return {"seconds": seconds, **search_figures(search, folder / "gpu.csv")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for each case's store and results")
    parser.add_argument("cases", nargs="*", help=f"default: {' '.join(CASES)}")
    parser.add_argument("--chips", type=int, default=1024)
    parser.add_argument("--size", type=int, default=256, help=f"a multiple of {PLOT_PIXELS}")
    parser.add_argument("--configfile", type=Path, help="settings that go over every case's")
    arguments = parser.parse_args()
    unknown = set(arguments.cases) - set(CASES)
    if unknown:
        parser.error(f"no case {', '.join(sorted(unknown))}. Choose from {', '.join(CASES)}.")
    if not shutil.which("nvidia-smi"):
        raise SystemExit("This benchmark needs an NVIDIA GPU.")
    overrides = read_config_file(arguments.configfile) if arguments.configfile else {}
    folders = {name: arguments.folder.absolute() / name for name in arguments.cases or CASES}
    used = [str(folder) for folder in folders.values() if folder.exists()]
    if used:
        parser.error(f"a search would resume from {', '.join(used)}. Name another folder.")
    common = arguments.chips, arguments.size, overrides
    with ProcessPoolExecutor(len(folders)) as pool:
        jobs = [pool.submit(prepare_case, CASES[name], folders[name], *common) for name in folders]
        for job in jobs:
            job.result()
    found = {}
    for name, folder in folders.items():
        found[name] = run_case(folder)
        print(name, found[name], flush=True)
    print(json.dumps(found))


if __name__ == "__main__":
    main()
