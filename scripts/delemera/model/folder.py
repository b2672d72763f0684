"""A saved model: safetensors weights, and JSON with the genome and the preprocessing."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from delemera.core.errors import DelemeraError
from delemera.core.files import Record, atomic, read_record, write_record
from delemera.dataset.preprocessing import masked, network_inputs
from delemera.inputs.sources import is_file
from delemera.network.genome import Genome
from delemera.network.tiramisu.layers import Tiramisu
from delemera.training.heredity import weight_bytes
from delemera.training.trainer import predict

FORMAT = 1
_WEIGHTS, _DESCRIPTION = "weights.safetensors", "model.json"


@dataclass(frozen=True)
class Model:
    network: Tiramisu
    genome: Genome
    preprocessing: Record
    bound: Record | None = None
    altitudes: Record | None = None

    @property
    def orthos(self) -> list[str]:
        """Which of `left` and `right` the model needs."""
        return [side for side in ("left", "right") if side in self.preprocessing["moments"]]

    def predict_chip(
        self,
        dsm: np.ndarray,
        left: np.ndarray | None = None,
        right: np.ndarray | None = None,
        water: np.ndarray | None = None,
    ) -> np.ndarray:
        """The model's target for one chip of the training size. Heights are metres, voids NaN."""
        fitted = self.preprocessing
        given = {"dsm": dsm, "left": left, "right": right, "water": water}
        chip = {
            name: np.asarray(band, np.float32) for name, band in given.items() if band is not None
        }
        for name in ["dsm", *self.orthos, *["water"] * fitted["mask_water"]]:
            if name not in chip or chip[name].shape != (fitted["window"],) * 2:
                side = fitted["window"]
                raise DelemeraError(f"This model needs `{name}` as a {side} x {side} array.")
        inputs = network_inputs(chip, fitted)[None]
        (prediction,) = predict(self.network, inputs, fitted)
        return np.where(np.isfinite(masked(chip, "dsm", fitted)), prediction, np.nan)


def save_model(folder: Path, model: Model) -> None:
    description: Record = {"genome": model.genome, "preprocessing": model.preprocessing}
    description |= {"bound": model.bound, "altitudes": model.altitudes}
    with atomic(folder) as partial:
        write_record(partial / _DESCRIPTION, description, FORMAT)
        (partial / _WEIGHTS).write_bytes(weight_bytes(model.network))


def load_model(folder: str | PathLike[str]) -> Model:
    """Load a folder such as `results/search/global/model`, on the CPU. It holds no pickle."""
    path = Path(folder)
    if not is_file(path / _DESCRIPTION):
        raise DelemeraError(
            f"{path}: is not a model, since it has no {_DESCRIPTION}. Name a folder such as "
            "results/search/global/model, which the `search` target makes."
        )
    description = read_record(path / _DESCRIPTION, FORMAT)
    try:
        genome, preprocessing = description["genome"], description["preprocessing"]
        network = Tiramisu(genome, len(preprocessing["channels"]))
        network.load_state_dict(load_file(path / _WEIGHTS))
    except (OSError, KeyError, RuntimeError, SafetensorError) as error:
        raise DelemeraError(
            f"{path}: is damaged ({error}). Copy the whole folder again."
        ) from error
    network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    bound, altitudes = description.get("bound"), description.get("altitudes")
    return Model(network.eval(), genome, preprocessing, bound, altitudes)
