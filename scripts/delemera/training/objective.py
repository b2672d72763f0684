"""What the network's output means, and the losses on it."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from delemera.files import Record

_HUBER_WIDTH = 0.2


class Objective:
    """The prediction is softplus(output) times the mean target, or for `class` a sigmoid."""

    def __init__(self, fitted: Record) -> None:
        self._is_class: bool = fitted["target"] == "class"
        self._constant: float = fitted["baselines"]["constant"]
        self._scale: float = max(fitted["target_mean"], 1e-3)

    def prediction(self, output: Tensor) -> Tensor:
        return (
            torch.sigmoid(output) if self._is_class else self._scale * functional.softplus(output)
        )

    def constant_output(self) -> float:
        """The output that predicts the best constant."""
        if not self._is_class:
            return math.log(math.expm1(max(self._constant / self._scale, 1e-2)))
        probability = min(max(self._constant, 1e-3), 1 - 1e-3)
        return math.log(probability / (1 - probability))

    def summed_loss(self, output: Tensor, targets: Tensor, loss: str) -> Tensor:
        """Over the pixels whose target is known. The class target has only cross-entropy."""
        known, values = targets.isfinite(), targets.nan_to_num()
        if self._is_class:
            losses = functional.binary_cross_entropy_with_logits(output, values, reduction="none")
            return (losses * known).sum()
        said = self.prediction(output)
        gaps = said.log1p() - values.log1p() if loss == "l1_log" else (said - values) / self._scale
        if loss == "huber":
            losses = functional.smooth_l1_loss(
                gaps, torch.zeros_like(gaps), reduction="none", beta=_HUBER_WIDTH
            )
        else:
            losses = gaps.square() if loss == "mse" else gaps.abs()
        return (losses * known).sum()
