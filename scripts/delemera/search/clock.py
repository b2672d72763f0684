"""How a job's time is divided between births, the champion and saving."""

import math
import time
from collections.abc import Callable

from delemera.config.search import SearchSettings

_SLACK = 1.3
_MOST_RESERVED_SHARE = 0.4
_MARGIN_SECONDS = 120


class Clock:
    """`deadline` is when the job will be killed, or None. Moments are in Unix time."""

    def __init__(
        self, search: SearchSettings, deadline: float | None, now: Callable[[], float] = time.time
    ) -> None:
        self.now = now
        self.start = now()
        self._factor = search.champion_factor
        limit = search.time_limit
        self.last_birth = math.inf if limit is None else self.start + 60 * limit
        length = math.inf if deadline is None else deadline - self.start
        # What is left after this is for writing results and stopping the workers.
        self.end = self.start + length - min(_MARGIN_SECONDS, 0.15 * max(length, 0))
        # Trainings save their state at this moment, and stop.
        self.pause_at = self.end - min(_MARGIN_SECONDS, 0.05 * max(length, 0))
        # A birth that hangs must time out within the job, or every job would start it again.
        self.longest_silence = max(1, (self.end - self.start) / 2)
        self.champion_start = math.inf
        self.champion_seconds = 0.0

    def has_passed(self, moment: float) -> bool:
        """Tell whether this moment has come."""
        return self.now() >= moment

    def reserve_for(self, birth_seconds: float) -> None:
        """Leave the time that the champion needs, if it is a birth that took this long."""
        self.champion_seconds = self._factor * birth_seconds
        needed = _SLACK * (self._factor + 1) * birth_seconds
        reserved = min(needed, _MOST_RESERVED_SHARE * (self.pause_at - self.start))
        self.champion_start = self.pause_at - reserved

    def next_pause(self) -> float:
        """Say when a new birth must pause: to show life, to make way, or for the next job."""
        now = self.now()
        makes_way = self.champion_start if now < self.champion_start else math.inf
        return min(now + 0.75 * self.longest_silence, makes_way, self.pause_at)
