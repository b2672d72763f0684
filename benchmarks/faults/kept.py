"""Finished trials, kept so that a benchmark resumes until the code that it measures changes."""

import json
from collections.abc import Callable
from pathlib import Path

from delemera.core.files import Record, read_record, write_record
from delemera.core.records import digest
from delemera.locations import LIBRARY


class KeptTrials:
    def __init__(self, folder: Path, *packages: str) -> None:
        sources = [Path(__file__).parent, *(LIBRARY / package for package in packages)]
        files = sorted(file for source in sources for file in source.rglob("*.py"))
        code = digest([file.read_text(encoding="utf-8") for file in files])
        self._folder = folder / f"trials-{code[:8]}"

    def get(self, name: str, measure: Callable[[], Record]) -> Record:
        path = self._folder / f"{name}.json"
        if not path.exists():
            write_record(path, found := measure())
            print(name, json.dumps(found)[:400], flush=True)
        return read_record(path)
