"""Errors of several folds or sites as one skill, with an interval."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from delemera.diagnosis.records import SiteErrors
from delemera.diagnosis.statistics import Interval, gain_interval
from delemera.training.scores import skill


@dataclass(frozen=True)
class Pooled:
    """`skill` is against each site's own best constant."""

    skill: float
    interval: Interval | None
    skill_over_training_constant: float
    mae: float
    blocks: int
    pixels: int


def pooled(parts: Iterable[SiteErrors], confidence: float) -> Pooled | None:
    """A block that several scenes or folds share is still one piece of evidence."""
    blocks: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(3))
    absolute, pixels = 0.0, 0
    for part in parts:
        absolute, pixels = absolute + part.absolute, pixels + part.pixels
        for block, sums in part.blocks.items():
            blocks[block] += sums
    if not pixels:
        return None
    network, own, training = np.array([blocks[name] for name in sorted(blocks)]).T
    return Pooled(
        skill=skill(float(network.sum()), float(own.sum())),
        interval=gain_interval(own - network, own, confidence),
        skill_over_training_constant=skill(float(network.sum()), float(training.sum())),
        mae=absolute / pixels,
        blocks=len(blocks),
        pixels=pixels,
    )
