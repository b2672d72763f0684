"""The processes that train one network together, and this one's device."""

from dataclasses import dataclass
from functools import partial
from typing import Self, cast

import torch
from torch import Tensor, distributed, nn
from torch.distributed.nn.functional import all_reduce


def _normalized_by_all(norm: nn.BatchNorm2d, values: Tensor) -> Tensor:
    """By the whole batch, of which each rank has an equal share. torch's own needs a GPU."""
    if not norm.training:
        return nn.BatchNorm2d.forward(norm, values)
    pixels = (0, 2, 3)
    count = values[:, 0].numel() * distributed.get_world_size()
    lengths = torch.linalg.vector_norm(values, dim=pixels, dtype=torch.float32)
    sums = torch.stack([values.sum(pixels, dtype=torch.float32), lengths.square()])
    mean, mean_square = all_reduce(sums) / count
    variance = (mean_square - mean.square()).clamp(min=0)
    if norm.running_mean is not None and norm.running_var is not None:
        batches = cast(Tensor, norm.num_batches_tracked).add_(1)
        momentum = 1 / int(batches) if norm.momentum is None else norm.momentum
        norm.running_mean.lerp_(mean.detach(), momentum)
        norm.running_var.lerp_(variance.detach() * count / (count - 1), momentum)
    scale = (variance + norm.eps).rsqrt() * (norm.weight if norm.affine else 1)
    shift = (norm.bias if norm.affine else 0) - mean * scale
    return torch.addcmul(shift[:, None, None], values, scale[:, None, None]).to(values.dtype)


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    count: int = 1
    device: torch.device = torch.device("cpu")  # noqa: RUF009 (a device is immutable)

    @classmethod
    def join(cls, rank: int, count: int, first_gpu: int, meeting_file: str) -> Self:
        """Take a GPU if there is one, and meet the other ranks. They share one machine."""
        device = torch.device("cpu")
        if torch.cuda.is_available():
            device = torch.device("cuda", (first_gpu + rank) % torch.cuda.device_count())
            torch.cuda.set_device(device)
        if count > 1 and not distributed.is_initialized():
            backend = "nccl" if device.type == "cuda" else "gloo"
            store = distributed.FileStore(meeting_file, count)
            distributed.init_process_group(backend, store=store, rank=rank, world_size=count)
        return cls(rank, count, device)

    @property
    def share(self) -> slice:
        return slice(self.rank, None, self.count)

    def parallel(self, network: nn.Module, may_leave_unused: bool) -> nn.Module:
        """The network, trained by several ranks as one would train it on their whole batch."""
        for module in network.modules():
            if type(module) is nn.BatchNorm2d:
                module.forward = partial(_normalized_by_all, module)  # type: ignore[method-assign]
        devices = [self.device] if self.device.type == "cuda" else None
        return nn.parallel.DistributedDataParallel(
            network, device_ids=devices, find_unused_parameters=may_leave_unused
        )

    def total(self, values: Tensor) -> Tensor:
        if self.count > 1:
            values = values.to(self.device, copy=True)
            distributed.all_reduce(values)
        return values

    def agree_on_buffers(self, network: nn.Module) -> None:
        """A user's network may keep statistics of its own rank's crops."""
        if self.count > 1:
            for buffer in network.buffers():
                distributed.broadcast(buffer, src=0)

    @property
    def half_precision(self) -> torch.dtype | None:
        if self.device.type != "cuda":
            return None
        # A V100 has no bfloat16, and float16 needs its gradients scaled.
        is_recent = torch.cuda.get_device_capability(self.device)[0] >= 8
        return torch.bfloat16 if is_recent else torch.float16
