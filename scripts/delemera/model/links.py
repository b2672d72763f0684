"""What the network's output means for each kind of target, and the losses on it."""

import math
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional

from delemera.dataset.fitted import FittedVariant

_HUBER_WIDTH = 0.2


class Link(Protocol):
    def prediction(self, output: Tensor) -> Tensor: ...

    def output_for(self, constant: float) -> float: ...

    def losses(self, output: Tensor, targets: Tensor, loss: str) -> Tensor: ...


@dataclass(frozen=True)
class RootLink:
    """softplus(output) is the target's square root.

    Errors span centimetres to tens of metres, which a linear output learns slowly. A logarithm
    turns one odd input into a prediction of kilometres.
    """

    largest: float

    def prediction(self, output: Tensor) -> Tensor:
        """Never more than any training pixel had."""
        return functional.softplus(output).square().clamp(max=self.largest)

    def output_for(self, constant: float) -> float:
        return math.log(math.expm1(math.sqrt(max(constant, 1e-3))))

    def losses(self, output: Tensor, targets: Tensor, loss: str) -> Tensor:
        said = functional.softplus(output).square()
        if loss in ("l1", "mse"):
            misses: Tensor = (said - targets).abs() ** (2 if loss == "mse" else 1)
            return misses
        if loss == "l1_root":
            return ((1 + said).sqrt() - (1 + targets).sqrt()).abs()
        width = _HUBER_WIDTH if loss == "huber_log" else 0
        return functional.smooth_l1_loss(
            said.log1p(), targets.log1p(), reduction="none", beta=width
        )


class LogitLink:
    """Its only loss is cross-entropy."""

    def prediction(self, output: Tensor) -> Tensor:
        return torch.sigmoid(output)

    def output_for(self, constant: float) -> float:
        constant = max(constant, 1e-3)
        return math.log(constant / max(1 - constant, 1e-3))

    def losses(self, output: Tensor, targets: Tensor, loss: str) -> Tensor:
        return functional.binary_cross_entropy_with_logits(output, targets, reduction="none")


def link_of(fitted: FittedVariant) -> Link:
    return LogitLink() if fitted.goal.link == "logit" else RootLink(fitted.largest_target)
