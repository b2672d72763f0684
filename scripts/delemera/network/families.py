"""What the trainer needs of a kind of network. Its genes are in `genes` and `tiramisu.genome`."""

from pathlib import Path
from typing import Protocol, TypeVar

import torch
from torch import nn

from delemera.core.user_code import Code
from delemera.network.genes import Genome, family_name
from delemera.network.own import OwnFamily
from delemera.network.tiramisu.inheritance import inherit
from delemera.network.tiramisu.layers import Tiramisu
from delemera.network.unet import UNet

N = TypeVar("N", bound=nn.Module)


class Family(Protocol[N]):
    """Its networks map (chip, channel, y, x) to (chip, output, y, x), at any size."""

    def build(self, genome: Genome, channels: int, outputs: int) -> N: ...

    def start_from(self, network: N, outputs: list[float]) -> None:
        """Make a new network's outputs about these, so that no steps go on finding the constant."""

    def inherit(self, child: N, parent: N) -> None: ...

    def training_flops(self, network: N, side: int) -> float:
        """For one square crop."""

    def place(self, network: N, device: torch.device) -> None:
        """Move it there, in the memory layout that suits it."""


class OurFamilies:
    """The Tiramisu and the U-Net. A genome tells which it describes."""

    def build(self, genome: Genome, channels: int, outputs: int) -> Tiramisu | UNet:
        return (UNet if family_name(genome) == "unet" else Tiramisu)(genome, channels, outputs)

    @torch.no_grad()
    def start_from(self, network: Tiramisu | UNet, outputs: list[float]) -> None:
        assert network.head.bias is not None
        network.head.weight.mul_(0.1)
        network.head.bias.copy_(torch.tensor(outputs))

    def inherit(self, child: Tiramisu | UNet, parent: Tiramisu | UNet) -> None:
        if isinstance(child, UNet) and isinstance(parent, UNet):
            child.inherit(parent)
        elif isinstance(child, Tiramisu) and isinstance(parent, Tiramisu):
            inherit(child, parent)

    def training_flops(self, network: Tiramisu | UNet, side: int) -> float:
        return network.training_flops(side)

    def place(self, network: Tiramisu | UNet, device: torch.device) -> None:
        network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def family_of(network: Code | None, code_folder: Path) -> Family:
    return OurFamilies() if network is None else OwnFamily(network, code_folder)
