"""Which ground trains, validates and tests. A split is a rule, applied to the store's labels."""

import math
import re
from collections.abc import Set
from dataclasses import dataclass, field
from itertools import product
from typing import Self

import numpy as np

from delemera.config.dataset import HoldOut, SplitShares
from delemera.config.settings import Settings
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
