"""Crops for a `surface` model, changed so that it learns more than the stack that it is given.

The heights are changed, and the network's inputs are derived afterwards.
"""

import numpy as np

from delemera.dataset.preprocessing import Preprocessing
from delemera.dataset.stack_summary import StackSummary
from delemera.targets.estimate import STACK_CHANNELS

_SHARE_WITHOUT_ORTHOS = 0.25
# The share of crops with no companion, with some, and with all.
_COMPANY_SHARES = (0.15, 0.35, 0.5)
_EXAGGERATIONS = (0.75, 1.4)
# Ground around a small crop, for the summary's filters.
_MARGIN = 8


class SurfaceAugmentation:
    """Hides companions and orthos at random, and makes the ground taller or flatter."""

    def __init__(self, preprocessing: Preprocessing) -> None:
        self._no_orthos = preprocessing.without_orthos()
        # A DSM's own channels are not derived again, so they would contradict taller heights.
        self._exaggerates = preprocessing.fitted.reads_stack_alone

    def crop(
        self, layers: np.ndarray, stack: np.ndarray, top: int, left: int, side: int, seed: int
    ) -> np.ndarray:
        """Cut a chip's `layers`, which end with the signed error. Its DSM is first in `stack`."""
        rng = np.random.default_rng(seed)
        crop = layers[:, top : top + side, left : left + side].copy()
        if rng.random() < _SHARE_WITHOUT_ORTHOS:
            for channel, value in self._no_orthos.items():
                crop[channel] = value
        others = 1 + rng.permutation(len(stack) - 1)
        count = rng.choice([0, int(rng.integers(len(stack))), len(others)], p=_COMPANY_SHARES)
        above, before = min(top, _MARGIN), min(left, _MARGIN)
        around = stack[:, top - above : top + side + _MARGIN, left - before : left + side + _MARGIN]
        factor = np.float32(rng.uniform(*_EXAGGERATIONS) if self._exaggerates else 1)
        heights = factor * around[[0, *others[:count]]]
        channels = StackSummary.of(heights).with_own(heights[0])
        crop[-1 - len(STACK_CHANNELS) : -1] = channels[:, above:, before:][:, :side, :side]
        crop[-1] *= factor
        return crop
