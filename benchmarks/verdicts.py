"""The error rates of the diagnosis's trainings. benchmarks/findings.py measures the audits.

python -m benchmarks.verdicts FOLDER [--data FOLDER] [--first-seed N] [--only CASE ...]

Finished cases are kept in FOLDER, so it resumes.
"""

import argparse
import json
import logging
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path

from benchmarks.faults import sites
from benchmarks.faults.cases import Cases
from benchmarks.faults.kept import KeptTrials
from delemera.cluster.connect import local_cluster
from delemera.core.files import Record
from tests.support.sites import DEFAULTS

# How many seeds each case has, by place.
RUNS = {
    "untouched": {"town": 20},
    "copy": {"town": 20},
    "independent": {"town": 7, "san_fernando": 3},
    "wrong_labels": {"explorer": 6},
    "clahe": {"explorer": 10},
    "destroyed": {"town": 7, "san_fernando": 3},
    "broken": {"town": 7, "san_fernando": 3},
}


def schedule(only: list[str], seeds: int, has_data: bool) -> Iterator[tuple[str, int, str]]:
    for index in range(seeds):
        for case in only:
            for place, count in RUNS[case].items():
                if index < count and (has_data or place == "town"):
                    yield place, index, case


def summarize(outcomes: dict[str, list[Record]]) -> Record:
    def verdicts(case: str, variant: str = "global") -> Record:
        return dict(Counter(run["variants"][variant]["verdict"] for run in outcomes[case]))

    def losses(case: str, loser: str | None = None) -> str:
        pairs = (pair for run in outcomes[case] for pair in run["comparisons"])
        lost = sum(pair["significant"] and loser in (None, pair["worse"]) for pair in pairs)
        return f"{lost}/{len(outcomes[case])}"

    def blamed(case: str) -> str:
        named = sum(["normalization", "other"] in run["findings"] for run in outcomes[case])
        return f"{named}/{len(outcomes[case])}"

    return {
        "clean_verdicts": verdicts("untouched"),
        "clean_findings": [kind for run in outcomes["untouched"] for kind, _ in run["findings"]],
        "significant_copies": losses("copy"),
        "independent_verdicts": verdicts("independent"),
        "wrong_labels_limited_by": [
            run["variants"]["global"]["limited_by"] for run in outcomes["wrong_labels"]
        ],
        "clahe_loses": losses("clahe", "other"),
        "clahe_named": blamed("clahe"),
        "destroyed_loses": losses("destroyed", "other"),
        "destroyed_named": blamed("destroyed"),
        "destroyed_verdicts": verdicts("destroyed", "other"),
        "broken_verdicts": verdicts("broken"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the sites and the finished cases")
    parser.add_argument("--data", type=Path, help="the folder with san_fernando and explorer")
    parser.add_argument("--first-seed", type=int, default=0, help="thresholds were set from 100 on")
    parser.add_argument("--seeds", type=int, default=20, help="at most this many of each case")
    parser.add_argument("--only", nargs="+", choices=list(RUNS), default=list(RUNS))
    parser.add_argument("--cores", type=int)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)  # The stages warn of the very faults that were planted.
    folder = arguments.folder.absolute()
    outcomes = defaultdict(list)
    folder.mkdir(parents=True, exist_ok=True)
    town = cache(lambda seed: sites.town(folder / f"town-{seed}", seed))
    real = cache(lambda place: sites.real(folder, arguments.data.resolve(), place))
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=folder)))
        workers = local_cluster(scratch, DEFAULTS, arguments.cores)
        cluster = cache(lambda: stack.enter_context(workers))

        def measure(case: str, place: str, seed: int) -> Record:
            site = town(seed) if place == "town" else real(place)
            cases = Cases(site, seed, scratch / f"{case}-{place}-{seed}", cluster)
            return dict(getattr(cases, case)())

        kept = KeptTrials(folder, "diagnosis", "training", "model", "network", "dataset")
        for place, index, case in schedule(arguments.only, arguments.seeds, bool(arguments.data)):
            seed = arguments.first_seed + index
            outcome = kept.get(f"{case}-{place}-{seed}", partial(measure, case, place, seed))
            outcomes[case].append(outcome)
    print(json.dumps(summarize(outcomes), indent=2))


if __name__ == "__main__":
    main()
