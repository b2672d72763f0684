"""The last dense layer and the head as one convolution with a single output.

Nothing but dropout lies between the two, so the layer's maps need never be made. It works at full
size on many inputs, so it can be a third of a small network's arithmetic.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


def folded_head(layer: nn.Sequential, head: Any, maps: Tensor) -> Tensor:
    """`head(torch.cat([maps, layer(maps)], dim=1))`."""
    norm, relu, conv, dropout = list[Any](layer)
    chips, inputs, _, _ = maps.shape
    growth, _, kernel, _ = conv.weight.shape
    direct, shares = head.weight.permute(0, 2, 3, 1).flatten().split([inputs, growth])
    # Dropout removes other maps from each chip, so each chip has its own folded weights.
    shares = shares * dropout(shares.new_ones(chips, growth, 1, 1)).flatten(1)
    taps = shares @ conv.weight.permute(0, 2, 3, 1).flip(1, 2).flatten(1)
    taps = taps.view(chips, kernel, kernel, inputs).to(maps.dtype)
    output: Tensor = _OneMap.apply(relu(norm(maps)), taps)
    bias = torch.addmv(head.bias, shares, conv.bias)
    return output + (_pixel_rows(maps) @ direct + bias[:, None]).view_as(output)


def _pixel_rows(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1).flatten(1, 2)


class _OneMap(torch.autograd.Function):
    """Each chip convolved with its own mirrored (y, x, channel) taps.

    Autograd would order the backward products so that they take three times as long.
    """

    @staticmethod
    def forward(ctx: Any, maps: Tensor, taps: Tensor) -> Tensor:
        ctx.save_for_backward(maps, taps)
        kernel, by_tap = taps.shape[1], torch.bmm(taps.flatten(1, 2), _pixel_rows(maps).mT)
        return functional.fold(by_tap, (maps.shape[2], maps.shape[3]), kernel, padding=kernel // 2)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        maps, taps = ctx.saved_tensors
        chips, channels, height, width = maps.shape
        padded = functional.pad(gradient, [taps.shape[1] // 2] * 4)
        by_tap = padded.unfold(2, height, 1).unfold(3, width, 1).reshape(chips, -1, height * width)
        of_maps = torch.bmm(by_tap.mT, taps.flatten(1, 2)).view(chips, height, width, channels)
        return of_maps.permute(0, 3, 1, 2), torch.bmm(by_tap, _pixel_rows(maps)).view_as(taps)
