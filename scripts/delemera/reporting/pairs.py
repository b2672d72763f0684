"""What the report says of ready-made pairs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from delemera.dataset.pair_groups import group_pairs
from delemera.geodata.pairs.records import ASSUMED_PIXEL_METRES, PairRecord, unsigned_share

_SPLIT_BY = {
    "scene": "Split by ground, as scenes with LiDAR are: {:,}.",
    "ground": "Georeferenced chips, in one split wherever they overlap: {:,}.",
    "site": "With no georeferencing, split by `site`: {:,}.",
    "row": "With no georeferencing and no `site`, split by row: {:,}. If they overlap or are "
    "neighbours, the skill is flattered and its interval too narrow.",
}


@dataclass(frozen=True)
class PairsSection:
    count: int
    sign: str
    splitting: list[str]


def pairs_section(pairs: Sequence[PairRecord]) -> PairsSection | None:
    if not (usable := [pair for pair in pairs if pair.is_usable]):
        return None
    loose = [pair for pair in usable if pair.is_loose]
    counts = Counter(scene=len(usable) - len(loose))
    for name, members in group_pairs(loose).items():
        counts[name.partition(" ")[0]] += len(members)
    sentences = [text.format(counts[kind]) for kind, text in _SPLIT_BY.items() if counts[kind]]
    if unsized := sum(pair.pixel_size is None for pair in loose):
        sentences.append(
            f"With no `dsm_pixel_size`, so that scale bars and gradients take a pixel for "
            f"{ASSUMED_PIXEL_METRES:g} m: {unsized:,}."
        )
    return PairsSection(
        len(usable), "absolute" if unsigned_share(usable) > 0.5 else "signed", sentences
    )
