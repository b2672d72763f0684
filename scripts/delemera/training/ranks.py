"""The processes that train one network together, and this one's device."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, distributed, nn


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

    def parallel(self, network: nn.Module) -> nn.Module:
        if self.count == 1:
            return network
        devices = [self.device] if self.device.type == "cuda" else None
        return nn.parallel.DistributedDataParallel(network, device_ids=devices)

    def total(self, values: Tensor) -> Tensor:
        if self.count > 1:
            values = values.to(self.device, copy=True)
            distributed.all_reduce(values)
        return values

    def agree_on_buffers(self, network: nn.Module) -> None:
        """Each rank's batch statistics come from its own crops until this is called."""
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

    def autocast(self) -> AbstractContextManager[Any]:
        dtype = self.half_precision
        return nullcontext() if dtype is None else torch.autocast(self.device.type, dtype)
