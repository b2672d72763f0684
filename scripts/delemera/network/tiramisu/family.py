"""The Tiramisu as a family of networks."""

import torch
from torch import nn

from delemera.network.genes import Genome
from delemera.network.tiramisu.compiled.lean_tiramisu import fastest
from delemera.network.tiramisu.inheritance import inherit
from delemera.network.tiramisu.layers import Tiramisu


class TiramisuFamily:
    def build(self, genome: Genome, channels: int, outputs: int) -> Tiramisu:
        return Tiramisu(genome, channels, outputs)

    @torch.no_grad()
    def start_from(self, network: Tiramisu, outputs: list[float]) -> None:
        assert network.head.bias is not None
        network.head.weight.mul_(0.1)
        network.head.bias.copy_(torch.tensor(outputs))

    def inherit(self, child: Tiramisu, parent: Tiramisu) -> None:
        inherit(child, parent)

    def training_flops(self, network: Tiramisu, side: int) -> float:
        return network.training_flops(side)

    def place(self, network: Tiramisu, device: torch.device) -> None:
        network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def fastest(self, network: Tiramisu) -> nn.Module:
        return fastest(network)
