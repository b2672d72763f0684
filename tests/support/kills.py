"""A search whose processes are killed at random."""

import json
import random
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil

# How far below the driver each lies. A worker's child is the fork server.
GENERATION = {"driver": 0, "worker": 1, "trainer": 3}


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
