"""A genome's optimiser and learning-rate schedule."""

import math
from collections.abc import Iterable

import torch
from torch import nn, optim

from delemera.network.genes import TrainerGenes

_WARM_UP_SHARE = 0.2


def as_one_parameter(parameters: list[nn.Parameter]) -> nn.Parameter:
    """Makes these parameters, and their gradients, views of one. Clear its gradient in place.

    On a CPU, clipping and updating them one by one takes a quarter of a small network's step.
    """
    whole = nn.Parameter(parameters[0].new_empty(sum(one.numel() for one in parameters)))
    whole.grad, start = torch.zeros_like(whole), 0
    for one in parameters:
        layout = one.shape, one.stride(), start
        one.data = whole.data.as_strided(*layout).copy_(one.data)
        one.grad = whole.grad.as_strided(*layout)
        start += one.numel()
    return whole


def make_optimizer(parameters: Iterable[nn.Parameter], genes: TrainerGenes) -> optim.Optimizer:
    rate, momentum, decay = genes.learning_rate, genes.momentum, genes.weight_decay
    if genes.optimizer == "adamw":
        # Fused, it saves a tenth of a small network's step. A CPU has had that since torch 2.4.
        fused = torch.__version__ >= "2.4"
        return optim.AdamW(
            parameters, rate, (momentum, 0.99), weight_decay=decay, fused=fused, foreach=not fused
        )
    if genes.optimizer == "rmsprop":
        # Momentum here sums the steps, so without the factor it would also multiply the rate.
        rate *= 1 - momentum
        return optim.RMSprop(parameters, rate, momentum=momentum, weight_decay=decay, foreach=True)
    return optim.SGD(parameters, rate, momentum, weight_decay=decay, foreach=True)


def rate_factor(schedule: str, progress: float) -> float:
    """The share of the learning rate to use when `progress`, 0 to 1, of the steps are done."""
    if schedule == "constant":
        return 1.0
    if schedule == "one_cycle":
        if progress < _WARM_UP_SHARE:
            return 0.04 + 0.96 * progress / _WARM_UP_SHARE
        progress = (progress - _WARM_UP_SHARE) / (1 - _WARM_UP_SHARE)
    return (1 + math.cos(math.pi * progress)) / 2
