"""How a Tiramisu starts from the weights of its parent, which has another shape.

Each feature map gets a name that says where it is made. Weights are copied by name, so a child
with more layers or maps starts by computing what its parent did.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from delemera.network.tiramisu.layers import Tiramisu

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


@torch.no_grad()
def inherit(child: Tiramisu, parent: Tiramisu) -> None:
    """Maps that the parent lacks keep their random weights, and old maps start by ignoring them."""
    old_parts = {place: rest for place, *rest in _parts(parent)}
    for place, module, reads, writes in _parts(child):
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
