"""Findings about a variant or a leak, where the audit's are about scenes."""

from collections.abc import Iterator
from dataclasses import replace

from delemera.audit.findings import Finding, Remedy
from delemera.core.files import Record
from delemera.core.text import name_some
from delemera.dataset.bands import ORTHOS, column_of
from delemera.dataset.fitted import FittedVariant
from delemera.diagnosis.comparisons import Comparison, StepCost, is_harm
from delemera.diagnosis.evidence import Loss
from delemera.diagnosis.judge import VariantVerdict, of_skill
from delemera.diagnosis.records import SharedGround, Trials, VariantTrials
from delemera.scoring.scores import Difference

_SCALING = {"normalize", "clahe"}


def _finding(
    kind: str, variant: str, impact: float, summary: str, evidence: Record, remedy: Remedy
) -> Finding:
    effect = evidence.get("effect")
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
        cost=f"{effect:.2f} of skill" if isinstance(effect, float) else "the meaning of its skill",
    )


def _measured(loss: Comparison | Difference | Loss) -> Record:
    return {"effect": loss.effect, "interval": list(loss.interval)}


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
    better = worst.better
    summary = (
        f"Variant {name} loses {of_skill(worst.effect, worst.interval)} against {better}, with the "
        "same chips, genomes and seeds."
    )
    evidence = {"better": better, **_measured(worst), "p_holm": worst.p_holm}
    remedy = Remedy.setting_in_variant(name, "normalize", trials[better].fitted.normalize)
    return _finding("normalization", name, worst.effect / skills[better], summary, evidence, remedy)


def _lost_signal(fitted: FittedVariant, verdict: VariantVerdict, margin: float) -> Finding | None:
    """With nothing to compare, the trees can still try the chips before and after."""
    loss = verdict.preprocessing_loss
    raw = verdict.baselines.get("raw_trees")
    if loss is None or raw is None or not loss.is_clear(margin) or not raw.is_above(margin):
        return None
    name = fitted.name
    remedy = Remedy.setting_in_variant(name, "normalize", "global")
    if fitted.steps:
        remedy = Remedy("Add a variant with no `steps` and `normalize: global`, and compare them.")
    return _finding(
        "preprocessing" if fitted.steps else "normalization",
        name,
        loss.effect / (raw.skill or 1),
        f"Boosted trees lose {of_skill(loss.effect, loss.interval)} on variant {name}'s inputs, "
        "against the same chips before any preprocessing.",
        {"baseline": "raw_trees", "skill": raw.skill, **_measured(loss)},
        remedy,
    )


def _harmful_step(fitted: FittedVariant, place: int, step: StepCost) -> Finding:
    is_masked = step.cost is None or step.cost.interval[0] <= 0
    shows_on_entry = step.drop is not None and step.drop.interval[0] > 0
    loss = step.drop if is_masked and shows_on_entry else step.cost or step.drop
    assert loss is not None
    name = fitted.name
    how = "against the same chain without it"
    if loss is step.drop:
        how = "against the steps before it alone. A later step may do the same damage"
    remedy = Remedy.dropping_steps(name, [step.step], "Or make it gentler.")
    if sum(other.code.use == step.step for other in fitted.steps) > 1:
        remedy = Remedy(f"Take step {place + 1} out of the `steps` of variant {name}.")
    finding = _finding(
        "preprocessing",
        name,
        loss.effect / max(step.skill_before or 0, loss.effect),
        f"Step {place + 1} of variant {name}, `{step.step}`, costs "
        f"{of_skill(loss.effect, loss.interval)}, in paired runs {how}.",
        {"place": place + 1, **_measured(loss), "p_holm": loss.p},
        remedy,
    )
    return replace(finding, step=step.step)


def _harmful_training(fitted: FittedVariant, key: str, cost: Difference, skill: float) -> Finding:
    code = {"loss": fitted.loss, "augment": fitted.augment}.get(key)
    use = code.use if code else key
    finding = _finding(
        "training",
        fitted.name,
        cost.effect / (max(skill, 0) + cost.effect),
        f"The `{key}` of variant {fitted.name}{f', `{use}`,' if code else ''} costs "
        f"{of_skill(cost.effect, cost.interval)}, in paired runs without it.",
        {"key": key, **_measured(cost), "p_holm": cost.p},
        Remedy.setting_in_variant(fitted.name, key, None),
    )
    return replace(finding, stage="search", step=use)


def _one_class(fitted: FittedVariant) -> Finding | None:
    rate = fitted.baselines.constant
    if not fitted.prediction_target.is_one_class(rate):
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
    confidence: float,
) -> Iterator[Finding]:
    """Find the steps, normalisations, trainings and targets that cost each variant skill."""
    for name, verdict in verdicts.items():
        fitted = trials[name].fitted
        costs = enumerate(verdict.step_costs)
        steps = [_harmful_step(fitted, place, step) for place, step in costs if step.blamed]
        lost = None
        if not verdict.failed_controls:
            lost = _lost_comparison(name, trials, verdicts, comparisons, margin)
        if not steps:
            lost = lost or _lost_signal(fitted, verdict, margin)
        # It gives up altitude on purpose. What that costs at home is no fault to be mended.
        if fitted.normalize == "local":
            lost = None
        yield from filter(None, [*steps, lost, _one_class(fitted)])
        for key, cost in verdict.training_costs.items():
            if is_harm(cost, margin, confidence):
                yield _harmful_training(fitted, key, cost, verdict.skill or 0)


_MOST_LIKENESS = 0.9
_FEWEST_CHIPS = 2


def _leaking_bands(variant: str, likeness: dict[str, float]) -> Finding:
    names = name_some([f"`{band}`" for band in likeness])
    columns = sorted({column_of(band) for band in likeness})
    remedy = Remedy.dropping_inputs(variant, columns, "Or make it again without the LiDAR.")
    if set(columns) & set(ORTHOS):  # A variant reads those without listing them.
        remedy = Remedy("Make it again without the LiDAR, or leave it out of `inputs`.")
    summary = (
        f"In variant {variant}, the input {names} seems to be made from the truth: it follows the "
        f"error with a correlation of {max(likeness.values()):.2f}."
    )
    finding = _finding("leakage", variant, 1.0, summary, likeness, remedy)
    return replace(finding, stage="chips", corrupts_scores=True, cost="the meaning of its skill")


def _ground_in_two_splits(ground: SharedGround) -> Finding:
    scene, twin = next(iter(ground.twins.items()))
    return Finding(
        kind="leakage",
        stage="chips",
        scenes=tuple(ground.twins),
        summary=f"{ground.shared} of {ground.checked} held-out chips show ground that also "
        f"trains, such as a chip of {scene} and one of {twin}.",
        evidence={scene: {"also_in": twin} for scene, twin in ground.twins.items()},
        remedy="Correct the georeferencing of a scene that lies in the wrong place. Give pairs "
        "without georeferencing one `site` if they overlap or are copies.",
        impact=round(ground.shared / ground.checked, 4),
        corrupts_scores=True,
        cost="the meaning of every skill",
    )


def leak_findings(trials: Trials) -> Iterator[Finding]:
    """Find the bands that were made from the truth, and ground that lies in two splits."""
    for name, variant_trials in trials.variants.items():
        likeness = variant_trials.inspection.likeness if variant_trials.inspection else {}
        alike = {band: value for band, value in likeness.items() if value > _MOST_LIKENESS}
        if alike:
            yield _leaking_bands(name, alike)
    if trials.shared_ground and trials.shared_ground.shared >= _FEWEST_CHIPS:
        yield _ground_in_two_splits(trials.shared_ground)
