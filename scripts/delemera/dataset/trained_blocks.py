"""The ground that a model has seen. Neither it nor a model that starts from it is scored there."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import filterfalse, product
from pathlib import Path
from typing import Self

import numpy as np
from pyproj import CRS

from delemera.core.errors import DelemeraError
from delemera.core.records import load
from delemera.dataset.blocks import Block
from delemera.dataset.fitted import FittedVariant
from delemera.dataset.splits import MOST_SHARED, UNUSED, Fold, Split, is_loose
from delemera.dataset.store import ChipStore
from delemera.dataset.variant_code import START_GROUND
from delemera.geodata.crs.ground import convert
from delemera.geodata.raster.grid import Grid, apply


def _numbers(names: Iterable[str]) -> np.ndarray:
    """Parse blocks' names into their zone, east and north, as (block, 3)."""
    return np.array([name.split("_") for name in names], int).reshape(-1, 3)


def _overlapping(names: list[str], size: float, store: ChipStore) -> set[str]:
    """Name every block of the store's size that overlaps one of these, which are `size` wide."""
    blocks = _numbers(names)
    zones = set(_numbers(filterfalse(is_loose, set(store.blocks.tolist())))[:, 0].tolist())
    overlapping = set()
    for own_zone in np.unique(blocks[:, 0]).tolist():
        in_zone = blocks[blocks[:, 0] == own_zone]
        east = size * np.add.outer(in_zone[:, 1], [0, 0, 1, 1])
        north = size * np.add.outer(in_zone[:, 2], [0, 1, 0, 1])
        # Two surveys of one place may each have a zone of their own.
        neighbours = {zone for zone in zones if (zone % 100 - own_zone % 100) % 60 in (0, 1, 59)}
        for zone in {own_zone, *neighbours}:
            places = convert(CRS.from_epsg(own_zone), CRS.from_epsg(zone), east, north)
            for x, y in zip(*np.round(np.divide(places, store.block_size), 6), strict=True):
                spans = [range(math.floor(axis.min()), math.ceil(axis.max())) for axis in (x, y)]
                overlapping |= {Block(zone, *place).name for place in product(*spans)}
    return overlapping


