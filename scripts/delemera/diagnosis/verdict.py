"""The trials and the audit, judged."""

import csv
from dataclasses import replace
from pathlib import Path

from delemera.audit.findings import Audit, ranked
from delemera.core.layout import Layout
from delemera.core.records import load, save
from delemera.diagnosis.answer import write_answer
from delemera.diagnosis.comparisons import compare_variants
from delemera.diagnosis.judge import judge_variant
from delemera.diagnosis.leak_findings import leak_findings
from delemera.diagnosis.limits import corrupting, with_limit
from delemera.diagnosis.records import Trials
from delemera.diagnosis.travel import recommended, travel_of
from delemera.diagnosis.variant_findings import variant_findings
from delemera.diagnosis.verdict_record import DataUsed, Verdict


def _data_used(chip_table: Path) -> DataUsed:
    with chip_table.open(newline="", encoding="utf-8") as stream:
        rows = list(csv.DictReader(stream))
    dropped = [int(n) for row in rows for key, n in row.items() if key.startswith("dropped_")]
    left_out = [row["id"] for row in rows if row["kept"] == "0"]
    return DataUsed(len(rows), left_out, sum(int(row["kept"]) for row in rows), sum(dropped))


def reach_verdict(
    trials: Trials, audit: Audit, margin: float, confidence: float, data: DataUsed | None = None
) -> Verdict:
    tried = trials.variants
    variants = {name: judge_variant(found, margin, confidence) for name, found in tried.items()}
    comparisons = compare_variants(list(tried.values()), confidence)
    compared = {name for pair in comparisons for name in (pair.better, pair.worse)}
    own = variant_findings(tried, variants, comparisons, margin)
    findings = ranked([*audit.findings, *own, *leak_findings(trials)])
    travel = {
        name: found
        for name, folds in trials.travel.items()
        if (found := travel_of(folds, tried[name], margin, confidence))
    }
    verdict = Verdict(
        answer=[],
        quick=trials.quick,
        margin=margin,
        confidence=confidence,
        variants={n: with_limit(n, found, findings, margin) for n, found in variants.items()},
        comparisons=comparisons,
        unranked=[name for name in variants if name not in compared and len(variants) > 1],
        findings=findings,
        data=data,
        travel=travel,
        recommended=recommended(travel, tried, corrupting(findings)),
    )
    return replace(verdict, answer=write_answer(verdict))


def write_verdict(layout: Layout, margin: float, confidence: float) -> Verdict:
    trials, audit = load(Trials, layout.trials()), Audit.load(layout.audit())
    verdict = reach_verdict(trials, audit, margin, confidence, _data_used(layout.chip_table()))
    save(layout.verdict(), verdict)
    return verdict
