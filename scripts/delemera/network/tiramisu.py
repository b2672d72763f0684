"""The Tiramisu (FC-DenseNet; Jégou et al. 2017) with a regression head, built from a genome."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from delemera.network.convolutions import channels_last
from delemera.network.folded_head import folded_head
from delemera.network.genome import Genome
from delemera.network.lean_pass import MOMENTUM, LeanPass
from delemera.network.shared_maps import EPSILON, SharedMaps


def _layer(inputs: int, outputs: int, kernel: int, dropout: float) -> nn.Sequential:
    return nn.Sequential(
        nn.BatchNorm2d(inputs, EPSILON, MOMENTUM),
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
        growth, self.keeps_input = genome["growth"], keeps_input
        self.inputs, self.width = inputs, inputs + sum(blocks) * growth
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

    def forward(self, maps: Tensor, head: nn.Conv2d | None = None) -> Tensor:
        """The outputs, or what `head` makes of them."""
        for block in self.blocks:
            *layers, last = list[Any](block.children())
            new = []
            for layer in layers:
                new.append(layer(maps))
                maps = torch.cat([maps, new[-1]], dim=1)
            if head is not None and block is self.blocks[-1]:
                return folded_head(last, head, maps)
            pieces = [*([maps] if self.keeps_input else new), last(maps)]
            maps = torch.cat(pieces, dim=1) if len(pieces) > 1 else pieces[0]
        return maps

    def lean_forward(self, lean: LeanPass, shared: SharedMaps, start: int, is_skip: bool) -> slice:
        """The same, on inputs that lie in `shared` from `start`. Returns the outputs' channels."""
        stop, last = start + self.inputs, start + self.width
        for block in self.blocks:
            given = stop
            for layer in list[Any](block.children()):
                maps = lean.layer(layer, shared, slice(start, stop))
                new = slice(stop, stop := stop + maps.shape[3])
                write = lean.write if is_skip or stop < last else lean.write_raw
                write(shared, new, maps)
            start = start if self.keeps_input else given
        return slice(start, stop)


class Tiramisu(nn.Module):
    """Maps (batch, inputs, height, width) to (batch, 1, height, width), at any height and width.

    On the `tuned_devices` it takes two short cuts, which change its numbers only by rounding. It
    trains by `LeanPass` once the head's input holds `lean_from` values, and otherwise uses
    `folded_head`. Hooks on the submodules that they replace do not run.
    """

    # Both save arithmetic or memory at the price of more calls, and calls are what limit a GPU.
    tuned_devices: tuple[str, ...] = ("cpu",)
    lean_from = 2**22

    def __init__(self, genome: Genome, inputs: int) -> None:
        super().__init__()
        width, kernel = genome["first_filters"], genome["first_kernel"]
        self.first = nn.Conv2d(inputs, width, kernel, padding=kernel // 2)
        self.encoder, self.down = nn.ModuleList(), nn.ModuleList()
        skips = []
        for blocks in genome["encoder"]:
            self.encoder.append(level := Level(width, blocks, genome, keeps_input=True))
            skips.append(width := level.outputs)
            self.down.append(_layer(width, width, 1, genome["dropout"]).append(nn.MaxPool2d(2)))
        self.bottleneck = level = Level(width, genome["bottleneck"], genome, keeps_input=False)
        self.up, self.decoder = nn.ModuleList(), nn.ModuleList()
        for blocks in reversed(genome["decoder"]):
            width = level.outputs
            self.up.append(nn.ConvTranspose2d(width, width, 3, 2, padding=1, output_padding=1))
            level = Level(width + skips.pop(), blocks, genome, keeps_input=not skips)
            self.decoder.append(level)
        self.head = nn.Conv2d(level.outputs, 1, 1)

    def _padded(self, side: int) -> int:
        """Halves evenly, and leaves batch normalisation more than one pixel at the bottom."""
        unit: int = 2 ** len(self.encoder)
        return max(2, -(-side // unit)) * unit

    def forward(self, chips: Tensor) -> Tensor:
        height, width = chips.shape[-2:]
        padding = (0, self._padded(width) - width, 0, self._padded(height) - height)
        maps = self.first(functional.pad(chips, padding) if any(padding) else chips)
        is_tuned = maps.device.type in self.tuned_devices
        is_large = maps.numel() // maps.shape[1] * self.head.in_channels >= self.lean_from
        if is_tuned and is_large and self.training and maps.requires_grad:
            lean = LeanPass()
            with torch.no_grad(), torch.autocast(maps.device.type, enabled=False):
                output = self._lean_forward(lean, channels_last(maps))
            output = lean.attach(maps, output)
        else:
            output = self._autograd_forward(maps, self.head if is_tuned else None)
        return output[..., :height, :width] if any(padding) else output

    def _autograd_forward(self, maps: Tensor, folded: nn.Conv2d | None) -> Tensor:
        skips = []
        for level, down in zip(self.encoder, self.down, strict=True):
            skips.append(level(maps))
            maps = down(skips[-1])
        maps = self.bottleneck(maps)
        for up, level in zip(self.up, self.decoder, strict=True):
            maps = torch.cat([up(maps), skips.pop()], dim=1)
            maps = level(maps, None if skips else folded)
        return self.head(maps) if folded is None else maps

    def _lean_forward(self, lean: LeanPass, maps: Tensor) -> Tensor:
        """A level's channels are the upsampled maps, then the encoder's, then the decoder's."""
        encoder, decoder = list[Any](self.encoder), list[Any](self.decoder)
        levels = []
        for level, down, across in zip(encoder, list[Any](self.down), decoder[::-1], strict=True):
            levels.append(shared := SharedMaps(maps, across.width))
            start = across.inputs - level.outputs
            lean.write(shared, slice(start, start + level.inputs), maps)
            maps = lean.layer(down, shared, level.lean_forward(lean, shared, start, is_skip=True))
        shared = SharedMaps(maps, self.bottleneck.width)
        lean.write(shared, slice(0, self.bottleneck.inputs), maps)
        outputs = self.bottleneck.lean_forward(lean, shared, 0, is_skip=False)
        for up, level in zip(self.up, decoder, strict=True):
            maps, shared = lean.up(up, shared, outputs), levels.pop()
            lean.write(shared, slice(0, maps.shape[3]), maps)
            outputs = level.lean_forward(lean, shared, 0, is_skip=False)
        lean.update_running_statistics()
        return lean.head(self.head, shared, outputs)

    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())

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
