"""An evaluation that only sleeps. Every training process imports this, so it imports little."""

import random
import time
from typing import Any


def evaluate(task: dict[str, Any], seat: dict[str, Any] | None = None) -> dict[str, Any]:
    """`asleep` and `awake` are Unix times, taken here so that no overhead counts as work."""
    asleep = time.time()
    time.sleep(task["sleep"])
    return {"status": "ok", "fitness": random.random(), "asleep": asleep, "awake": time.time()}


def fitness(genome: dict[str, Any]) -> float:
    """For LEAP, which takes a number and sends the genome back."""
    genome.update(evaluate(genome))
    return float(genome["fitness"])
