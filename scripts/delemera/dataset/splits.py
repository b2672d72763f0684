"""Which ground trains, validates and tests, once or in folds. A split is a rule over labels."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Set
from dataclasses import dataclass, field, replace
from itertools import product
from typing import TYPE_CHECKING, Self

import numpy as np

from delemera.config.dataset import CrossValidation, HoldOut, SplitShares
from delemera.config.settings import Settings
from delemera.core.errors import DelemeraError
from delemera.core.records import digest

SPLITS = ("train", "validation", "test")
UNUSED = "unused"
CLASSES = 5
# A chip's bounds in its block's UTM zone: west, south, east and north.
Box = tuple[float, float, float, float]


def is_loose(block: str) -> bool:
    """Tell whether a block is of ready-made pairs that lie on no known ground."""
    return "/" in block


def ground_of(block: str) -> str:
    """Name a block's piece of ground, which all the parts of a group of pairs share."""
    return block.rpartition("/")[2]


@dataclass(frozen=True)
class Split:
    """The rule that deals chips into splits.

    With a `hold_out`, that alone is tested on, and only on ground where nothing trains.
    `buffer` is in metres. `turn`, above 0 and up to 1, moves the test ground on, for a fold.
    What is `left_out` is in no split.
    """

    shares: SplitShares
    seed: int
    hold_out: HoldOut = field(default_factory=HoldOut)
    buffer: float = 0.0
    turn: float = 0.0
    left_out: HoldOut = field(default_factory=HoldOut)

    @classmethod
    def of(cls, settings: Settings) -> Self:
        """Make the split that a config asks for."""
        return cls(settings.chips.split, settings.seed, settings.hold_out, settings.chips.buffer)

    def of_block(self, block: str) -> str:
        """Choose a block's split from its place alone, so that no scene changes another's.

        Five classes repeat a knight's move apart. Any 2 x 3 blocks hold all five, so small sites
        get every split, and five successive seeds test on five disjoint fifths of the ground.
        """
        block = ground_of(block)
        *_, east, north = block.split("_")
        match = re.match(r"pairs-([a-z]+)_", block)
        given = match[1] if match else None
        # A fold tests on other ground each time, whatever the owner chose.
        if given and (given == UNUSED or not (self.turn or self.hold_out)):
            return given
        block = block.replace(f"-{given}_", "_") if given else block
        stride = 2 + self.seed // CLASSES % 2
        kind = (int(east) + stride * int(north) + self.seed) % CLASSES
        lot = (kind + (int(digest([self.seed, block])[:8], 16) + 0.5) / 2**32) / CLASSES
        lot = (lot - self.turn) % 1
        if lot < self.shares.test:
            return "test"
        return "validation" if lot < self.shares.test + self.shares.validation else "train"

    def _of_chip(self, block: str, scene: str, site: str, is_shared: bool) -> str:
        if self.left_out.names(scene, site):
            return UNUSED
        part = self.of_block(block)
        if not self.hold_out or part == UNUSED:
            return part
        if self.hold_out.names(scene, site):
            return "test" if part == "test" or not is_shared else UNUSED
        if part == "test":
            return UNUSED if is_shared else "train"
        return part

    def of_chips(self, blocks: np.ndarray, scenes: np.ndarray, sites: np.ndarray) -> np.ndarray:
        """Choose each chip's split, from its labels.

        Ground that a held-out scene shares with others is dealt out as usual: they train on its
        training blocks, and it is tested on its test blocks.
        """
        chips = list(zip(blocks.tolist(), scenes.tolist(), sites.tolist(), strict=True))
        held_out = {ground_of(block) for block, *names in chips if self.hold_out.names(*names)}
        others = {
            ground_of(block)
            for block, *names in chips
            if not self.hold_out.names(*names) and not self.left_out.names(*names)
        }
        shared = held_out & others
        return np.array([self._of_chip(*chip, ground_of(chip[0]) in shared) for chip in chips])


def buffer_mask(
    block: str, box: Box, size: int, tested: Set[str], block_size: float, metres: float
) -> np.ndarray:
    """Mark the pixels of a chip that lie within `metres` of a `tested` block, as (y, x)."""
    west, south, east, north = box
    along = (np.arange(size) + 0.5) / size
    x = west + along * (east - west)
    y = north - along * (north - south)
    covered = np.zeros((size, size), bool)
    half = block_size / 2
    reach = math.ceil(metres / block_size)
    zone, *place = block.rsplit("_", 2)
    for column, row in product(*(range(int(at) - reach, int(at) + reach + 1) for at in place)):
        if f"{zone}_{column}_{row}" in tested:
            across = (np.abs(x - (2 * column + 1) * half) - half).clip(0)
            down = (np.abs(y - (2 * row + 1) * half) - half).clip(0)
            covered |= np.hypot(across, down[:, None]) < metres
    return covered


