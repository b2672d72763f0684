"""Crops for a `surface` model, changed so that it learns more than the site that it is given.

Without this, a model of a low town takes towers for blunders, and a DSM with no orthos for odd.
"""

import numpy as np

from delemera.dataset.bands import HEIGHTS
from delemera.dataset.candidates import CANDIDATE_CHANNELS
from delemera.dataset.preprocessing import Preprocessing
from delemera.targets.mixture import in_metres, squashed

_SHARE_WITHOUT_ORTHOS = 0.25
_EXAGGERATIONS = (0.75, 2.2)
_SHARE_ON_TOWERS = 0.15
_TOWER_METRES = (5, 60)


class SurfaceAugmentation:
    """Each channel that follows from heights is undone, changed and squashed again."""

    def __init__(self, preprocessing: Preprocessing) -> None:
        fitted = preprocessing.fitted
        self._no_orthos = preprocessing.without_orthos()
        self._local_scale = fitted.local_scale

        def places(*names: str) -> list[int]:
            return [number for number, name in enumerate(fitted.channels) if name in names]

        self._heights = places(HEIGHTS)
        self._ground = len(fitted.channels) - 1
        self._squashed = places("others.above", *CANDIDATE_CHANNELS)
        self._arcsinh = places(HEIGHTS, "relief", "prominence")
        self._log1p = places("roughness", "others.spread")
        self._log1p_less_1 = places("others.distance", "others.nearby")

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """For each crop: whether it loses its orthos, a factor on its heights, and a lift."""
        is_bare = rng.random(count) < _SHARE_WITHOUT_ORTHOS
        least, most = np.log(_EXAGGERATIONS)
        factors = np.exp(rng.uniform(least, most, count))
        lifts = rng.uniform(*_TOWER_METRES, count) * (rng.random(count) < _SHARE_ON_TOWERS)
        return np.column_stack([is_bare, factors, lifts]).astype(np.float32)

    def apply(self, crops: np.ndarray, draws: np.ndarray) -> None:
        """In place, on (crop, layer, y, x) whose last layer is the signed error."""
        is_bare, factor, lift = draws.T[..., None, None, None]
        for channel, value in self._no_orthos.items():
            crops[is_bare.ravel() > 0, channel] = value
        crops[:, -1:] *= factor
        crops[:, self._squashed] = squashed(factor * in_metres(crops[:, self._squashed]))
        crops[:, self._arcsinh] = np.arcsinh(factor * np.sinh(crops[:, self._arcsinh]))
        crops[:, self._log1p] = np.log1p(factor * np.expm1(crops[:, self._log1p]))
        shifted = crops[:, self._log1p_less_1]
        scaled = np.log1p(factor * np.expm1(shifted + 1).clip(0)) - 1
        # A void is 0, and stays so.
        crops[:, self._log1p_less_1] = scaled * (shifted != 0)
        ground = crops[:, [self._ground]]
        lift = lift * (ground != 0)
        crops[:, [self._ground]] = squashed(in_metres(ground) - lift)
        if self._local_scale:
            lifted = np.sinh(crops[:, self._heights]) + lift / self._local_scale
            crops[:, self._heights] = np.arcsinh(lifted)
