"""What evolution passes around, and what it needs from its surroundings."""

import random
from dataclasses import dataclass
from typing import Any, Protocol

Genome = dict[str, Any]


@dataclass(frozen=True)
class Birth:
    number: int
    parent: int | None
    genome: Genome


@dataclass(frozen=True)
class Individual:
    """An evaluated birth. `outcome` has a `status`, and a `fitness` (higher is better) if "ok"."""

    birth: Birth
    outcome: dict[str, Any]

    @property
    def is_viable(self) -> bool:
        return bool(self.outcome["status"] == "ok")

    @property
    def fitness(self) -> float:
        return float(self.outcome["fitness"])

    @property
    def seconds(self) -> float:
        return float(self.outcome["finished"] - self.outcome["started"])


class Space(Protocol):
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
