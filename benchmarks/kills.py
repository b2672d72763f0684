"""Kill a search's driver, workers and training processes at random, and count the births.

python -m benchmarks.kills [--kills 20]
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.support.kills import GENERATION, evaluated, search_under_fire

REPO = Path(__file__).resolve().parents[1]
CONFIG = {
    "demo": {"size": 120, "scenes": 2},
    "chips": {"size": 32},
    "variants": ["global"],
    "training": {"epochs": 2, "steps_per_epoch": 10, "validation_chips": 8},
    "search": {"champion_factor": 2, "workers": 2},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    kills = parser.parse_args().kills
    births = 8 * kills
    kinds = random.Random(0).choices(list(GENERATION), k=kills)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "run.json").write_text(json.dumps(CONFIG))
        (folder / "births.json").write_text(json.dumps({"search": {"births": births}}))
        config = ["--configfile", "run.json", "births.json"]
        workflow = [sys.executable, "-m", "snakemake", "-s", str(REPO / "Snakefile"), *config]
        subprocess.run([*workflow, "-c2", "normalize"], cwd=folder, check=True, capture_output=True)
        command = [sys.executable, str(REPO / "scripts/run_search.py"), "global", *config]
        journal = folder / "results/search/global/journal.jsonl"
        landed = search_under_fire(command, folder, journal, kinds, seed=0)
        entries = [json.loads(line) for line in evaluated(journal)]
    result = {
        "kills": Counter(kinds),
        "kills_landed": landed,
        "budget": births,
        "evaluated": len(entries),
        "each_birth_once": sorted(entry["birth"] for entry in entries) == list(range(births)),
        "statuses": Counter(entry["status"] for entry in entries),
    }
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
