"""The processes that train one network together, and their shared batch normalisation."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Self, cast

import torch
from torch import Tensor, distributed, nn

from delemera.cluster.tasks import Resources


@dataclass(frozen=True)
class Ranks:
    """This process's place among the ranks. To save memory, its crops take `parts` passes."""

    rank: int = 0
    count: int = 1
    device: torch.device = torch.device("cpu")  # noqa: RUF009 (a device is immutable)
    parts: int = 1

    @classmethod
    def join(cls, resources: Resources) -> Self:
        """Take a GPU if there is one, and meet the other ranks. They share one machine."""
        rank = resources.rank
        count = resources.ranks
        torch.set_num_threads(resources.threads)
        device = torch.device("cpu")
        if torch.cuda.is_available():
            device = torch.device("cuda", (resources.first_gpu + rank) % torch.cuda.device_count())
            torch.cuda.set_device(device)
        if count > 1 and not distributed.is_initialized():
            backend = "nccl" if device.type == "cuda" else "gloo"
            store = distributed.FileStore(resources.meeting_file, count)
            distributed.init_process_group(backend, store=store, rank=rank, world_size=count)
        return cls(rank, count, device, resources.batch_parts)

    @property
    def share(self) -> slice:
        """The crops of a batch, or the chips of a split, that this rank takes."""
        return slice(self.rank, None, self.count)

    def seed(self, seed: int) -> None:
        """Seed what a step draws from. Beside a GPU, a user's code may still draw on the CPU."""
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def parallel(self, network: nn.Module, may_leave_unused: bool) -> nn.Module:
        """Wrap a network so that its gradients are averaged over the ranks."""
        devices = [self.device] if self.device.type == "cuda" else None
        return nn.parallel.DistributedDataParallel(
            network, device_ids=devices, find_unused_parameters=may_leave_unused
        )

    def total(self, values: Tensor) -> Tensor:
        """Sum a tensor over the ranks."""
        if self.count > 1:
            values = values.to(self.device, copy=True)
            distributed.all_reduce(values)
        return values

    def agree_on_buffers(self, network: nn.Module) -> None:
        """Copy rank 0's buffers to all, since a user's network may keep statistics of its crops."""
        if self.count > 1:
            for buffer in network.buffers():
                distributed.broadcast(buffer, src=0)

    @property
    def half_precision(self) -> torch.dtype | None:
        """The 16-bit type that this GPU trains in, or None on a CPU."""
        if self.device.type != "cuda":
            return None
        # A V100 has no bfloat16, and float16 needs its gradients scaled.
        is_recent = torch.cuda.get_device_capability(self.device)[0] >= 8
        return torch.bfloat16 if is_recent else torch.float16


class _SumOverRanks(torch.autograd.Function):
    """Every rank's loss depends on the sum, so the gradients are summed over the ranks too."""

    @staticmethod
    def forward(_: object, values: Tensor) -> Tensor:
        total = values.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(context: object, *gradients: Tensor) -> Tensor:
        return _SumOverRanks.forward(context, *gradients)


def _track(norm: nn.BatchNorm2d, mean: Tensor, variance: Tensor) -> None:
    if norm.running_mean is not None and norm.running_var is not None:
        batches = cast(Tensor, norm.num_batches_tracked).add_(1)
        momentum = 1 / int(batches) if norm.momentum is None else norm.momentum
        norm.running_mean.lerp_(mean.detach(), momentum)
        norm.running_var.lerp_(variance.detach(), momentum)


class WholeBatchNorm:
    """Normalises a network by the whole batch, however ranks and passes divide that.

    A crop that is normalised by itself loses its own level, which prediction then keeps. torch's
    `SyncBatchNorm` needs a GPU, and knows nothing of passes. A rank with no crop of its own has a
    `weight` of 0.
    """

    def __init__(self, network: nn.Module, is_shared: bool, weight: float) -> None:
        self._is_shared = is_shared
        self._weight = weight
        self._is_surveying = False
        self._surveyed: dict[nn.Module, Tensor] = {}
        for module in network.modules():
            if type(module) is nn.BatchNorm2d:
                module.forward = partial(self._forward, module)  # type: ignore[method-assign]

    @contextmanager
    def surveying(self) -> Iterator[None]:
        """Measure the batch's statistics for its parts to use, without gradients to save memory."""
        self._is_surveying = True
        with torch.no_grad():
            yield
        self._is_surveying = False

    def _forward(self, norm: nn.BatchNorm2d, values: Tensor) -> Tensor:
        if not norm.training:
            return nn.BatchNorm2d.forward(norm, values)
        pixels = (0, 2, 3)
        lengths = torch.linalg.vector_norm(values, dim=pixels, dtype=torch.float32)
        counts = torch.full_like(lengths, values[:, 0].numel())
        sums = self._weight * torch.stack(
            [counts, values.sum(pixels, dtype=torch.float32), lengths.square()]
        )
        if self._is_shared:
            sums = _SumOverRanks.apply(sums)
        count = sums[0].detach()
        moments = sums[1:] / count
        is_part = norm in self._surveyed and not self._is_surveying
        if self._is_surveying:
            self._surveyed[norm] = moments
        elif is_part:
            # The values are the survey's, and the gradients the part's own.
            moments = self._surveyed[norm] + moments - moments.detach()
        mean, mean_square = moments
        variance = (mean_square - mean.square()).clamp(min=0)
        if not is_part:
            _track(norm, mean, variance * count / (count - 1))
        scale = (variance + norm.eps).rsqrt() * (norm.weight if norm.affine else 1)
        shift = (norm.bias if norm.affine else 0) - mean * scale
        # CUDA's autocast would keep a float32 copy of the values for the backward pass.
        with torch.autocast(values.device.type, enabled=False):
            normalized = torch.addcmul(shift[:, None, None], values, scale[:, None, None])
        return normalized.to(values.dtype)
