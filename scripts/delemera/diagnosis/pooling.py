"""Errors of several folds or sites as one skill, with an interval."""

from collections.abc import Collection
from dataclasses import dataclass

from delemera.diagnosis.records import TRAINING_CONSTANT, SiteErrors
from delemera.scoring.intervals import Interval
from delemera.scoring.scores import NETWORK, ErrorTable


@dataclass(frozen=True)
class Pooled:
    """`skill` is against each site's own best constant."""

    skill: float
    interval: Interval | None
    skill_over_training_constant: float
    mae: float
    blocks: int
    pixels: int


def pooled(parts: Collection[SiteErrors], confidence: float) -> Pooled | None:
    """A block that several scenes or folds share is still one piece of evidence."""
    pixels = sum(part.pixels for part in parts)
    if not pixels:
        return None
    table = ErrorTable()
    for part in parts:
        table.merge(part.table())
    return Pooled(
        skill=table.skill(),
        interval=table.interval(NETWORK, confidence),
        skill_over_training_constant=table.skill(against=TRAINING_CONSTANT),
        mae=sum(part.absolute for part in parts) / pixels,
        blocks=len(table.blocks),
        pixels=pixels,
    )
