"""Same-size convolutions of (chip, y, x, channel) tensors, and their gradients.

A dense layer has many inputs and few outputs, which is the shape that a CPU's kernels are worst at.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

# The float32 values in an AVX2 vector. Kernels round a channel count up to a multiple of it.
LANES = 8


def channels_first(maps: Tensor) -> Tensor:
    return maps.permute(0, 3, 1, 2)


def channels_last(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1).contiguous()


def convolve(maps: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    outputs, _, kernel, _ = weight.shape
    if kernel == 1:
        return functional.linear(maps, weight.flatten(1), bias)
    stride = 1
    alone, paired = (math.ceil(count / LANES) for count in (outputs, 2 * outputs))
    if maps.is_cpu and maps.shape[2] % 2 == 0 and paired * (kernel + 1) <= 2 * alone * kernel:
        # Two neighbours' outputs side by side fill the vectors better, and lie the same in memory.
        weight = torch.cat([functional.pad(weight, (0, 1)), functional.pad(weight, (1, 0))])
        bias, stride = bias.repeat(2), 2
    output = functional.conv2d(channels_first(maps), weight, bias, (1, stride), kernel // 2)
    return channels_last(output).view(*maps.shape[:3], outputs)


def _neighbourhoods(maps: Tensor, kernel: int) -> Tensor:
    """A row for each pixel, holding (y, x, channel) of the square around it."""
    padded = functional.pad(maps, (0, 0, *[kernel // 2] * 4))
    chip, y, x, _ = padded.stride()
    squares = padded.as_strided((*maps.shape[:3], kernel, kernel * x), (chip, y, x, y, 1))
    return squares.reshape(-1, kernel * kernel * x)


def weight_gradient(maps: Tensor, gradient: Tensor, kernel: int) -> Tensor:
    """One matrix product, for which only the few outputs' gradient is unfolded."""
    rows = gradient.flatten(0, 2) if kernel == 1 else _neighbourhoods(gradient, kernel)
    mirrored = (rows.T @ maps.flatten(0, 2)).view(kernel, kernel, -1, maps.shape[3])
    return mirrored.flip(0, 1).permute(2, 3, 0, 1)


def input_gradient(weight: Tensor, gradient: Tensor) -> Tensor:
    kernel = weight.shape[-1]
    if kernel == 1:
        return gradient @ weight.flatten(1)
    mirrored = weight.transpose(0, 1).flip(2, 3)
    return channels_last(functional.conv2d(channels_first(gradient), mirrored, padding=kernel // 2))
