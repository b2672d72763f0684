"""All that only a GPU can show, on a small generated town. It fails if a check does.

python -m benchmarks.gpu [--device cuda] [--steps 300]

`--device cpu` rehearses it, and leaves out what needs a GPU's memory or half precision's speed.
"""

import argparse
import json
import math
import tempfile
import time
import traceback
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import cast

import numpy as np
import rasterio
import torch

import delemera
from benchmarks.gpu_search import write_store
from delemera.cluster.isolation import TaskProcesses
from delemera.cluster.tasks import Failure, Resources, Task
from delemera.config.search import Budget
from delemera.config.variants import ClaheSettings, Variant
from delemera.core.layout import Layout
from delemera.dataset.normalize import fit_variant
from delemera.diagnosis.plan import fixed_genomes
from delemera.network.genes import Genome
from delemera.network.tiramisu.genome import stock_genome
from delemera.network.tiramisu.layers import Tiramisu
from delemera.targets.kinds import TARGETS
from delemera.training.birth import variant_data
from delemera.training.ranks import Ranks
from delemera.training.stepper import safe_precision
from delemera.training.tasks import (
    EVALUATE,
    PRELOAD,
    Checkpoints,
    DataFiles,
    Training,
    TrainingReport,
)
from delemera.training.trainer import PausedError, train

PRECISIONS = {"float32": None, "bfloat16": torch.bfloat16, "float16": torch.float16}
# Two seeds of so short a training differ by about as much.
_SKILL_TOLERANCE = 0.05
_TOWN = {
    "demo": {"size": 160, "scenes": 3},
    "chips": {"size": 64},
    "variants": [{"name": name, "target": name, "normalize": "local"} for name in TARGETS],
}


@dataclass(frozen=True)
class Check:
    """It passes if `found` is within `tolerance` of `wanted`."""

    found: float
    wanted: float
    tolerance: float = _SKILL_TOLERANCE

    @property
    def has_passed(self) -> bool:
        return abs(self.found - self.wanted) <= self.tolerance


Checks = dict[str, Callable[[], Check]]


def run_checks(checks: Checks) -> dict[str, Check | None]:
    """Run and print each. One that raises is None: its traceback is printed, and the rest go on."""
    done: dict[str, Check | None] = {}
    for name, measure in checks.items():
        try:
            done[name] = check = measure()
        except Exception:
            done[name] = None
            print(f"FAILED: {name}\n{traceback.format_exc()}", flush=True)
        else:
            result = "ok" if check.has_passed else "FAILED"
            print(f"{result}: {name} is {check.found:.3f}, for {check.wanted:.3f}", flush=True)
    return done


def _training(layout: Layout, variant: str, genome: Genome, crop: int, steps: int) -> Training:
    files = DataFiles(str(layout.chips()), str(layout.normalization(variant)))
    return Training(files, genome, Budget(crop, 1, steps, None, validation_chips=32), seed=0)


GENOME = fixed_genomes(1, {}, Variant("global"))[0] | {"batch_size": 6, "learning_rate": 0.01}


@dataclass(frozen=True)
class AtPrecision(Ranks):
    dtype: torch.dtype | None = None

    @property
    def half_precision(self) -> torch.dtype | None:
        return self.dtype


def finished(report: object) -> TrainingReport:
    """Give the report of a training in another process, or raise the text of its failure."""
    if isinstance(report, Failure):
        raise RuntimeError(f"{report.status}: {report.error}")
    return cast(TrainingReport, report)


def skills(trainings: list[Training], ranks: Ranks) -> list[float]:
    if ranks.count == 1:
        data = variant_data(trainings[0].data, None)
        asked = ranks.dtype if isinstance(ranks, AtPrecision) else None
        if safe_precision(asked, data.fitted) != asked:
            raise ValueError(f"{data.fitted.name} trains in float32, not {asked}. Use `local`.")
        return [train(training, data, ranks).skill for training in trainings]
    with closing(TaskProcesses(Resources(ranks=ranks.count), list(PRELOAD))) as processes:
        reports = [processes.run(Task(EVALUATE, training)) for training in trainings]
    return [finished(report).validation.skill for report in reports]


def alike(training: Training, ranks: Ranks, plain: Ranks) -> Check:
    return Check(*skills([training], ranks), *skills([training], plain))


def precisions(training: Training, name: str, device: torch.device) -> Checks:
    on_cpu = cache(partial(skills, [training], Ranks()))

    def check(dtype: torch.dtype | None) -> Check:
        return Check(*skills([training], AtPrecision(device=device, dtype=dtype)), *on_cpu())

    return {
        f"skill at {name} in {precision}": partial(check, dtype)
        for precision, dtype in PRECISIONS.items()
        if device.type == "cuda" or dtype != torch.float16
    }


