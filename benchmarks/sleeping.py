"""An evaluation that only sleeps. Every training process imports this, so it imports little."""

import random
import time
from typing import Any


def evaluate(task: dict[str, Any], seat: dict[str, Any] | None = None) -> dict[str, Any]:
    """`awake` and `asleep` are Unix times, taken here so that no overhead counts as work."""
    asleep = time.time()
    time.sleep(task["sleep"])
    return {"status": "ok", "fitness": random.random(), "asleep": asleep, "awake": time.time()}
