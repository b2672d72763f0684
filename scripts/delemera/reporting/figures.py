"""The figures stage: PNG and PDF with the numbers as CSV, and tables, always in the same bytes."""

import shutil
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from pkgutil import resolve_name
from string import ascii_lowercase
from typing import Literal

from matplotlib.figure import Figure

from delemera.core.errors import DelemeraError
from delemera.core.files import Cell, FilePath, Row, atomic, write_table, write_text
from delemera.core.layout import Layout
from delemera.diagnosis.evidence import BASELINE_NAMES
from delemera.diagnosis.verdict import Verdict
from delemera.reporting.results import FIGURES, Entry, Results, caption_of
from delemera.reporting.style import Drawn, row_of, styled

_IN_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " "}
)


def _skill_rows(verdict: Verdict) -> Iterator[Row]:
    scores = "skill", "interval", "mae"
    for name, variant in verdict.variants.items():
        yield {"variant": name, "predictor": "champion"} | row_of(variant, *scores, "ause")
        for key, rival in variant.quotable.items():
            label = BASELINE_NAMES[key] + (f", {rival.steps} steps" if rival.steps else "")
            yield {"variant": name, "predictor": label} | row_of(rival, *scores, "ause")
    for name, own in verdict.predictions.items():
        labels: Row = {"variant": own.variant, "predictor": f"your {name}"}
        yield labels | row_of(own, *scores) | {"ause": None}


def _tables(verdict: Verdict) -> dict[str, list[Row]]:
    judged = "verdict", "limited_by", "skill", "moderate_skill", "test_blocks"
    compared = "better", "worse", "effect", "interval", "p_holm", "blocks"
    return {
        "skills": list(_skill_rows(verdict)),
        "verdicts": [{"variant": n} | row_of(v, *judged) for n, v in verdict.variants.items()],
        "comparisons": [row_of(pair, *compared) for pair in verdict.comparisons],
        "findings": [
            row_of(f, "kind", "stage", "variant")
            | {"scenes": len(f.scenes), "impact": float(f.impact), "minor": str(f.minor).lower()}
            for f in verdict.findings
        ],
    }


def _cell(column: str, value: Cell) -> str:
    if not isinstance(value, float):
        return "" if value is None else str(value).translate(_IN_LATEX)
    return "$<0.001$" if column == "p_holm" and value < 0.001 else f"${value:z.3f}$"


def as_latex(columns: list[str], rows: list[Row]) -> str:
    """Set a table as a `tabular`, which needs the package booktabs."""
    sides = ("l" if any(isinstance(row[c], str) for row in rows) else "r" for c in columns)
    heading = " & ".join(column.replace("_", " ") for column in columns) + r" \\"
    body = [" & ".join(_cell(column, row[column]) for column in columns) + r" \\" for row in rows]
    begin = rf"\begin{{tabular}}{{{''.join(sides)}}}"
    end = r"\end{tabular}"
    return "\n".join([begin, r"\toprule", heading, r"\midrule", *body, r"\bottomrule", end, ""])


def write_tables(layout: Layout, verdict: Verdict) -> None:
    """Write each table that has rows as CSV and LaTeX, and remove an earlier run's others."""
    for name, rows in _tables(verdict).items():
        if rows:
            write_table(layout.table(name, "csv"), list(rows[0]), rows)
            write_text(layout.table(name, "tex"), as_latex(list(rows[0]), rows))
        else:
            layout.table(name, "csv").unlink(missing_ok=True)
            layout.table(name, "tex").unlink(missing_ok=True)


def _draw(entry: Entry, results: Results) -> Drawn:
    """Draw a figure, and letter its panels if it has several."""
    drawn: Drawn = resolve_name(f"delemera.reporting.{entry.drawn_by}")(results)
    axes = [axis for axis in drawn.figure.axes if axis.get_label() != "<colorbar>"]
    letters = [first + last for first in ("", *ascii_lowercase) for last in ascii_lowercase]
    for letter, axis in zip(letters, axes if len(axes) > 1 else [], strict=False):
        side: Literal["center", "left"] = "center" if axis.get_title() else "left"
        axis.set_title(f"({letter}) {axis.get_title(side)}".strip(), loc=side)
    return drawn


def draw_figure(results: FilePath, name: str) -> Figure:
    """Draw one matplotlib figure from a results folder whose `diagnose` has run."""
    run = Results.of(Layout(Path(results)))
    entries = {entry.name: entry for entry in run.figures}
    if name not in entries:
        raise DelemeraError(f"{results} has no figure `{name}`. Choose from {', '.join(entries)}.")
    with styled():
        figure = _draw(entries[name], run).figure
        figure.draw_without_rendering()  # Ticks take their style when they are first drawn.
    return figure


def _save(drawn: Drawn, layout: Layout, name: str) -> None:
    for suffix, metadata in {"png": None, "pdf": {"CreationDate": None}}.items():
        with atomic(layout.figure(name, suffix)) as partial:
            drawn.figure.savefig(partial, format=suffix, metadata=metadata)
        shutil.copy(layout.figure(name, suffix), layout.drawn_figures())
        # Laid out once, which halves the time and makes the two files alike.
        drawn.figure.set_layout_engine(None)
    if drawn.rows:
        write_table(layout.figure(name, "csv"), list(drawn.rows[0]), drawn.rows)
        shutil.copy(layout.figure(name, "csv"), layout.drawn_figures())


def draw_figures(results: Results) -> None:
    """Write the tables, and every figure that the run can show, with its numbers and caption."""
    layout = results.layout
    write_tables(layout, results.verdict)
    # An earlier run's figures must not pass for this one's.
    for entry, suffix in product(FIGURES, ("png", "pdf", "csv")):
        layout.figure(entry.name, suffix).unlink(missing_ok=True)
    layout.drawn_figures().mkdir(exist_ok=True)
    with styled():
        for entry in results.figures:
            _save(_draw(entry, results), layout, entry.name)
    captions = (f"{e.name}: {e.title}. {caption_of(e, results)}\n" for e in results.figures)
    write_text(layout.captions(), "\n".join(captions))
