"""A network's weights in a safetensors file, which holds no pickle, with a checksum."""

import hashlib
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


def save_weights(network: nn.Module, path: Path) -> None:
    # Copies, because safetensors refuses tensors that share their memory.
    values = network.state_dict().items()
    tensors = {name: value.cpu().contiguous().clone() for name, value in values}
    with atomic(path) as partial:
        partial.write_bytes(save(tensors, {"sha256": _checksum(tensors)}))


def load_weights(network: nn.Module, path: Path) -> None:
    try:
        with safe_open(path, "pt") as saved:
            names, checksum = saved.keys(), (saved.metadata() or {}).get("sha256")
            tensors = {name: saved.get_tensor(name) for name in names}
        if checksum is not None and checksum != _checksum(tensors):
            raise DamagedWeightsError(f"{path.name} does not match its checksum")
        # The first models have no checksum. An interrupted copy often leaves zeros.
        if checksum is None and not any(path.read_bytes()[-_TAIL_BYTES:]):
            raise DamagedWeightsError(f"{path.name} ends in zeros")
        network.load_state_dict(tensors)
    except (OSError, RuntimeError, SafetensorError) as error:
        raise DamagedWeightsError(str(error)) from error
