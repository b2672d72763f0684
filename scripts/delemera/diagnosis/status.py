"""How far a running diagnosis has come, for those who watch it."""

from dataclasses import dataclass

STATUS = ".status.json"


@dataclass(frozen=True)
class Status:
    """`ends` is an estimate, in Unix time."""

    done: int
    total: int
    ends: float
