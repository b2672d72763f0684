"""A small U-Net."""

import torch
from torch import Tensor, nn
from torch.nn import functional


def block(inputs: int, outputs: int) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


class UNet(nn.Module):
    def __init__(self, channels: int, width: int, depth: int) -> None:
        super().__init__()
        widths = [width * 2**level for level in range(depth + 1)]
        self.first = block(channels, width)
        self.down = nn.ModuleList(block(narrow, 2 * narrow) for narrow in widths[:-1])
        self.up = nn.ModuleList(block(3 * narrow, narrow) for narrow in reversed(widths[:-1]))
        self.last = nn.Conv2d(width, 1, 1)

    def forward(self, chips: Tensor) -> Tensor:
        maps, skipped = self.first(chips), []
        for down in self.down:
            skipped.append(maps)
            maps = down(functional.max_pool2d(maps, 2))
        for up in self.up:
            larger = functional.interpolate(maps, scale_factor=2)
            maps = up(torch.cat([larger, skipped.pop()], dim=1))
        return self.last(maps)


def build(channels: int, width: int = 8, depth: int = 2) -> nn.Module:
    return UNet(channels, width, depth)
