"""What else a search's pool could give: an ensemble, or its averaged weights.

python -m benchmarks.pool_ideas SITE... [--seeds 100 101] [--births N] [--champion-factor N]

This is for choosing, so skill is on validation ground, the same chips that chose the pool.
"""

import argparse
import copy
import json
import statistics
import tempfile
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from torch import nn

from benchmarks.search_quality import add_size_options, settings_of
from benchmarks.searching import sites
from benchmarks.searching.paired import gain
from benchmarks.searching.rivals import RIVALS, search
from delemera.config.settings import Settings
from delemera.training.data import VariantData
from delemera.training.evaluate import load_network, variant_data
from delemera.training.scores import Scores
from delemera.training.tasks import SavedNetwork


def _skill_of_mean(networks: list[nn.Module], data: VariantData, chips: int | None) -> float:
    scores = Scores.of(data.fitted)
    for batch in data.batches("validation", chips):
        said = [data.predictor(network)(batch.inputs) for network in networks]
        scores.add(np.mean(said, axis=0), batch.targets)
    return scores.record().skill or 0.0


def _averaged(pool: list[nn.Module], data: VariantData) -> nn.Module:
    """In the first one's shape, which inherits from each member in turn."""
    heirs = [copy.deepcopy(pool[0]) for _ in pool]
    for heir, member in zip(heirs, pool, strict=True):
        data.family.inherit(heir, member)
    states = [heir.state_dict() for heir in heirs]
    mean = {name: torch.stack([s[name] for s in states]).double().mean(0) for name in states[0]}
    heirs[0].load_state_dict(mean)
    return heirs[0]


def skills(site: sites.Site, settings: Settings, folder: Path) -> dict[str, float]:
    files, chips = site.data(settings), settings.training.validation_chips
    run, job = search(RIVALS["delemera"], settings, files, folder)
    data, viable = variant_data(files, None), (one for one in job.individuals if one.is_viable)
    pool = []
    for one in sorted(viable, key=lambda one: -one.fitness)[: settings.search.pool]:
        weights = folder / f"weights/{one.birth.number}.safetensors"
        network = load_network(SavedNetwork(one.birth.genome, str(weights)), data)
        assert network is not None
        pool.append(network)
    return {
        "champion": run.validation_skill,
        "fittest_birth": _skill_of_mean(pool[:1], data, chips),
        "ensemble": _skill_of_mean(pool, data, chips),
        "averaged_weights": _skill_of_mean([_averaged(pool, data)], data, chips),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sites", type=Path, nargs="+", help=sites.HELP)
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101])
    parser.add_argument("--folder", type=Path, default=Path("results/bench/sites"))
    add_size_options(parser)
    arguments, runs = parser.parse_args(), []
    for site in (sites.Site.at(path, arguments.folder) for path in arguments.sites):
        for seed in arguments.seeds:
            with tempfile.TemporaryDirectory() as folder:
                runs.append(skills(site, settings_of(arguments, seed), Path(folder)))
            print(site.name, seed, runs[-1], flush=True)
    each = {name: [run[name] for run in runs] for name in runs[0]}
    result = {
        name: {"skill": statistics.mean(found), "gain": asdict(gain(found, each["fittest_birth"]))}
        for name, found in each.items()
    }
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
