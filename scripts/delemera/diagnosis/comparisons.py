"""Variants compared in pairs: the same genomes and seeds, on the pixels that both have."""

from itertools import combinations

import numpy as np

from delemera.core.files import Record
from delemera.diagnosis.statistics import holm, paired_difference

_SETTINGS = ("normalize", "clahe", "mask_water", "derived_inputs")
_FEWEST_RUNS, _FEWEST_BLOCKS = 2, 5


def question(fitted: Record) -> str:
    """Skills at different questions say nothing about each other."""
    return f"class {fitted['threshold']:g}" if fitted["target"] == "class" else fitted["target"]


def _compare(names: tuple[str, str], variants: Record, confidence: float) -> Record | None:
    one, other = (variants[name] for name in names)
    pixels = "dry" if one["fitted"]["mask_water"] or other["fitted"]["mask_water"] else "all"
    pairs = [
        [run["errors"][pixels] for run in pair]
        for pair in zip(one["paired"], other["paired"], strict=True)
        if all(run["status"] == "ok" for run in pair)
    ]
    if len(pairs) < _FEWEST_RUNS or len(blocks := sorted(pairs[0][0])) < _FEWEST_BLOCKS:
        return None
    errors = np.array([[[run[block] for block in blocks] for run in pair] for pair in pairs])
    gains, scales = errors[:, 1, :, 0] - errors[:, 0, :, 0], errors[0, :, :, 1].mean(axis=0)
    if not scales.sum():
        return None
    sign = 1 if gains.sum() >= 0 else -1
    better, worse = names[::sign]
    return {
        "better": better,
        "worse": worse,
        **paired_difference(sign * gains, scales, confidence),
        "run_effects": (sign * gains.sum(axis=1) / scales.sum()).tolist(),
        "blocks": len(blocks),
        "pixels": pixels,
        "differ_in": [k for k in _SETTINGS if one["fitted"].get(k) != other["fitted"].get(k)],
    }


def compare_variants(variants: Record, confidence: float) -> list[Record]:
    """`effect` is how much more skill `better` has. A pair with too little to go on is left out."""
    pairs = (
        _compare((one, other), variants, confidence)
        for one, other in combinations(variants, 2)
        if question(variants[one]["fitted"]) == question(variants[other]["fitted"])
    )
    comparisons = [pair for pair in pairs if pair]
    adjusted = holm([pair["p"] for pair in comparisons])
    return [
        pair | {"p_holm": p, "significant": p < 1 - confidence}
        for pair, p in zip(comparisons, adjusted, strict=True)
    ]
