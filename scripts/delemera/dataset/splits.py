"""Which ground trains, validates and tests. A split is a rule, applied to the store's labels."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from delemera.config.dataset import HoldOut, SplitShares
from delemera.config.settings import Settings
from delemera.core.provenance import digest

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
