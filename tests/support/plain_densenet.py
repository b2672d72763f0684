"""The peer: an FC-DenseNet as it is usually written in torch, concatenating at each layer.

Its modules have the names of ours, so that one `state_dict` loads into both.
"""

import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from delemera.network.tiramisu.genome import stock_genome


def _layer(inputs: int, outputs: int, kernel: int, dropout: float) -> list[nn.Module]:
    conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2)
    return [nn.BatchNorm2d(inputs), nn.ReLU(inplace=True), conv, nn.Dropout2d(dropout)]


class DenseBlock(nn.ModuleList):
    def __init__(self, inputs: int, layers: int, genome: dict[str, Any], keeps_input: bool) -> None:
        growth = genome["growth"]
        super().__init__(
            nn.Sequential(*_layer(inputs + i * growth, growth, genome["kernel"], genome["dropout"]))
            for i in range(layers)
        )
        self.keeps_input = keeps_input
        self.outputs = layers * growth + (inputs if keeps_input else 0)

    def forward(self, maps: Tensor) -> Tensor:
        new = []
        for layer in self:
            new.append(layer(maps))
            if self.keeps_input or len(new) < len(self):
                maps = torch.cat([maps, new[-1]], dim=1)
        return maps if self.keeps_input else torch.cat(new, dim=1)


class Blocks(nn.Module):
    def __init__(self, width: int, sizes: list[int], genome: dict[str, Any], keeps: bool) -> None:
        super().__init__()
        self.blocks = nn.Sequential()
        for layers in sizes:
            self.blocks.append(block := DenseBlock(width, layers, genome, keeps))
            width = block.outputs
        self.outputs = width

    def forward(self, maps: Tensor) -> Tensor:
        output: Tensor = self.blocks(maps)
        return output


class PlainDenseNet(nn.Module):
    """Height and width must halve evenly at every level."""

    def __init__(self, genome: dict[str, Any], inputs: int) -> None:
        super().__init__()
        width, kernel = genome["first_filters"], genome["first_kernel"]
        self.first = nn.Conv2d(inputs, width, kernel, padding=kernel // 2)
        self.encoder, self.down, skips = nn.ModuleList(), nn.ModuleList(), []
        for sizes in genome["encoder"]:
            self.encoder.append(level := Blocks(width, sizes, genome, keeps=True))
            skips.append(width := level.outputs)
            transition = _layer(width, width, 1, genome["dropout"])
            self.down.append(nn.Sequential(*transition, nn.MaxPool2d(2)))
        self.bottleneck = level = Blocks(width, genome["bottleneck"], genome, keeps=False)
        self.up, self.decoder = nn.ModuleList(), nn.ModuleList()
        for sizes in reversed(genome["decoder"]):
            width = level.outputs
            self.up.append(nn.ConvTranspose2d(width, width, 3, 2, padding=1, output_padding=1))
            level = Blocks(width + skips.pop(), sizes, genome, keeps=not skips)
            self.decoder.append(level)
        self.head = nn.Conv2d(level.outputs, 1, 1)

    def forward(self, chips: Tensor) -> Tensor:
        maps, skips = self.first(chips), []
        for level, down in zip(self.encoder, self.down, strict=True):
            skips.append(level(maps))
            maps = down(skips[-1])
        maps = self.bottleneck(maps)
        for up, level in zip(self.up, self.decoder, strict=True):
            maps = level(torch.cat([up(maps), skips.pop()], dim=1))
        output: Tensor = self.head(maps)
        return output


SMALL = stock_genome() | {
    "encoder": [[1], [2]], "bottleneck": [2], "decoder": [[1], [1]], "growth": 8,
    "first_filters": 8, "dropout": 0.0,
}  # fmt: skip


def peak_bytes(step: Callable[[], None], device: str) -> int:
    """The most that torch's allocator holds during the step, above what it held before."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        step()
        return torch.cuda.max_memory_allocated() - before
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        step()
    results: Any = profile.kineto_results
    changes = [(e.start_ns(), e.nbytes()) for e in results.events() if e.name() == "[memory]"]
    return int(max(itertools.accumulate(size for _, size in sorted(changes))))
