"""Which births to stop early, judged by the curves of those before them."""

import heapq
import math
from collections import defaultdict, deque

from delemera.training.tasks import LOOKS, TrainingReport

_FEWEST_CURVES, _RECENT_CURVES = 4, 12


class Hopes:
    """A birth is hopeless if the largest recent gain from the same point leaves it out of the pool.

    Gains, and not skills, are compared: a bold trainer looks poor halfway and may end best.
    """

    def __init__(self, pool: int) -> None:
        self._pool = pool
        self._fittest: list[float] = []
        # By whether the birth inherited, and by look.
        self._gains: dict[tuple[bool, int], deque[float]] = defaultdict(
            lambda: deque(maxlen=_RECENT_CURVES)
        )

    def observe(self, report: TrainingReport) -> None:
        fitness = report.validation.skill
        heapq.heappush(self._fittest, fitness)
        if len(self._fittest) > self._pool:
            heapq.heappop(self._fittest)
        if report.stopped != "hopeless":
            for look, skill in enumerate(report.looks):
                self._gains[report.inherited, look].append(fitness - skill)

    def _bar(self, gains: deque[float]) -> float:
        if len(self._fittest) < self._pool or len(gains) < _FEWEST_CURVES:
            return -math.inf
        return self._fittest[0] - max(gains)

    def bars(self, inherits: bool) -> tuple[float, ...]:
        return tuple(self._bar(self._gains[inherits, look]) for look in range(len(LOOKS)))
