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
        return self.outcome.status == "ok"

    @property
    def fitness(self) -> float:
        assert self.outcome.fitness is not None, "only a viable individual has a fitness"
        return self.outcome.fitness

    @property
    def seconds(self) -> float:
        return self.outcome.finished - self.outcome.started + (self.outcome.earlier_seconds or 0)


class Space(Protocol):
    def middle(self) -> Genome: ...

    def sample(self, rng: random.Random) -> Genome: ...

    def mutate(self, parent: Genome, rng: random.Random) -> Genome:
        """A changed clone. The parent is left as it was."""


class Strategy(Protocol):
    def propose(self, number: int, rng: random.Random) -> Birth: ...

    def observe(self, individual: Individual) -> None:
        """Called for viable individuals only, so a failed one never becomes a parent."""


class Workers(Protocol):
    @property
    def idle(self) -> int: ...

    @property
    def busy(self) -> int: ...

    def start(self, birth: Birth) -> None: ...

    def wait(self) -> Individual | None:
        """The next evaluation to finish, or None after a short while without one."""


class Watcher(Protocol):
    """Sees every individual, and keeps the time."""

    def notice(self, individual: Individual) -> None: ...

    def is_time_to_drain(self) -> bool: ...

    def is_time_to_abandon(self) -> bool: ...
