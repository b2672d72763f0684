"""What the network's output means, and the losses on it."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from delemera.core.files import Record

_HUBER_WIDTH = 0.2


class Objective:
    """softplus(output) is the target's square root. For the `class` target the output is a logit.

    Errors span centimetres to tens of metres, which a linear output learns slowly. A logarithm
    turns one odd input into a prediction of kilometres.
    """

    def __init__(self, fitted: Record) -> None:
        self._is_class: bool = fitted["target"] == "class"
        self._constant: float = fitted["baselines"]["constant"]
        self._largest: float = fitted["largest_target"]

    def prediction(self, output: Tensor) -> Tensor:
        """Never more than any training pixel had."""
        if self._is_class:
            return torch.sigmoid(output)
        return functional.softplus(output).square().clamp(max=self._largest)

    def constant_output(self) -> float:
        """The output that predicts the best constant."""
        constant = max(self._constant, 1e-3)
        if self._is_class:
            return math.log(constant / max(1 - constant, 1e-3))
        return math.log(math.expm1(math.sqrt(constant)))

    def summed_loss(self, output: Tensor, targets: Tensor, loss: str) -> Tensor:
        """Over the pixels whose target is known. The class target has only cross-entropy."""
        known, values = targets.isfinite(), targets.nan_to_num()
        if self._is_class:
            losses = functional.binary_cross_entropy_with_logits(output, values, reduction="none")
            return (losses * known).sum()
        said = functional.softplus(output).square()
        if loss in ("l1", "mse"):
            losses = (said - values).abs() ** (2 if loss == "mse" else 1)
        elif loss == "l1_root":
            losses = ((1 + said).sqrt() - (1 + values).sqrt()).abs()
        else:
            losses = functional.smooth_l1_loss(
                said.log1p(), values.log1p(), reduction="none",
                beta=_HUBER_WIDTH if loss == "huber_log" else 0,
            )  # fmt: skip
        return (losses * known).sum()
