"""The verdict in a few plain sentences."""

from delemera.audit.findings import Finding
from delemera.core.text import name_some
from delemera.diagnosis.comparisons import Comparison
from delemera.diagnosis.judge import VariantVerdict
from delemera.diagnosis.verdict_record import Verdict

BASELINE_NAMES = {
    "constant": "constant",
    "height_lookup": "height lookup",
    "roughness": "roughness bins",
    "slope": "slope bins",
    "curvature": "curvature bins",
    "left_right": "left-right disagreement",
    "stock_tiramisu": "stock Tiramisu",
}
# One bad scene among hundreds is a finding, and not yet the answer.
_LEAST_CORRUPTING_IMPACT = 0.01


def corrupting(findings: list[Finding]) -> list[Finding]:
    return [f for f in findings if f.corrupts_scores and f.impact >= _LEAST_CORRUPTING_IMPACT]


def _headline(variants: dict[str, VariantVerdict], findings: list[Finding]) -> str:
    def having(verdict: str) -> list[str]:
        return [name for name, found in variants.items() if found.verdict == verdict]

    if first := next(iter(corrupting(findings)), None):
        return (
            f"The data is at fault, at stage {first.stage} ({first.kind} in "
            f"{name_some(list(first.scenes))}). The scores below are not to be trusted until that "
            "is mended: wrong labels can be easy to predict."
        )
    suspect = {f.variant: f.evidence for f in findings if f.variant and f.kind == "normalization"}
    damaged = [name for name, evidence in suspect.items() if "better" in evidence]
    damage = damaged and f"the normalize stage damages it in {name_some(damaged)}"
    if learnable := having("learnable"):
        sound = [name for name in learnable if name not in damaged] or learnable
        return f"The data can be learned with {name_some(sound)}" + (
            f", and {damage}." if damage else "."
        )
    if damage:
        return f"The data holds a signal, and {damage}."
    if suspect:
        return (
            "The data holds a signal, which a simple baseline finds and the network misses. Either "
            "the normalize stage hides it, or the training is too small."
        )
    if having("trainer_fault"):
        return "The model's training is at fault, so the data cannot be judged yet."
    if having("inconclusive"):
        return "There is not enough evidence to say whether the model or the data is at fault."
    return "The data is at fault: the trainer works, and finds no signal in it."


def _variant_sentence(name: str, found: VariantVerdict, margin: float) -> str:
    words = [f"{name}: {found.verdict.replace('_', ' ')}."]
    if found.interval:
        low, high = found.interval
        words.append(f"Skill {found.skill:.2f} ({low:.2f} to {high:.2f}).")
    if found.verdict != "learnable":
        words += [f"{found.reason[0].upper()}{found.reason[1:]}.", found.next]
    if rivals := {
        baseline: scores
        for baseline, scores in found.baselines.items()
        if scores.as_good and (found.verdict == "learnable" or scores.is_above(margin))
    }:
        best, scores = max(rivals.items(), key=lambda item: item[1].skill or 0)
        is_ahead = scores.network_lead is not None and scores.network_lead[1] < 0
        how = "does better than" if is_ahead else "is not clearly behind"
        words.append(f"The {BASELINE_NAMES[best]} baseline ({scores.skill:.2f}) {how} the network.")
    if found.search and found.search.plateaued is not None:
        has_stopped = found.search.plateaued
        words.append(f"The search {'has plateaued' if has_stopped else 'was still improving'}.")
    return " ".join(words)


def _comparison_sentence(pair: Comparison) -> str:
    low, high = pair.interval
    size = f"{pair.effect:.2f} of skill ({low:.2f} to {high:.2f})"
    if pair.significant:
        return f"{pair.better} beats {pair.worse} by {size}."
    return f"{pair.better} and {pair.worse} do not clearly differ: {size}."


def write_answer(verdict: Verdict) -> list[str]:
    variants, comparisons = verdict.variants, verdict.comparisons
    sentences = [_headline(variants, verdict.findings)]
    sentences += [_variant_sentence(n, found, verdict.margin) for n, found in variants.items()]
    is_brief = len(comparisons) <= 3
    sentences += [_comparison_sentence(p) for p in comparisons if is_brief or p.significant]
    if verdict.unranked:
        sentences.append(
            f"Not ranked: {name_some(verdict.unranked)}. A comparison needs another variant "
            "with the same target, two finished runs of each, and five held-out blocks."
        )
    if verdict.quick:
        sentences.append("Quick mode trains only small networks. A search may find more skill.")
    return sentences
