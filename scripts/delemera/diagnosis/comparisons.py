"""Variants, and chains of steps, compared in pairs: the same genomes, seeds and pixels."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations

import numpy as np

from delemera.dataset.fitted import FittedVariant
from delemera.diagnosis.records import TrialOutcome, VariantTrials
from delemera.scoring.scores import Difference, Interval, holm, paired_difference
from delemera.search.exploring import Explored

_FEWEST_RUNS = 2
_FEWEST_BLOCKS = 5


@dataclass(frozen=True)
class Comparison:
    """`effect` is how much more skill `better` has. `differ_in` names the variants' keys."""

    better: str
    worse: str
    effect: float
    interval: Interval
    p: float
    run_effects: list[float]
    blocks: int
    pixels: str
    differ_in: list[str]
    p_holm: float = 1.0
    significant: bool = False


def paired_gains(
    ones: list[TrialOutcome], others: list[TrialOutcome], pixels: str
) -> tuple[np.ndarray, np.ndarray] | None:
    """Give how much less error `ones` have by (run, block), and each block's constant error.

    None if there is too little to go on.
    """
    pairs = [
        (one.errors[pixels], other.errors[pixels])
        for one, other in zip(ones, others, strict=False)
        if one.is_ok and other.is_ok
    ]
    if len(pairs) < _FEWEST_RUNS:
        return None
    # A variant is not scored on the ground that its `start` has seen.
    blocks = sorted(pairs[0][0].keys() & pairs[0][1].keys())
    if len(blocks) < _FEWEST_BLOCKS:
        return None
    errors = np.array([[[run[block] for block in blocks] for run in pair] for pair in pairs])
    gains = errors[:, 1, :, 0] - errors[:, 0, :, 0]
    scales = errors[0, :, :, 1].mean(axis=0)
    return (gains, scales) if scales.sum() else None


def _choices(fitted: FittedVariant) -> dict[str, object]:
    return {
        "normalize": fitted.normalize,
        "clahe": fitted.clahe,
        "mask_water": fitted.mask_water,
        "derived_inputs": fitted.derived_inputs,
        "inputs": (fitted.bands, fitted.reads_others),
        "steps": [step.code for step in fitted.steps],
        "network": fitted.network,
        "training": (fitted.loss, fitted.augment),
    }


def _pixels(*variants: VariantTrials) -> str:
    return "dry" if any(variant.fitted.mask_water for variant in variants) else "all"


def _compare(one: VariantTrials, other: VariantTrials, confidence: float) -> Comparison | None:
    pixels = _pixels(one, other)
    paired = paired_gains(one.paired, other.paired, pixels)
    if paired is None:
        return None
    gains, scales = paired
    if gains.sum() < 0:
        one, other, gains = other, one, -gains
    difference = paired_difference(gains, scales, confidence)
    theirs = _choices(other.fitted)
    return Comparison(
        better=one.fitted.name,
        worse=other.fitted.name,
        effect=difference.effect,
        interval=difference.interval,
        p=difference.p,
        run_effects=(gains.sum(axis=1) / scales.sum()).tolist(),
        blocks=len(scales),
        pixels=pixels,
        differ_in=[key for key, choice in _choices(one.fitted).items() if choice != theirs[key]],
    )


def compare_variants(variants: list[VariantTrials], confidence: float) -> list[Comparison]:
    """Compare each two variants that answer one question, unless they have too few runs."""
    pairs = (
        _compare(one, other, confidence)
        for one, other in combinations(variants, 2)
        if one.fitted.prediction_target.question == other.fitted.prediction_target.question
    )
    comparisons = [pair for pair in pairs if pair]
    adjusted = holm([pair.p for pair in comparisons])
    return [
        replace(pair, p_holm=p, significant=p < 1 - confidence)
        for pair, p in zip(comparisons, adjusted, strict=True)
    ]


@dataclass(frozen=True)
class StepCost:
    """`cost` is the skill gained by leaving the step out. Its `p` is after Holm's correction.

    `drop` is the skill lost by adding it to the steps before it, and `skill_before` and
    `skill_after` are what the chain has up to there. Each is None if those runs did not finish.
    """

    step: str
    cost: Difference | None
    drop: Difference | None
    skill_before: float | None
    skill_after: float | None
    blamed: bool = False


