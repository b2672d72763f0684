"""Optional C layers, which train a Tiramisu faster on a CPU and differ only by rounding.

layer.c is compiled once for each kind of CPU, and kept in the user's cache folder.

Autograd would keep two copies of every layer's whole input. Here a layer reads and writes a `Span`
of its level's maps, and backpropagation visits the layers in reverse.
"""

import ctypes
import logging
import os
import platform
import shlex
import subprocess
import tempfile
from contextlib import suppress
from ctypes import c_double, c_long, c_void_p
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from delemera.core.records import digest
from delemera.network.tiramisu.layers import Tiramisu

logger = logging.getLogger(__name__)

C_TYPES = {torch.float32: "float", torch.float64: "double"}
_SOURCE = Path(__file__).with_name("c") / "layer.c"
_CPU_FIELDS = ("model name", "flags", "cpu", "Features", "CPU part")
_FLAGS = ("-O2", "-ffp-contract=fast", "-fno-math-errno", "-shared", "-fPIC")
# Compilers for POWER know only the second.
_THIS_CPU = ("-march=native", "-mcpu=native")


def _fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Maps(ctypes.Structure):
    _fields_ = (*_fields(c_void_p, "values gradient statistics"), ("count", c_long))


class Layer(ctypes.Structure):
    _fields_ = (
        *_fields(Maps, "input output"),
        *_fields(c_long, "height width chips kernel spacing is_training uses_batch"),
        *_fields(c_void_p, "weight bias of_weight of_bias"),
        *_fields(c_void_p, "scale shift of_scale of_shift running_mean running_variance"),
        *_fields(c_double, "epsilon momentum"),
        *_fields(c_void_p, "kept places"),
    )


class Kernels:
    def __init__(self, library: Path, dtype: torch.dtype) -> None:
        self._library = ctypes.CDLL(str(library))
        self._dtype = dtype
        self._library.scratch_size.restype = c_long

    def _run(self, function: Any, layer: Layer, padded: Maps) -> None:
        size = self._library.scratch_size(ctypes.byref(layer), c_long(padded.count))
        scratch = torch.zeros(size, dtype=self._dtype)
        function(ctypes.byref(layer), c_void_p(scratch.data_ptr()))

    def forward(self, layer: Layer) -> None:
        self._run(self._library.forward, layer, layer.input)

    def backward(self, layer: Layer) -> None:
        self._run(self._library.backward, layer, layer.output)


def _this_cpu() -> list[str]:
    """Machines may share a home folder, and must not get each other's build."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else [platform.node()]
    telling = {line for line in lines if line.partition(":")[0].strip() in _CPU_FIELDS}
    return [platform.machine(), *platform.libc_ver(), *sorted(telling or lines)]


def _build(compiler: str, dtype: torch.dtype, library: Path) -> None:
    """Processes may race here, so each builds under a name of its own."""
    with tempfile.TemporaryDirectory(dir=library.parent) as folder:
        built = Path(folder) / library.name
        causes = []
        for cpu in _THIS_CPU:
            command = [*shlex.split(compiler), cpu, *_FLAGS, f"-Dreal={C_TYPES[dtype]}"]
            command += [str(_SOURCE), "-o", str(built), "-lm"]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            if done.returncode == 0:
                built.replace(library)
                return
            causes.append(done.stderr.strip()[-300:])
    raise OSError(causes[0])


def _load(compiler: str, dtype: torch.dtype, folder: Path) -> Kernels:
    sources = [path.read_text(encoding="utf-8") for path in sorted(_SOURCE.parent.glob("*.[ch]"))]
    library = folder / f"layer-{digest([sources, compiler, _FLAGS, str(dtype), _this_cpu()])}.so"
    if not library.exists():
        folder.mkdir(parents=True, exist_ok=True)
        _build(compiler, dtype, library)
    return Kernels(library, dtype)


@cache
def _compile(compiler: str, dtype: torch.dtype) -> Kernels | None:
    with suppress(OSError, ValueError):
        return _load(compiler, dtype, platformdirs.user_cache_path("delemera"))
    try:  # A compute node may have no home folder to write in.
        with tempfile.TemporaryDirectory(prefix="delemera-kernels-") as folder:
            return _load(compiler, dtype, Path(folder))
    except (OSError, ValueError) as error:
        logger.warning(
            "Training on this CPU will take about twice as long, because `%s` could not build %s "
            "(%s). Install gcc, or name a C compiler in the variable CC.",
            compiler,
            _SOURCE,
            error,
        )
        return None


def kernels_for(dtype: torch.dtype) -> Kernels | None:
    """None if there is no C compiler that works."""
    return _compile(os.environ.get("CC") or "cc", dtype) if dtype in C_TYPES else None


class SharedMaps:
    """`values` is (map, y, x, chip), and contiguous."""

    def __init__(self, values: Tensor) -> None:
        self.values = values
        self.statistics = values.new_zeros(len(values), 4)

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
        values = self.address(self.shared.values)
        statistics = self.address(self.shared.statistics)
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
        self._kernels = kernels
        self._is_training = is_training
        self._steps: list[_Step] = []
        self._batch_counts: list[Tensor] = []

    def layer(self, module: nn.Module, reads: Span, writes: Span) -> None:
        """A bare convolution, which may be transposed, or a dense layer, which may pool."""
        parts: Any = module if isinstance(module, nn.Sequential) else [None, None, module, None]
        norm, _, conv, dropout, *pool = parts
        larger = (reads if pool else writes).shared.values
        written = writes.shared.values.shape[1:]
        parameters = [conv.weight, conv.bias]
        others = []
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
            layer.scale = parameters[2].data_ptr()
            layer.shift = parameters[3].data_ptr()
            layer.running_mean = norm.running_mean.data_ptr()
            layer.running_variance = norm.running_var.data_ptr()
            layer.epsilon = norm.eps
            layer.momentum = norm.momentum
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
        parameters = (parameter for step in self._steps for parameter in step.parameters)
        attached: Tensor = _Attached.apply(self, [output], *parameters)
        return attached

    def _step_back(self) -> list[Tensor]:
        """A level's maps are freed as its last step is dropped."""
        step = self._steps.pop()
        layer = step.layer
        like, *others = step.parameters
        gradients = [torch.zeros_like(parameter) for parameter in (step.weight, *others)]
        layer.of_weight, layer.of_bias, *of_norm = (gradient.data_ptr() for gradient in gradients)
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
        self.network = network
        self._kernels = kernels

    def forward(self, chips: Tensor) -> Tensor:
        network = self.network
        first = network.first.weight
        height, width = chips.shape[2:]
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

        maps = Span(SharedMaps(chips), 0, channels)
        entrance = network.first
        skips = list[Span]()
        for level, down, across in zip(
            network.encoder, network.down, reversed(network.decoder), strict=True
        ):
            start = across.inputs - level.outputs
            inputs = Span(new_maps(across.width, len(skips)), start, start + level.inputs)
            lean.layer(entrance, maps, inputs)
            maps = _level(lean, level, inputs)
            entrance = down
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
