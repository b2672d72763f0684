"""The figures stage: each as PNG and PDF, with its numbers as CSV, and always the same bytes."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any

import matplotlib.style

from delemera.core.errors import DelemeraError
from delemera.core.files import atomic, write_table, write_text
from delemera.core.layout import Layout
from delemera.reporting.captions import caption_of
from delemera.reporting.catalogue import FIGURES, SUFFIXES, Entry
from delemera.reporting.results import Results
from delemera.reporting.style import SETTINGS, Drawn, add_panel_letters, nothing_to_show
from delemera.reporting.tables import write_tables

_NO_DATES: dict[str, dict[str, None]] = {"png": {}, "pdf": {"CreationDate": None}}


def _remove_figures_not_drawn(results: Results) -> None:
    """Quick mode draws no search, and an earlier run's must not pass for this one's."""
    for entry in set(FIGURES) - set(results.figures):
        for suffix in SUFFIXES:
            results.layout.figure(entry.name, suffix).unlink(missing_ok=True)


@contextmanager
def _styled() -> Iterator[None]:
    # "default" sets the user's own matplotlibrc aside.
    with matplotlib.style.context(["default", SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def _draw(entry: Entry, results: Results) -> Drawn:
    if entry.needs_truth and not any(scene.trains for scene in results.usable_scenes):
        return nothing_to_show("No row with a truth could be used.")
    module = import_module(f"delemera.reporting.{entry.module}")
    drawn: Drawn = getattr(module, entry.name)(results)
    add_panel_letters(drawn.figure)
    return drawn


def draw_figure(results: str | PathLike[str], name: str) -> Any:
    """A matplotlib Figure, from a results folder whose `diagnose` has run."""
    found = Results.of(Layout(Path(results)))
    entries = {entry.name: entry for entry in found.figures}
    if name not in entries:
        raise DelemeraError(f"{results} has no figure `{name}`. Choose from {', '.join(entries)}.")
    with _styled():
        figure = _draw(entries[name], found).figure
        figure.draw_without_rendering()  # Ticks take their style when they are first drawn.
    return figure


def draw_figures(results: Results) -> None:
    _remove_figures_not_drawn(results)
    with _styled():
        for entry in results.figures:
            drawn = _draw(entry, results)
            for suffix, metadata in _NO_DATES.items():
                with atomic(results.layout.figure(entry.name, suffix)) as partial:
                    drawn.figure.savefig(partial, format=suffix, metadata=metadata)
                # Laid out once, which halves the time and makes the two files alike.
                drawn.figure.set_layout_engine(None)
            columns = list(drawn.rows[0]) if drawn.rows else ["nothing_to_show"]
            write_table(results.layout.figure(entry.name, "csv"), columns, drawn.rows)
    captions = (f"{e.name}: {e.title}. {caption_of(e, results)}\n" for e in results.figures)
    write_text(results.layout.captions(), "\n".join(captions))
    write_tables(results)
