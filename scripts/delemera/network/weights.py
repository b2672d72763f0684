"""A network's weights in a safetensors file, which holds no pickle, with a checksum."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from delemera.core.files import atomic

# No trained layer ends in this many zeros.
_TAIL_BYTES = 256


class DamagedWeightsError(ValueError):
    """The file is not what was saved."""


def _checksum(tensors: dict[str, Tensor]) -> str:
    return hashlib.sha256(save(tensors)).hexdigest()


def save_tensors(values: Mapping[str, Tensor], path: Path, notes: Mapping[str, str]) -> None:
    """Write tensors and notes to a file, whole or not at all."""
    # Copies, because safetensors refuses tensors that share their memory.
    tensors = {name: value.cpu().contiguous().clone() for name, value in values.items()}
    with atomic(path) as partial:
        partial.write_bytes(save(tensors, {**notes, "sha256": _checksum(tensors)}))


def load_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Read a file's tensors and notes, or raise `DamagedWeightsError`."""
    try:
        with safe_open(path, "pt") as saved:
            names = saved.keys()
            notes = saved.metadata() or {}
            tensors = {name: saved.get_tensor(name) for name in names}
        if "sha256" in notes and notes["sha256"] != _checksum(tensors):
            raise DamagedWeightsError(f"{path.name} does not match its checksum")
        # The first models have no checksum. An interrupted copy often leaves zeros.
        if "sha256" not in notes and not any(path.read_bytes()[-_TAIL_BYTES:]):
            raise DamagedWeightsError(f"{path.name} ends in zeros")
    except (OSError, RuntimeError, SafetensorError) as error:
        raise DamagedWeightsError(str(error)) from error
    return tensors, notes


def save_weights(network: nn.Module, path: Path) -> None:
    """Write a network's weights to a file."""
    save_tensors(network.state_dict(), path, {})


def load_weights(network: nn.Module, path: Path) -> None:
    """Put a file's weights into a network, or raise `DamagedWeightsError`."""
    tensors, _ = load_tensors(path)
    try:
        network.load_state_dict(tensors)
    except RuntimeError as error:
        raise DamagedWeightsError(str(error)) from error
