"""The processes that train one network together, and this one's device."""

from dataclasses import dataclass
from typing import Self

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
        """Give all ranks the first one's buffers, which a user's network may fit to its crops."""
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
