"""Folds: splits of one chip store that test on each site, scene or block once."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from delemera.config.dataset import CrossValidation, HoldOut, SplitShares
from delemera.core.errors import DelemeraError
from delemera.dataset.splits import SPLITS, UNUSED, Split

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
