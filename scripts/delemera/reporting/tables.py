"""The main tables, as CSV with every digit and as LaTeX for a paper."""

from collections.abc import Iterator

from delemera.core.files import Record, write_table, write_text
from delemera.diagnosis.evidence import BASELINE_NAMES, BaselineScores, Evidence
from delemera.diagnosis.verdict_record import Verdict
from delemera.reporting.results import Results

_IN_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " "}
)


def _skills(verdict: Verdict) -> Iterator[tuple[object, ...]]:
    for name, found in verdict.variants.items():
        predictors: dict[str, Evidence | BaselineScores] = {"champion": found}
        for key, rival in found.quotable.items():
            steps = f", {rival.steps} steps" if rival.steps else ""
            predictors[BASELINE_NAMES[key] + steps] = rival
        for label, one in predictors.items():
            yield name, label, one.skill, *(one.interval or (None, None)), one.mae, one.ause


def _verdicts(verdict: Verdict) -> Iterator[tuple[object, ...]]:
    for name, found in verdict.variants.items():
        skills = found.skill, found.moderate_skill
        yield name, found.verdict, found.limited_by, *skills, found.test_blocks


def _comparisons(verdict: Verdict) -> Iterator[tuple[object, ...]]:
    for pair in verdict.comparisons:
        yield pair.better, pair.worse, pair.effect, *pair.interval, pair.p_holm, pair.blocks


def _findings(verdict: Verdict) -> Iterator[tuple[object, ...]]:
    for found in verdict.findings:
        yield found.kind, found.stage, found.variant, len(found.scenes), float(found.impact)


_TABLES = {
    "skills": (_skills, "variant predictor skill low high mae ause"),
    "verdicts": (_verdicts, "variant verdict limited_by skill moderate_skill test_blocks"),
    "comparisons": (_comparisons, "better worse effect low high p_holm blocks"),
    "findings": (_findings, "kind stage variant scenes impact"),
}


def _cell(column: str, value: object) -> str:
    if not isinstance(value, float):
        return "" if value is None else str(value).translate(_IN_LATEX)
    return "$<0.001$" if column == "p_holm" and value < 0.001 else f"${value:z.3f}$"


def as_latex(columns: list[str], rows: list[Record]) -> str:
    """A `tabular` that needs the package booktabs."""
    sides = ("l" if any(isinstance(row[c], str) for row in rows) else "r" for c in columns)
    heading = " & ".join(column.replace("_", " ") for column in columns) + r" \\"
    body = [" & ".join(_cell(column, row[column]) for column in columns) + r" \\" for row in rows]
    begin, end = rf"\begin{{tabular}}{{{''.join(sides)}}}", r"\end{tabular}"
    return "\n".join([begin, r"\toprule", heading, r"\midrule", *body, r"\bottomrule", end, ""])


def write_tables(results: Results) -> None:
    for name, (values_of, heading) in _TABLES.items():
        columns = heading.split()
        rows = [dict(zip(columns, values, strict=True)) for values in values_of(results.verdict)]
        write_table(results.layout.table(name, "csv"), columns, rows)
        write_text(results.layout.table(name, "tex"), as_latex(columns, rows))
