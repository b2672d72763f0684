"""A Tiramisu's own weights, run through compiled layers. Its numbers differ only by rounding."""

from typing import Any

import torch
from torch import Tensor, nn

from delemera.network.tiramisu.compiled.kernels import Kernels, kernels_for
from delemera.network.tiramisu.compiled.lean_pass import LeanPass, SharedMaps, Span
from delemera.network.tiramisu.layers import Tiramisu


def _level(lean: LeanPass, level: Any, inputs: Span) -> Span:
    """Each layer writes right after what it reads, so nothing is ever concatenated."""
    shared, start, stop = inputs
    for block in level.blocks:
        given = stop
        for layer in block:
            lean.layer(layer, Span(shared, start, stop), Span(shared, stop, stop + level.growth))
            stop += level.growth
        start = start if level.keeps_input else given
    return Span(shared, start, stop)


class LeanTiramisu(nn.Module):
    """It gives gradients only in training, and only to the parameters. Hooks do not run."""

    def __init__(self, network: Tiramisu, kernels: Kernels) -> None:
        super().__init__()
        self.network, self._kernels = network, kernels

    def forward(self, chips: Tensor) -> Tensor:
        network = self.network
        first, (height, width) = network.first.weight, chips.shape[2:]
        # The kernels would read whatever lies at these addresses.
        if chips.shape[1] != first.shape[1] or chips.dtype != first.dtype or not chips.is_cpu:
            raise ValueError(f"The network takes {first.shape[1]} channels of {first.dtype}.")
        lean = LeanPass(self._kernels, network.training)
        with torch.no_grad():
            output = self._run(lean, network.padded(chips).permute(1, 2, 3, 0).contiguous())
        return lean.attach(output)[..., :height, :width]

    def _run(self, lean: LeanPass, chips: Tensor) -> Tensor:
        """A level holds the upsampled maps, then the encoder's, and then the decoder's."""
        network: Any = self.network
        channels, height, width, count = chips.shape

        def new_maps(maps: int, depth: int) -> SharedMaps:
            return SharedMaps(chips.new_empty(maps, height >> depth, width >> depth, count))

        maps, entrance, skips = Span(SharedMaps(chips), 0, channels), network.first, list[Span]()
        for level, down, across in zip(
            network.encoder, network.down, reversed(network.decoder), strict=True
        ):
            start = across.inputs - level.outputs
            inputs = Span(new_maps(across.width, len(skips)), start, start + level.inputs)
            lean.layer(entrance, maps, inputs)
            maps, entrance = _level(lean, level, inputs), down
            skips.append(maps)
        inputs = Span(new_maps(network.bottleneck.width, len(skips)), 0, network.bottleneck.inputs)
        lean.layer(entrance, maps, inputs)
        maps = _level(lean, network.bottleneck, inputs)
        for up, level in zip(network.up, network.decoder, strict=True):
            shared, start, stop = skips.pop()
            lean.layer(up, maps, Span(shared, 0, start))
            maps = _level(lean, level, Span(shared, 0, stop))
        output = new_maps(network.head.out_channels, 0)
        lean.layer(network.head, maps, Span(output, 0, network.head.out_channels))
        return output.values


def fastest(network: Tiramisu) -> nn.Module:
    """The kernels use one core. A GPU, or a process with more threads, gets the network itself."""
    weight = network.head.weight
    if weight.is_cpu and torch.get_num_threads() == 1 and (kernels := kernels_for(weight.dtype)):
        return LeanTiramisu(network, kernels)
    return network
