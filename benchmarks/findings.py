"""How small a fault the audit finds, what it finds in clean scenes, and what mending restores.

python -m benchmarks.findings FOLDER DATA [--tuning] [--only PART ...] [--figure FILE]

Finished trials are kept in FOLDER, so it resumes.
"""

import argparse
import json
import logging
import tempfile
from collections import Counter
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path

from benchmarks.faults import mending, sites
from benchmarks.faults.figure import draw_detection
from benchmarks.faults.kept import KeptTrials
from benchmarks.faults.ladders import LADDERS, Ladder, named, try_once
from delemera.core.files import Record
from tests.support.sites import Site

# The first of each has orthos. Thresholds were set on the tuning ground alone.
MEASURED = ("explorer", "mp1")
TUNING = ("san_fernando", "town")
ALL_REAL = ("explorer", "explorer_fused", "mp1", "san_fernando", "san_fernando_s2p")
PARTS = ["clean", *LADDERS, "mending"]


class Bench:
    def __init__(self, folder: Path, data: Path, is_tuning: bool, scratch: Path) -> None:
        self._folder = folder
        self._data = data
        self._scratch = scratch / "site"
        self._places = TUNING if is_tuning else MEASURED
        self._clean_places = (*TUNING, "san_fernando_s2p") if is_tuning else ALL_REAL
        self._kept = KeptTrials(folder, "audit", "geodata", "mending").get
        self.site = cache(self._site)

    def _site(self, place: str) -> Site:
        if place == "town":
            return sites.town(self._folder / place, seed=100)
        return sites.real(self._folder, self._data, place)

    def _natural(self, place: str) -> Record:
        def measure() -> Record:
            findings = self.site(place).audit()
            return {
                "scenes": len(self.site(place).scenes),
                "named": sorted(named(findings)),
                "evidence": [[found.kind, found.evidence] for found in findings],
            }

        return self._kept(f"clean-{place}", measure)

    def clean(self) -> Record:
        return {place: self._natural(place) for place in self._clean_places}

    def _trial(self, place: str, ladder: Ladder, strength: float, trial: int) -> Record:
        natural = {(kind, scene) for kind, scene in self._natural(place)["named"]}
        outcome = try_once(self.site(place), natural, ladder, strength, trial, self._scratch)
        return asdict(outcome) if outcome else {}

    def ladder(self, name: str, trials: int) -> Record:
        """Every fifth trial is on the second site."""
        ladder = LADDERS[name]
        rungs = {}
        for strength in ladder.strengths:
            outcomes = []
            for trial in range(trials):
                place = self._places[trial % 5 == 4 and not ladder.needs_orthos]
                measure = partial(self._trial, place, ladder, strength, trial)
                outcomes.append(self._kept(f"{name}-{strength:g}-{place}-{trial}", measure))
            outcomes = list(filter(None, outcomes))
            rungs[f"{strength:g}"] = {
                "found": sum(outcome["found"] for outcome in outcomes),
                "trials": len(outcomes),
                "other_kinds": Counter(kind for one in outcomes for kind in one["other_kinds"]),
            }
        return {"unit": ladder.unit, "limit": _limit(rungs), "strengths": rungs}

    def mending(self, trials: int) -> Record:
        place = self._places[0]

        def three(seed: int) -> Record:
            return asdict(mending.mend_three_faults(self.site(place), seed, self._scratch))

        def none() -> Record:
            return asdict(mending.mend_clean_scenes(self.site(place), self._scratch))

        runs = [self._kept(f"mending-{place}-{n}", partial(three, n)) for n in range(trials)]
        return {
            "runs": len(runs),
            "within_10_percent_unmended": sum(mending.is_restored(run["faulty"]) for run in runs),
            "within_10_percent_mended": sum(mending.is_restored(run["mended"]) for run in runs),
            "clean": self._kept(f"mending-{place}-clean", none),
        }


def _limit(rungs: Record) -> str | None:
    """The weakest strength from which on every one is found 9 times in 10."""
    limit = None
    for strength, rung in reversed(rungs.items()):
        if not rung["trials"] or rung["found"] < 0.9 * rung["trials"]:
            break
        limit = strength
    return limit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the sites and the finished trials")
    parser.add_argument("data", type=Path, help="the folder with san_fernando, explorer and mp1")
    parser.add_argument("--tuning", action="store_true", help="use San Fernando and a demo town")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--trials", type=int, default=10)
    parser.add_argument("--figure", type=Path)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)  # The stages warn of the very faults that were planted.
    folder = arguments.folder.absolute()
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        bench = Bench(folder, arguments.data.resolve(), arguments.tuning, Path(scratch))
        result: Record = {"clean": bench.clean()} if "clean" in arguments.only else {}
        names = [name for name in arguments.only if name in LADDERS]
        result["detection"] = {name: bench.ladder(name, arguments.trials) for name in names}
        if "mending" in arguments.only:
            result["mending"] = bench.mending(arguments.trials)
    if arguments.figure:
        draw_detection(result["detection"], arguments.figure)
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