def _gain(
    ones: list[TrialOutcome], others: list[TrialOutcome], pixels: str, confidence: float
) -> Difference | None:
    paired = paired_gains(ones, others, pixels)
    return paired_difference(*paired, confidence) if paired else None


def _skill(runs: list[TrialOutcome], pixels: str) -> float | None:
    sums = [pair for run in runs if run.is_ok for pair in run.errors[pixels].values()]
    constant_error = sum(constant for _, constant in sums)
    return 1 - sum(own for own, _ in sums) / constant_error if constant_error else None


def _corrected(gains: list[Difference | None]) -> list[Difference | None]:
    adjusted = iter(holm([gain.p for gain in gains if gain]))
    return [replace(gain, p=next(adjusted)) if gain else None for gain in gains]


def is_harm(gain: Difference | None, margin: float, confidence: float) -> bool:
    """Test the `gain` of leaving something out. Only harm is blamed, so the test is one-sided."""
    return gain is not None and gain.effect >= margin / 2 and gain.p / 2 < 1 - confidence


def training_costs(trials: VariantTrials, confidence: float) -> dict[str, Difference]:
    """Give the skill that is gained without each of the user's `loss`, `augment` and `start`."""
    others = trials.without.values()
    gains = _corrected([_gain(runs, trials.paired, _pixels(trials), confidence) for runs in others])
    return {key: gain for key, gain in zip(trials.without, gains, strict=True) if gain}


@dataclass(frozen=True)
class ExploredGain(Explored):
    """Skills of fresh paired runs, since the winner of a search is flattered."""

    before: float | None = None
    after: float | None = None
    interval: Interval | None = None


def explored_gain(trials: VariantTrials, confidence: float) -> ExploredGain | None:
    """Compare the pipeline that a search chose with the user's own, if the search explored."""
    explored = trials.explored
    if explored is None:
        return None
    both = [run for run in (*trials.paired, *trials.own_pipeline) if run.is_ok]
    pixels = "all" if all("all" in run.errors for run in both) else "dry"
    paired = paired_gains(trials.paired, trials.own_pipeline, pixels)
    if paired is None:
        return ExploredGain(explored.went, explored.came)
    gain = paired_difference(*paired, confidence)
    errors = [
        sum(own for own, _ in run.errors[pixels].values()) for run in trials.paired if run.is_ok
    ]
    after = 1 - float(np.mean(errors) / paired[1].sum())
    return ExploredGain(explored.went, explored.came, after - gain.effect, after, gain.interval)


def step_costs(trials: VariantTrials, margin: float, confidence: float) -> list[StepCost]:
    """Measure what each of the user's steps costs in skill, and blame the harmful ones."""
    if not trials.chains:
        return []
    runs = {chain.kept: chain.runs for chain in trials.chains}
    whole = tuple(range(len(trials.fitted.steps)))
    gain = partial(_gain, pixels=_pixels(trials), confidence=confidence)
    is_clear = partial(is_harm, margin=margin, confidence=confidence)
    # By the number of steps that are kept, from the chain's start.
    first = [runs[whole[:count]] for count in range(len(whole) + 1)]
    costs = _corrected([gain(runs[whole[:at] + whole[at + 1 :]], runs[whole]) for at in whole])
    drops = _corrected([gain(first[at], first[at + 1]) for at in whole])
    costly = {at: cost.effect for at, cost in enumerate(costs) if cost and is_clear(cost)}
    # A harmless step can make a later one worse. The harmful one also shows where it enters.
    blamed = [at for at in costly if is_clear(drops[at])]
    if costly and not blamed:
        blamed = [max(costly, key=lambda at: costly[at])]
    if not costly:
        # Where two steps do the same damage, neither absence helps.
        entering = [at for at in whole if is_clear(drops[at])]
        blamed = [at for at in entering if is_clear(gain(first[at], runs[whole]))]
    skills = [_skill(chain, _pixels(trials)) for chain in first]
    return [
        StepCost(step.code.use, costs[at], drops[at], skills[at], skills[at + 1], at in blamed)
        for at, step in enumerate(trials.fitted.steps)
    ]
