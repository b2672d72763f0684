"""The figures stage: each as PNG and PDF, with its numbers as CSV, and always the same bytes."""

import warnings
from importlib import import_module

import matplotlib.style

from delemera.core.files import atomic, write_table
from delemera.reporting.catalogue import FIGURES, SUFFIXES, figures_for
from delemera.reporting.results import Results
from delemera.reporting.style import SETTINGS

_NO_DATES: dict[str, dict[str, None]] = {"png": {}, "pdf": {"CreationDate": None}}


def _remove_figures_not_drawn(results: Results) -> None:
    """Quick mode draws no search, and an earlier run's must not pass for this one's."""
    for entry in set(FIGURES) - set(figures_for(results.verdict.quick)):
        for suffix in SUFFIXES:
            results.layout.figure(entry.name, suffix).unlink(missing_ok=True)


def draw_figures(results: Results) -> None:
    _remove_figures_not_drawn(results)
    # "default" sets the user's own matplotlibrc aside.
    with matplotlib.style.context(["default", SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        for entry in figures_for(results.verdict.quick):
            module = import_module(f"delemera.reporting.{entry.module}")
            drawn = getattr(module, entry.name)(results)
            for suffix, metadata in _NO_DATES.items():
                with atomic(results.layout.figure(entry.name, suffix)) as partial:
                    drawn.figure.savefig(partial, format=suffix, metadata=metadata)
                # Laid out once, which halves the time and makes the two files alike.
                drawn.figure.set_layout_engine("none")
            columns = list(drawn.rows[0]) if drawn.rows else ["nothing_to_show"]
            write_table(results.layout.figure(entry.name, "csv"), columns, drawn.rows)
