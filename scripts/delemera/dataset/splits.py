"""Which ground trains, validates and tests. A split is a rule, applied to the store's labels."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from delemera.config.dataset import SplitShares
from delemera.config.settings import Settings
from delemera.core.provenance import digest

SPLITS = ("train", "validation", "test")
_CLASSES = 5


@dataclass(frozen=True)
class Split:
    shares: SplitShares
    seed: int

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls(settings.chips.split, settings.seed)

    def of_block(self, block: str) -> str:
        """Depends on the block's place alone, so no scene can change another's split.

        Five classes repeat a knight's move apart. Any 2 x 3 blocks hold all five, so small sites
        get every split, and five successive seeds test on five disjoint fifths of the ground.
        """
        *_, east, north = block.split("_")
        stride = 2 + self.seed // _CLASSES % 2
        kind = (int(east) + stride * int(north) + self.seed) % _CLASSES
        lot = (kind + (int(digest([self.seed, block])[:8], 16) + 0.5) / 2**32) / _CLASSES
        if lot < self.shares.test:
            return "test"
        return "validation" if lot < self.shares.test + self.shares.validation else "train"

    def of_chip(self, block: str, scene: str, site: str) -> str:
        return self.of_block(block)

    def of_chips(self, blocks: np.ndarray, scenes: np.ndarray, sites: np.ndarray) -> np.ndarray:
        """Each chip's split, from its labels."""
        labels = zip(blocks.tolist(), scenes.tolist(), sites.tolist(), strict=True)
        return np.array([self.of_chip(*chip) for chip in labels])
