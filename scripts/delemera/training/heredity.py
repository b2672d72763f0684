"""Weights on their way from a birth to its children."""

from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save

from delemera.core.files import Record, atomic
from delemera.network.tiramisu.layers import Tiramisu
from delemera.training.data import VariantData


def weight_bytes(network: Tiramisu) -> bytes:
    # Copies, because safetensors refuses tensors that share their memory.
    values = network.state_dict().items()
    return save({name: value.cpu().contiguous().clone() for name, value in values})


def leave_weights(network: Tiramisu, path: Path) -> None:
    with atomic(path) as partial:
        partial.write_bytes(weight_bytes(network))


def load_network(parent: Record | None, data: VariantData) -> Tiramisu | None:
    """`parent` has a `genome` and the path of its `weights`, which a user may have deleted."""
    if parent is None:
        return None
    try:
        weights = load_file(parent["weights"])
    except (FileNotFoundError, SafetensorError):
        return None
    network = Tiramisu(parent["genome"], len(data.fitted["channels"]))
    network.load_state_dict(weights)
    network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    return network.eval()
