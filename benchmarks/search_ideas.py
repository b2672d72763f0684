"""What a gene could gain: the fixed network, and the same with one change, at equal FLOPs.

python -m benchmarks.search_ideas SITE... [--ideas crop_32 ...] [--seeds 100 101] [--gflops 200]

This is for choosing, so skill is on validation ground.
"""

import argparse
import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

from benchmarks.searching import sites
from benchmarks.searching.fixed import FIXED, costing
from benchmarks.searching.paired import gain
from delemera.config.loading import resolve_settings
from delemera.execution.tasks import Failure, Resources
from delemera.network.genes import Genome
from delemera.training.data import VariantData
from delemera.training.evaluate import data_source, run_training
from delemera.training.tasks import Training


@dataclass(frozen=True)
class Idea:
    """`compute` is its share of the FLOPs."""

    genes: Genome = field(default_factory=dict)
    crop: int = 16
    derived_inputs: bool = True
    turns: bool = True
    compute: float = 1


def _depth(levels: int) -> Genome:
    return {"encoder": [[2]] * levels, "decoder": [[2]] * levels}


IDEAS = {
    "fixed": Idea(),
    "crop_32": Idea({"batch_size": 4}, crop=32),
    "crop_32_depth_4": Idea({"batch_size": 4} | _depth(4), crop=32),
    "depth_1": Idea(_depth(1)),
    "no_turns": Idea(turns=False),
    "no_derived_inputs": Idea(derived_inputs=False),
    "four_times_as_long": Idea(compute=4),
}


class _Unturned(VariantData):
    def turned(self, crop: np.ndarray, flips_y: bool, flips_x: bool, swaps: bool) -> np.ndarray:
        return crop


def validation_skill(idea: Idea, site: sites.Site, seed: int, gflops: float) -> float:
    variant = {"name": "global", "derived_inputs": idea.derived_inputs}
    training = {"crop": idea.crop, "validation_chips": None}
    given = {"scenes": "unused", "seed": seed, "variants": [variant], "training": training}
    settings = resolve_settings(given)
    files, budget = site.data(settings), costing(settings.training, gflops * idea.compute)
    data = (VariantData if idea.turns else _Unturned)(data_source(files, None))
    trained = run_training(Training(files, FIXED | idea.genes, budget, seed), Resources(), data)
    assert not isinstance(trained, Failure), trained
    return trained.skill


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sites", type=Path, nargs="+", help=sites.HELP)
    parser.add_argument("--ideas", nargs="+", choices=list(IDEAS), default=list(IDEAS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101])
    parser.add_argument("--gflops", type=float, default=200)
    parser.add_argument("--folder", type=Path, default=Path("results/bench/sites"))
    arguments = parser.parse_args()
    places = [sites.Site.at(path, arguments.folder) for path in arguments.sites]
    skills: dict[str, list[float]] = {name: [] for name in ["fixed", *arguments.ideas]}
    for seed in arguments.seeds:
        for site in places:
            for name, found in skills.items():
                found.append(validation_skill(IDEAS[name], site, seed, arguments.gflops))
                print(site.name, seed, name, f"{found[-1]:.4f}", flush=True)
    result = {
        name: {"skill": statistics.mean(found), "gain": asdict(gain(found, skills["fixed"]))}
        for name, found in skills.items()
    }
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
