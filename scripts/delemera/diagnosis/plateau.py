"""The paper's evidence: has the search stopped improving? It is shown, and decides nothing."""

from pathlib import Path

from delemera.core.records import load
from delemera.diagnosis.records import SearchProgress
from delemera.evolution.individuals import Individual
from delemera.evolution.journal import JournalReader
from delemera.search.folder import JOURNAL, SUMMARY
from delemera.search.summary import Summary

_FEWEST_BIRTHS = 8
_LEAST_GAIN = 0.01


def evaluated_births(folder: Path) -> list[Individual]:
    """The journal's finished births that the summary counts, in the order that they finished."""
    return JournalReader(folder / JOURNAL).evaluated(load(Summary, folder / SUMMARY).budget)


def late_gain(fitnesses: list[float]) -> float | None:
    """What the second half of the births added to the best skill."""
    if len(fitnesses) < _FEWEST_BIRTHS:
        return None
    return max(fitnesses) - max(fitnesses[: len(fitnesses) // 2])


def search_progress(folder: Path) -> SearchProgress:
    births = evaluated_births(folder)
    fitnesses = [birth.fitness for birth in births if birth.is_viable]
    gain = late_gain(fitnesses)
    return SearchProgress(
        births=len(births),
        failed=len(births) - len(fitnesses),
        short_of_budget=load(Summary, folder / SUMMARY).short_of_budget,
        best_fitness=max(fitnesses, default=None),
        plateaued=None if gain is None else gain < _LEAST_GAIN,
        late_gain=gain,
    )
