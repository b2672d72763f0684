"""An evaluation that only sleeps. Every training process imports this, so it imports little."""

import random
import time

# When a sleep began and ended, in Unix time.
Span = tuple[float, float]


def sleep(seconds: float, resources: object = None) -> Span:
    """Timed here, so that no overhead counts as work."""
    asleep = time.time()
    time.sleep(seconds)
    return asleep, time.time()


def fitness(genome: dict[str, float]) -> float:
    """For LEAP, which takes a number and sends the genome back."""
    genome["asleep"], genome["awake"] = sleep(genome["sleep"])
    return random.random()
