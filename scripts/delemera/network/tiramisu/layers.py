"""The Tiramisu (FC-DenseNet; Jégou et al. 2017) with a regression head, built from a genome."""

from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from delemera.network.base import EncoderDecoder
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
        growth = genome["growth"]
        self.keeps_input = keeps_input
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


class Tiramisu(EncoderDecoder):
    """Dense levels down and up, with a skip from each on the way down to its twin."""

    def __init__(self, genome: Genome, inputs: int, outputs: int = 1) -> None:
        super().__init__()
        self.channels = inputs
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

    @torch.no_grad()
    def inherit(self, parent: Self) -> None:
        """Take the weights of a parent of another shape, and start by computing what it did.

        Each feature map gets a name that says where it is made, and weights are copied by name.
        Maps that the parent lacks keep their random weights, and old maps start by ignoring them.
        """
        old_parts = {place: rest for place, *rest in _parts(parent)}
        for place, module, reads, writes in _parts(self):
            if place not in old_parts:
                continue
            old, old_reads, old_writes = list[Any](old_parts[place])
            rows, old_rows = _shared(writes, old_writes)
            if isinstance(module, nn.BatchNorm2d):
                for name in ("weight", "bias", "running_mean", "running_var"):
                    getattr(module, name)[rows] = getattr(old, name)[old_rows]
                continue
            columns, old_columns = _shared(reads, old_reads)
            if not len(columns):
                continue
            weight = _by_output(module)
            old_weight = _by_output(old)
            # A negative margin crops the kernel.
            resized = functional.pad(old_weight, [(weight.shape[2] - old_weight.shape[2]) // 2] * 4)
            weight[rows] = 0
            weight[rows[:, None], columns] = resized[old_rows[:, None], old_columns]
            module.get_parameter("bias")[rows] = old.bias[old_rows]


# A module's place, the module, and the names of the maps that it reads and writes.
Part = tuple[str, nn.Module, list[str], list[str]]


def _made_by(place: str, conv: Any) -> list[str]:
    return [f"{place}/{index}" for index in range(conv.out_channels)]


def _parts(network: Tiramisu) -> list[Part]:
    parts: list[Part] = []

    def add(place: str, conv: Any, reads: list[str], writes: list[str] | None = None) -> list[str]:
        if isinstance(conv, nn.Sequential):
            parts.append((f"{place} norm", conv[0], reads, reads))
            conv = conv[2]
        parts.append((place, conv, reads, writes or _made_by(place, conv)))
        return parts[-1][3]

    def add_level(place: str, level: Any, maps: list[str]) -> list[str]:
        for number, block in enumerate(level.blocks):
            new: list[str] = []
            for index, layer in enumerate(block):
                new += add(f"{place}.{number}.{index}", layer, maps + new)
            maps = maps + new if level.keeps_input else new
        return maps

    maps = add("first", network.first, [str(index) for index in range(network.first.in_channels)])
    skips = []
    for depth, (level, down) in enumerate(zip(network.encoder, network.down, strict=True)):
        maps = add_level(f"encoder{depth}", level, maps)
        skips.append(maps)
        maps = add(f"down{depth}", down, maps, [f"down {name}" for name in maps])
    maps = add_level(f"bottleneck{len(skips)}", network.bottleneck, maps)
    for up, level in zip(network.up, network.decoder, strict=True):
        skip = skips.pop()
        depth = len(skips)
        raised = add(f"up{depth}", up, maps, [f"up {name}" for name in maps])
        maps = add_level(f"decoder{depth}", level, raised + skip)
    add("head", network.head, maps)
    return parts


def _shared(ours: list[str], theirs: list[str]) -> tuple[Tensor, Tensor]:
    """Where the names that both have lie in each."""
    places = {name: index for index, name in enumerate(theirs)}
    pairs = [(index, places[name]) for index, name in enumerate(ours) if name in places]
    return torch.tensor(pairs, dtype=torch.long).view(-1, 2).unbind(dim=1)  # type: ignore[return-value]


def _by_output(conv: Any) -> Tensor:
    weight: Tensor = conv.weight
    return weight.transpose(0, 1) if isinstance(conv, nn.ConvTranspose2d) else weight
