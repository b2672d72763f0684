"""What the user is told when a run ends."""

import textwrap
from collections.abc import Container, Iterable, Iterator, Mapping
from itertools import product
from pathlib import Path

from delemera.audit.findings import Audit, Finding, describe_findings
from delemera.core.files import Record, read_record
from delemera.core.layout import Layout, record_of
from delemera.core.records import load, parse
from delemera.core.stamps import VERSIONS, Stamp
from delemera.core.text import listed, name_some, with_interval
from delemera.core.warnings import as_warning, warning_lines
from delemera.diagnosis.pooling import describe_folds
from delemera.search.folder import FINISHED, SUMMARY, Summary, describe_summary
from delemera.search.preflight_record import Preflight, describe_preflight
from delemera.workflow.project import Project

_MOST_FINDINGS = 5
_SKILL = "Skill is the share of a constant guess's error that is removed: 0 is none, and 1 is all."


def _warnings(stamps: Iterable[Stamp]) -> Iterator[str]:
    """Stage by stage, so that many of one stage's hide none of the next's."""
    by_rule: dict[str, list[str]] = {rule: [] for rule in VERSIONS}
    for stamp in stamps:
        by_rule[stamp.rule] += stamp.warnings
    # One job may have made the results of two stages.
    yield from dict.fromkeys(line for own in by_rule.values() for line in warning_lines(own))


def _predictions(project: Project, current: Container[str]) -> Iterator[str]:
    layout = project.layout
    pairs = product(project.variants, project.table.without_truth)
    wanted = [layout.prediction(variant, scene) for variant, scene in pairs]
    made = [path for path in wanted if record_of(path).exists()]
    if not made:
        return
    folder = made[0].parents[1]
    fresh = [path for path in made if layout.name_of(path) in current]
    # A run that stops at an early stage says nothing of the later ones.
    if len(fresh) < len(made) and (fresh or layout.name_of(layout.verdict()) in current):
        yield as_warning(
            f"{len(made) - len(fresh)} of the predictions in {folder} are from an earlier run, and "
            "may be out of date. The target `predict` brings them up to date."
        )
    if fresh:
        rated = sum(read_record(record_of(path))["status"] != "skipped" for path in fresh)
        yield f"{rated} of {len(wanted)} predictions are in {folder}."


def _wrapped(lines: Iterable[str]) -> list[str]:
    wrapper = textwrap.TextWrapper(
        100, subsequent_indent="   ", break_on_hyphens=False, break_long_words=False
    )
    return list(map(wrapper.fill, lines))


def _audit(source: Path, has_pairs: bool) -> list[str]:
    """Describe each finding in full, for a run that ends with the audit."""
    findings = Audit.load(source).findings
    described = describe_findings(finding for finding in findings if not finding.minor)
    lines = [
        "",
        "Findings, the gravest first:" if described else "The audit found no fault to mend.",
    ]
    lines += listed(described, _MOST_FINDINGS)
    minor = dict.fromkeys(finding.kind for finding in findings if finding.minor)
    if minor:
        lines.append(f"Minor findings, which leave the scores true: {', '.join(minor)}.")
    if has_pairs:
        lines.append("Audits that need a truth were left out for the ready-made pairs.")
    if any(finding.patch for finding in findings):
        lines.append("Next: run `delemera fix`, which mends a copy of the project.")
    return _wrapped(lines)


def _table(variants: Mapping[str, Record]) -> list[str]:
    rows = [["variant", "verdict", "skill (interval)", "limited by"]]
    for name, own in variants.items():
        skill = "-" if own["skill"] is None else with_interval(own["skill"], own["interval"])
        rows.append([name, own["verdict"].replace("_", " "), skill, own["limited_by"] or "-"])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _verdict(source: Path) -> list[str]:
    """Give a row for each variant, the answer and the next step. The report has the rest."""
    record = read_record(source)
    found = [
        f"{finding.kind} in {finding.variant or name_some(list(finding.scenes), 2)}"
        for finding in parse(list[Finding], record["findings"])
        if not finding.minor
    ]
    # The answer opens with the headline, a sentence on each of the user's models, and their caveat.
    theirs = record["predictions"].values()
    has_caveat = any(own["skill"] is not None for own in theirs)
    lines = record["answer"][: 1 + len(theirs) + has_caveat]
    if found:
        lines.append(f"Findings: {'; '.join(listed(found, _MOST_FINDINGS))}.")
    if record["data"] and record["data"]["scenes_left_out"]:
        lines.append(f"Left out, with no chips: {name_some(record['data']['scenes_left_out'])}.")
    lines.append(f"Next: {record['next']}")
    return ["", *_table(record["variants"]), _SKILL, "", *_wrapped(lines)]


def describe_outcome(project: Project, current: Mapping[str, Stamp], started: float) -> list[str]:
    """Sum up what this run made since `started`. `current` has its results' stamps."""
    layout = project.layout

    def is_new(path: Path) -> bool:
        return path.exists() and path.stat().st_mtime >= started

    lines = []
    for path in filter(is_new, (layout.search(name) / SUMMARY for name in project.variants)):
        summary = load(Summary, path)
        # The verdict says all that matters of a search that went well.
        if not (is_new(layout.verdict()) and summary.is_uneventful):
            lines.append(f"{describe_summary(summary)}\n  results: {path.parent}")
    lines += _warnings(current.values())
    lines += _predictions(project, current)
    if is_new(layout.ratings() / "report.html"):
        lines.append(f"The base model has rated the DSMs: {layout.ratings() / 'report.html'}")
    # A job that fails puts the last fusion back, which then looks new, and leaves no record.
    fusion = record_of(layout.fused())
    if is_new(fusion) and read_record(fusion)["status"] == "ok":
        lines.append(f"The fused DSM: {layout.fused()}")
        lines.append(f"  its page: {layout.fused().with_suffix('.html')}")
    if is_new(layout.accuracy("html")):
        lines.append(f"Each DSM's accuracy: {layout.accuracy('html')} and {layout.accuracy('csv')}")
    if is_new(layout.preflight()):
        preflight = load(Preflight, layout.preflight())
        # One with faults has failed its job, and said so then.
        if not preflight.faults:
            lines.append(f"{describe_preflight(preflight)}\n  each worker: {layout.preflight()}")
    if is_new(layout.fold_table("json")):
        lines += describe_folds(layout)
    source = next(filter(is_new, (layout.verdict(), layout.audit())), None)
    if source:
        is_verdict = source == layout.verdict()
        lines += _verdict(source) if is_verdict else _audit(source, bool(project.table.pairs))
        details = [*filter(is_new, [layout.report()]), source]
        lines.append(f"Details: {' and '.join(map(str, details))}")
    return lines


def reopen_short_searches(layout: Layout, variants: list[str]) -> None:
    """Remove the marker of a search that ran out of time, so that it counts as out of date."""
    for folder in map(layout.search, variants):
        if (folder / SUMMARY).exists() and read_record(folder / SUMMARY)["short_of_budget"]:
            (folder / FINISHED).unlink(missing_ok=True)
