"""An even, repeatable sample of any number of pixels, in bounded memory."""

import math

import numpy as np


class PixelSample:
    """Keeps a `share` of the pixels. Past `most` of them, it halves both the share and itself."""

    def __init__(self, share: float = 1.0, most: float = math.inf) -> None:
        self._share = share
        self._most = most
        self._rng = np.random.default_rng(0)
        self._parts: list[list[np.ndarray]] = []
        self._count = 0

    def draw(self, known: np.ndarray) -> np.ndarray:
        """Draw the sample's share of a mask's pixels, as a mask."""
        return np.asarray(known & (self._rng.random(known.shape) < self._share))

    def add(self, known: np.ndarray, *layers: np.ndarray) -> None:
        """Sample these layers where a mask is true. Each layer's first axes are the mask's."""
        drawn = self.draw(known)
        self._parts.append([layer[drawn] for layer in layers])
        self._count += int(drawn.sum())
        if self._count > self._most:
            stays = self._rng.random(self._count) < 0.5
            self._parts = [[layer[stays] for layer in self.layers()]]
            self._count = int(stays.sum())
            self._share /= 2

    def layers(self) -> list[np.ndarray]:
        """Give each layer's values at all the pixels that were kept."""
        return [np.concatenate(parts) for parts in zip(*self._parts, strict=True)]
