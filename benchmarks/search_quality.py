"""The search beside a fixed network, Optuna's Hyperband and ASHA, and itself without mutation.

python -m benchmarks.search_quality SITE... [--seeds 0 1 2 3 4] [--jobs 2] [--minutes 180]
    [--births N] [--champion-factor N] [--birth-gflops N] [--validation-chips N]

Every method gets the same FLOPs and trainer, and every search the same final training. The default
size is the default search's. Skill is on test ground, and gains are paired by site and seed. It
trains on a GPU if there is one. Finished runs are kept, so it resumes.
"""

import argparse
import json
import multiprocessing
import statistics
import tempfile
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmarks.run import code_version
from benchmarks.searching import sites
from benchmarks.searching.paired import gain
from benchmarks.searching.rivals import RIVALS, Run, fixed_network, search
from delemera.cluster.hardware import count_cores
from delemera.config.loading import resolve_settings
from delemera.config.search import Budget, SearchSettings
from delemera.config.settings import Settings
from delemera.core.records import as_json, digest, load, save

FIXED = "fixed"
METHODS = [FIXED, "delemera", "no_mutation", "wide_delemera_half", "wide_hyperband", "wide_asha"]
COMPARISONS = [
    ("delemera", FIXED),
    ("delemera", "no_mutation"),
    ("by_improvement", "delemera"),
    ("wide_delemera_half", "wide_hyperband"),
    ("wide_delemera_half", "wide_asha"),
    ("wide_delemera", "wide_hyperband"),
    ("wide_delemera", "wide_asha"),
]
# By method, and then by site and seed.
Runs = dict[str, dict[str, Run]]


@dataclass(frozen=True)
class Plan:
    method: str
    site: sites.Site
    settings: Settings
    code: str

    @property
    def pair(self) -> str:
        return f"{self.site.name} {self.settings.seed}"

    @property
    def record(self) -> Path:
        conditions = digest([as_json(self.settings), self.code])
        return self.site.folder / f"{self.method}-{self.settings.seed}-{conditions}.json"


def carry_out(plan: Plan) -> None:
    data = plan.site.data(plan.settings)
    if plan.method == FIXED:
        run = fixed_network(plan.settings, data)
    else:
        with tempfile.TemporaryDirectory() as folder:
            run, _ = search(RIVALS[plan.method], plan.settings, data, Path(folder))
    save(plan.record, run)
    print(plan.pair, plan.method, run, flush=True)


def summarize(runs: Runs) -> dict[str, object]:
    gains = {}
    for ours, theirs in COMPARISONS:
        pairs = sorted(runs.get(ours, {}).keys() & runs.get(theirs, {}).keys())
        if pairs:
            skills = ([runs[method][pair].skill for pair in pairs] for method in (ours, theirs))
            gains[f"{ours} over {theirs}"] = asdict(gain(*skills))
    means = {
        method: {
            "runs": len(found),
            "skill": statistics.mean(run.skill for run in found.values()),
            "gflops": statistics.mean(run.gflops for run in found.values()),
            "each": {pair: run.skill for pair, run in found.items()},
        }
        for method, found in runs.items()
    }
    return {"methods": means, "gains": gains}


def add_size_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--births", type=int, default=SearchSettings().births)
    parser.add_argument("--champion-factor", type=int, default=SearchSettings().champion_factor)
    parser.add_argument("--birth-gflops", type=float, default=Budget().max_gflops)
    parser.add_argument("--validation-chips", type=int, default=Budget().validation_chips)


def settings_of(size: argparse.Namespace, seed: int) -> Settings:
    return resolve_settings(
        {
            "scenes": "unused",
            "seed": seed,
            "variants": ["global"],
            "search": {"births": size.births, "champion_factor": size.champion_factor},
            "training": {
                "max_gflops": size.birth_gflops,
                "validation_chips": size.validation_chips,
            },
        }
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sites", type=Path, nargs="+", help=sites.HELP)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3, 4])
    parser.add_argument("--methods", nargs="+", choices=[FIXED, *RIVALS], default=METHODS)
    parser.add_argument("--jobs", type=int, default=count_cores(), help="runs at a time")
    parser.add_argument("--minutes", type=float, help="then report the runs that have finished")
    parser.add_argument("--folder", type=Path, default=Path("results/bench/sites"))
    add_size_options(parser)
    arguments = parser.parse_args()
    began = time.monotonic()
    code = code_version()
    places = [sites.Site.at(path, arguments.folder) for path in arguments.sites]
    plans = [
        Plan(method, site, settings_of(arguments, seed), code)
        for seed in arguments.seeds
        for site in places
        for method in arguments.methods
    ]
    due = [plan for plan in plans if not plan.record.exists()]
    pool = multiprocessing.get_context("spawn").Pool(arguments.jobs)
    with pool, suppress(multiprocessing.TimeoutError):
        left = arguments.minutes and max(0, began + 60 * arguments.minutes - time.monotonic())
        pool.map_async(carry_out, due, chunksize=1).get(left)
    runs: Runs = {}
    for plan in plans:
        if plan.record.exists():
            runs.setdefault(plan.method, {})[plan.pair] = load(Run, plan.record)
    unfinished = len(plans) - sum(map(len, runs.values()))
    print(json.dumps({"unfinished": unfinished} | summarize(runs), indent=2))


if __name__ == "__main__":
    main()
