"""Which loose pairs stay together in one split, and the blocks that their intervals come from."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import shapely
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from delemera.core.records import digest
from delemera.dataset.splits import CLASSES, SPLITS, Split
from delemera.geodata.pairs.records import PairRecord

# A fifth of them test, and a verdict needs ten.
_FEWEST_BLOCKS = 75


def outline(pair: PairRecord, window: Sequence[float]) -> np.ndarray:
    """A closed ring of longitude and latitude around some of a georeferenced pair's pixels."""
    left, top, width, height = window
    origin, across, down = np.array(pair.corners)
    columns = (left + width * np.array([[0], [0], [1], [1], [0]])) / pair.shape[1]
    rows = (top + height * np.array([[0], [1], [1], [0], [0]])) / pair.shape[0]
    return np.asarray(origin + columns * (across - origin) + rows * (down - origin))


def _overlapping(pairs: Sequence[PairRecord]) -> list[list[PairRecord]]:
    """Those that share ground, however indirectly. Neighbours that only touch stay apart."""
    if not pairs:
        return []
    insides = [(0.25, 0.25, pair.shape[1] - 0.5, pair.shape[0] - 0.5) for pair in pairs]
    shapes = shapely.polygons(list(map(outline, pairs, insides)))
    # Many DSMs of one tile would each be compared with all the others.
    _, firsts, tile_of = np.unique(shapely.to_wkb(shapes), return_index=True, return_inverse=True)
    one, other = shapely.STRtree(shapes[firsts]).query(shapes[firsts], "intersects")
    links = coo_array((np.ones(len(one)), (one, other)), shape=(len(firsts), len(firsts)))
    groups = defaultdict(list)
    for pair, label in zip(pairs, connected_components(links)[1][tile_of], strict=True):
        groups[label].append(pair)
    return list(groups.values())


def group_pairs(pairs: Sequence[PairRecord]) -> dict[str, list[PairRecord]]:
    """By shared ground if they are georeferenced, or else by `site`, or else each alone."""
    groups = defaultdict(list)
    for members in _overlapping([pair for pair in pairs if pair.corners]):
        groups[f"ground {members[0].id}"] = members
    for pair in (pair for pair in pairs if not pair.corners):
        groups[f"site {pair.site}" if pair.site else f"row {pair.id}"].append(pair)
    return dict(groups)


def name_blocks(
    pairs: Sequence[PairRecord], chips: dict[str, int], split: Split
) -> dict[str, list[str]]:
    """For each pair, the block of each of its `chips`. A block is named `PART/pairs_GROUP_0`.

    Groups stand in a shuffled line, which a split deals out as it does a line of blocks of ground.
    Where they are few, each is cut into parts, in the order of its ids.
    """

    def is_held_out(members: list[PairRecord]) -> bool:
        return all(split.hold_out.names(pair.id, pair.chip_site) for pair in members)

    groups = group_pairs([pair for pair in pairs if chips[pair.id]])
    order = sorted(groups, key=lambda name: (is_held_out(groups[name]), digest(name)))
    dealt = sum(not is_held_out(members) for members in groups.values())
    blocks = {}
    for number, name in enumerate(order):
        if number < dealt < CLASSES:
            # Too few to fill every class, so they take the first, which reach every split.
            number = ((number + split.seed) % dealt - split.seed) % CLASSES
        elif dealt < CLASSES:
            number += CLASSES
        members = groups[name]
        done = 0
        parts = 1 if name.startswith("ground") else math.ceil(_FEWEST_BLOCKS / len(groups))
        total = sum(chips[pair.id] for pair in members)
        for pair in members:
            places = range(done, done := done + chips[pair.id])
            blocks[pair.id] = [f"{place * parts // total}/pairs_{number}_0" for place in places]
    return blocks


def why_groups_fail(pairs: Sequence[PairRecord], size: int) -> list[str]:
    """What may have left a split without chips."""
    lines = []
    groups = group_pairs(pairs)
    side = int(np.median([min(pair.shape) for pair in pairs]))
    if side < size:
        lines.append(
            f"The pairs are {side} pixels wide, and a chip {size}. Set `chips.size` to {side}."
        )
    if len(groups) >= 4 * CLASSES:
        return lines
    need = f"{len(SPLITS)} splits need at least {len(SPLITS)}, and more with other `chips.split`"
    if any(pair.corners for pair in pairs):
        lines.append(
            f"Pairs that overlap stay in one split. They form {len(groups)} groups, and {need}."
            " Give the whole scenes, or set `dsm_crs` to `none` and tell them apart by `site`."
        )
    else:
        lines.append(
            "Pairs with no georeferencing are split by `site`, or else by row. That makes "
            f"{len(groups)} groups, and {need}. Add rows or sites, or clear `site` if no two pairs "
            "show the same ground."
        )
    return lines
