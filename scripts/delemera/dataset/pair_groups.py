"""Which loose pairs stay together in one split, and the blocks that their intervals come from."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import mode

import numpy as np
import shapely
from scipy.cluster.hierarchy import DisjointSet

from delemera.core.files import read_record
from delemera.core.layout import Layout
from delemera.core.records import digest
from delemera.dataset.same_ground import Glimpse, same_ground
from delemera.dataset.splits import CLASSES, SPLITS, UNUSED, Split
from delemera.geodata.pairs.records import PairRecord

# A fifth of them test, and a verdict needs ten.
_FEWEST_BLOCKS = 75
_FEWEST_FOR_CHANCE = 15


def outline(pair: PairRecord, window: Sequence[float]) -> np.ndarray:
    """Give a closed ring of longitudes and latitudes around a georeferenced pair's window."""
    left, top, width, height = window
    origin, across, down = np.array(pair.corners)
    columns = (left + width * np.array([[0], [0], [1], [1], [0]])) / pair.shape[1]
    rows = (top + height * np.array([[0], [1], [1], [0], [0]])) / pair.shape[0]
    return np.asarray(origin + columns * (across - origin) + rows * (down - origin))


# For each pair that has any, the others that show some of its ground.
Twins = Mapping[str, Sequence[str]]


def _overlaps(pairs: Sequence[PairRecord]) -> Iterator[tuple[str, str]]:
    """Yield the ids of georeferenced pairs that overlap. Neighbours that only touch stay apart."""
    if not pairs:
        return
    insides = [(0.25, 0.25, pair.shape[1] - 0.5, pair.shape[0] - 0.5) for pair in pairs]
    shapes = shapely.polygons(list(map(outline, pairs, insides)))
    # Many DSMs of one tile would each be compared with all the others, so one of each split is.
    keys = zip(shapely.to_wkb(shapes).tolist(), (pair.split for pair in pairs), strict=True)
    firsts = list({key: number for number, key in enumerate(keys)}.values())
    numbers, others = shapely.STRtree(shapes[firsts]).query(shapes, "intersects").tolist()
    for number, other in zip(numbers, others, strict=True):
        if number != firsts[other]:
            yield pairs[number].id, pairs[firsts[other]].id


def twins_of(pairs: Sequence[PairRecord], glimpses: dict[str, Glimpse]) -> Twins:
    """Find the pairs that share ground, by their places or by the `glimpses` of those with none."""
    twins = {name: list(others) for name, others in same_ground(glimpses).items()}
    for name, other in _overlaps([pair for pair in pairs if pair.corners]):
        twins.setdefault(name, []).append(other)
    return twins


def group_pairs(pairs: Sequence[PairRecord], twins: Twins) -> dict[str, list[PairRecord]]:
    """Group pairs that share ground or, if unplaced, a `site`. A name starts with its reason."""
    by_id = {pair.id: pair for pair in pairs}
    groups = DisjointSet(by_id)
    first_of_site: dict[str, str] = {}
    for pair in pairs:
        if pair.site and not pair.corners:
            groups.merge(pair.id, first_of_site.setdefault(pair.site, pair.id))
        for twin in by_id.keys() & twins.get(pair.id, ()):
            groups.merge(pair.id, twin)
    named = {}
    for names in map(sorted, groups.subsets()):
        members = [by_id[name] for name in names]
        sites = {pair.site for pair in members if not pair.corners} - {""}
        kind = "ground" if len(names) > 1 or members[0].corners else "row"
        named[f"site {min(sites)}" if sites else f"{kind} {names[0]}"] = members
    return dict(sorted(named.items()))


def _is_sound(numbers: Iterable[int], split: Split) -> bool:
    counts = Counter(split.of_block(f"pairs_{number}_0") for number in numbers)
    if split.hold_out:
        return bool(counts["validation"] and counts["train"] + counts["test"])
    due = {name: getattr(split.shares, name) * counts.total() for name in SPLITS}
    return all(counts[name] >= max(1, due[name] / 2) for name in SPLITS)


