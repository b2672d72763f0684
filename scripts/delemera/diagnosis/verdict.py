"""verdict.json: the trials and the audit, judged."""

from delemera.audit.findings import Finding, ranked
from delemera.core.files import Record, read_record, write_record
from delemera.core.layout import Layout
from delemera.core.records import as_json, parse
from delemera.diagnosis.answer import write_answer
from delemera.diagnosis.comparisons import compare_variants, question
from delemera.diagnosis.judge import judge_variant
from delemera.diagnosis.variant_findings import variant_findings


def reach_verdict(trials: Record, audit: Record, margin: float, confidence: float) -> Record:
    tried = trials["variants"]
    variants = {
        name: judge_variant(found, margin, confidence) | {"question": question(found["fitted"])}
        for name, found in tried.items()
    }
    comparisons = compare_variants(tried, confidence)
    compared = {pair[side] for pair in comparisons for side in ("better", "worse")}
    findings = [*audit["findings"], *variant_findings(tried, variants, comparisons, margin)]
    verdict = {
        "quick": trials["quick"],
        "margin": margin,
        "confidence": confidence,
        "variants": variants,
        "comparisons": comparisons,
        "unranked": [name for name in variants if name not in compared and len(variants) > 1],
        "findings": [as_json(found) for found in ranked(parse(list[Finding], findings))],
    }
    return {"answer": write_answer(verdict), **verdict}


def write_verdict(layout: Layout, margin: float, confidence: float) -> Record:
    trials, audit = read_record(layout.trials()), read_record(layout.audit())
    write_record(layout.verdict(), verdict := reach_verdict(trials, audit, margin, confidence))
    return verdict
