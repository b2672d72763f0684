"""What the network's output means, and the losses on it.

The output is log(1 + target), because errors span centimetres to tens of metres. For the `class`
target it is a logit.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

_HIGHEST_LOG = 9.0
_HUBER_WIDTH = 0.2


def to_prediction(output: Tensor, is_class: bool) -> Tensor:
    return torch.sigmoid(output) if is_class else torch.expm1(output.clamp(0, _HIGHEST_LOG))


def output_for(prediction: float, is_class: bool) -> float:
    if not is_class:
        return math.log1p(prediction)
    probability = min(max(prediction, 1e-3), 1 - 1e-3)
    return math.log(probability / (1 - probability))


def summed_loss(output: Tensor, targets: Tensor, loss: str, is_class: bool) -> Tensor:
    """The loss over the pixels whose target is known. The class target has only cross-entropy."""
    known, values = targets.isfinite(), targets.nan_to_num()
    if is_class:
        losses = functional.binary_cross_entropy_with_logits(output, values, reduction="none")
    elif loss == "l1":
        # Past the cap the exponential goes on as a line, so a wild output still has a gradient.
        capped = output.clamp(max=_HIGHEST_LOG)
        losses = (torch.expm1(capped) + output - capped - values).abs()
    elif loss == "l1_log":
        losses = (output - values.log1p()).abs()
    elif loss == "huber_log":
        losses = functional.smooth_l1_loss(
            output, values.log1p(), reduction="none", beta=_HUBER_WIDTH
        )
    else:
        losses = (output - values.log1p()).square()
    return (losses * known).sum()
