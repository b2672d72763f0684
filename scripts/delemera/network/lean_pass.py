"""A training pass that keeps each feature map once, with its backward pass written out.

Autograd would keep two copies of every layer's whole input. Here each step reads and writes
channels of a level's `SharedMaps`, and leaves a function that backpropagates through it.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional

from delemera.network.convolutions import (
    channels_first,
    channels_last,
    convolve,
    input_gradient,
    weight_gradient,
)
from delemera.network.shared_maps import SharedMaps

MOMENTUM = 0.1
_PIXELS = (0, 1, 2)
# A step's parameters' gradients, given the gradient of its output.
Backward = Callable[[Tensor], tuple[Tensor, ...]]


class LeanPass:
    """Call the steps in order without gradients, with a `write` after each, and then `attach`."""

    def __init__(self) -> None:
        self._parameters: list[Tensor] = []
        self._steps: list[Backward] = []
        self._outputs: list[Callable[[], Tensor]] = []
        self._norms: list[tuple[Any, SharedMaps, slice]] = []

    def _record(self, backward: Backward, *parameters: Any) -> None:
        self._steps.append(backward)
        self._parameters += parameters

    def write(self, shared: SharedMaps, channels: slice, maps: Tensor) -> None:
        shared.write(channels, maps)
        self._outputs.append(lambda: shared.written_gradient(channels))

    def write_raw(self, shared: SharedMaps, channels: slice, maps: Tensor) -> None:
        """For maps that no batch normalisation will read."""
        shared.values[..., channels] = maps
        self._outputs.append(lambda: shared.gradient[..., channels].contiguous())

    def layer(self, layer: nn.Sequential, shared: SharedMaps, channels: slice) -> Tensor:
        """Batch normalisation, ReLU, convolution, dropout and, if the layer has it, pooling."""
        norm, _, conv, dropout, *pools = list[Any](layer)
        scale, shift, dtype = norm.weight, norm.bias, shared.values.dtype
        weight = conv.weight.to(dtype)
        maps = convolve(shared.scaled(channels, scale, shift).relu_(), weight, conv.bias.to(dtype))
        unpool = kept = None
        if pools:
            # Dropout scales whole maps, so it can wait until they are smaller.
            maps, unpool = _pool(maps)
        if dropout.p:
            kept = channels_last(dropout(maps.new_ones(len(maps), maps.shape[3], 1, 1)))
            maps.mul_(kept)

        def backward(gradient: Tensor) -> tuple[Tensor, ...]:
            if kept is not None:
                gradient.mul_(kept)
            of_bias = gradient.sum(_PIXELS, dtype=shared.precise)
            if unpool:
                gradient = unpool(gradient)
            inputs = shared.scaled(channels, scale, shift).relu_()
            of_weight = weight_gradient(inputs, gradient, weight.shape[-1])
            gradient = input_gradient(weight, gradient)
            torch.ops.aten.threshold_backward.grad_input(gradient, inputs, 0, grad_input=gradient)
            return *shared.add_normalized_gradient(channels, scale, gradient), of_weight, of_bias

        self._norms.append((norm, shared, channels))
        self._record(backward, scale, shift, conv.weight, conv.bias)
        return maps

    def up(self, conv: Any, shared: SharedMaps, channels: slice) -> Tensor:
        """A transposed convolution."""
        dtype, deviation = shared.values.dtype, shared.deviation[channels]
        weight = conv.weight.to(dtype)
        geometry = conv.stride, conv.padding, conv.dilation, True, conv.output_padding, 1

        def inputs() -> Tensor:
            return channels_first(shared.scaled(channels, deviation, shared.mean[channels]))

        def backward(gradient: Tensor) -> tuple[Tensor, ...]:
            of_inputs, of_weight, _ = torch.ops.aten.convolution_backward(
                channels_first(gradient), inputs(), weight, None, *geometry, (True, True, False)
            )
            shared.gradient[..., channels].addcmul_(channels_last(of_inputs), deviation)
            return of_weight, gradient.sum(_PIXELS, dtype=shared.precise)

        self._record(backward, conv.weight, conv.bias)
        return channels_last(torch.convolution(inputs(), weight, conv.bias.to(dtype), *geometry))

    def head(self, conv: Any, shared: SharedMaps, channels: slice) -> Tensor:
        """A 1 x 1 convolution to one map, (chip, 1, y, x). Its weights undo the normalisation."""
        mean, deviation = shared.mean[channels], shared.deviation[channels]
        weight, values = conv.weight.flatten(), shared.values.flatten(0, 2)[:, channels]
        scaled = (weight * deviation).to(values.dtype)
        output = torch.addmv((conv.bias + weight @ mean).to(values.dtype), values, scaled)

        def backward(gradient: Tensor) -> tuple[Tensor, ...]:
            gradient = gradient.flatten()
            shared.gradient = torch.outer(gradient, functional.pad(scaled, (channels.start, 0)))
            shared.gradient = shared.gradient.view_as(shared.values)
            of_bias = gradient.sum(0, keepdim=True, dtype=shared.precise)
            of_weight = (gradient @ values) * deviation + of_bias * mean
            return of_weight.view_as(conv.weight), of_bias

        self._record(backward, conv.weight, conv.bias)
        chips, height, width, _ = shared.values.shape
        return output.view(chips, 1, height, width)

    def update_running_statistics(self) -> None:
        running, seen = list[Tensor](), list[Tensor]()
        for norm, shared, channels in self._norms:
            unbiased = shared.variance[channels] * (shared.pixels / (shared.pixels - 1))
            running += norm.running_mean, norm.running_var
            seen += shared.mean[channels], unbiased
        torch._foreach_lerp_(running, seen, MOMENTUM)
        torch._foreach_add_([norm.num_batches_tracked for norm, _, _ in self._norms], 1)
        self._norms.clear()

    def attach(self, first: Tensor, output: Tensor) -> Tensor:
        """`output`, known to autograd as a function of the parameters and of the first maps."""
        attached: Tensor = _Attached.apply(self, [output], first, *self._parameters)
        return attached

    def backward(self, gradient: Tensor) -> list[Tensor]:
        """In the order that `attach` gave. Each level is freed as its last step is dropped."""
        if not self._steps:
            raise RuntimeError("A lean pass can be backpropagated only once.")
        gradients = [*self._steps.pop()(gradient)]
        while self._steps:
            gradients[:0] = self._steps.pop()(self._outputs.pop()())
        return [channels_first(self._outputs.pop()()), *gradients]


def _pool(maps: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """The maxima of 2 x 2 pixels, and a function that sends their gradient back."""
    chips, height, width, channels = maps.shape
    pooled, indices = functional.max_pool2d(channels_first(maps), 2, return_indices=True)
    narrow = torch.int16 if height * width <= 2**15 else torch.int32
    places = channels_last(indices).to(narrow).flatten(1, 2)

    def unpool(gradient: Tensor) -> Tensor:
        spread = gradient.new_zeros(chips, height * width, channels)
        spread.scatter_(1, places.long(), gradient.flatten(1, 2))
        return spread.view(chips, height, width, channels)

    return channels_last(pooled), unpool


class _Attached(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, lean: LeanPass, output: list[Tensor], first: Tensor, *parameters: Tensor
    ) -> Tensor:
        ctx.lean = lean
        ctx.save_for_backward(*parameters)
        return output[0].clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        parameters = ctx.saved_tensors  # Raises if one has changed since the forward pass.
        with torch.autocast(gradient.device.type, enabled=False):
            of_first, *gradients = ctx.lean.backward(gradient)
        # DistributedDataParallel wants each gradient laid out exactly as its parameter is.
        pairs = zip(parameters, gradients, strict=True)
        return None, None, of_first, *(torch.empty_like(like).copy_(one) for like, one in pairs)
