"""The diagnosis's error rates, from planted faults. Finished cases are kept, so it resumes.

python -m benchmarks.verdicts FOLDER [--san-fernando FOLDER] [--first-seed N] [--only CASE ...]
"""

import argparse
import json
import logging
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from benchmarks.faults import sites
from benchmarks.faults.cases import Cases
from benchmarks.faults.plants import PLANTS
from delemera.core.files import Record, read_record, write_record
from delemera.core.locations import LIBRARY
from delemera.core.provenance import digest
from delemera.execution.connect import local_cluster

# How many seeds each case has, in towns and in San Fernando.
RUNS = {
    **dict.fromkeys(PLANTS, (3, 3)),
    "untouched": (20, 0),
    "copy": (20, 0),
    "independent": (7, 3),
    "destroyed": (7, 3),
    "broken": (7, 3),
}


def schedule(only: list[str], has_real_data: bool) -> Iterator[tuple[str, int, str]]:
    for column, place in enumerate(["town", "san_fernando"][: 1 + has_real_data]):
        for index in range(max(counts[column] for counts in RUNS.values())):
            yield from ((place, index, case) for case in only if index < RUNS[case][column])


def summarize(outcomes: dict[str, list[Record]]) -> Record:
    def verdicts(case: str, variant: str = "global") -> Record:
        return dict(Counter(run["variants"][variant]["verdict"] for run in outcomes[case]))

    def tally(case: str, hits: list[bool]) -> Record:
        places = [run["place"] for run in outcomes[case]]
        found = Counter(place for place, hit in zip(places, hits, strict=True) if hit)
        return {place: f"{found[place]}/{count}" for place, count in Counter(places).items()}

    def losses(case: str, loser: str | None = None) -> int:
        pairs = (pair for run in outcomes[case] for pair in run["comparisons"])
        return sum(pair["significant"] and loser in (None, pair["worse"]) for pair in pairs)

    named = [["normalization", "other"] in run["findings"] for run in outcomes["destroyed"]]
    found = {kind: tally(kind, [run["found"] for run in outcomes[kind]]) for kind in PLANTS}
    return {
        "found": found | {"normalization": tally("destroyed", named)},
        "other_kinds_named": sum(
            len({other for other, _ in run["added"]} - {kind})
            for kind in PLANTS
            for run in outcomes[kind]
        ),
        "clean_verdicts": verdicts("untouched"),
        "clean_findings": [kind for run in outcomes["untouched"] for kind, _ in run["findings"]],
        "rivers_found_unless_masked": sum(
            "water" in dict(run["unmasked"]) for run in outcomes["untouched"]
        ),
        "significant_copies": f"{losses('copy')}/{len(outcomes['copy'])}",
        "independent_verdicts": verdicts("independent"),
        "destroyed_loses": f"{losses('destroyed', 'other')}/{len(outcomes['destroyed'])}",
        "destroyed_verdicts": verdicts("destroyed", "other"),
        "broken_verdicts": verdicts("broken"),
    }


def code_digest(*packages: str) -> str:
    """Finished cases are kept until the code that they measure changes."""
    files = sorted(file for package in packages for file in (LIBRARY / package).rglob("*.py"))
    return digest([file.read_text(encoding="utf-8") for file in files])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the towns and the finished cases")
    parser.add_argument("--san-fernando", type=Path, help="the folder with sgm.csv")
    parser.add_argument("--first-seed", type=int, default=0, help="thresholds were set from 100 on")
    parser.add_argument("--seeds", type=int, default=20, help="at most this many of each case")
    parser.add_argument("--only", nargs="+", choices=list(RUNS), default=list(RUNS))
    parser.add_argument("--cores", type=int)
    parser.add_argument("--json", type=Path)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)  # The stages warn of the very faults that were planted.
    folder, outcomes = arguments.folder.absolute(), defaultdict(list)
    folder.mkdir(parents=True, exist_ok=True)
    audit_code = code_digest("audit", "geodata")
    all_code = code_digest("diagnosis", "training", "model", "network", "dataset")
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=folder)))
        workers = local_cluster(scratch, {"ranks": 1, "workers": None}, arguments.cores)
        cluster = cache(lambda: stack.enter_context(workers))
        for place, index, case in schedule(arguments.only, bool(arguments.san_fernando)):
            if index >= arguments.seeds:
                continue
            seed, code = arguments.first_seed + index, audit_code + all_code * (case not in PLANTS)
            path = folder / "cases" / code / f"{case}-{place}-{seed}.json"
            if not path.exists():
                if place == "town":
                    site = sites.town(folder / f"town-{seed}", seed)
                else:
                    site = sites.san_fernando(folder / place, arguments.san_fernando / "sgm.csv")
                cases = Cases(site, seed, scratch / path.stem, cluster)
                outcome = cases.audited(case) if case in PLANTS else getattr(cases, case)()
                write_record(path, outcome | {"place": place})
                print(path.stem, json.dumps(outcome)[:400], flush=True)
            outcomes[case].append(read_record(path))
    print(summary := json.dumps(summarize(outcomes), indent=2))
    if arguments.json:
        arguments.json.write_text(summary)


if __name__ == "__main__":
    main()
