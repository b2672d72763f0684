"""The search beside one fixed network, random search, Optuna, and itself with each part off.

python -m benchmarks.search_quality SITE... [--damaged] [--seeds 0 1 2] [--jobs 2] [--minutes 180]
    [--births N] [--champion-factor N] [--birth-gflops N] [--validation-chips N]

Every method gets the same FLOPs and trainer, and every search the same final training. The default
size is the default search's. Skill is on test ground, and gains are paired by site and seed.
Finished runs are kept, so it resumes.

`--damaged` explores from CLAHE and four steps, two of them harmful. Then `by_hand` is the fixed
network on the pipeline that a person mended, and `fix` on what a quick verdict's patches leave.
That verdict's own trainings are not counted.
"""

import argparse
import json
import multiprocessing
import statistics
import tempfile
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import cast

from benchmarks.own_pipeline.quick import PLANTED, copy_of, diagnose
from benchmarks.run import code_version
from benchmarks.searching import sites
from benchmarks.searching.paired import gain
from benchmarks.searching.rivals import RIVALS, Run, fixed_network, search
from delemera.cluster.hardware import count_cores
from delemera.config.loading import as_config, resolve_settings
from delemera.config.search import Budget, SearchSettings
from delemera.config.settings import Settings
from delemera.config.variants import Normalization, Variant
from delemera.core.records import as_json, digest, load, save

FIXED = "fixed"
BY_HAND = "by_hand"
FIX = "fix"
FROM_SOUND = [FIXED, "delemera", "plain", "stopping", "both"]
FROM_DAMAGED = [BY_HAND, "delemera", "half", "random", "tpe", FIX]
COMPARISONS = [
    *(("delemera", other) for other in (FIXED, BY_HAND, "random", "tpe", FIX)),
    ("half", "tpe"),
    ("plain", FIXED),
    ("delemera", "plain"),
    ("both", "delemera"),
    ("stopping", "plain"),
    ("wide_delemera", "wide_hyperband"),
    ("wide_delemera", "wide_asha"),
]
_HARMFUL = ("stretch", "shift")
_STEPS = ("to_feet", _HARMFUL[0], "gamma", _HARMFUL[1])
DAMAGED = {
    "name": "mine",
    "normalize": "clahe",
    "steps": [f"{PLANTED}:{step}" for step in _STEPS],
    "explore": ["normalize", "steps", "inputs", "mask_water"],
}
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


def _by_hand(variant: Variant) -> Variant:
    steps = tuple(step for step in variant.steps if not step.use.endswith(_HARMFUL))
    return replace(variant, normalize="global", steps=steps, explore=())


def _as_fix_leaves(variant: Variant, plan: Plan, folder: Path) -> Variant:
    """Patched and diagnosed again until no finding is left."""
    variant = replace(variant, explore=())
    layout = copy_of(plan.site.store.parent, folder)
    while True:
        config = as_config(replace(plan.settings, variants=(variant,)))
        asked = {"seed": plan.settings.seed, "variants": config["variants"]}
        verdict = diagnose(layout, asked | {"diagnose": {"curves": False}})
        mended = variant
        for finding in verdict.findings:
            for change in finding.patch.variants if finding.patch and finding.variant else ():
                steps = tuple(step for step in mended.steps if step.use not in change.drop_steps)
                normalize = change.settings.get("normalize", mended.normalize)
                mended = replace(mended, steps=steps, normalize=cast(Normalization, normalize))
        if mended == variant:
            return variant
        variant = mended


def carry_out(plan: Plan) -> None:
    settings = plan.settings
    (variant,) = settings.variants
    with tempfile.TemporaryDirectory() as name:
        if plan.method in RIVALS:
            run = search(RIVALS[plan.method], settings, plan.site.data(settings), Path(name))
        else:
            if plan.method == BY_HAND:
                variant = _by_hand(variant)
            elif plan.method == FIX:
                variant = _as_fix_leaves(variant, plan, Path(name) / "results")
            run = fixed_network(settings, plan.site.data(replace(settings, variants=(variant,))))
            run = replace(run, choices=[variant.normalize, *(step.use for step in variant.steps)])
    save(plan.record, run)
    print(plan.pair, plan.method, str(run).replace(f"{PLANTED}:", ""), flush=True)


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
            "without_harmful_steps": sum(
                not any(step in str(run.choices) for step in _HARMFUL) for run in found.values()
            ),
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
            "variants": [DAMAGED if size.damaged else "global"],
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
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--methods", nargs="+", choices=[FIXED, BY_HAND, FIX, *RIVALS])
    parser.add_argument("--damaged", action="store_true")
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
        for method in arguments.methods or (FROM_DAMAGED if arguments.damaged else FROM_SOUND)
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
