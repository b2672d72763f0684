"""A SIMULATION of one job of `paper.yaml` on 92 to 4,608 nodes of six GPUs.

python -m benchmarks.scaling [--nodes 92 4608] [--seconds-per-tflop 0.09] [--ceiling CEILING.json]

Measured: the driver's time for a birth and for a heartbeat, and the stock network's training time
on one GPU. Assumed: time follows FLOPs, and a node's six GPUs train six times as fast as one; a
birth stops after any allowed number of epochs with equal chance; its cost does not depend on its
parent; no worker fails; and the other costs in `simulated_job.Costs`.
"""

import argparse
import json
import random
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path

import torch
from distributed.scheduler import heartbeat_interval

from benchmarks import driver_ceiling
from benchmarks.simulated_job import Costs, simulate
from delemera.config.genes import gene_ranges
from delemera.config.loading import CONFIG_FOLDER, read_config_file, resolve_settings
from delemera.core.records import parse
from delemera.network.genes import Genome
from delemera.network.tiramisu.genome import TiramisuSpace
from delemera.network.tiramisu.layers import Tiramisu

PAPER = resolve_settings(read_config_file(CONFIG_FOLDER / "paper.yaml") | {"scenes": "unused"})
GPUS_A_NODE = 6
INPUTS = 4
SAMPLED_GENOMES = 200
PLANS = {
    "node": "a worker for each node, and a pool as large",
    "gpu": "a worker for each GPU, and a pool as large",
    "shipped": "paper.yaml as it is",
}


def _epoch_tflops(genome: Genome) -> float:
    with torch.device("meta"):
        flops = Tiramisu(genome, INPUTS).training_flops(PAPER.training.crop)
    return float(flops * genome["batch_size"] * PAPER.training.steps_per_epoch / 1e12)


def _birth_seconds(epoch_seconds: list[float]) -> Callable[[int], float]:
    def seconds(number: int) -> float:
        rng = random.Random(number)
        budget = PAPER.training
        return rng.choice(epoch_seconds) * rng.randint(budget.patience + 1, budget.epochs)

    return seconds


def _driver_seconds(ceiling: driver_ceiling.Ceiling, workers: int) -> float:
    """The driver and the scheduler have one core, and heartbeats take their share of it first."""
    share = ceiling.cpu_seconds_per_heartbeat * workers / heartbeat_interval(workers)
    if share >= 1:
        raise SystemExit(f"The heartbeats of {workers} workers alone would overload this driver.")
    return float(ceiling.cpu_seconds_per_birth / (1 - share))


def main() -> None:
    plans = "; ".join(f"{name}: {meaning}" for name, meaning in PLANS.items())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[92, 4608])
    parser.add_argument("--plans", nargs="+", choices=list(PLANS), default=list(PLANS), help=plans)
    parser.add_argument("--hours", type=float, default=PAPER.cluster.walltime / 60)
    parser.add_argument("--seconds-per-tflop", type=float, default=0.09, help="an H200's, bfloat16")
    parser.add_argument("--ceiling", type=Path, help="driver_ceiling's output; else measured now")
    arguments = parser.parse_args()
    path = arguments.ceiling
    if path:
        ceiling = parse(driver_ceiling.Ceiling, json.loads(path.read_text()))
    else:
        ceiling = driver_ceiling.measure()
    space = TiramisuSpace(gene_ranges(PAPER.search.preset, {}))
    rng = random.Random(0)
    genomes = [space.sample(rng) for _ in range(SAMPLED_GENOMES)]
    sampled = [_epoch_tflops(genome) * arguments.seconds_per_tflop for genome in genomes]
    jobs = []
    for nodes in arguments.nodes:
        for plan in arguments.plans:
            gpus = 1 if plan == "gpu" else GPUS_A_NODE
            workers = nodes * GPUS_A_NODE // gpus
            epochs = [seconds / gpus for seconds in sampled]
            costs = Costs(_birth_seconds(epochs), _driver_seconds(ceiling, workers))
            search = PAPER.search
            if plan != "shipped":
                search = replace(search, pool=workers, initial_population=workers)
            job = simulate(workers, costs, replace(PAPER, search=search), arguments.hours)
            jobs.append({"plan": plan, "nodes": nodes} | asdict(job))
            print("simulated", json.dumps(jobs[-1]), flush=True)
    print(json.dumps({"is_simulation": True, "ceiling": asdict(ceiling), "jobs": jobs}, indent=2))


if __name__ == "__main__":
    main()
