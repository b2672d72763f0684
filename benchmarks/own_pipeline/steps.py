"""How often the verdict names the one harmful step of a chain, and blames a harmless one.

python -m benchmarks.own_pipeline.steps FOLDER RESULTS ... [--harmful N] [--harmless N]

What a kind of step truly costs on a site is measured apart, alone and with another seed, so that
the runs that are judged do not choose themselves.
"""

import json
import random
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from benchmarks.own_pipeline.quick import (
    PLANTED,
    copy_of,
    diagnose,
    parser_for,
    rate,
    verdicts_of,
)
from delemera.diagnosis.verdict import Verdict

HARMFUL = ("clahe", "stretch", "smooth", "Quantize", "shift")
HARMLESS = ("to_feet", "to_geoid", "half_precision", "gamma", "fill_orthos", "ClipOrthos")
_COSTLY = 0.05


@dataclass(frozen=True)
class Chain:
    folder: Path
    results: Path
    seed: int
    steps: tuple[str, ...]
    harmful: str | None


def run(chain: Chain) -> Verdict:
    variant = {"name": "mine", "steps": [f"{PLANTED}:{step}" for step in chain.steps]}
    config = {"seed": chain.seed, "variants": [variant]}
    return diagnose(copy_of(chain.results, chain.folder), config, only_paired=True)


def _drawn(folder: Path, results: Path, seed: int, harmful: str | None) -> Chain:
    rng = random.Random(f"{seed} {harmful}")
    steps = rng.sample(HARMLESS, rng.randint(3, 5))
    if harmful:
        steps[rng.randrange(len(steps))] = harmful
    return Chain(folder / f"{harmful or 'harmless'}-{seed}", results, seed, tuple(steps), harmful)


def _blamed(verdict: Verdict) -> list[str]:
    return [finding.step.rpartition(":")[2] for finding in verdict.findings if finding.step]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--harmful", type=int, default=30, help="chains with one harmful step")
    parser.add_argument("--harmless", type=int, default=10)
    arguments = parser.parse_args()
    folder = arguments.folder.absolute()
    sites = arguments.results
    first = arguments.first_seed
    kinds = list(product(HARMFUL, sites))
    chains = [
        Chain(folder / f"alone-{number}", site, first + 1000 + number, (kind,), kind)
        for number, (kind, site) in enumerate(kinds[: arguments.harmful])
    ]
    for number in range(max(arguments.harmful, arguments.harmless)):
        kind, site = kinds[number % len(kinds)]
        planted = [kind] if number < arguments.harmful else []
        for harmful in [*planted, None] if number < arguments.harmless else planted:
            chains.append(_drawn(folder, site, first + number, harmful))
    costs: dict[str, float] = {}
    outcomes: dict[str, list[bool]] = {"costly_named": [], "cheap_named": [], "harmless_blamed": []}
    for chain, verdict in verdicts_of(run, {c.folder: c for c in chains}, arguments.jobs):
        key = f"{chain.harmful} in {chain.results}"
        blamed = _blamed(verdict)
        print(chain.folder.name, chain.results, *chain.steps, "->", blamed, flush=True)
        if len(chain.steps) == 1:
            cost = verdict.variants["mine"].step_costs[0].cost
            assert cost is not None
            costs[key] = round(cost.effect, 3)
        elif chain.harmful:
            group = "costly_named" if costs[key] >= _COSTLY else "cheap_named"
            outcomes[group].append(blamed == [chain.harmful])
        else:
            outcomes["harmless_blamed"].append(bool(blamed))
    print(json.dumps({"costs": costs} | {k: rate(v) for k, v in outcomes.items()}, indent=2))


if __name__ == "__main__":
    main()
