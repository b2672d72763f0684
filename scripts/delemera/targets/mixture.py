"""The read-out of saved `surface` models of the first kind, which must still predict as they did.

The true height has a logistic distribution around each of a few candidate heights.
All heights here are metres above the DSM. Drivers read this too, so it does not import torch.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

OF_COMPANIONS = ("lowest", "low", "median", "high", "highest")
_SURFACES = ("near", "wide", "eroded", "dilated", "ground")
CANDIDATES = ("own", *OF_COMPANIONS, *_SURFACES)
CANDIDATE_CHANNELS = tuple(f"candidate.{name}" for name in CANDIDATES[1:])
# A weight, a nudge and a width for each.
OUTPUTS = 3 * len(CANDIDATES)
_UNIT_METRES = 0.5
_NARROWEST_METRES = 0.03
# Higher limits gain under 1% on San Fernando.
_MOST_RISE_METRES = 5.0


def squashed(metres: np.ndarray) -> np.ndarray:
    """Compress metres by arcsinh, as a mixture model's inputs are."""
    return np.asarray(np.arcsinh(metres / _UNIT_METRES) / 2)


def is_mixture(channels: Sequence[str]) -> bool:
    """Tell whether a model with these input channels is a mixture model."""
    return tuple(channels[-len(CANDIDATE_CHANNELS) :]) == CANDIDATE_CHANNELS


def _in_metres(squashed: Tensor) -> Tensor:
    return _UNIT_METRES * (2 * squashed).sinh()


def is_far_above_every_dsm(rise: Tensor, candidates: Tensor) -> Tensor:
    """Mark where a rise ends far above every DSM. `candidates` are as for `Mixture.of`."""
    highest = candidates[:, : len(OF_COMPANIONS)].amax(dim=1, keepdim=True).clamp(min=0)
    return rise > _in_metres(highest) + _MOST_RISE_METRES


def _solve(
    rising: Callable[[Tensor], Tensor], level: Tensor | float, low: Tensor, high: Tensor
) -> Tensor:
    """Bisect for the metres at which a rising function has this level. The bounds are squashed."""
    for _ in range(8):
        middle = (low + high) / 2
        is_under = rising(_in_metres(middle)) < level
        low = middle.where(is_under, low)
        high = high.where(is_under, middle)
    low = _in_metres(low)
    high = _in_metres(high)
    at_low = rising(low)
    share = ((level - at_low) / (rising(high) - at_low).clamp(min=1e-9)).clamp(0, 1)
    return low + share * (high - low)


@dataclass(frozen=True)
class Mixture:
    """Each is (chip, candidate, y, x). What it gives is (chip, 1, y, x)."""

    log_weights: Tensor
    places: Tensor
    widths: Tensor

    @classmethod
    def of(cls, output: Tensor, candidates: Tensor) -> Self:
        """Read a network's output, with the squashed heights of all candidates but the DSM's."""
        from torch.nn import functional

        logits, nudges, widths = output.contiguous().split(len(CANDIDATES), dim=1)
        heights = functional.pad(_in_metres(candidates.clamp(-5, 5)), (0, 0, 0, 0, 1, 0))
        nudges = nudges.clamp(-4, 4)
        # A candidate far from the DSM is seldom exact.
        spread = _UNIT_METRES + 0.05 * heights.abs()
        return cls(
            logits.log_softmax(dim=1),
            heights + nudges * (1 + nudges.abs()) / 2,
            _NARROWEST_METRES + spread * widths.clamp(max=5).exp(),
        )

    def _distribution(self) -> Callable[[Tensor], Tensor]:
        weights = self.log_weights.exp()
        slopes = 1 / self.widths
        offsets = -self.places * slopes

        def chance_below(height: Tensor) -> Tensor:
            return offsets.addcmul(slopes, height).sigmoid_().mul_(weights).sum(1, keepdim=True)

        return chance_below

    def _squashed_reach(self) -> Tensor:
        farthest = (self.places.abs() + 3 * self.widths).amax(dim=1, keepdim=True)
        return (2 * farthest / _UNIT_METRES).asinh() / 2

    def chance_within(self, metres: float) -> Tensor:
        """Give the chance that the truth lies within so many metres of the DSM."""
        below = self._distribution()
        edge = self.places.new_tensor(metres)
        return below(edge) - below(-edge)

    def distance(self, level: float, height: Tensor | float = 0.0) -> Tensor:
        """Give the distance from `height` that the truth stays within, with this chance."""
        below = self._distribution()
        reach = self._squashed_reach()
        return _solve(
            lambda apart: below(height + apart) - below(height - apart), level, 0 * reach, reach
        )

    def nearest_likely(self, doubt: float) -> Tensor:
        """Give the height nearest to the DSM's, of those whose rank is within `doubt` of 0.5."""
        below = self._distribution()
        reach = self._squashed_reach()
        own = below(0 * reach)
        level = own.clamp(0.5 - doubt, 0.5 + doubt)
        return _solve(below, level, -reach, reach) * (level != own)

    def typical_distance(self) -> Tensor:
        """Give about the median distance from the DSM."""
        distances = (self.places.square() + 1.2 * self.widths.square()).log() / 2
        return (self.log_weights.exp() * distances).sum(dim=1, keepdim=True).exp()
