"""How fast one core supplies `paper.yaml`'s crops of 256, from a store ten times the cache.

python -m benchmarks.feeding [--cache-mb 1024] [--crops 1500] [--folder FOLDER]

Crops are drawn as a training draws them: first decoded from the store, and then from chips that
are staged on the folder's disk and dropped from the kernel's cache. With a GPU, the stock network
then trains from each. At full size it needs 20 GB of disk.
"""

import argparse
import json
import os
import resource
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

from benchmarks.gpu_search import write_store
from benchmarks.searching.sites import Site
from delemera.cluster.tasks import Resources
from delemera.config.loading import CONFIG_FOLDER, read_config_file, resolve_settings
from delemera.network.tiramisu.genome import stock_genome
from delemera.training.birth import data_source, run_training
from delemera.training.data import VariantData
from delemera.training.tasks import DataFiles, Training

PAPER = resolve_settings(read_config_file(CONFIG_FOLDER / "paper.yaml") | {"scenes": "unused"})
_BATCH = stock_genome()["batch_size"]
_BANDS = 3
_CACHES = 10


def _forget(folder: Path) -> None:
    for path in folder.iterdir():
        with path.open("rb") as file:
            os.fdatasync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def crop_rates(data: VariantData, crops: int) -> dict[str, float]:
    rng = np.random.default_rng(0)
    batches = crops // _BATCH
    began = time.perf_counter()
    used = time.process_time()
    for _ in range(batches):
        for part in data.crops(_BATCH, PAPER.training.crop, rng):
            np.ascontiguousarray(part)
    return {
        "crops_a_second": batches * _BATCH / (time.perf_counter() - began),
        "crops_a_cpu_second": batches * _BATCH / (time.process_time() - used),
    }


def training_rates(files: DataFiles, data: VariantData, crops: int) -> dict[str, float]:
    for steps in (2, crops // _BATCH):  # The first warms the GPU's libraries.
        budget = replace(PAPER.training, epochs=1, steps_per_epoch=steps, validation_chips=1)
        began = time.perf_counter()
        run_training(Training(files, stock_genome(), budget, steps), Resources(), data)
    return {"chips_trained_a_second": steps * _BATCH / (time.perf_counter() - began)}


def measure(folder: Path, cache_bytes: int, crops: int) -> dict[str, object]:
    site = Site("generated", folder / "chips.zarr", folder)
    staged = folder / "staged"
    chips = _CACHES * cache_bytes // (PAPER.chips.size**2 * (4 * _BANDS + 9)) + 1
    write_store(site.store, chips, PAPER.chips.size)
    files = site.data(PAPER)

    def fresh(is_staged: bool) -> VariantData:
        data = VariantData(data_source(files, None))
        if is_staged:
            data.stage_in(staged)
        return data

    began = time.process_time()
    data = fresh(is_staged=True)
    for _ in data.batches(data.store.indices("train"), None):
        pass
    result: dict[str, object] = {"chips": chips, "staging_cpu_seconds": time.process_time() - began}
    result["staged_gb"] = sum(path.stat().st_size for path in staged.iterdir()) / 1e9
    for name, is_staged in {"decoded": False, "staged": True}.items():
        _forget(staged)
        rates = crop_rates(fresh(is_staged), crops)
        result["peak_mb"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        if torch.cuda.is_available():
            _forget(staged)
            rates |= training_rates(files, fresh(is_staged), crops)
            result["gpu"] = torch.cuda.get_device_name()
        result[name] = rates
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache-mb", type=int, default=1024, help="a training's is 1024")
    parser.add_argument("--crops", type=int, default=1500)
    parser.add_argument("--folder", default=".")
    arguments = parser.parse_args()
    cache_bytes = arguments.cache_mb * 2**20
    with (
        tempfile.TemporaryDirectory(dir=arguments.folder) as folder,
        patch("delemera.training.data._CACHE_BYTES", cache_bytes),
    ):
        print(json.dumps(measure(Path(folder), cache_bytes, arguments.crops), indent=2))


if __name__ == "__main__":
    main()