@dataclass(frozen=True)
class TrainedBlocks:
    """The blocks of ground that trained or validated, as EPSG_EAST_NORTH, of `size` metres.

    Those in `inherited` trained a model that this one started from. They are among the `names`.
    """

    size: float
    names: list[str]
    inherited: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, store: ChipStore, start: "StartGround | None") -> Self:
        """List the blocks of a model that is trained on this store, with those of its start."""
        seen = store.blocks[np.isin(store.splits, ("train", "validation"))].tolist()
        own = set(filterfalse(is_loose, seen))
        trained, validated = start.blocks_in(store) if start else (set(), set())
        return cls(store.block_size, sorted(own | trained | validated), sorted(trained))

    def covers(self, ground: Grid, far_metres: float = 50_000) -> np.ndarray:
        """Mark the pixels that lie in one of the blocks, as (y, x). Far zones are skipped."""
        blocks = _numbers(self.names)
        rows, columns = np.indices((ground.height, ground.width)) + 0.5
        covered = np.zeros(rows.shape, bool)
        for epsg in np.unique(blocks[:, 0]).tolist():
            zone = CRS.from_epsg(epsg)
            own = blocks[blocks[:, 0] == epsg, 1:] @ [1, 1j]
            centre = complex(*convert(ground.crs, zone, *ground.centre))
            if np.abs(own * self.size - centre).min() < far_metres:
                x, y = convert(ground.crs, zone, *apply(ground.transform, columns, rows))
                covered |= np.isin(x // self.size + 1j * (y // self.size), own)
        return covered


@dataclass(frozen=True)
class StartGround:
    """What the model in a variant's `start` has seen. These are two fields of its model.json."""

    preprocessing: FittedVariant
    trained_blocks: TrainedBlocks | None = None

    @classmethod
    def of(cls, fitted: FittedVariant, code_folder: Path) -> Self | None:
        """Read it, or give None unless the variant starts from a model that saw real ground."""
        path = code_folder / str(fitted.start) / START_GROUND
        return load(cls, path) if fitted.start and path.exists() else None

    def blocks_in(self, store: ChipStore) -> tuple[set[str], set[str]]:
        """Name where it trained and where it validated, as blocks of the store's size."""
        blocks = self.trained_blocks
        if blocks is None:
            return set(), set()
        split = self.preprocessing.split
        validated = {
            name for name in blocks.names if split and split.of_block(name) == "validation"
        }
        trained = set(blocks.names) - validated | set(blocks.inherited)
        return (
            _overlapping(sorted(trained), blocks.size, store),
            _overlapping(sorted(validated), blocks.size, store),
        )

    def _is_seen(self, store: ChipStore, splits: np.ndarray) -> np.ndarray:
        """Mark the chips that validate where the start trained, or test where it has been."""
        trained, validated = (np.isin(store.blocks, list(seen)) for seen in self.blocks_in(store))
        theirs = self.preprocessing
        if theirs.split and theirs.chips_digest == store.digest:
            # With the very same chips, loose pairs can be followed too.
            their_splits = theirs.split.of_chips(store.blocks, store.scenes, store.sites)
            trained |= their_splits == "train"
            validated |= their_splits == "validation"
        is_seen_test = (splits == "test") & (trained | validated)
        return np.asarray(is_seen_test | (splits == "validation") & trained)

    def _remedy(self) -> str:
        theirs = self.preprocessing
        if not (theirs.split and self.trained_blocks):
            return "Add ground that it never saw."
        return (
            "Add ground that it never saw, or split the ground as its own project did: with "
            f"`seed: {theirs.split.seed}`, `chips.size: {theirs.window}`, `chips.block_size: "
            f"{self.trained_blocks.size:g}`, and the same `chips.split` and `hold_out`."
        )

    def _dealt(self, store: ChipStore, split: Split) -> tuple[np.ndarray, str]:
        """Deal the chips, less the seen ones. If none can be scored, also say what was seen."""
        dealt = split.of_chips(store.blocks, store.scenes, store.sites)
        is_seen = self._is_seen(store, dealt)
        splits = np.where(is_seen, UNUSED, dealt)
        for site in split.hold_out.sites:
            tested = (store.sites == site) & (dealt == "test")
            if is_seen[tested].sum() > MOST_SHARED * tested.sum():
                remedy = "Hold out another site, or remove `start`."
                return splits, f"{site}, so that is no new site to it. {remedy}"
        for part in ("test", "validation"):
            if part not in splits:
                return splits, f"all of its {part} ground. {self._remedy()}"
        return splits, ""

    def unseen_splits(self, store: ChipStore, variant: str) -> np.ndarray:
        """Give each chip's split. One that would be scored where the start has been is in none."""
        splits, seen = self._dealt(store, store.split)
        if seen:
            raise DelemeraError(f"Variant {variant} starts from a model that was trained on {seen}")
        return splits

    def spoils(self, fold: Fold, store: ChipStore) -> bool:
        """Tell whether a fold could not be scored on ground that is new to the start."""
        _, seen = self._dealt(store, fold.split)
        return bool(seen)

    def warnings(self, store: ChipStore, variant: str) -> list[str]:
        """Say what is not scored, and what cannot be known. Raise if nothing is left to score."""
        is_left_out = self.unseen_splits(store, variant) != store.splits
        warnings = []
        if is_left_out.any():
            test, validation = (
                f"{is_left_out[store.splits == split].sum():,} of its "
                f"{len(store.indices(split)):,} {split} chips"
                for split in ("test", "validation")
            )
            warnings.append(
                f"variant {variant} starts from a model that was trained on {test} and "
                f"{validation}, so it is scored only on the rest. {self._remedy()}"
            )
        is_recorded = self.trained_blocks and not any(map(is_loose, store.blocks))
        if not is_recorded and self.preprocessing.chips_digest != store.digest:
            unknown = "ready-made pairs" if self.trained_blocks else "places"
            warnings.append(
                f"variant {variant} starts from a model that does not record which {unknown} it "
                "was trained on. If any are in this project, the variant's scores are too high."
            )
        return warnings
