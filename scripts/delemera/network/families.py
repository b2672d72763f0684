"""What the trainer needs of a kind of network. Its genes are in `genes` and `tiramisu.genome`."""

from pathlib import Path
from typing import Protocol, TypeVar

import torch
from torch import nn

from delemera.core.user_code import Code
from delemera.network.genes import Genome
from delemera.network.own import OwnFamily
from delemera.network.tiramisu.family import TiramisuFamily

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

    def fastest(self, network: N) -> nn.Module:
        """What to call in its place. It shares the network's weights."""


def family_of(network: Code | None, code_folder: Path) -> Family:
    return TiramisuFamily() if network is None else OwnFamily(network, code_folder)
