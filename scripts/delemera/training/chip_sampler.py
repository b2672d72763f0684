"""Which chips a training's crops come from, when the training split does not fit in memory."""

import math

import numpy as np


class ChipSampler:
    """A slowly changing sample of the chips, so that each one decoded yields many crops.

    A chip leaves once the crops drawn add up to about its area. Every chip is equally likely.
    """

    def __init__(self, chips: np.ndarray, size: int, rng: np.random.Generator) -> None:
        self._chips, self.rng, self._oldest = chips, rng, 0
        self._held = rng.choice(chips, size)

    def next_chips(self, chips_used: float) -> np.ndarray:
        """The chips for a batch whose crops have the area of `chips_used` chips."""
        count = min(math.ceil(chips_used), len(self._held))
        places = (self._oldest + np.arange(count)) % len(self._held)
        self._held[places] = self.rng.choice(self._chips, count)
        self._oldest += count
        return self._held
