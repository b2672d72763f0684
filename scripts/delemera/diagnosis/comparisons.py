"""Variants compared in pairs: the same genomes and seeds, on the pixels that both have."""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from delemera.dataset.fitted import FittedVariant
from delemera.diagnosis.records import TrialOutcome, VariantTrials
from delemera.scoring.intervals import Interval, holm, paired_difference

_FEWEST_RUNS, _FEWEST_BLOCKS = 2, 5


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
    """By (run, block), how much less error `ones` have; and each block's constant error.

    None if there is too little to go on.
    """
    pairs = [
        (one.errors[pixels], other.errors[pixels])
        for one, other in zip(ones, others, strict=False)
        if one.is_ok and other.is_ok
    ]
    if len(pairs) < _FEWEST_RUNS or len(blocks := sorted(pairs[0][0])) < _FEWEST_BLOCKS:
        return None
    errors = np.array([[[run[block] for block in blocks] for run in pair] for pair in pairs])
    gains, scales = errors[:, 1, :, 0] - errors[:, 0, :, 0], errors[0, :, :, 1].mean(axis=0)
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
    }


def differing_keys(one: FittedVariant, other: FittedVariant) -> list[str]:
    return [key for key, choice in _choices(one).items() if choice != _choices(other)[key]]


def _compare(one: VariantTrials, other: VariantTrials, confidence: float) -> Comparison | None:
    pixels = "dry" if one.fitted.mask_water or other.fitted.mask_water else "all"
    if (found := paired_gains(one.paired, other.paired, pixels)) is None:
        return None
    gains, scales = found
    if gains.sum() < 0:
        one, other, gains = other, one, -gains
    difference = paired_difference(gains, scales, confidence)
    return Comparison(
        better=one.fitted.name,
        worse=other.fitted.name,
        effect=difference.effect,
        interval=difference.interval,
        p=difference.p,
        run_effects=(gains.sum(axis=1) / scales.sum()).tolist(),
        blocks=len(scales),
        pixels=pixels,
        differ_in=differing_keys(one.fitted, other.fitted),
    )


def compare_variants(variants: list[VariantTrials], confidence: float) -> list[Comparison]:
    """A pair with too little to go on is left out."""
    pairs = (
        _compare(one, other, confidence)
        for one, other in combinations(variants, 2)
        if one.fitted.goal.question == other.fitted.goal.question
    )
    comparisons = [pair for pair in pairs if pair]
    adjusted = holm([pair.p for pair in comparisons])
    return [
        replace(pair, p_holm=p, significant=p < 1 - confidence)
        for pair, p in zip(comparisons, adjusted, strict=True)
    ]
