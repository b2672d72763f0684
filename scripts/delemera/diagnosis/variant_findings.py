"""Findings about a variant, where the audit's are about scenes."""

from collections.abc import Iterator, Mapping

from delemera.audit.findings import Finding
from delemera.audit.remedies import Remedy
from delemera.dataset.fitted import FittedVariant
from delemera.diagnosis.comparisons import Comparison
from delemera.diagnosis.judge import VariantVerdict
from delemera.diagnosis.records import VariantTrials

_RAREST_CLASS = 0.005
_SCALING = {"normalize", "clahe"}


def _finding(
    kind: str,
    variant: str,
    impact: float,
    summary: str,
    evidence: Mapping[str, object],
    remedy: Remedy,
) -> Finding:
    return Finding(
        kind=kind,
        stage="normalize",
        scenes=(),
        summary=summary,
        evidence=evidence,
        remedy=remedy.sentence,
        impact=round(min(impact, 1), 4),
        corrupts_scores=False,
        patch=remedy.patch,
        variant=variant,
    )


def _lost_comparison(
    name: str,
    trials: dict[str, VariantTrials],
    verdicts: dict[str, VariantVerdict],
    comparisons: list[Comparison],
    margin: float,
) -> Finding | None:
    """A loss that only the normalisation can explain, and that is large enough to act on."""
    skills = {variant: verdict.skill or 0 for variant, verdict in verdicts.items()}
    losses = [
        pair
        for pair in comparisons
        if pair.worse == name
        and pair.significant
        and "normalize" in pair.differ_in
        and set(pair.differ_in) <= _SCALING
        and skills[pair.better] > margin
    ]
    worst = max(losses, key=lambda pair: pair.effect, default=None)
    if worst is None or worst.effect < margin / 2:
        return None
    better, (low, high) = worst.better, worst.interval
    return _finding(
        "normalization",
        name,
        worst.effect / skills[better],
        f"Variant {name} loses {worst.effect:.2f} of skill ({low:.2f} to {high:.2f}) "
        f"against {better}, with the same chips, genomes and seeds.",
        {"better": better, "effect": worst.effect, "interval": [low, high], "p_holm": worst.p_holm},
        Remedy.setting_in_variant(name, "normalize", trials[better].fitted.normalize),
    )


def _lost_signal(name: str, verdict: VariantVerdict, margin: float) -> Finding | None:
    """The simple baselines read the chips before normalisation."""
    skilful = {n: scores for n, scores in verdict.baselines.items() if scores.is_above(margin)}
    if verdict.verdict != "no_signal" or not skilful:
        return None
    best, scores = max(skilful.items(), key=lambda item: item[1].skill or 0)
    return _finding(
        "normalization",
        name,
        1.0,
        f"Variant {name} has no signal, yet the {best} baseline finds a skill of "
        f"{scores.skill:.2f} in the chips before they are normalised.",
        {"baseline": best, "skill": scores.skill, "interval": scores.interval},
        Remedy(
            "Add variants with another `normalize`, and compare them. If none does better, "
            "raise the `training` budget."
        ),
    )


def _one_class(fitted: FittedVariant) -> Finding | None:
    rate = fitted.baselines.constant
    if not fitted.goal.is_probability or _RAREST_CLASS < rate < 1 - _RAREST_CLASS:
        return None
    return _finding(
        "flat_target",
        fitted.name,
        0.7,
        f"In variant {fitted.name}, {rate:.1%} of errors are above {fitted.threshold:g} m, "
        "so nearly every pixel has one class.",
        {"base_rate": rate, "threshold": fitted.threshold},
        Remedy("Set the variant's `threshold` near the `nmad` in scenes.csv."),
    )


def variant_findings(
    trials: dict[str, VariantTrials],
    verdicts: dict[str, VariantVerdict],
    comparisons: list[Comparison],
    margin: float,
) -> Iterator[Finding]:
    for name, verdict in verdicts.items():
        lost = None
        if verdict.verdict != "trainer_fault":
            lost = _lost_comparison(name, trials, verdicts, comparisons, margin)
        found = lost or _lost_signal(name, verdict, margin), _one_class(trials[name].fitted)
        yield from filter(None, found)
