"""What the trainer needs of any network, and what the Tiramisu and the U-Net share."""

from abc import ABC, abstractmethod
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode


class Network(nn.Module, ABC):
    """Maps (chip, channel, y, x) to (chip, output, y, x), at any size."""

    channels: int

    @abstractmethod
    def start_at(self, outputs: list[float]) -> None:
        """Make a new network's outputs about these, so that no steps go on finding the constant."""

    @abstractmethod
    def inherit(self, parent: Self) -> None:
        """Take what weights it can from a parent of its own kind."""

    def place(self, device: torch.device) -> None:
        """Move it to a device, in the memory layout that suits it."""
        self.to(device)

    @torch.no_grad()
    def training_flops(self, side: int) -> float:
        """Count the operations for one square crop: one pass forward, and two as large back."""
        crops = next(self.parameters()).new_zeros(2, self.channels, side, side)
        with FlopCounterMode(display=False) as counter:
            self.eval()(crops)
        self.train()
        return max(1.0, 3 * counter.get_total_flops() / len(crops))


class EncoderDecoder(Network):
    """A network that halves its maps at each layer of `down`, and restores them for `head`."""

    down: nn.ModuleList
    head: nn.Conv2d

    def padded(self, chips: Tensor) -> Tensor:
        """Pad chips to halve evenly, and to leave batch normalisation more than one pixel."""
        unit = 2 ** len(self.down)
        below, right = (max(2, -(-side // unit)) * unit - side for side in chips.shape[-2:])
        return functional.pad(chips, (0, right, 0, below)) if below or right else chips

    @torch.no_grad()
    def start_at(self, outputs: list[float]) -> None:
        assert self.head.bias is not None
        self.head.weight.mul_(0.1)
        self.head.bias.copy_(torch.tensor(outputs))

    def place(self, device: torch.device) -> None:
        self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
