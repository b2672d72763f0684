"""What the network's output means, and the losses on it."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from delemera.files import Record

_HUBER_WIDTH, _HIGHEST_LOG = 0.2, 9.0


class Objective:
    """softplus(output) is log(1 + target), because errors span centimetres to tens of metres.

    For the `class` target the output is a logit.
    """

    def __init__(self, fitted: Record) -> None:
        self._is_class: bool = fitted["target"] == "class"
        self._constant: float = fitted["baselines"]["constant"]

    def prediction(self, output: Tensor) -> Tensor:
        if self._is_class:
            return torch.sigmoid(output)
        return functional.softplus(output).clamp(max=_HIGHEST_LOG).expm1()

    def constant_output(self) -> float:
        """The output that predicts the best constant."""
        constant = max(self._constant, 1e-3)
        return math.log(constant / max(1 - constant, 1e-3) if self._is_class else constant)

    def summed_loss(self, output: Tensor, targets: Tensor, loss: str) -> Tensor:
        """Over the pixels whose target is known. The class target has only cross-entropy."""
        known, values = targets.isfinite(), targets.nan_to_num()
        if self._is_class:
            losses = functional.binary_cross_entropy_with_logits(output, values, reduction="none")
        elif loss in ("l1", "mse"):
            losses = (self.prediction(output) - values).abs() ** (2 if loss == "mse" else 1)
        else:
            logs, width = functional.softplus(output), _HUBER_WIDTH if loss == "huber_log" else 0
            losses = functional.smooth_l1_loss(logs, values.log1p(), reduction="none", beta=width)
        return (losses * known).sum()
