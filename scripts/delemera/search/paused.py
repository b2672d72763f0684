"""The saved states of a run's unfinished trainings, as the driver sees them."""

import json
import shutil
from pathlib import Path

from safetensors import SafetensorError, safe_open

from delemera.core.records import parse
from delemera.execution.tasks import Progress


def saved_progress(path: Path) -> Progress | None:
    try:
        with safe_open(path, "numpy") as saved:
            return parse(Progress, json.loads((saved.metadata() or {})["progress"]))
    except (OSError, SafetensorError, ValueError, KeyError):
        return None


class PausedFolder:
    def __init__(self, run: Path) -> None:
        self._folder = run / "paused"

    def birth(self, number: int) -> Path:
        return self._folder / f"{number}.safetensors"

    def champion(self, name: str) -> Path:
        """A folder, for what one champion's trainings leave."""
        return self._folder / "champions" / name

    def forget_champions(self) -> None:
        shutil.rmtree(self._folder / "champions", ignore_errors=True)
