"""The figures stage: PNG and PDF with the numbers as CSV, and tables, always in the same bytes."""

import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from itertools import product
from os import PathLike
from pathlib import Path

import matplotlib.style
from matplotlib.figure import Figure

from delemera.core.errors import DelemeraError
from delemera.core.files import Cell, Row, atomic, write_table, write_text
from delemera.core.layout import Layout
from delemera.diagnosis.evidence import BASELINE_NAMES, BaselineScores, Evidence
from delemera.diagnosis.verdict import Verdict
from delemera.reporting.catalogue import FIGURES, SUFFIXES, Entry
from delemera.reporting.results import Results, caption_of
from delemera.reporting.style import SETTINGS, Drawn, add_panel_letters

_IN_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " "}
)


def _skills(verdict: Verdict) -> Iterator[tuple[Cell, ...]]:
    for name, variant in verdict.variants.items():
        predictors: dict[str, Evidence | BaselineScores] = {"champion": variant}
        for key, rival in variant.quotable.items():
            steps = f", {rival.steps} steps" if rival.steps else ""
            predictors[BASELINE_NAMES[key] + steps] = rival
        for label, tested in predictors.items():
            yield (
                name,
                label,
                tested.skill,
                *(tested.interval or (None, None)),
                tested.mae,
                tested.ause,
            )
    for name, own in verdict.predictions.items():
        yield own.variant, f"your {name}", own.skill, *(own.interval or (None, None)), own.mae, None


def _verdicts(verdict: Verdict) -> Iterator[tuple[Cell, ...]]:
    for name, variant in verdict.variants.items():
        skills = variant.skill, variant.moderate_skill
        yield name, variant.verdict, variant.limited_by, *skills, variant.test_blocks


def _comparisons(verdict: Verdict) -> Iterator[tuple[Cell, ...]]:
    for pair in verdict.comparisons:
        yield pair.better, pair.worse, pair.effect, *pair.interval, pair.p_holm, pair.blocks


def _findings(verdict: Verdict) -> Iterator[tuple[Cell, ...]]:
    for finding in verdict.findings:
        yield (
            finding.kind,
            finding.stage,
            finding.variant,
            len(finding.scenes),
            float(finding.impact),
            str(finding.minor).lower(),
        )


_TABLES = {
    "skills": (_skills, "variant predictor skill low high mae ause"),
    "verdicts": (_verdicts, "variant verdict limited_by skill moderate_skill test_blocks"),
    "comparisons": (_comparisons, "better worse effect low high p_holm blocks"),
    "findings": (_findings, "kind stage variant scenes impact minor"),
}


def _cell(column: str, value: Cell) -> str:
    if not isinstance(value, float):
        return "" if value is None else str(value).translate(_IN_LATEX)
    return "$<0.001$" if column == "p_holm" and value < 0.001 else f"${value:z.3f}$"


def as_latex(columns: list[str], rows: list[Row]) -> str:
    """A `tabular` that needs the package booktabs."""
    sides = ("l" if any(isinstance(row[c], str) for row in rows) else "r" for c in columns)
    heading = " & ".join(column.replace("_", " ") for column in columns) + r" \\"
    body = [" & ".join(_cell(column, row[column]) for column in columns) + r" \\" for row in rows]
    begin = rf"\begin{{tabular}}{{{''.join(sides)}}}"
    end = r"\end{tabular}"
    return "\n".join([begin, r"\toprule", heading, r"\midrule", *body, r"\bottomrule", end, ""])


def write_tables(results: Results) -> None:
    for name, (values_of, heading) in _TABLES.items():
        columns = heading.split()
        rows = [dict(zip(columns, values, strict=True)) for values in values_of(results.verdict)]
        write_table(results.layout.table(name, "csv"), columns, rows)
        write_text(results.layout.table(name, "tex"), as_latex(columns, rows))


_NO_DATES: dict[str, dict[str, None]] = {"png": {}, "pdf": {"CreationDate": None}}


def _remove_figures_not_drawn(results: Results) -> None:
    """An earlier run's must not pass for this one's."""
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
    module = import_module(f"delemera.reporting.{entry.module}")
    drawn: Drawn = getattr(module, entry.name)(results)
    add_panel_letters(drawn.figure)
    return drawn


def draw_figure(results: str | PathLike[str], name: str) -> Figure:
    """A matplotlib Figure, from a results folder whose `diagnose` has run."""
    run = Results.of(Layout(Path(results)))
    entries = {entry.name: entry for entry in run.figures}
    if name not in entries:
        raise DelemeraError(f"{results} has no figure `{name}`. Choose from {', '.join(entries)}.")
    with _styled():
        figure = _draw(entries[name], run).figure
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
            columns = list(drawn.rows[0]) if drawn.rows else []
            write_table(results.layout.figure(entry.name, "csv"), columns, drawn.rows)
    results.layout.drawn_figures().mkdir(exist_ok=True)
    for entry, suffix in product(results.figures, SUFFIXES):
        shutil.copy(results.layout.figure(entry.name, suffix), results.layout.drawn_figures())
    captions = (f"{e.name}: {e.title}. {caption_of(e, results)}\n" for e in results.figures)
    write_text(results.layout.captions(), "\n".join(captions))
    write_tables(results)
