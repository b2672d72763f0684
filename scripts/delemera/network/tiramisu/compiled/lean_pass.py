"""One pass through the compiled layers, which keeps each feature map once.

Autograd would keep two copies of every layer's whole input. Here a layer reads and writes a `Span`
of its level's maps, and backpropagation visits the layers in reverse.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from delemera.network.tiramisu.compiled.kernels import Kernels, Layer, Maps


class SharedMaps:
    """`values` is (map, y, x, chip), and contiguous."""

    def __init__(self, values: Tensor) -> None:
        self.values, self.statistics = values, values.new_zeros(len(values), 4)

    @cached_property
    def gradient(self) -> Tensor:
        return torch.zeros_like(self.values)


class Span(NamedTuple):
    shared: SharedMaps
    start: int
    stop: int

    def address(self, of: Tensor) -> int:
        return of.data_ptr() + self.start * of.stride(0) * of.element_size()

    def for_kernels(self) -> Maps:
        values, statistics = self.address(self.shared.values), self.address(self.shared.statistics)
        return Maps(values, None, statistics, self.stop - self.start)


@dataclass(frozen=True)
class _Step:
    """`layer` holds bare addresses, so the rest keeps their tensors alive."""

    layer: Layer
    reads: Span
    writes: Span
    parameters: list[Tensor]
    weight: Tensor
    others: list[Tensor]


class LeanPass:
    """Call `layer` for each in order, without gradients, and then `attach`."""

    def __init__(self, kernels: Kernels, is_training: bool) -> None:
        self._kernels, self._is_training = kernels, is_training
        self._steps: list[_Step] = []
        self._batch_counts: list[Tensor] = []

    def layer(self, module: nn.Module, reads: Span, writes: Span) -> None:
        """A bare convolution, which may be transposed, or a dense layer, which may pool."""
        parts: Any = module if isinstance(module, nn.Sequential) else [None, None, module, None]
        norm, _, conv, dropout, *pool = parts
        larger, written = (reads if pool else writes).shared.values, writes.shared.values.shape[1:]
        parameters, others = [conv.weight, conv.bias], []
        # A transposed convolution is a mirrored one, on an input that is spread out by zeros.
        weight = parameters[0].transpose(0, 1).flip(2, 3) if conv.transposed else parameters[0]
        weight = weight.contiguous(memory_format=torch.channels_last)
        layer = Layer(
            reads.for_kernels(), writes.for_kernels(), *larger.shape[1:], conv.kernel_size[0],
            conv.stride[0], self._is_training, norm is not None and norm.training,
            weight.data_ptr(), parameters[1].data_ptr(),
        )  # fmt: skip
        if norm is not None:
            parameters += norm.weight, norm.bias
            layer.scale, layer.shift = parameters[2].data_ptr(), parameters[3].data_ptr()
            layer.running_mean = norm.running_mean.data_ptr()
            layer.running_variance = norm.running_var.data_ptr()
            layer.epsilon, layer.momentum = norm.eps, norm.momentum
            self._batch_counts += [norm.num_batches_tracked] * norm.training
        if dropout is not None and dropout.p and self._is_training:
            # Drawn in torch's order, so that one seed drops the same maps on either path.
            kept = larger.new_empty(layer.chips, conv.out_channels).bernoulli_(1 - dropout.p)
            along_row = kept.div_(1 - dropout.p).T[:, None].expand(-1, written[1], -1)
            others.append(along_row.contiguous())
            layer.kept = others[-1].data_ptr()
        if pool:
            others.append(larger.new_empty(conv.out_channels, *written))
            layer.places = others[-1].data_ptr()
        self._kernels.forward(layer)
        if self._is_training:
            self._steps.append(_Step(layer, reads, writes, parameters, weight, others))

    def attach(self, output: Tensor) -> Tensor:
        """The last layer's maps as (chip, map, y, x), known to autograd if this is training."""
        output = output.permute(3, 0, 1, 2)
        if not self._is_training:
            return output.contiguous()
        if self._batch_counts:
            torch._foreach_add_(self._batch_counts, 1)
        parameters = (one for step in self._steps for one in step.parameters)
        attached: Tensor = _Attached.apply(self, [output], *parameters)
        return attached

    def _step_back(self) -> list[Tensor]:
        """A level's maps are freed as its last step is dropped."""
        step = self._steps.pop()
        layer, (like, *others) = step.layer, step.parameters
        gradients = [torch.zeros_like(one) for one in (step.weight, *others)]
        layer.of_weight, layer.of_bias, *of_norm = (one.data_ptr() for one in gradients)
        if of_norm:
            layer.of_scale, layer.of_shift = of_norm
        layer.output.gradient = step.writes.address(step.writes.shared.gradient)
        if self._steps:  # The chips need no gradient.
            layer.input.gradient = step.reads.address(step.reads.shared.gradient)
        self._kernels.backward(layer)
        if step.weight is not like:
            of_weight = (
                gradients[0].flip(2, 3).transpose(0, 1) if layer.spacing > 1 else gradients[0]
            )
            # DistributedDataParallel wants a gradient laid out exactly as its parameter is.
            gradients[0] = torch.empty_like(like).copy_(of_weight)
        return gradients

    def backward(self, gradient: Tensor) -> list[Tensor]:
        """The parameters' gradients, in the order that `attach` gave."""
        if not self._steps:
            raise RuntimeError("A lean pass can be backpropagated only once.")
        self._steps[-1].writes.shared.gradient.copy_(gradient.permute(1, 2, 3, 0))
        gradients: list[Tensor] = []
        while self._steps:
            gradients[:0] = self._step_back()
        return gradients


class _Attached(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, lean: LeanPass, output: list[Tensor], *parameters: Tensor) -> Tensor:
        ctx.lean = lean
        ctx.save_for_backward(*parameters)
        return output[0].clone(memory_format=torch.contiguous_format)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        _ = ctx.saved_tensors  # Raises if a parameter has changed since the forward pass.
        return None, None, *ctx.lean.backward(gradient)
