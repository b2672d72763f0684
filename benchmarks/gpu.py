"""Training on a GPU: each precision's speed and memory, and recovery from running out.

python -m benchmarks.gpu [--chips N] [--out-of-memory]
"""

import argparse
import json
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from benchmarks.gpu_search import write_store
from delemera.config.loading import resolve_settings
from delemera.config.search import Budget
from delemera.core.files import Record
from delemera.core.layout import Layout
from delemera.core.records import load
from delemera.dataset.normalize import fit_variant
from delemera.network.tiramisu.genome import stock_genome
from delemera.search.driver import run_search
from delemera.search.folder import SUMMARY
from delemera.search.summary import Summary
from delemera.training.data import DataSource, VariantData
from delemera.training.ranks import Ranks
from delemera.training.tasks import DataFiles, Training
from delemera.training.trainer import train

PRECISIONS = {"float32": None, "bfloat16": torch.bfloat16, "float16": torch.float16}


@dataclass(frozen=True)
class AtPrecision(Ranks):
    dtype: torch.dtype | None = None

    @property
    def half_precision(self) -> torch.dtype | None:
        return self.dtype


def fitted_data(layout: Layout) -> VariantData:
    settings = resolve_settings({"scenes": "unused", "variants": ["global"]})
    fitted = fit_variant(layout, settings.variants[0], settings.clahe)
    return VariantData(DataSource(layout.chips(), fitted, layout.root))


def budget(steps: int) -> Budget:
    return Budget(
        crop=256, steps_per_epoch=steps, max_gflops=None, validation_chips=1, frozen_share=0
    )


def stock(steps: int) -> Training:
    return Training(DataFiles("", ""), stock_genome(), budget(steps), seed=0)


def stock_cost(data: VariantData, ranks: Ranks, steps: int = 40) -> Record:
    train(stock(2), data, ranks)
    torch.cuda.reset_peak_memory_stats()
    start = time.perf_counter()
    report = train(stock(steps), data, ranks).report
    seconds = time.perf_counter() - start
    return {
        "chips_per_second": round(steps * stock_genome()["batch_size"] / seconds, 1),
        "seconds_per_tflop": round(seconds / report.gflops * 1e3, 4),
        "peak_gb": round(torch.cuda.max_memory_allocated() / 1e9, 2),
    }


def search_with_oversized_batches(layout: Layout) -> Record:
    """About half of the genomes ask for several times the memory of any GPU."""
    genes = {"batch_size": [4, 2048], "first_filters": [256, 256], "depth": [1, 1]}
    search = {"strategy": "random", "births": 8, "champion_factor": 1, "genes": genes}
    given = {"scenes": "unused", "results": str(layout.root), "search": search}
    settings = replace(resolve_settings(given), training=budget(3))
    run_search("global", settings, None, None, None)
    return dict(load(Summary, layout.search("global") / SUMMARY).statuses)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chips", type=int, default=1024, help="of 256 pixels, in the store")
    parser.add_argument("--out-of-memory", action="store_true", help="also run that search")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("This benchmark needs a GPU.")
    found: Record = {"gpu": torch.cuda.get_device_name(), "torch": torch.__version__}
    with tempfile.TemporaryDirectory() as scratch:
        layout = Layout(Path(scratch))
        write_store(layout.chips(), arguments.chips, 256)
        data = fitted_data(layout)
        for name, dtype in PRECISIONS.items():
            found[name] = stock_cost(data, AtPrecision(device=torch.device("cuda"), dtype=dtype))
        if arguments.out_of_memory:
            torch.cuda.empty_cache()
            found["out_of_memory"] = search_with_oversized_batches(layout)
    print(json.dumps(found))


if __name__ == "__main__":
    main()