def pausing(training: Training, device: torch.device, folder: Path) -> Check:
    ranks = Ranks(device=device)
    paused = replace(training, checkpoints=Checkpoints(str(folder / "state"), pause_at=0))
    for _ in range(5):
        with suppress(PausedError):
            skills([paused], ranks)
    resumed = replace(training, checkpoints=Checkpoints(str(folder / "state")))
    return Check(*skills([resumed, training], ranks))


def oversized_batch(layout: Layout) -> Check:
    """Its maps need about twice the GPU's memory."""
    memory = torch.cuda.get_device_properties(0).total_memory
    genes = {"first_filters": 512, "batch_size": 2 * memory // (64**2 * 512 * 2 * 8)}
    training = _training(layout, "absolute", GENOME | genes, 64, 2)
    with closing(TaskProcesses(Resources(), [])) as processes:
        report = processes.run(Task(EVALUATE, training))
    return Check(finished(report).steps, 2, 0)


def prediction(layout: Layout, device: torch.device) -> Check:
    dsm = next(layout.root.rglob("*dsm.tif"))
    maps = []
    for number, place in enumerate([device.type, "cpu"]):
        delemera.predict("base", dsm, layout.root / f"{number}.tif", device=place)
        with rasterio.open(layout.root / f"{number}.tif") as rated:
            maps.append(rated.read(1))
    difference = float(np.nanmax(np.abs(maps[0] / maps[1] - 1)))
    return Check(difference, 0, 0.01)


def _plain_seconds(genome: Genome, channels: int, ranks: Ranks, side: int, steps: int) -> float:
    """The same layers in a bare loop, on one batch that is already on the device."""
    device = ranks.device
    network = Tiramisu(genome, channels).to(device)
    optimizer = torch.optim.RMSprop(network.parameters(), 1e-4)
    crops = torch.randn(genome["batch_size"], channels, side, side, device=device)
    half = ranks.half_precision
    start = time.perf_counter()
    for _ in range(steps):
        with torch.autocast(device.type, half, enabled=half is not None):
            loss = network(crops).abs().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    loss.item()
    return time.perf_counter() - start


def speeds(town: Layout, folder: Path, device: torch.device, steps: int) -> dict[str, float]:
    """Steps a second, after a round that warms up."""
    large = Layout(folder / "large")
    write_store(large.chips(), 64, 256)
    fit_variant(large, Variant("absolute"), ClaheSettings())
    side = 256 if device.type == "cuda" else 64
    stock = _training(large, "absolute", stock_genome(), side, math.ceil(steps / 10))
    ranks = Ranks(device=device)
    cases = {
        "stock": (stock, ranks),
        "stock, widths of 16": (replace(stock, genome=stock.genome | {"growth": 16}), ranks),
        "small": (_training(town, "absolute", GENOME, 16, steps), ranks),
        "small, on a core": (_training(town, "absolute", GENOME, 16, steps), Ranks()),
    }
    found = {}
    for _ in range(2):
        for name, (training, place) in cases.items():
            start = time.perf_counter()
            report = train(training, variant_data(training.data, None), place).report
            found[name] = report.steps / (time.perf_counter() - start)
        channels = len(variant_data(stock.data, None).fitted.channels)
        count = stock.budget.steps_per_epoch
        seconds = _plain_seconds(stock.genome, channels, ranks, side, count)
        found["stock, in plain torch"] = count / seconds
    return found


def checks(layout: Layout, device: torch.device, steps: int) -> Checks:
    """In the order in which they must run, since a GPU may admit only one process."""
    training = _training(layout, "absolute", GENOME, 32, steps)
    gpus = torch.cuda.device_count() if device.type == "cuda" else 0
    found: Checks = {}
    if gpus:
        found["steps with a batch too large for memory"] = partial(oversized_batch, layout)
    if gpus > 1:
        found[f"skill on {gpus} GPUs"] = partial(alike, training, Ranks(count=gpus), Ranks())
    for name in TARGETS:
        found |= precisions(_training(layout, name, GENOME, 32, steps), name, device)
    in_parts = partial(alike, training, Ranks(device=device, parts=3), Ranks(device=device))
    return found | {
        "skill with each batch in three passes": in_parts,
        "skill after five pauses": partial(pausing, training, device, layout.root),
        "a predicted error's largest relative change": partial(prediction, layout, device),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--steps", type=int, default=300)
    arguments = parser.parse_args()
    device = arguments.device
    if device.type == "cuda" and not torch.cuda.is_available():
        raise SystemExit("torch finds no GPU. docs/clusters.md says which build to install.")
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "config.yaml").write_text(json.dumps(_TOWN))
        layout = Layout(delemera.run(folder, "normalize"))
        done = run_checks(checks(layout, device, arguments.steps))
        steps_a_second = speeds(layout, folder, device, arguments.steps)
    found = {name: asdict(check) if check else None for name, check in done.items()}
    print(json.dumps({"checks": found, "steps_a_second": steps_a_second}))
    raise SystemExit(not all(check and check.has_passed for check in done.values()))


if __name__ == "__main__":
    main()
