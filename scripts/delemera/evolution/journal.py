"""The append-only record of a search, from which it resumes. docs/search.md gives the format."""

import json
import math
import os
import time
from collections import deque
from pathlib import Path

from delemera.core.errors import DelemeraError
from delemera.core.files import Record, require_format
from delemera.evolution.individuals import Birth, Individual

FORMAT = 1
_BIRTH_KEYS = ("event", "format", "birth", "parent", "genome")
# A written line survives any kill. Syncing guards against the loss of the node, and is slow.
_SECONDS_BETWEEN_SYNCS = 1


class Journal:
    """The caller must hold the search's lock."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.born: dict[int, Birth] = {}
        self._evaluated: dict[int, Individual] = {}
        self._last_sync = -math.inf
        path.touch()
        content = path.read_bytes()
        *lines, torn = content.split(b"\n")
        for number, line in enumerate(lines, start=1):
            try:
                if line.strip():
                    self._take(json.loads(line))
            except (ValueError, KeyError, TypeError, AttributeError) as error:
                raise DelemeraError(
                    f"{path}: line {number} is damaged. Delete that line, and its birth will be "
                    "trained again."
                ) from error
        if torn:
            self._mend(torn, len(content))

    def _mend(self, torn: bytes, size: int) -> None:
        """A kill can cut the last line anywhere, even just before its newline."""
        try:
            entry = json.loads(torn)
        except ValueError:
            os.truncate(self.path, size - len(torn))
        else:
            self._take(entry)
            self._write(b"\n")

    def _take(self, entry: Record) -> None:
        require_format(self.path, entry.get("format"), FORMAT)
        birth = self.born[entry["birth"]] = Birth(entry["birth"], entry["parent"], entry["genome"])
        if entry["event"] == "evaluated":
            outcome = {key: value for key, value in entry.items() if key not in _BIRTH_KEYS}
            self._evaluated[birth.number] = Individual(birth, outcome)

    def _write(self, data: bytes, sync: bool = True) -> None:
        with self.path.open("ab") as stream:
            stream.write(data)
            stream.flush()
            if sync and time.monotonic() - self._last_sync >= _SECONDS_BETWEEN_SYNCS:
                os.fsync(stream.fileno())
                self._last_sync = time.monotonic()

    def _append(self, event: str, birth: Birth, outcome: Record) -> None:
        entry = {"event": event, "format": FORMAT, "birth": birth.number, "parent": birth.parent}
        entry |= {**outcome, "genome": birth.genome}
        self._write(json.dumps(entry, allow_nan=False).encode() + b"\n", sync=event == "evaluated")
        self._take(entry)

    def add_birth(self, birth: Birth) -> None:
        self._append("born", birth, {})

    def add_individual(self, individual: Individual) -> None:
        self._append("evaluated", individual.birth, {"fitness": None, **individual.outcome})

    def evaluated(self, births: int) -> list[Individual]:
        """Those among the first `births`, in the order that they finished."""
        return [found for number, found in self._evaluated.items() if number < births]

    def under_way(self) -> list[Birth]:
        return [self.born[number] for number in self.born.keys() - self._evaluated.keys()]

    def unevaluated(self, births: int) -> deque[int]:
        return deque(number for number in range(births) if number not in self._evaluated)
