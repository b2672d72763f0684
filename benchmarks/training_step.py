"""One forward and backward pass of our Tiramisu beside a plain FC-DenseNet: time and memory.

python -m benchmarks.training_step [--cases small_16 stock_256] [--seconds 10]

It uses a GPU in mixed precision if there is one, and otherwise one core. The networks take turns,
so that each ratio compares steps that ran side by side. The peer runs in both memory layouts, and
the faster counts.
"""

import argparse
import json
import os
import sys
import time
from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from delemera.network.genes import Genome
from delemera.network.tiramisu.compiled import fastest
from delemera.network.tiramisu.genome import stock_genome
from delemera.network.tiramisu.layers import Tiramisu
from tests.support.plain_densenet import SMALL, PlainDenseNet, peak_bytes

# The middle of each range of the `laptop` preset.
MIDDLE = stock_genome() | {
    "encoder": [[2], [1, 2]], "bottleneck": [2], "decoder": [[1, 1], [2]], "growth": 6,
    "first_filters": 12, "dropout": 0.025,
}  # fmt: skip
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# Genome, batch and crop. A core takes most of a minute for a step of six large chips.
CASES = {
    "small_16": (SMALL, 16, 16),
    "small_32": (SMALL, 16, 32),
    "middle_16": (MIDDLE, 16, 16),
    "middle_32": (MIDDLE, 16, 32),
    "stock_64": (stock_genome(), 6, 64),
    "stock_256": (stock_genome(), 6 if DEVICE == "cuda" else 1, 256),
}
# As in the workers' training processes. Without these, page faults would slow the peer most.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**30)}
INPUTS = 4
FEWEST_ROUNDS = 3
Step = Callable[[], None]


def _seconds(step: Step) -> float:
    clock = time.perf_counter if DEVICE == "cuda" else time.process_time
    start = clock()
    step()
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return clock() - start


def _step(network: nn.Module, chips: torch.Tensor, layout: torch.memory_format) -> Step:
    network.to(DEVICE, memory_format=layout)  # type: ignore[call-overload]
    chips = chips.to(DEVICE, memory_format=layout)
    is_recent = DEVICE == "cpu" or torch.cuda.get_device_capability()[0] >= 8
    half = torch.bfloat16 if is_recent else torch.float16

    def step() -> None:
        with torch.autocast(DEVICE, half, enabled=DEVICE == "cuda"):
            output = network(chips)
        output.float().abs().mean().backward()
        network.zero_grad()

    return step


def compare(genome: Genome, batch: int, crop: int, seconds: float) -> dict[str, object]:
    torch.manual_seed(0)
    chips = torch.randn(batch, INPUTS, crop, crop)
    ours = Tiramisu(genome, INPUTS).to(DEVICE)
    networks = {"ours": fastest(ours)}
    peers = {"plain_channels_last": torch.channels_last, "plain_nchw": torch.contiguous_format}
    networks |= {name: PlainDenseNet(genome, INPUTS) for name in peers}
    steps = {}
    for name, network in networks.items():
        if name in peers:
            network.load_state_dict(ours.state_dict())
        steps[name] = _step(network, chips, peers.get(name, torch.channels_last))
        if DEVICE == "cuda":
            _seconds(steps[name])  # The first step allocates the libraries' workspaces.
    memory = {name: peak_bytes(step, DEVICE) for name, step in steps.items()}
    times: dict[str, list[float]] = {name: [] for name in steps}
    while len(times["ours"]) < FEWEST_ROUNDS or sum(map(sum, times.values())) < seconds:
        for name, step in steps.items():
            times[name].append(_seconds(step))
    peer = min(peers, key=lambda name: float(np.median(times[name])))
    result: dict[str, object] = {"batch": batch, "crop": crop, "rounds": len(times[peer])}
    for name in steps:
        result[name] = {"ms": 1e3 * np.median(times[name]), "peak_mb": memory[name] / 2**20}
    low, median, high = np.percentile(np.divide(times[peer], times["ours"]), [25, 50, 75])
    result |= {"peer": peer, "speed_ratio": median, "speed_ratio_quartiles": [low, high]}
    return result | {"memory_ratio": memory["ours"] / min(memory[one] for one in peers)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--seconds", type=float, default=10, help="to spend on each case")
    arguments = parser.parse_args()
    if not ALLOCATOR.items() <= os.environ.items():
        os.execve(sys.executable, sys.orig_argv, os.environ | ALLOCATOR)
    torch.set_num_threads(1)
    device = torch.cuda.get_device_name() if DEVICE == "cuda" else "one core"
    result: dict[str, object] = {"device": device, "torch": torch.__version__}
    for case in arguments.cases:
        result[case] = compare(*CASES[case], arguments.seconds)
        print(case, json.dumps(result[case]), flush=True)
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
