"""Batch normalisation by the whole batch, however that is divided among ranks and passes.

A crop that is normalised by itself loses its own level, which prediction then keeps. torch's
`SyncBatchNorm` needs a GPU, and knows nothing of passes.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import cast

import torch
from torch import Tensor, distributed, nn


class _SumOverRanks(torch.autograd.Function):
    """Every rank's loss depends on the sum, so the gradients are summed over the ranks too."""

    @staticmethod
    def forward(_: object, values: Tensor) -> Tensor:
        total = values.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(context: object, *gradients: Tensor) -> Tensor:
        return _SumOverRanks.forward(context, *gradients)


def _track(norm: nn.BatchNorm2d, mean: Tensor, variance: Tensor) -> None:
    if norm.running_mean is not None and norm.running_var is not None:
        batches = cast(Tensor, norm.num_batches_tracked).add_(1)
        momentum = 1 / int(batches) if norm.momentum is None else norm.momentum
        norm.running_mean.lerp_(mean.detach(), momentum)
        norm.running_var.lerp_(variance.detach(), momentum)


class WholeBatchNorm:
    """Takes over a network's normalisation. A rank with no crop of its own has a `weight` of 0."""

    def __init__(self, network: nn.Module, is_shared: bool, weight: float) -> None:
        self._is_shared = is_shared
        self._weight = weight
        self._is_surveying = False
        self._surveyed: dict[nn.Module, Tensor] = {}
        for module in network.modules():
            if type(module) is nn.BatchNorm2d:
                module.forward = partial(self._forward, module)  # type: ignore[method-assign]

    @contextmanager
    def surveying(self) -> Iterator[None]:
        """Measure the batch's statistics for its parts to use, without gradients to save memory."""
        self._is_surveying = True
        with torch.no_grad():
            yield
        self._is_surveying = False

    def _forward(self, norm: nn.BatchNorm2d, values: Tensor) -> Tensor:
        if not norm.training:
            return nn.BatchNorm2d.forward(norm, values)
        pixels = (0, 2, 3)
        lengths = torch.linalg.vector_norm(values, dim=pixels, dtype=torch.float32)
        counts = torch.full_like(lengths, values[:, 0].numel())
        sums = self._weight * torch.stack(
            [counts, values.sum(pixels, dtype=torch.float32), lengths.square()]
        )
        if self._is_shared:
            sums = _SumOverRanks.apply(sums)
        count = sums[0].detach()
        moments = sums[1:] / count
        is_part = norm in self._surveyed and not self._is_surveying
        if self._is_surveying:
            self._surveyed[norm] = moments
        elif is_part:
            # The values are the survey's, and the gradients the part's own.
            moments = self._surveyed[norm] + moments - moments.detach()
        mean, mean_square = moments
        variance = (mean_square - mean.square()).clamp(min=0)
        if not is_part:
            _track(norm, mean, variance * count / (count - 1))
        scale = (variance + norm.eps).rsqrt() * (norm.weight if norm.affine else 1)
        shift = (norm.bias if norm.affine else 0) - mean * scale
        # CUDA's autocast would keep a float32 copy of the values for the backward pass.
        with torch.autocast(values.device.type, enabled=False):
            normalized = torch.addcmul(shift[:, None, None], values, scale[:, None, None])
        return normalized.to(values.dtype)
