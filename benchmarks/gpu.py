"""Training on a GPU: each precision's speed, memory and skill, and recovery from running out.

python benchmarks/gpu.py CHIPS.zarr [--json FILE]
"""

import argparse
import json
import shutil
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from delemera.config.loading import resolve_config
from delemera.core.files import Record
from delemera.core.layout import Layout
from delemera.dataset.normalize import fit_variant
from delemera.dataset.store import StoreWriter
from delemera.network.tiramisu.genome import stock_genome
from delemera.search.driver import run_search
from delemera.training.data import VariantData
from delemera.training.ranks import Ranks
from delemera.training.trainer import train

PRECISIONS = {"float32": None, "bfloat16": torch.bfloat16, "float16": torch.float16}
SMALL = stock_genome() | {
    "encoder": [[1], [2]], "bottleneck": [2], "decoder": [[1], [1]], "growth": 8,
    "first_filters": 8, "dropout": 0.0, "optimizer": "adamw", "learning_rate": 0.01,
    "schedule": "one_cycle", "momentum": 0.9, "batch_size": 16, "loss": "l1_log",
}  # fmt: skip


@dataclass(frozen=True)
class AtPrecision(Ranks):
    dtype: torch.dtype | None = None

    @property
    def half_precision(self) -> torch.dtype | None:
        return self.dtype


def fitted_data(layout: Layout) -> VariantData:
    variant = resolve_config({"scenes": "unused", "variants": ["global"]})["variants"][0]
    return VariantData(layout.chips(), fit_variant(layout, variant))


def noise_chips(layout: Layout, size: int) -> None:
    """Speed and memory do not depend on what the chips show."""
    store, rng = StoreWriter(layout.chips(), size), np.random.default_rng(0)
    for split in ["train"] * 8 + ["validation", "test"]:
        bands = {n: rng.random((size, size), np.float32) for n in ("dsm", "left", "right", "error")}
        everywhere = np.ones((size, size), bool)
        masks = {"valid": everywhere, "counted": everywhere, "water": ~everywhere}
        store.add(bands | masks, {"scene": "a", "split": split, "block": split, "pixel_size": 0.5})
    store.finish({"min_valid": 1.0})


def budget(crop: int, steps: int) -> Record:
    once = {"epochs": 1, "patience": 1, "max_gflops": None, "validation_chips": None}
    return once | {"crop": crop, "steps_per_epoch": steps, "frozen_share": 0}


def stock_cost(data: VariantData, ranks: Ranks, steps: int = 40) -> Record:
    train(stock_genome(), data, budget(256, 2), 0, ranks)
    torch.cuda.reset_peak_memory_stats()
    start = time.perf_counter()
    report = train(stock_genome(), data, budget(256, steps), 0, ranks).report
    seconds = time.perf_counter() - start
    return {
        "chips_per_second": round(steps * stock_genome()["batch_size"] / seconds, 1),
        "seconds_per_tflop": round(seconds / report["gflops"] * 1e3, 4),
        "peak_gb": round(torch.cuda.max_memory_allocated() / 1e9, 2),
    }


def search_with_oversized_batches(layout: Layout) -> Record:
    """About half of the genomes ask for several times the memory of any GPU."""
    genes = {"batch_size": [4, 2048], "first_filters": [256, 256], "depth": [1, 1]}
    search = {"strategy": "random", "births": 8, "champion_factor": 1, "genes": genes}
    given = {"scenes": "unused", "results": str(layout.root), "search": search}
    run_search(resolve_config(given | {"training": budget(256, 3)}), "global", None, None, None)
    lines = (layout.search("global") / "journal.jsonl").read_text().splitlines()
    births = [entry for entry in map(json.loads, lines) if entry["event"] == "evaluated"]
    return {
        "births": [[entry["genome"]["batch_size"], entry["status"]] for entry in births],
        "has_model": (layout.search("global") / "model" / "weights.safetensors").exists(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chips", type=Path, help="a run's chips.zarr, for the skills")
    parser.add_argument("--json", type=Path)
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("This benchmark needs a GPU.")
    found: Record = {"gpu": torch.cuda.get_device_name(), "torch": torch.__version__}
    with tempfile.TemporaryDirectory() as scratch:
        real, large = Layout(Path(scratch, "real")), Layout(Path(scratch, "large"))
        shutil.copytree(arguments.chips, real.chips())
        noise_chips(large, 256)
        real_data, large_data = fitted_data(real), fitted_data(large)
        for name, dtype in PRECISIONS.items():
            ranks = AtPrecision(device=torch.device("cuda"), dtype=dtype)
            reports = [train(SMALL, real_data, budget(16, 400), s, ranks).report for s in (0, 1)]
            skills = [round(report["validation"]["skill"], 3) for report in reports]
            found[name] = stock_cost(large_data, ranks) | {"small_genome_skills": skills}
            print(name, found[name], flush=True)
        torch.cuda.empty_cache()
        found["out_of_memory"] = search_with_oversized_batches(large)
    print(json.dumps(found))
    if arguments.json:
        arguments.json.write_text(json.dumps(found, indent=2))


if __name__ == "__main__":
    main()
