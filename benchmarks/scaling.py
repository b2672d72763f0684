"""A SIMULATION of `paper.yaml` on 92 to 4,608 nodes, with a worker for each of six GPUs a node.

python -m benchmarks.scaling [--seconds-per-tflop 0.09] [--ceiling CEILING.json]

Measured: the driver's time for a birth and for a heartbeat, and the stock network's training time
on one GPU. Assumed: time follows FLOPs; a birth stops after any allowed number of epochs with equal
chance; its cost does not depend on its parent; every worker is up at once, and none fails.
"""

import argparse
import json
import random
import statistics
from collections.abc import Callable
from pathlib import Path

import torch
import yaml
from delemera.network.genome import Genome, TiramisuSpace, stock_genome
from distributed.scheduler import heartbeat_interval

from benchmarks import driver_ceiling
from benchmarks.simulated_job import simulate
from delemera.config.genes import PRESETS
from delemera.core.files import Record
from delemera.network.tiramisu.layers import Tiramisu

PAPER = yaml.safe_load((Path(__file__).resolve().parents[1] / "config/paper.yaml").read_text())
GPUS_A_NODE, INPUTS, SAMPLED_GENOMES, STOCK_BIRTHS_A_WORKER = 6, 4, 200, 5


def _epoch_seconds(genome: Genome, seconds_per_tflop: float) -> float:
    with torch.device("meta"):
        flops = Tiramisu(genome, INPUTS).training_flops(PAPER["training"]["crop"])
    chips = genome["batch_size"] * PAPER["training"]["steps_per_epoch"]
    return float(flops * chips / 1e12 * seconds_per_tflop)


def _durations(epoch_seconds: list[float]) -> Callable[[random.Random], float]:
    fewest, most = PAPER["training"]["patience"] + 1, PAPER["training"]["epochs"]
    return lambda rng: rng.choice(epoch_seconds) * rng.randint(fewest, most)


def _driver_seconds(ceiling: Record, workers: int) -> float:
    """The driver and the scheduler have one core, and heartbeats take their share of it first."""
    share = ceiling["cpu_seconds_per_heartbeat"] * workers / heartbeat_interval(workers)
    if share >= 1:
        raise SystemExit(f"The heartbeats of {workers} workers alone would overload this driver.")
    return float(ceiling["cpu_seconds_per_birth"] / (1 - share))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[92, 256, 922, 4608])
    parser.add_argument("--hours", type=float, nargs="+", default=[6, 12])
    parser.add_argument("--seconds-per-tflop", type=float, default=0.09, help="an H200's, bfloat16")
    parser.add_argument("--ceiling", type=Path, help="driver_ceiling's output; else measured now")
    arguments = parser.parse_args()
    path = arguments.ceiling
    ceiling = json.loads(path.read_text()) if path else driver_ceiling.measure()
    space, rng = TiramisuSpace(PRESETS[PAPER["search"]["preset"]]), random.Random(0)
    genomes = [stock_genome(), *(space.sample(rng) for _ in range(SAMPLED_GENOMES))]
    stock, *sampled = (_epoch_seconds(genome, arguments.seconds_per_tflop) for genome in genomes)
    jobs = []
    for nodes in arguments.nodes:
        workers = nodes * GPUS_A_NODE
        driver = _driver_seconds(ceiling, workers)
        # Jobs of the preset's genomes fill their wall time. Short stock births strain the driver.
        plans = [("preset", sampled, int(3600 * h / driver), h) for h in arguments.hours]
        plans.append(("stock", [stock], STOCK_BIRTHS_A_WORKER * workers, None))
        for name, epoch_seconds, births, hours in plans:
            search = PAPER["search"] | {"births": births, "time_limit": None}
            job = {"genomes": name, "nodes": nodes, "hours": hours, "driver_seconds": driver}
            jobs.append(job | simulate(workers, driver, _durations(epoch_seconds), search, hours))
            print("simulated", json.dumps(jobs[-1]), flush=True)
    result = {
        "is_simulation": True,
        "ceiling": ceiling,
        "seconds_per_tflop": arguments.seconds_per_tflop,
        "stock_epoch_seconds": stock,
        "preset_epoch_seconds_quartiles": statistics.quantiles(sampled),
        "jobs": jobs,
    }
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
