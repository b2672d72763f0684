"""What a `surface` network makes of a stack: one height, its bound, and any DSM's error.

Drivers read this too, so it imports torch only where tensors are joined.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

FEATURES = (
    "count",
    "share",
    "cover",
    "lead",
    "company",
    "range",
    "standing",
    "detail",
    "clutter",
    "discord",
)
CANDIDATES = (
    *("lowest", "lower", "low", "high", "higher", "highest", "sharpest"),
    *("despeckled", "smoothed", "settled", "thinned", "eroded", "street", "ground", "dilated"),
)
# The last is the height of the one DSM whose error is asked for. The network does not see it.
STACK_CHANNELS = tuple(f"stack.{name}" for name in (*FEATURES, *CANDIDATES, "own"))
# Untrained, it gives about the median, and a DSM's error is its distance from that.
_WEIGHTS = [-2.0] * len(CANDIDATES)
_NUDGE = [0.0]
_SIZES = [0.7, -0.7, 0.0, 0.0, 0.4, -1.0, -1.0]
UNTRAINED = [*_WEIGHTS, *_NUDGE, *_SIZES]
ESTIMATE_LAYERS = 3 + len(_SIZES)
LEVEL = 0.9
_UNIT_METRES = 0.5
# Ground between clouds can look like a deep pit.
_MOST_LONE_RISE_METRES = 5.0
# In a lone DSM, a real tree looks much like a blunder. So a height moves only if it lies this many
# bounds away, or further than most trees are tall.
_LONE_BOUNDS = 3.0
_TREE_METRES = 25.0


def squashed(metres: np.ndarray) -> np.ndarray:
    """Take a signed logarithm of metres, so that centimetres show and a blunder drowns nothing."""
    return np.asarray(np.copysign(np.log(1 + np.abs(metres) / _UNIT_METRES) / 2, metres))


def in_metres(squashed: Tensor) -> Tensor:
    """Undo `squashed`."""
    # exp(12) is 81 km. Noise that a user's `augment` adds must not overflow.
    sizes = squashed.abs().mul_(2).clamp_(max=12).exp_().sub_(1).mul_(_UNIT_METRES)
    return sizes.copysign_(squashed)


def joined(*layers: Tensor) -> Tensor:
    """Concatenate tensors of (chip, layer, y, x) along their layers."""
    import torch

    return torch.cat(layers, dim=1)


def _pinball(said: Tensor, true: Tensor) -> Tensor:
    """Give the loss whose best answer holds nine times in ten. Logarithms tame the blunders."""
    short = (_UNIT_METRES + true).log() - (_UNIT_METRES + said).log()
    return short * (LEVEL - (short < 0).float())


@dataclass(frozen=True)
class Estimate:
    """`layers` are (chip, layer, y, x): two heights, the company, the 90% bound, and six sizes.

    The first height is the likeliest. The second is the one to deliver, which stays near the median
    where the DSMs differ by noise alone.
    The company is 1 where DSMs overlap, and 0 around a lone DSM. The first three sizes give a DSM's
    median error: its least, and how it grows above and below the height. The last three give the
    margin from there to its bound in the same way. So each DSM costs only arithmetic.
    """

    layers: Tensor

    @classmethod
    def of(cls, output: Tensor, channels: Tensor) -> Self:
        """Read a network's output with the summary that it saw. Heights are above the median."""
        logits, nudge, sizes = output.split([len(_WEIGHTS), len(_NUDGE), len(_SIZES)], dim=1)
        features, candidates = channels.detach().split([len(FEATURES), len(CANDIDATES)], dim=1)
        named = dict(zip(FEATURES, features.split(1, dim=1), strict=True))
        # The median itself has a weight of 1.
        weights = logits.clamp(max=20).exp()
        total = (weights * in_metres(candidates)).sum(1, keepdim=True)
        height = total / (1 + weights.sum(1, keepdim=True)) + 0.3 * nudge
        # What the DSMs agree on stays: it moves no further than they differ nearby.
        company = named["company"].clamp(0, 1)
        reach = in_metres(named["range"]).abs()
        height = height + company * (height.clamp(-reach, reach) - height)
        cautious = height * named["discord"].clamp(0, 1).where(company > 0, 1)
        return cls(joined(height, cautious, company, sizes.clamp(-8, 6).exp()))

    @property
    def height(self) -> Tensor:
        return self.layers[:, :1]

    @property
    def company(self) -> Tensor:
        return self.layers[:, 2:3]

    @property
    def bound(self) -> Tensor:
        return self.layers[:, 3:4]

    def errors(self, heights: Tensor) -> tuple[Tensor, Tensor]:
        """Give the median absolute error of these heights, and its 90% bound."""
        least, up, down, margin, wider_up, wider_down = self.layers[:, 4:].split(1, dim=1)
        apart = heights - self.height.detach()
        above = apart.clamp(min=0)
        below = above - apart
        error = least.hypot(up * above + down * below)
        return error, error + margin + wider_up * above + wider_down * below

    def moved(self, heights: Tensor, mends_alone: bool) -> tuple[Tensor, Tensor]:
        """Give the metres to add to these heights, and the 90% bound of the result.

        A lone DSM stays as it is. If it `mends_alone`, it moves where it is clearly wrong.
        """
        cautious = self.layers[:, 1:2]
        rise = cautious - heights
        clearly = (_LONE_BOUNDS * self.bound).clamp(max=_TREE_METRES).maximum(self.bound)
        is_wrong = (rise.abs() > clearly) & (rise < _MOST_LONE_RISE_METRES) & mends_alone
        share = self.company.maximum(is_wrong)
        bound = self.bound.hypot(cautious - self.height)
        return share * rise, self.errors(heights)[1].lerp(bound, share)

    def losses(self, heights: Tensor, errors: Tensor) -> tuple[Tensor, Tensor]:
        """From a DSM's heights and signed errors, give its median error and the other losses."""
        error, bound = self.errors(heights)
        miss = (self.height - (heights - errors)).abs()
        # The logarithm favours the nearest surface over a height between two.
        fusion = 0.2 * miss + 0.6 * (miss / _UNIT_METRES).log1p()
        return error, fusion + _pinball(self.bound, miss.detach()) + _pinball(bound, errors.abs())


def add_lone_floor(layers: np.ndarray, metres: float) -> None:
    """Add to a lone DSM's least error, and twice that to its bounds, in an `Estimate`'s layers."""
    _, _, company, bound, least, _, _, margin, *_ = layers
    floor = metres * (1 - company)
    least += floor
    margin += floor
    bound += 2 * floor


def chance_within_1m(error: np.ndarray, bound: np.ndarray) -> np.ndarray:
    """Give the chance of an error under 1 m, by a log-logistic with this median and 90% bound."""
    steepness = math.log(LEVEL / (1 - LEVEL)) / np.log(np.maximum(bound / error, 1.01))
    return np.asarray(1 / (1 + np.exp(np.minimum(steepness * np.log(error), 50))))
