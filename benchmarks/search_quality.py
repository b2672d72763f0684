"""Our search, random search and Optuna, each for five minutes on two workers.

python -m benchmarks.search_quality SCENES.csv [--seeds 0 1 2 3 4] [--folder FOLDER]

All use our loop, workers, gene ranges and trainer. Afterwards the birth that validated best by
each moment is scored on test ground, as it stands. Finished runs are kept, so it resumes.
"""

import argparse
import json
import statistics
import tempfile
import time
from contextlib import closing
from functools import cache
from pathlib import Path

from delemera.search.lineage import Lineage

from benchmarks.commands import workflow
from delemera.config.loading import merge, resolve_config
from delemera.core.files import Record, read_record, write_record
from delemera.core.layout import Layout
from delemera.core.provenance import digest
from delemera.evolution.algorithm import evolve
from delemera.evolution.individuals import Birth, Individual, Strategy
from delemera.evolution.journal import Journal
from delemera.execution.connect import local_cluster
from delemera.execution.dask_workers import DaskWorkers
from delemera.search.driver import EVALUATE, PRELOAD, birth_task, make_strategy
from delemera.search.fingerprint import scoring_conditions
from delemera.search.watcher import SearchWatcher

METHODS = {"delemera": {}, "random": {"strategy": "random"}, "optuna": {}}
_ENDLESS, _MOMENTS = 10**5, 15


def _run(method: str, layout: Layout, conditions: Record, journal: Journal, seconds: int) -> None:
    lineage = Lineage(journal)
    strategy: Strategy = make_strategy(conditions, _ENDLESS, lineage)[0]
    if method == "optuna":
        from benchmarks.optuna_peer import OptunaSearch

        strategy = OptunaSearch(conditions["genes"], conditions["seed"])
    paths = layout.chips(), layout.normalization("global")

    def describe(birth: Birth) -> tuple[str, Record]:
        return EVALUATE, birth_task(birth, conditions, *paths) | lineage.order(birth)

    with local_cluster(journal.path.parent, {"ranks": 1, "workers": 2}, 2) as cluster:
        job = cluster.job | {"preload": PRELOAD}
        with closing(DaskWorkers(cluster.client, job, describe, 60)) as workers:
            limit = {"champion_factor": 1, "time_limit": seconds / 60}
            watcher = SearchWatcher(method, [], _ENDLESS, limit, None)
            evolve(strategy, workers, journal, watcher, _ENDLESS, conditions["seed"])


def _test_skills(layout: Layout, journal: Journal, moments: list[float]) -> list[float]:
    # Imported here, because each worker imports this module too.
    from delemera.training.heredity import load_network

    from delemera.training.champion import score_on_test_ground
    from delemera.training.data import VariantData

    data = VariantData(layout.chips(), read_record(layout.normalization("global")))
    births = journal.evaluated(_ENDLESS)
    start = min(birth.outcome["started"] for birth in births)

    @cache
    def skill(number: int) -> float:
        network = load_network(Lineage(journal).network_of(number), data)
        assert network is not None
        return float(score_on_test_ground(network, data)["test"]["skill"])

    def best_by(moment: float) -> Individual | None:
        done = (b for b in births if b.is_viable and b.outcome["finished"] <= start + moment)
        return max(done, key=lambda birth: birth.fitness, default=None)

    return [skill(best.birth.number) if (best := best_by(moment)) else 0.0 for moment in moments]


def measure(method: str, config: Record, folder: Path, moments: list[float]) -> Record:
    layout = Layout(folder / "results")
    config = resolve_config(merge(config, {"search": METHODS[method]}))
    conditions = scoring_conditions(config, read_record(layout.normalization("global")))
    kept = folder / f"{method}-{conditions['seed']}-{digest([conditions, moments])}.json"
    if not kept.exists():
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            journal = Journal(Path(scratch) / "journal.jsonl")
            _run(method, layout, conditions, journal, round(moments[-1]))
            kept.with_suffix(".jsonl").write_bytes(journal.path.read_bytes())
            skills = _test_skills(layout, journal, moments)
        write_record(kept, {"births": len(journal.born), "skills": skills})
    return read_record(kept)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3, 4])
    parser.add_argument("--methods", nargs="+", choices=list(METHODS), default=list(METHODS))
    parser.add_argument("--seconds", type=int, default=300)
    parser.add_argument("--config", type=json.loads, default={}, help="JSON, to try a setting")
    parser.add_argument("--folder", type=Path, default=Path("results/bench/search_quality"))
    arguments = parser.parse_args()
    folder = arguments.folder.absolute()
    moments = [arguments.seconds * (index + 1) / _MOMENTS for index in range(_MOMENTS)]
    runs: dict[str, list[Record]] = {method: [] for method in arguments.methods}
    for seed in arguments.seeds:
        config = {"scenes": str(arguments.scenes.absolute()), "seed": seed, "chips": {"size": 64}}
        config = merge(config | {"variants": ["global"]}, arguments.config)
        workflow(folder, config, "--", "normalize")
        for method, found in runs.items():
            found.append(measure(method, config, folder, moments))
            skills = " ".join(f"{skill:.3f}" for skill in found[-1]["skills"])
            print(time.strftime("%X"), method, seed, found[-1]["births"], skills, flush=True)
    result: Record = {"seeds": arguments.seeds, "seconds": moments}
    for method, found in runs.items():
        curves = [run["skills"] for run in found]
        result[method] = {
            "median": [statistics.median(skills) for skills in zip(*curves, strict=True)],
            "final": [skills[-1] for skills in curves],
            "births": [run["births"] for run in found],
        }
    if {"delemera", "random"} <= runs.keys():
        ours, goal = zip(moments, result["delemera"]["median"], strict=True), result["random"]
        reached = (moment for moment, skill in ours if skill >= goal["median"][-1])
        result["seconds_to_reach_randoms_final"] = next(reached, None)
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
