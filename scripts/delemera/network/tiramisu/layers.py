"""The Tiramisu (FC-DenseNet; Jégou et al. 2017) with a regression head, built from a genome."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from delemera.network.genes import Genome


def _layer(inputs: int, outputs: int, kernel: int, dropout: float) -> nn.Sequential:
    return nn.Sequential(
        nn.BatchNorm2d(inputs),
        nn.ReLU(inplace=True),
        nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2),
        nn.Dropout2d(dropout),
    )


class Level(nn.Module):
    """Dense blocks in a row. Each layer sees every map before it in its block.

    On the way down a block passes on everything. Elsewhere it passes on only its new maps, as the
    stock network does before upsampling, so that width does not grow with each block.
    """

    def __init__(self, inputs: int, blocks: list[int], genome: Genome, keeps_input: bool) -> None:
        super().__init__()
        self.growth = growth = genome["growth"]
        self.keeps_input = keeps_input
        self.inputs = inputs
        self.width = inputs + sum(blocks) * growth
        self.blocks = nn.ModuleList()
        for layers in blocks:
            widths = range(inputs, inputs + layers * growth, growth)
            self.blocks.append(
                nn.ModuleList(
                    _layer(w, growth, genome["kernel"], genome["dropout"]) for w in widths
                )
            )
            inputs = layers * growth + (inputs if keeps_input else 0)
        self.outputs = inputs

    def forward(self, maps: Tensor) -> Tensor:
        for block in self.blocks:
            *layers, last = block.children()
            new = []
            for layer in layers:
                new.append(layer(maps))
                maps = torch.cat([maps, new[-1]], dim=1)
            pieces = [*([maps] if self.keeps_input else new), last(maps)]
            maps = torch.cat(pieces, dim=1) if len(pieces) > 1 else pieces[0]
        return maps


class Tiramisu(nn.Module):
    """Maps (batch, inputs, height, width) to (batch, outputs, height, width), at any size."""

    def __init__(self, genome: Genome, inputs: int, outputs: int = 1) -> None:
        super().__init__()
        width = genome["first_filters"]
        kernel = genome["first_kernel"]
        self.first = nn.Conv2d(inputs, width, kernel, padding=kernel // 2)
        self.encoder = nn.ModuleList()
        self.down = nn.ModuleList()
        skips = []
        for blocks in genome["encoder"]:
            self.encoder.append(level := Level(width, blocks, genome, keeps_input=True))
            width = level.outputs
            skips.append(width)
            self.down.append(_layer(width, width, 1, genome["dropout"]).append(nn.MaxPool2d(2)))
        self.bottleneck = level = Level(width, genome["bottleneck"], genome, keeps_input=False)
        self.up = nn.ModuleList()
        self.decoder = nn.ModuleList()
        for blocks in reversed(genome["decoder"]):
            width = level.outputs
            self.up.append(nn.ConvTranspose2d(width, width, 3, 2, padding=1, output_padding=1))
            level = Level(width + skips.pop(), blocks, genome, keeps_input=not skips)
            self.decoder.append(level)
        self.head = nn.Conv2d(level.outputs, outputs, 1)

    def _padded(self, side: int) -> int:
        """Halves evenly, and leaves batch normalisation more than one pixel at the bottom."""
        unit: int = 2 ** len(self.encoder)
        return max(2, -(-side // unit)) * unit

    def padded(self, chips: Tensor) -> Tensor:
        height, width = chips.shape[-2:]
        padding = (0, self._padded(width) - width, 0, self._padded(height) - height)
        return functional.pad(chips, padding) if any(padding) else chips

    def forward(self, chips: Tensor) -> Tensor:
        maps = self.first(self.padded(chips))
        skips = []
        for level, down in zip(self.encoder, self.down, strict=True):
            skips.append(level(maps))
            maps = down(skips[-1])
        maps = self.bottleneck(maps)
        for up, level in zip(self.up, self.decoder, strict=True):
            maps = level(torch.cat([up(maps), skips.pop()], dim=1))
        output: Tensor = self.head(maps)
        return output[..., : chips.shape[-2], : chips.shape[-1]]

    def training_flops(self, side: int) -> float:
        """The convolutions' operations for one square crop: one pass forward, two as large back."""
        depth = len(self.encoder)
        at_depth = [(self.first, 0), (self.head, 0), (self.bottleneck, depth)]
        for i in range(depth):
            at_depth += [(self.encoder[i], i), (self.down[i], i)]
            at_depth += [(self.up[i], depth - i), (self.decoder[i], depth - i - 1)]
        products = sum(
            conv.weight.numel() / 4**halvings
            for part, halvings in at_depth
            for conv in part.modules()
            if isinstance(conv, nn.Conv2d | nn.ConvTranspose2d)
        )
        return float(3 * 2 * products * self._padded(side) ** 2)
