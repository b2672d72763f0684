"""The trials and the audit, judged."""

from dataclasses import replace

from delemera.audit.findings import Audit, ranked
from delemera.core.layout import Layout
from delemera.core.records import load, save
from delemera.diagnosis.answer import write_answer
from delemera.diagnosis.comparisons import compare_variants
from delemera.diagnosis.judge import judge_variant
from delemera.diagnosis.records import Trials
from delemera.diagnosis.variant_findings import variant_findings
from delemera.diagnosis.verdict_record import Verdict


def reach_verdict(trials: Trials, audit: Audit, margin: float, confidence: float) -> Verdict:
    tried = trials.variants
    variants = {name: judge_variant(found, margin, confidence) for name, found in tried.items()}
    comparisons = compare_variants(list(tried.values()), confidence)
    compared = {name for pair in comparisons for name in (pair.better, pair.worse)}
    verdict = Verdict(
        answer=[],
        quick=trials.quick,
        margin=margin,
        confidence=confidence,
        variants=variants,
        comparisons=comparisons,
        unranked=[name for name in variants if name not in compared and len(variants) > 1],
        findings=ranked([*audit.findings, *variant_findings(tried, variants, comparisons, margin)]),
    )
    return replace(verdict, answer=write_answer(verdict))


def write_verdict(layout: Layout, margin: float, confidence: float) -> Verdict:
    trials, audit = load(Trials, layout.trials()), Audit.load(layout.audit())
    save(layout.verdict(), verdict := reach_verdict(trials, audit, margin, confidence))
    return verdict
