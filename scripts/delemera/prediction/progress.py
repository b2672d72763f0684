"""A line now and then for a long prediction, and none for a short one."""

import sys
import time

from delemera.search.watcher import describe_duration

_FIRST_SECONDS, _LONGEST_SECONDS = 5.0, 120.0


class Progress:
    """Whole lines, because they read as well in a batch job's log as on a terminal."""

    def __init__(self, name: str, total: int) -> None:
        self._name, self._total, self._done = name, total, 0.0
        self._start, self._next = time.monotonic(), _FIRST_SECONDS

    def advance(self, amount: float) -> None:
        self._done += amount
        if (elapsed := time.monotonic() - self._start) >= self._next:
            self._next = elapsed + min(max(_FIRST_SECONDS, elapsed / 4), _LONGEST_SECONDS)
            share = self._done / self._total
            left = describe_duration(elapsed * (1 - share) / share)
            print(f"{self._name}: {share:.0%} predicted, about {left} left", file=sys.stderr)
