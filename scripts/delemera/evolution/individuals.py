"""What evolution passes around, and what it needs from its surroundings."""

import random
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

Genome = dict[str, Any]


@dataclass(frozen=True)
class Birth:
    number: int
    parent: int | None
    genome: Genome


@dataclass(frozen=True)
class Outcome:
    """With the status "ok" there is a `fitness`, and higher is better. Otherwise an `error`.

    `details` is whatever else the evaluation reported, as JSON. One that paused had run for
    `earlier_seconds` when its last part `started`.
    """

    status: str
    fitness: float | None = None
    error: str | None = None
    worker: str = ""
    device: str | None = None
    started: float = 0.0
    finished: float = 0.0
    details: Mapping[str, object] = field(default_factory=dict)
    earlier_seconds: float | None = None


@dataclass(frozen=True)
class Individual:
    """An evaluated birth."""

    birth: Birth
    outcome: Outcome

    @property
    def is_viable(self) -> bool:
        """Whether its evaluation succeeded, so that it has a fitness."""
        return self.outcome.status == "ok"

    @property
    def fitness(self) -> float:
        assert self.outcome.fitness is not None, "only a viable individual has a fitness"
        return self.outcome.fitness

    @property
    def seconds(self) -> float:
        """The time that its training took, over all of its parts."""
        return self.outcome.finished - self.outcome.started + (self.outcome.earlier_seconds or 0)


class Space(Protocol):
    def middle(self) -> Genome:
        """Give the genome in the middle of every gene's range."""

    def sample(self, rng: random.Random) -> Genome:
        """Draw a genome at random."""

    def mutate(self, parent: Genome, rng: random.Random) -> Genome:
        """Give a changed clone, and leave the parent as it was."""


class Strategy(Protocol):
    def propose(self, number: int, rng: random.Random) -> Birth:
        """Choose the genome and the parent of the birth with this number."""

    def observe(self, individual: Individual) -> None:
        """Learn from a viable individual. A failed one is never shown, so it is never a parent."""
        return  # The baselines learn nothing.


class Workers(Protocol):
    @property
    def idle(self) -> int:
        """The number of workers that could take a birth now."""

    @property
    def busy(self) -> int:
        """The number of births under way."""

    def start(self, birth: Birth) -> None:
        """Begin to evaluate a birth."""

    def wait(self) -> Individual | None:
        """Give the next evaluation to finish, or None after a short while without one."""


class Watcher(Protocol):
    """Sees every individual, and keeps the time."""

    def notice(self, individual: Individual) -> None:
        """Take note of a finished individual. Raise to stop the search."""

    def is_time_to_drain(self) -> bool:
        """Tell whether it is too late to start births."""

    def is_time_to_abandon(self) -> bool:
        """Tell whether it is too late to wait for births."""
