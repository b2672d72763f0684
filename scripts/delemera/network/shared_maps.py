"""One level's feature maps, stored and normalised once for all the layers that read them.

Every batch normalisation of a map sees the same mean and variance, and differs only in its scale
and shift. Tensors here are (chip, y, x, channel), and `channels` is a slice of the last axis.
"""

from functools import cached_property

import torch
from torch import Tensor

EPSILON = 1e-5
_PIXELS = (0, 1, 2)


def _along_row(values: Tensor, maps: Tensor) -> Tensor:
    """A value for each channel, repeated: a CPU cannot vectorise a loop over a few channels."""
    return values.expand(maps.shape[2], -1).contiguous()


class SharedMaps:
    """`values` holds (map - `mean`) / `deviation`, and `gradient` is with respect to that."""

    def __init__(self, like: Tensor, channels: int) -> None:
        self.values = like.new_empty(*like.shape[:3], channels)
        self.pixels = like.shape[:3].numel()
        # Sums over pixels would overflow, or lose their digits, in half precision.
        self.precise = torch.promote_types(like.dtype, torch.float32)
        statistics = like.new_zeros(5, channels, dtype=self.precise)
        self.mean, self.variance, self.deviation, self._by_mean, self._by_variance = statistics
        self.deviation.fill_(1)

    @cached_property
    def gradient(self) -> Tensor:
        return torch.zeros_like(self.values)

    def write(self, channels: slice, maps: Tensor) -> None:
        """Normalise and keep `maps`, which is used up."""
        maps = maps.to(self.precise)
        mean = torch.mean(maps, _PIXELS, out=self.mean[channels])
        maps.sub_(_along_row(mean, maps))
        variance = torch.mean(maps * maps, _PIXELS, out=self.variance[channels])
        deviation = torch.sqrt(variance + EPSILON, out=self.deviation[channels])
        torch.mul(maps, deviation.reciprocal(), out=self.values[..., channels])

    def written_gradient(self, channels: slice) -> Tensor:
        """The gradient of what `write` was given, once every reader has added its own."""
        factor = self.deviation[channels].reciprocal()
        gradient = torch.addcmul(
            self.gradient[..., channels], self.values[..., channels], self._by_variance[channels]
        )
        gradient.add_(_along_row(self._by_mean[channels], gradient))
        return gradient.mul_(_along_row(factor, gradient)).to(self.values.dtype)

    def scaled(self, channels: slice, scale: Tensor, shift: Tensor) -> Tensor:
        values = self.values[..., channels]
        return torch.addcmul(shift, values, scale, out=values.new_empty(values.shape))

    def add_normalized_gradient(
        self, channels: slice, scale: Tensor, gradient: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Take the gradient of a batch normalisation's output; return its scale's and shift's.

        `gradient` is used up. What flows through the statistics waits for `written_gradient`.
        """
        self.gradient[..., channels].addcmul_(gradient, scale)
        of_shift = gradient.sum(_PIXELS, dtype=self.precise)
        of_scale = gradient.mul_(self.values[..., channels]).sum(_PIXELS, dtype=self.precise)
        self._by_mean[channels].addcmul_(of_shift, scale, value=-1 / self.pixels)
        self._by_variance[channels].addcmul_(of_scale, scale, value=-1 / self.pixels)
        return of_scale, of_shift
