"""The append-only record of a search, from which it resumes. docs/search.md gives the format."""

import json
import math
import os
import time
from collections import deque
from dataclasses import asdict, fields
from pathlib import Path

from delemera.core.errors import InputError
from delemera.core.files import require_format
from delemera.evolution.individuals import Birth, Individual, Outcome

FORMAT = 1
_OUTCOME_KEYS = [key.name for key in fields(Outcome) if key.name != "details"]
_BIRTH_KEYS = ("event", "format", "birth", "parent", "genome")
# A written line survives any kill. Syncing guards against the loss of the node, and is slow.
_SECONDS_BETWEEN_SYNCS = 1


class JournalReader:
    """The journal as it stands. It only reads, so it needs no lock."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.born: dict[int, Birth] = {}
        self._evaluated: dict[int, Individual] = {}
        try:
            content = path.read_bytes()
        except OSError as error:
            raise InputError(
                path, f"cannot be read ({error.strerror})", "Ask its owner."
            ) from error
        # The last line may be half written, by a driver that is running or was killed.
        *lines, self._torn = content.split(b"\n")
        for number, line in enumerate(lines, start=1):
            try:
                if line.strip():
                    self._take(line)
            except (ValueError, KeyError, TypeError, AttributeError) as error:
                remedy = (
                    "Delete that line while no search runs, and its birth will be trained again."
                )
                raise InputError(path, f"line {number} is damaged", remedy) from error

    def _take(self, line: bytes) -> None:
        entry = json.loads(line)
        require_format(self.path, entry.get("format"), FORMAT)
        birth = self.born[entry["birth"]] = Birth(entry["birth"], entry["parent"], entry["genome"])
        if entry["event"] == "evaluated":
            known = {key: entry.pop(key) for key in _OUTCOME_KEYS if key in entry}
            details = {key: value for key, value in entry.items() if key not in _BIRTH_KEYS}
            self._evaluated[birth.number] = Individual(birth, Outcome(**known, details=details))

    def evaluated(self, births: float = math.inf) -> list[Individual]:
        """List the evaluated among the first `births`, in the order that they finished."""
        return [individual for number, individual in self._evaluated.items() if number < births]

    def under_way(self) -> list[Birth]:
        """List the births that have begun and have no outcome yet."""
        return [self.born[number] for number in self.born.keys() - self._evaluated.keys()]

    def unevaluated(self, births: int) -> deque[int]:
        """List the numbers below `births` that have no outcome yet, in order."""
        return deque(number for number in range(births) if number not in self._evaluated)


class Journal(JournalReader):
    """A journal that can be added to. The caller must hold the search's lock."""

    def __init__(self, path: Path) -> None:
        path.touch()
        super().__init__(path)
        self._last_sync = -math.inf
        if self._torn:
            self._mend()

    def _mend(self) -> None:
        """A kill can cut the last line anywhere, even just before its newline."""
        try:
            self._take(self._torn)
        except ValueError:
            os.truncate(self.path, self.path.stat().st_size - len(self._torn))
        else:
            self._write(b"\n")

    def _write(self, data: bytes, sync: bool = True) -> None:
        with self.path.open("ab") as stream:
            stream.write(data)
            stream.flush()
            if sync and time.monotonic() - self._last_sync >= _SECONDS_BETWEEN_SYNCS:
                os.fsync(stream.fileno())
                self._last_sync = time.monotonic()

    def _append(self, event: str, birth: Birth, outcome: dict[str, object]) -> None:
        entry = {"event": event, "format": FORMAT, "birth": birth.number, "parent": birth.parent}
        line = json.dumps({**entry, **outcome, "genome": birth.genome}, allow_nan=False).encode()
        self._write(line + b"\n", sync=event == "evaluated")
        self._take(line)

    def add_birth(self, birth: Birth) -> None:
        """Record that a birth has begun."""
        self._append("born", birth, {})

    def add_individual(self, individual: Individual) -> None:
        """Record a birth's outcome."""
        outcome = asdict(individual.outcome)
        details = outcome.pop("details")
        given = {key: value for key, value in outcome.items() if value is not None}
        self._append("evaluated", individual.birth, {"fitness": None, **given, **details})