if TYPE_CHECKING:  # The driver holds folds, and must not import zarr.
    from delemera.dataset.store import ChipStore

# A site that shares more of its ground with training is no new place.
MOST_SHARED = 0.1


@dataclass(frozen=True)
class Fold:
    """One split of the store. `tested` names its sites or scenes, and is empty for blocks."""

    number: int
    tested: tuple[str, ...]
    split: Split

    def lacking(self, store: ChipStore) -> list[str]:
        """List the splits in which it has no chip."""
        splits = self.split.of_chips(store.blocks, store.scenes, store.sites)
        return [split for split in SPLITS if split not in splits]

    def shares_ground(self, store: ChipStore) -> bool:
        """Tell whether what it holds out lies on ground that trains, and so is no new place."""
        splits = self.split.of_chips(store.blocks, store.scenes, store.sites)
        named = list(map(self.split.hold_out.names, store.scenes.tolist(), store.sites.tolist()))
        return bool(np.sum(splits[named] == UNUSED) > MOST_SHARED * sum(named))


def _with_every_split(fold: Fold, store: ChipStore) -> Fold:
    """Turn a fold until no split is empty.

    A site without georeferencing is one block, which may be the only one that validates.
    """
    turned = (replace(fold, split=replace(fold.split, turn=n / 10)) for n in range(10))
    return next((fold for fold in turned if not fold.lacking(store)), fold)


def _names(store: ChipStore, labels: np.ndarray) -> list[str]:
    names = store.split.hold_out.names
    is_held_out = np.array(list(map(names, store.scenes.tolist(), store.sites.tolist())))
    return sorted(set(labels[~is_held_out].tolist()))


def unit_of(store: ChipStore, settings: CrossValidation) -> str:
    """Name what each fold tests on: `site`, `scene` or `block`."""
    return settings.by or ("site" if len(_names(store, store.sites)) > 1 else "block")


def _block_folds(base: Split, count: int) -> list[Fold]:
    rest = (1 - 1 / count) / (1 - base.shares.test)
    shares = SplitShares(rest * base.shares.train, rest * base.shares.validation, 1 / count)
    return [
        Fold(n + 1, (), replace(base, shares=shares, turn=n / count or 1)) for n in range(count)
    ]


def make_folds(store: ChipStore, settings: CrossValidation) -> list[Fold]:
    """Make the folds of a cross-validation. What the config's `hold_out` names is in none."""
    by = unit_of(store, settings)
    base = replace(store.split, hold_out=HoldOut(), left_out=store.split.hold_out)
    if by == "block":
        return _block_folds(base, settings.folds or 5)
    names = _names(store, store.sites if by == "site" else store.scenes)
    if len(names) < 2:
        raise DelemeraError(
            f"`cross_validation.by: {by}` needs two {by}s with chips, apart from any `hold_out`, "
            f"and there is only `{names[0]}`. Add another to the table, or use `by: block`."
        )
    count = min(settings.folds or len(names), len(names))
    dealt = [tuple(names[first::count]) for first in range(count)]
    held = [HoldOut(sites=group) if by == "site" else HoldOut(scenes=group) for group in dealt]
    folds = [Fold(n + 1, dealt[n], replace(base, hold_out=held[n])) for n in range(count)]
    return [_with_every_split(fold, store) for fold in folds]


@dataclass(frozen=True)
class TravelFolds:
    """Folds that each leave out whole sites. No fold can test the sites that are `untested`."""

    folds: list[Fold]
    untested: list[str]

    def without(self, folds: Iterable[Fold]) -> TravelFolds:
        """Drop these folds, and count their sites as untested."""
        dropped = list(folds)
        sites = [site for fold in self.folds if fold in dropped for site in fold.tested]
        return TravelFolds([f for f in self.folds if f not in dropped], self.untested + sites)


def travel_folds(store: ChipStore, most: int = 4) -> TravelFolds:
    """Make folds that test on unseen sites. If the user holds sites out, that is the one fold."""
    trained = set(store.sites[np.isin(store.splits, ("train", "validation"))].tolist())
    folds = []
    if store.split.hold_out and not trained & (tested := set(store.sites[store.indices("test")])):
        folds = [Fold(1, tuple(sorted(map(str, tested))), store.split)]
    elif unit_of(store, CrossValidation()) == "site":
        folds = make_folds(store, CrossValidation("site", most))
    unusable = (fold for fold in folds if fold.lacking(store) or fold.shares_ground(store))
    return TravelFolds(folds, []).without(unusable)