def _number_groups(
    groups: Mapping[str, Sequence[PairRecord]], split: Split, earlier: Mapping[str, int]
) -> dict[str, int]:
    """Give each pair the number that decides its split, as a block's place does.

    It comes from the group's name, or from an `earlier` run, so that no other row can change it.
    A few groups, or any that chance leaves with a split under half its share, are dealt in turn.
    """
    numbers = {}
    for name, members in groups.items():
        known = [earlier[pair.id] for pair in members if pair.id in earlier]
        numbers[name] = mode(known) if known else int(digest(name.partition(" ")[2])[:10], 16)
    dealt = [
        name
        for name in sorted(groups, key=digest)
        if not all(split.hold_out.names(pair.id, pair.chip_site) for pair in groups[name])
    ]
    is_given = any(pair.split for members in groups.values() for pair in members)
    is_first_of_few = len(dealt) < _FEWEST_FOR_CHANCE and not earlier
    if not is_given and (is_first_of_few or not _is_sound(map(numbers.__getitem__, dealt), split)):
        for place, name in enumerate(dealt):
            if len(dealt) < CLASSES:
                # Too few to fill every class, so they take the first, which reach every split.
                place = ((place + split.seed) % len(dealt) - split.seed) % CLASSES
            numbers[name] = place
    return {pair.id: numbers[name] for name, members in groups.items() for pair in members}


def _given_splits(pairs: Sequence[PairRecord], twins: Twins) -> dict[str, str]:
    """Give each pair's `split` from the table. One on the ground of a later split is unused."""
    given = {pair.id: pair.split for pair in pairs if pair.split}
    splits = {}
    for pair in pairs:
        theirs = [given[twin] for twin in twins.get(pair.id, ()) if twin in given]
        latest = max([*theirs, *filter(None, [pair.split])], key=SPLITS.index, default=None)
        if latest:
            splits[pair.id] = latest if pair.split in ("", latest) else UNUSED
    return splits


def name_blocks(
    pairs: Sequence[PairRecord],
    chips: Mapping[str, int],
    split: Split,
    twins: Twins,
    earlier: Mapping[str, int],
) -> tuple[dict[str, list[str]], dict[str, int]]:
    """Name the block of each of a pair's `chips`, and give its group's number. Both are by id.

    A block is named `PART/pairs_NUMBER_0`, with `pairs-test` and the like for an owner's split.
    Where groups are few, each is cut into parts, in the order of its ids.
    """
    pairs = [pair for pair in pairs if chips[pair.id]]
    groups = group_pairs(pairs, twins)
    numbers = _number_groups(groups, split, earlier)
    given = _given_splits(pairs, twins)
    lacking = set(SPLITS) - set(given.values()) if len(given) == len(pairs) else set()
    blocks = {}
    for name, members in groups.items():
        is_one_place = name.startswith("ground") and not given
        parts = 1 if is_one_place else math.ceil(_FEWEST_BLOCKS / len(groups))
        total = sum(chips[pair.id] for pair in members)
        done = 0
        for pair in members:
            group = f"pairs_{numbers[pair.id]}_0"
            own = given.get(pair.id)
            # A split that the owner did not make is taken from the rows that train.
            if own and not (own == "train" and split.of_block(group) in lacking):
                group = f"pairs-{own}_{numbers[pair.id]}_0"
            places = range(done, done + chips[pair.id])
            done = places.stop
            blocks[pair.id] = [f"{place * parts // total}/{group}" for place in places]
    return blocks, numbers


def earlier_numbers(layout: Layout, split: Split) -> dict[str, int]:
    """Read the numbers that the last run gave the pairs, if it had this seed."""
    path = layout.pair_groups()
    remedy = "Delete it, and the pairs are dealt into splits again."
    record = read_record(path, remedy=remedy) if path.exists() else {}
    return dict(record["numbers"]) if record.get("seed") == split.seed else {}


def why_groups_fail(pairs: Sequence[PairRecord], twins: Twins, size: int) -> list[str]:
    """Say, in sentences, what may have left a split without chips."""
    lines = []
    groups = group_pairs(pairs, twins)
    side = int(np.median([min(pair.shape) for pair in pairs]))
    if side < size:
        lines.append(
            f"The pairs are {side} pixels wide, and a chip {size}. Set `chips.size` to {side}."
        )
    if len(groups) >= 4 * CLASSES:
        return lines
    need = f"{len(SPLITS)} splits need at least {len(SPLITS)}, and more with other `chips.split`"
    if any(pair.split for pair in pairs):
        lines.append("Fill the column `split` with all of train, validation and test.")
    elif any(name.startswith("ground") for name in groups):
        lines.append(
            f"Pairs that overlap stay in one split. They form {len(groups)} groups, and {need}."
            " Give the whole scenes, or choose each pair's split in the column `split`."
        )
    else:
        lines.append(
            "Pairs with no georeferencing are split by `site`, or else by row. That makes "
            f"{len(groups)} groups, and {need}. Add rows or sites, or clear `site` if no two pairs "
            "show the same ground."
        )
    return lines
