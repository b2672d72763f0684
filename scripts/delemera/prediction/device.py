"""A model, from its folder or already loaded, on the device that will run it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike

import torch

from delemera.core.errors import DelemeraError
from delemera.model.folder import Model, load_model

logger = logging.getLogger(__name__)
FilePath = str | PathLike[str]


def _chosen(name: str | None, home: torch.device) -> torch.device:
    if name is None:
        return torch.device("cuda") if home.type == "cpu" and torch.cuda.is_available() else home
    usable = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if (name := "cuda:0" if str(name) == "cuda" else str(name)) not in usable:
        raise DelemeraError(f"There is no device {name!r} here. Use {' or '.join(usable)}.")
    return torch.device(name)


@contextmanager
def ready_model(model: Model | FilePath, trust_code: bool, device: str | None) -> Iterator[Model]:
    """By default on a GPU if there is one. A loaded model goes back to where it was."""
    if not isinstance(model, Model):
        model = load_model(model, trust_code=trust_code)
    network, family = model.network, model.predictor.family
    home = next(network.parameters()).device
    chosen = _chosen(device, home)
    if chosen.type == "cuda":
        logger.info("Predicting on %s.", torch.cuda.get_device_name(chosen))
    try:
        family.place(network, chosen)
        # TensorFloat-32 keeps three digits, so a GPU's map would differ from the CPU's.
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            yield model
    except torch.cuda.OutOfMemoryError as error:
        raise DelemeraError(
            "The GPU has too little free memory. Add `--device cpu` to the command, or "
            '`device="cpu"` to the call.'
        ) from error
    finally:
        family.place(network, home)
