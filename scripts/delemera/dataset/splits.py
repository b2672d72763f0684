"""Which ground trains, validates and tests. A split is a rule, applied to the store's labels."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import product
from typing import TYPE_CHECKING, Self

import numpy as np

from delemera.config.dataset import HoldOut, SplitShares
from delemera.config.settings import Settings
from delemera.core.records import digest

if TYPE_CHECKING:
    pass

SPLITS = ("train", "validation", "test")
CLASSES = 5


@dataclass(frozen=True)
class Split:
    """With a `hold_out`, that alone is tested on, and the other blocks train or validate.

    `buffer` is in metres. `turn`, from 0 to 1, moves the test ground on, for a fold of blocks.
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
        return cls(settings.chips.split, settings.seed, settings.hold_out, settings.chips.buffer)

    def of_block(self, block: str) -> str:
        """Depends on the block's place alone, so no scene can change another's split.

        Five classes repeat a knight's move apart. Any 2 x 3 blocks hold all five, so small sites
        get every split, and five successive seeds test on five disjoint fifths of the ground.
        """
        block = block.rpartition("/")[2]  # The parts of a group of pairs share its split.
        *_, east, north = block.split("_")
        stride = 2 + self.seed // CLASSES % 2
        kind = (int(east) + stride * int(north) + self.seed) % CLASSES
        lot = (kind + (int(digest([self.seed, block])[:8], 16) + 0.5) / 2**32) / CLASSES
        lot = (lot - self.turn) % 1
        if lot < self.shares.test:
            return "test"
        return "validation" if lot < self.shares.test + self.shares.validation else "train"

    def of_chip(self, block: str, scene: str, site: str) -> str:
        if self.left_out.names(scene, site):
            return "unused"
        if self.hold_out.names(scene, site):
            return "test"
        part = self.of_block(block)
        return "train" if part == "test" and self.hold_out else part

    def of_chips(self, blocks: np.ndarray, scenes: np.ndarray, sites: np.ndarray) -> np.ndarray:
        """Each chip's split, from its labels."""
        labels = zip(blocks.tolist(), scenes.tolist(), sites.tolist(), strict=True)
        return np.array([self.of_chip(*chip) for chip in labels])


# A chip's bounds in its block's UTM zone: west, south, east and north.
Box = tuple[float, float, float, float]


@dataclass(frozen=True)
class Buffer:
    metres: float
    block_size: float
    test_blocks: frozenset[str]

    def _near(self, block: str) -> Iterable[tuple[int, int]]:
        zone, east, north = block.rsplit("_", 2)
        reach = math.ceil(self.metres / self.block_size)
        for right, up in product(range(-reach, reach + 1), repeat=2):
            if f"{zone}_{int(east) + right}_{int(north) + up}" in self.test_blocks:
                yield int(east) + right, int(north) + up

    def covers(self, block: str, box: Box, size: int) -> np.ndarray:
        """(y, x): which of a chip's pixels lie within the buffer."""
        west, south, east, north = box
        along = (np.arange(size) + 0.5) / size
        x = west + along * (east - west)
        y = north - along * (north - south)
        covered = np.zeros((size, size), bool)
        half = self.block_size / 2
        for column, row in self._near(block):
            across = (np.abs(x - (2 * column + 1) * half) - half).clip(0)
            down = (np.abs(y - (2 * row + 1) * half) - half).clip(0)
            covered |= np.hypot(across, down[:, None]) < self.metres
        return covered
