"""The buffer: training pixels near test ground lose their target, since errors there are alike."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product

import numpy as np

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
        (west, south, east, north), along = box, (np.arange(size) + 0.5) / size
        x, y = west + along * (east - west), north - along * (north - south)
        covered, half = np.zeros((size, size), bool), self.block_size / 2
        for column, row in self._near(block):
            across = (np.abs(x - (2 * column + 1) * half) - half).clip(0)
            down = (np.abs(y - (2 * row + 1) * half) - half).clip(0)
            covered |= np.hypot(across, down[:, None]) < self.metres
        return covered
