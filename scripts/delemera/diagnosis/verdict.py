"""verdict.json: the trials and the audit, judged, and the answer in a few plain sentences."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from delemera.audit.findings import Audit, Finding, ranked
from delemera.core.files import read_table
from delemera.core.layout import Layout
from delemera.core.records import load, save
from delemera.core.spelling import PREDICTION_COLUMN
from delemera.core.text import name_some, two_places, with_interval
from delemera.dataset.given_predictions import PredictionCheck, PredictionChecks
from delemera.diagnosis.comparisons import Comparison, ExploredGain, compare_variants
from delemera.diagnosis.evidence import BASELINE_NAMES
from delemera.diagnosis.findings import leak_findings, variant_findings
from delemera.diagnosis.judge import (
    PredictionVerdict,
    VariantVerdict,
    corrupting,
    judge_predictions,
    judge_variant,
    of_skill,
    with_limit,
)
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
    predictions: dict[str, PredictionVerdict] = field(default_factory=dict)
    next: str = ""


_LIMITS = {
    "labels": "its labels",
    "preprocessing": "its preprocessing",
    "model": "the model",
    "ground": "the amount of ground",
    "inputs": "its inputs",
}
_DATA_TO_ADD = {
    "ground": "more ground with LiDAR",
    "inputs": "to the variant's `inputs`: overlapping DSMs, orthos, or a band of your matcher",
}


def _variants(names: list[str]) -> str:
    return f"{'variant' if len(names) == 1 else 'variants'} {name_some(names)}"


def showcase(verdict: Verdict) -> str | None:
    """Choose the variant to show: an absolute one if there is any, and then by comparisons won.

    The champions' test skills choose nothing, so that they stay unbiased.
    """

    def merit(name: str) -> tuple[bool, int]:
        wins = sum(pair.better == name for pair in verdict.comparisons)
        return verdict.variants[name].question == "absolute", wins

    scored = (name for name, variant in verdict.variants.items() if variant.skill is not None)
    return max(scored, key=merit, default=None)


def _next_step(verdict: Verdict, results: str) -> str:
    if any(finding.patch for finding in verdict.findings):
        return "Run `delemera fix`. It mends a copy of the project, and measures the gain."
    first = next(iter(corrupting(verdict.findings)), None)
    if first:
        return first.remedy
    unjudged = [f"`{PREDICTION_COLUMN}{n}`" for n, own in verdict.predictions.items() if own.reason]
    if unjudged:
        return f"Correct the rasters in {name_some(unjudged)}, and run again."
    name = verdict.recommended or showcase(verdict) or next(iter(verdict.variants))
    variant = verdict.variants[name]
    if variant.verdict != "learnable":
        return variant.next
    if verdict.quick and variant.limited_by in _DATA_TO_ADD:
        return f"Add {_DATA_TO_ADD[variant.limited_by]}. A search alone is unlikely to gain much."
    if verdict.quick:
        return "Run `delemera run`, not in quick mode. It searches, and leaves a model."
    model = shlex.quote(f"{results}/search/{name}/model")
    if variant.fusion and variant.fusion.beats_base:
        return f"Fuse DSMs of such ground with it: `delemera fuse {model} DSM... -o fused.tif`."
    if variant.fusion:
        return (
            "Keep the base model, since this training does not clearly fuse better: "
            "`delemera fuse DSM... -o fused.tif`."
        )
    if variant.question == "absolute":
        return f"Rate DSMs that have no LiDAR: `delemera rate {model} DSM... -o rated`."
    return f"Map a DSM that has no LiDAR: `delemera predict {model} DSM -o map.tif`."


def _damage(findings: list[Finding]) -> str:
    steps = [f"`{f.step}` in {f.variant}" for f in findings if f.kind == "preprocessing" and f.step]
    others = [
        f.variant
        for f in findings
        if f.variant and not f.step and f.kind in ("normalization", "preprocessing")
    ]
    parts = []
    if steps:
        noun = "step" if len(steps) == 1 else "steps"
        parts.append(f"the data is damaged by your {noun} {name_some(steps)}")
    if others:
        parts.append(f"the preprocessing of {_variants(others)} damages the data")
    trainings = [f"`{f.step}` in {f.variant}" for f in findings if f.kind == "training"]
    if trainings:
        parts.append(f"your {name_some(trainings)} holds the training back")
    return ", and ".join(parts)


def _headline(variants: dict[str, VariantVerdict], findings: list[Finding], margin: float) -> str:
    def having(verdict: str) -> list[str]:
        return [name for name, variant in variants.items() if variant.verdict == verdict]

    first = next(iter(corrupting(findings)), None)
    if first:
        where = first.variant or name_some(list(first.scenes))
        why = "wrong labels can be easy to predict"
        if first.kind == "leakage":
            why = "the network has seen its answers"
        return (
            f"The data is at fault, at stage {first.stage} ({first.kind} in {where}). The scores "
            f"are not to be trusted until that is mended: {why}."
        )
    damage = _damage(findings)
    learnable = having("learnable")
    if learnable:
        sound = [n for n in learnable if variants[n].limited_by != "preprocessing"] or learnable
        if not damage and all(variants[name].limited_by == "model" for name in sound):
            damage = "the model limits the skill"
        can = f"A network can learn where these DSMs are wrong (see {_variants(sound)})"
        return f"{can}, but {damage}." if damage else f"{can}."
    if damage:
        return f"The data holds a signal, but {damage}."
    if having("trainer_fault") and any(variant.best_rival(margin) for variant in variants.values()):
        return "The model is at fault: the data holds a signal, which the network misses."
    if having("trainer_fault"):
        return "The model's training is at fault, so the data cannot be judged yet."
    if having("inconclusive"):
        return "There is not enough evidence to say whether the model or the data is at fault."
    return "The data is at fault: the trainer works, and finds no signal in it."


def _rival_sentence(variant: VariantVerdict, margin: float) -> str:
    """Of the best baseline that the network does not clearly beat."""
    rivals = {
        baseline: scores
        for baseline, scores in variant.quotable.items()
        if scores.as_good
        and baseline != BASE
        and (variant.verdict == "learnable" or scores.is_above(margin))
    }
    if not rivals:
        return ""
    best, scores = max(rivals.items(), key=lambda item: item[1].skill or 0)
    if BASELINE_NAMES[best] in variant.limit_reason + variant.reason:
        return ""
    if scores.clearly_leads:
        how = "clearly more than the network"
    elif scores.gap < 0:
        how = "more than the network, though not clearly"
    else:
        how = "about as much as the network"
    steps = f" after {scores.steps} steps" if scores.steps else ""
    skill = two_places(scores.skill or 0)
    return f"The {BASELINE_NAMES[best]} baseline scores {skill}{steps}, {how}."


def _base_sentence(variant: VariantVerdict) -> str:
    base = variant.baselines.get(BASE)
    if not base or not base.network_lead:
        return ""
    low, high = base.network_lead
    change = f"adds {with_interval(base.gap, (low, high))}"
    if round(base.gap, 2) < 0:
        change = f"is behind it by {with_interval(-base.gap, (-high, -low))}"
    skill = two_places(base.skill or 0)
    return f"The base model, which needs no LiDAR, scores {skill}, so this training {change}."


def _fusion_sentence(variant: VariantVerdict) -> str:
    fusion = variant.fusion
    if not fusion:
        return ""
    outcome = "a clear gain" if fusion.beats_base else "no clear gain"
    return (
        f"Its fusion has {two_places(fusion.error)} of the median's error, and the base model's "
        f"{two_places(fusion.base_error)}: {outcome}."
    )


def _variant_sentence(name: str, variant: VariantVerdict, margin: float) -> str:
    words = [f"Variant {name}: {variant.verdict.replace('_', ' ')}."]
    if variant.interval:
        words.append(f"Skill {with_interval(variant.skill or 0, variant.interval)}.")
    moderate = variant.moderate_skill
    if moderate is not None and abs(moderate - (variant.skill or 0)) > margin:
        is_on_blunders = moderate < (variant.skill or 0) / 2
        opening = "Most of that is on blunders: without" if is_on_blunders else "Without"
        words.append(f"{opening} the errors over 20 m, it is {two_places(moderate)}.")
    if variant.verdict != "learnable":
        words += [f"{variant.reason[0].upper()}{variant.reason[1:]}.", variant.next]
    if variant.limited_by and variant.limit_reason != variant.reason:
        words.append(f"It is limited by {_LIMITS[variant.limited_by]}: {variant.limit_reason}.")
    words += [_rival_sentence(variant, margin), _base_sentence(variant), _fusion_sentence(variant)]
    if variant.search and variant.search.plateaued is not None:
        has_stopped = variant.search.plateaued
        words.append(f"The search {'had stopped' if has_stopped else 'was still'} improving.")
    if round(variant.iou or 0, 2) < round(variant.iou_always_yes or 0, 2):
        words.append(
            f"Its IoU of {two_places(variant.iou or 0)} is below the "
            f"{two_places(variant.iou_always_yes or 0)} of calling every error large."
        )
    return " ".join(filter(None, words))


def _explored_sentence(name: str, explored: ExploredGain) -> str:
    words = f"The search of {name} {explored.in_words()}."
    if explored.before is None or explored.after is None or explored.interval is None:
        return words
    gain = with_interval(explored.after - explored.before, explored.interval)
    outcome = "which confirms it" if explored.interval[0] > 0 else "so no gain is confirmed"
    return (
        f"{words} In fresh paired runs of small networks, skill goes from "
        f"{two_places(explored.before)} to {two_places(explored.after)}, a change of {gain}, "
        f"{outcome}. That pipeline is in search/{name}/best_variant.yaml."
    )


def _comparison_sentence(pair: Comparison) -> str:
    size = of_skill(pair.effect, pair.interval)
    runs = f"In {len(pair.run_effects)} other, paired runs of small networks"
    if pair.significant:
        return f"{runs}, {pair.better} beats {pair.worse} by {size}."
    return f"{runs}, {pair.better} and {pair.worse} do not clearly differ: {size}."


def _left_out_sentence(data: DataUsed) -> str:
    return (
        f"{len(data.scenes_left_out)} of {data.scenes} DSMs gave no chips, so this says nothing of "
        f"them: {name_some(data.scenes_left_out)}. scenes.csv and chips.csv say why."
    )


def _answer(verdict: Verdict) -> list[str]:
    comparisons = verdict.comparisons
    sentences = [_headline(verdict.variants, verdict.findings, verdict.margin)]
    theirs = [judged.sentence(name) for name, judged in verdict.predictions.items()]
    sentences = sentences + theirs if corrupting(verdict.findings) else theirs + sentences
    if any(judged.skill is not None for judged in verdict.predictions.values()):
        sentences.append(
            "That holds only if your model never trained on the test ground, which "
            "chips.geojson outlines."
        )
    if verdict.data and verdict.data.scenes_left_out:
        sentences.append(_left_out_sentence(verdict.data))
    for name, variant in verdict.variants.items():
        sentences.append(_variant_sentence(name, variant, verdict.margin))
        if variant.explored:
            sentences.append(_explored_sentence(name, variant.explored))
    is_brief = len(comparisons) <= 3
    sentences += [_comparison_sentence(p) for p in comparisons if is_brief or p.significant]
    sentences += travel_sentences(verdict.travel, verdict.recommended)
    if verdict.unranked:
        sentences.append(
            f"Not ranked: {name_some(verdict.unranked)}. A comparison needs another variant "
            "with the same target, two finished runs of each, and five held-out blocks."
        )
    if verdict.quick:
        sentences.append("Quick mode trains only small networks, and leaves no model.")
    return sentences


def _data_used(chip_table: Path) -> DataUsed:
    rows = read_table(chip_table)
    dropped = [int(n) for row in rows for key, n in row.items() if key.startswith("dropped_")]
    left_out = [row["id"] for row in rows if row["kept"] == "0"]
    return DataUsed(len(rows), left_out, sum(int(row["kept"]) for row in rows), sum(dropped))


def reach_verdict(
    trials: Trials,
    audit: Audit,
    margin: float,
    confidence: float,
    data: DataUsed | None = None,
    results: str = "results",
    checks: Mapping[str, PredictionCheck] | None = None,
) -> Verdict:
    """Judge the trials and the audit. `checks` are those of the user's own predictions."""
    tried = trials.variants
    variants = {name: judge_variant(tried[name], margin, confidence) for name in tried}
    comparisons = compare_variants(list(tried.values()), confidence)
    compared = {name for pair in comparisons for name in (pair.better, pair.worse)}
    own = variant_findings(tried, variants, comparisons, margin, confidence)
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
    best = showcase(verdict)
    champion = tried[best].champion if best else None
    if best and champion and checks:
        ours = verdict.variants[best]
        predictions = {
            name: judge_predictions(theirs, checks[name], best, ours, margin, confidence)
            for name, theirs in champion.predictions.items()
        }
        verdict = replace(verdict, predictions=predictions)
    return replace(verdict, answer=_answer(verdict), next=_next_step(verdict, results))


def write_verdict(layout: Layout, margin: float, confidence: float) -> None:
    """Judge a results folder's trials and audit, and write verdict.json."""
    trials = load(Trials, layout.trials())
    audit = Audit.load(layout.audit())
    data = _data_used(layout.chip_table())
    checks = load(PredictionChecks, layout.prediction_checks()).columns
    verdict = reach_verdict(trials, audit, margin, confidence, data, str(layout.root), checks)
    save(layout.verdict(), verdict)
