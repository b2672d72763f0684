"""The paper's evidence: has the search stopped improving? It is shown, and decides nothing."""

import json
from pathlib import Path

from delemera.core.files import Record, read_record
from delemera.search.folder import JOURNAL, SUMMARY

_FEWEST_BIRTHS, _LEAST_GAIN = 8, 0.01


def evaluated_births(folder: Path) -> list[Record]:
    """The journal's finished births that the summary counts, in the order that they finished."""
    budget = read_record(folder / SUMMARY)["budget"]
    lines = (folder / JOURNAL).read_text(encoding="utf-8").split("\n")[:-1]
    entries = (json.loads(line) for line in lines if line.strip())
    return [entry for entry in entries if entry["event"] == "evaluated" and entry["birth"] < budget]


def find_plateau(fitnesses: list[float]) -> Record:
    """It has plateaued if the second half of the births added under 0.01 to the best skill."""
    if len(fitnesses) < _FEWEST_BIRTHS:
        return {"plateaued": None, "late_gain": None}
    gain = max(fitnesses) - max(fitnesses[: len(fitnesses) // 2])
    return {"plateaued": gain < _LEAST_GAIN, "late_gain": gain}


def search_progress(folder: Path) -> Record:
    births = evaluated_births(folder)
    fitnesses = [birth["fitness"] for birth in births if birth["status"] == "ok"]
    return {
        "births": len(births),
        "failed": len(births) - len(fitnesses),
        "short_of_budget": read_record(folder / SUMMARY)["short_of_budget"],
        "best_fitness": max(fitnesses, default=None),
        **find_plateau(fitnesses),
    }
