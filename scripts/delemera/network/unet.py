"""A plain U-Net (Ronneberger et al. 2015), whose levels add to their skips.

Most of its weights work at half resolution and less, so it is cheap on large rasters.
"""

from itertools import pairwise
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from delemera.network.base import EncoderDecoder
from delemera.network.genes import Genome


def _layer(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class UNet(EncoderDecoder):
    """Each of its `levels` has `filters` more maps than the one above it."""

    def __init__(self, genome: Genome, inputs: int, outputs: int = 1) -> None:
        super().__init__()
        self.channels = inputs
        widths = [genome["filters"] * (level + 1) for level in range(genome["levels"] + 1)]
        kernel = genome["first_kernel"]
        self.first = nn.Conv2d(inputs, widths[0], kernel, padding=kernel // 2)
        self.down = nn.ModuleList()
        self.narrow = nn.ModuleList()
        self.up = nn.ModuleList()
        for upper, lower in pairwise(widths):
            more = [_layer(lower, lower) for _ in range(genome["convolutions"] - 1)]
            self.down.append(nn.Sequential(_layer(upper, lower, stride=2), *more))
            self.narrow.append(nn.Conv2d(lower, upper, 1))
            self.up.append(_layer(upper, upper))
        self.head = nn.Conv2d(widths[0], outputs, 1)

    def forward(self, chips: Tensor) -> Tensor:
        height, width = chips.shape[-2:]
        skips = [self.first(self.padded(chips)).relu_()]
        for down in self.down:
            skips.append(down(skips[-1]))
        maps = skips.pop()
        for narrow, up in zip(reversed(self.narrow), reversed(self.up), strict=True):
            maps = up(functional.interpolate(narrow(maps), scale_factor=2.0).add_(skips.pop()))
        output: Tensor = self.head(maps)
        return output[..., :height, :width]

    @torch.no_grad()
    def inherit(self, parent: Self) -> None:
        """Take the weights that both have. Old maps start by ignoring new ones."""
        old = parent.state_dict()
        for name, weight in self.state_dict().items():
            if name in old:
                _copy_shared(weight, old[name])
            elif name.startswith("narrow."):
                weight.zero_()
            elif name.startswith("up.") and weight.ndim == 4:
                nn.init.dirac_(weight)


def _copy_shared(weight: Tensor, old: Tensor) -> None:
    if weight.ndim == 4:
        # A negative margin crops the kernel.
        old = functional.pad(old, [(weight.shape[2] - old.shape[2]) // 2] * 4)
        weight[: len(old)] = 0
    shared = tuple(slice(min(sides)) for sides in zip(weight.shape, old.shape, strict=True))
    weight[shared] = old[shared]
