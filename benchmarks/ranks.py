"""One genome with a batch of 6: on one rank, on six, in six passes, and under autocast.

python -m benchmarks.ranks RESULTS VARIANT [--ways one six] [--seeds 3] [--steps 300] [--crop 64]

RESULTS must be made as far as `normalize`. It runs on the CPU. Skills are on validation ground.
"""

import argparse
import json
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mean
from typing import cast

import torch

from delemera.cluster.isolation import TaskProcesses
from delemera.cluster.tasks import Failure, Resources, Task
from delemera.config.search import Budget
from delemera.config.variants import Variant
from delemera.core.layout import Layout
from delemera.diagnosis.plan import fixed_genomes
from delemera.training.birth import variant_data
from delemera.training.ranks import Ranks
from delemera.training.stepper import safe_precision
from delemera.training.tasks import EVALUATE, PRELOAD, DataFiles, Training, TrainingReport
from delemera.training.trainer import train

GENOME = fixed_genomes(1, {}, Variant("global"))[0] | {"batch_size": 6, "learning_rate": 0.01}


@dataclass(frozen=True)
class AtPrecision(Ranks):
    dtype: torch.dtype | None = None

    @property
    def half_precision(self) -> torch.dtype | None:
        return self.dtype


WAYS = {
    "one": Ranks(),
    "six": Ranks(count=6),
    "split": Ranks(parts=6),
    "bfloat16": AtPrecision(dtype=torch.bfloat16),
}


def finished(report: object) -> TrainingReport:
    """The report of a training in another process. Raises with the text of its failure."""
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("variant")
    parser.add_argument("--ways", nargs="+", choices=list(WAYS), default=list(WAYS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--crop", type=int, default=64)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    layout = Layout(arguments.results.absolute())
    files = DataFiles(str(layout.chips()), str(layout.normalization(arguments.variant)))
    budget = Budget(arguments.crop, 1, arguments.steps, max_gflops=None, frozen_share=0)
    first = Training(files, GENOME, budget, seed=0)
    trainings = [replace(first, seed=seed) for seed in range(arguments.seeds)]
    found = {}
    for way in arguments.ways:
        each = skills(trainings, WAYS[way])
        found[way] = {"mean": round(mean(each), 3), "runs": [round(skill, 3) for skill in each]}
    print(json.dumps(found))


if __name__ == "__main__":
    main()
