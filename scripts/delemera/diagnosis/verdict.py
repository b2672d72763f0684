"""verdict.json: the trials and the audit, judged, and the answer in a few plain sentences."""

import csv
from dataclasses import dataclass, field, replace
from pathlib import Path

from delemera.audit.findings import Audit, Finding, ranked
from delemera.core.layout import Layout
from delemera.core.records import load, save
from delemera.core.text import name_some, two_places
from delemera.diagnosis.comparisons import Comparison, compare_variants
from delemera.diagnosis.evidence import BASELINE_NAMES
from delemera.diagnosis.findings import leak_findings, variant_findings
from delemera.diagnosis.judge import VariantVerdict, corrupting, judge_variant, with_limit
from delemera.diagnosis.pooling import Travel, recommended, travel_of, travel_sentences
from delemera.diagnosis.records import Trials
from delemera.locations import BASE


@dataclass(frozen=True)
class DataUsed:
    """Of the table's `scenes` with a truth, those left out gave no chip."""

    scenes: int
    scenes_left_out: list[str]
    chips: int
    chips_dropped: int


@dataclass(frozen=True)
class Verdict:
    answer: list[str]
    quick: bool
    margin: float
    confidence: float
    variants: dict[str, VariantVerdict]
    comparisons: list[Comparison]
    unranked: list[str]
    findings: list[Finding]
    data: DataUsed | None = None
    travel: dict[str, Travel] = field(default_factory=dict)
    recommended: str | None = None


_LIMITS = {
    "labels": "its labels",
    "preprocessing": "its preprocessing",
    "model": "the model",
    "ground": "the amount of ground",
    "inputs": "its inputs",
}


def _damage(findings: list[Finding]) -> str:
    steps = [f"`{f.step}` in {f.variant}" for f in findings if f.kind == "preprocessing" and f.step]
    others = [
        f.variant
        for f in findings
        if f.variant and not f.step and f.kind in ("normalization", "preprocessing")
    ]
    parts = []
    if steps:
        parts.append(
            f"it is damaged by the {'step' if len(steps) == 1 else 'steps'} {name_some(steps)}"
        )
    if others:
        parts.append(f"the normalize stage damages it in {name_some(others)}")
    return ", and ".join(parts)


def _headline(variants: dict[str, VariantVerdict], findings: list[Finding], margin: float) -> str:
    def having(verdict: str) -> list[str]:
        return [name for name, variant in variants.items() if variant.verdict == verdict]

    first = next(iter(corrupting(findings)), None)
    if first:
        where = first.variant or name_some(list(first.scenes))
        why = (
            "the network has seen its answers"
            if first.kind == "leakage"
            else "wrong labels can be easy to predict"
        )
        return (
            f"The data is at fault, at stage {first.stage} ({first.kind} in {where}). The scores "
            f"below are not to be trusted until that is mended: {why}."
        )
    damage = _damage(findings)
    learnable = having("learnable")
    if learnable:
        sound = [n for n in learnable if variants[n].limited_by != "preprocessing"] or learnable
        if not damage and all(variants[name].limited_by == "model" for name in sound):
            damage = "the model limits the skill"
        return f"The data can be learned with {name_some(sound)}" + (
            f", and {damage}." if damage else "."
        )
    if damage:
        return f"The data holds a signal, and {damage}."
    if having("trainer_fault") and any(variant.best_rival(margin) for variant in variants.values()):
        return "The model is at fault: the data holds a signal, which the network misses."
    if having("trainer_fault"):
        return "The model's training is at fault, so the data cannot be judged yet."
    if having("inconclusive"):
        return "There is not enough evidence to say whether the model or the data is at fault."
    return "The data is at fault: the trainer works, and finds no signal in it."


