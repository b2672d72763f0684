"""Kill a search's driver, workers and training processes at random, and count the births.

python benchmarks/kills.py [--kills 20]
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

REPO = Path(__file__).resolve().parents[1]
# How far below the driver each lies. A worker's child is the fork server.
GENERATION = {"driver": 0, "worker": 1, "trainer": 3}
CONFIG = {
    "demo": {"size": 120, "scenes": 2},
    "chips": {"size": 32},
    "variants": ["global"],
    "training": {"epochs": 2, "steps_per_epoch": 10, "validation_chips": 8},
    "search": {"champion_factor": 2, "workers": 2},
}


def evaluated(journal: Path) -> list[str]:
    lines = journal.read_text().split("\n")[:-1] if journal.exists() else []
    return [line for line in lines if json.loads(line)["event"] == "evaluated"]


def _victims(driver: int, kind: str) -> list[psutil.Process]:
    processes = [psutil.Process(driver)]
    for _ in range(GENERATION[kind]):
        processes = [child for process in processes for child in process.children()]
    return [process for process in processes if "resource_tracker" not in str(process.cmdline())]


def search_under_fire(
    command: list[str], folder: Path, journal: Path, kinds: list[str], seed: int
) -> int:
    """Run the search to its end, restarting a killed driver. Returns how many kills landed."""
    rng, landed, seen = random.Random(seed), 0, list[str]()

    def start() -> subprocess.Popen[bytes]:
        with (folder / "driver.log").open("a") as log:
            return subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)

    driver = start()
    try:
        for kind in kinds:
            while len(evaluated(journal)) == len(seen) and driver.poll() is None:
                time.sleep(0.05)
            time.sleep(rng.uniform(0, 1))
            while driver.poll() is None:
                with suppress(psutil.Error, IndexError):
                    rng.choice(_victims(driver.pid, kind)).kill()
                    landed += 1
                    break
            if kind == "driver":
                driver.wait()
            now = evaluated(journal)
            assert now[: len(seen)] == seen, "a finished birth was lost"
            seen = now
            driver = start() if kind == "driver" else driver
        assert driver.wait(1800) == 0, (folder / "driver.log").read_text()
    finally:
        driver.kill()
    assert evaluated(journal)[: len(seen)] == seen, "a finished birth was lost"
    return landed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    kills = parser.parse_args().kills
    births, kinds = 8 * kills, random.Random(0).choices(list(GENERATION), k=kills)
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
