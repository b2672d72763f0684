"""Batches are read while the GPU works on the ones before."""

from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

T = TypeVar("T")
_AHEAD = 3


def prefetched(items: Iterator[T], device: torch.device) -> Generator[T, None, None]:
    """The same items in the same order. On a CPU there is no idle core to read them on."""
    if device.type == "cpu":
        yield from items
        return
    with ThreadPoolExecutor(1) as reader:
        coming = deque(reader.submit(next, items, None) for _ in range(_AHEAD))
        while (item := coming.popleft().result()) is not None:
            coming.append(reader.submit(next, items, None))
            yield item


def ready_to_send(values: np.ndarray, device: torch.device) -> Tensor:
    """A GPU copies from pinned memory without making the trainer wait."""
    tensor = torch.from_numpy(values)
    if device.type != "cuda":
        return tensor
    with torch.cuda.device(device):
        return torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True).copy_(tensor)