def _variant_sentence(name: str, variant: VariantVerdict, margin: float) -> str:
    words = [f"{name}: {variant.verdict.replace('_', ' ')}."]
    if variant.interval:
        low, high = variant.interval
        words.append(
            f"Skill {two_places(variant.skill or 0)} ({two_places(low)} to {two_places(high)})."
        )
    if variant.verdict != "learnable":
        words += [f"{variant.reason[0].upper()}{variant.reason[1:]}.", variant.next]
    if variant.limited_by and variant.limit_reason != variant.reason:
        words.append(f"It is limited by {_LIMITS[variant.limited_by]}: {variant.limit_reason}.")
    rivals = {
        baseline: scores
        for baseline, scores in variant.baselines.items()
        if scores.as_good
        and baseline != BASE
        and scores.is_quotable
        and (variant.verdict == "learnable" or scores.is_above(margin))
    }
    if rivals:
        best, scores = max(rivals.items(), key=lambda item: item[1].skill or 0)
        is_ahead = scores.network_lead is not None and scores.network_lead[1] < 0
        how = "does better than" if is_ahead else "is not clearly behind"
        steps = f", after {scores.steps} steps" if scores.steps else ""
        rival = f"The {BASELINE_NAMES[best]} baseline ({two_places(scores.skill or 0)}{steps})"
        if BASELINE_NAMES[best] not in variant.limit_reason + variant.reason:
            words.append(f"{rival} {how} the network.")
    base = variant.baselines.get(BASE)
    if base and base.network_lead:
        lead = " to ".join(map(two_places, base.network_lead))
        words.append(
            f"The base model, which needs no LiDAR, scores {two_places(base.skill or 0)}, so this "
            f"training {'adds' if base.gap > 0 else 'is behind it, at'} {two_places(base.gap)} "
            f"({lead})."
        )
    skill = variant.moderate_skill
    if skill is not None and abs(skill - (variant.skill or 0)) > margin:
        words.append(f"Without the errors over 20 m, its skill is {two_places(skill)}.")
    if variant.search and variant.search.plateaued is not None:
        has_stopped = variant.search.plateaued
        words.append(f"The search {'has plateaued' if has_stopped else 'was still improving'}.")
    return " ".join(words)


def _comparison_sentence(pair: Comparison) -> str:
    low, high = pair.interval
    size = f"{two_places(pair.effect)} of skill ({two_places(low)} to {two_places(high)})"
    runs = f"In {len(pair.run_effects)} other, paired runs of small networks"
    if pair.significant:
        return f"{runs}, {pair.better} beats {pair.worse} by {size}."
    return f"{runs}, {pair.better} and {pair.worse} do not clearly differ: {size}."


def _left_out_sentence(data: DataUsed) -> str:
    return (
        f"{len(data.scenes_left_out)} of {data.scenes} DSMs gave no chips, so this says nothing of "
        f"them: {name_some(data.scenes_left_out)}. scenes.csv and chips.csv say why."
    )


def write_answer(verdict: Verdict) -> list[str]:
    variants = verdict.variants
    comparisons = verdict.comparisons
    sentences = [_headline(variants, verdict.findings, verdict.margin)]
    if verdict.data and verdict.data.scenes_left_out:
        sentences.append(_left_out_sentence(verdict.data))
    sentences += [_variant_sentence(n, variant, verdict.margin) for n, variant in variants.items()]
    is_brief = len(comparisons) <= 3
    sentences += [_comparison_sentence(p) for p in comparisons if is_brief or p.significant]
    sentences += travel_sentences(verdict.travel, verdict.recommended)
    if verdict.unranked:
        sentences.append(
            f"Not ranked: {name_some(verdict.unranked)}. A comparison needs another variant "
            "with the same target, two finished runs of each, and five held-out blocks."
        )
    if verdict.quick:
        sentences.append("Quick mode trains only small networks. A search may find more skill.")
    return sentences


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
    variants = {
        name: judge_variant(variant_trials, margin, confidence)
        for name, variant_trials in tried.items()
    }
    comparisons = compare_variants(list(tried.values()), confidence)
    compared = {name for pair in comparisons for name in (pair.better, pair.worse)}
    own = variant_findings(tried, variants, comparisons, margin)
    findings = ranked([*audit.findings, *own, *leak_findings(trials)])
    travel = {
        name: travelled
        for name, folds in trials.travel.items()
        if (travelled := travel_of(folds, tried[name], margin, confidence))
    }
    verdict = Verdict(
        answer=[],
        quick=trials.quick,
        margin=margin,
        confidence=confidence,
        variants={n: with_limit(n, variant, findings, margin) for n, variant in variants.items()},
        comparisons=comparisons,
        unranked=[name for name in variants if name not in compared and len(variants) > 1],
        findings=findings,
        data=data,
        travel=travel,
        recommended=recommended(travel, tried, corrupting(findings)),
    )
    return replace(verdict, answer=write_answer(verdict))


def write_verdict(layout: Layout, margin: float, confidence: float) -> Verdict:
    trials = load(Trials, layout.trials())
    audit = Audit.load(layout.audit())
    verdict = reach_verdict(trials, audit, margin, confidence, _data_used(layout.chip_table()))
    save(layout.verdict(), verdict)
    return verdict
