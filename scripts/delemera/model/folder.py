"""A saved model: safetensors weights, JSON that describes it, and a copy of any user's code."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from delemera.cluster.devices import gpu_or_cpu, named_device
from delemera.core.errors import DelemeraError, InputError
from delemera.core.files import FilePath, atomic
from delemera.core.records import as_json, load, save
from delemera.dataset.bands import HEIGHTS, Chip
from delemera.dataset.fitted import FittedVariant
from delemera.dataset.preprocessing import Preprocessing
from delemera.dataset.stack_summary import StackSummary
from delemera.dataset.trained_blocks import TrainedBlocks
from delemera.geodata.statistics import Ranked
from delemera.inputs.sources import is_file
from delemera.locations import MODEL_DESCRIPTION, MODEL_WEIGHTS, model_folder
from delemera.model.calibration import Bound, OutputShifts
from delemera.model.predictor import Predictor
from delemera.model.training_ground import Altitudes
from delemera.network.base import Network
from delemera.network.families import builder_of
from delemera.network.genes import Genome
from delemera.network.weights import DamagedWeightsError, load_weights, save_weights
from delemera.targets.estimate import add_lone_floor
from delemera.targets.kinds import Target

logger = logging.getLogger(__name__)

FORMAT = 1
_CODE = "code"
_COPY_AGAIN = "Copy the whole folder again."
# With larger pixels, despeckling would take small trees away.
_DRAWN_PIXEL_METRES = 0.75


@dataclass(frozen=True)
class Description:
    """model.json. `roughnesses` are those of its smoothest and its roughest scene."""

    genome: Genome
    preprocessing: FittedVariant
    bound: Bound | None = None
    altitudes: Altitudes | None = None
    tallest: float | None = None
    trained_blocks: TrainedBlocks | None = None
    roughnesses: tuple[float, float] | None = None
    is_base: bool = False
    # Metres of error that nothing in a lone DSM shows. Generated ground has less than real ground.
    lone_floor: float | None = None
    output_shifts: OutputShifts | None = None


@dataclass(frozen=True)
class Model:
    """A loaded model. `code_folder` has any code of its author's."""

    description: Description
    pipeline: Preprocessing
    predictor: Predictor
    code_folder: Path

    @property
    def fitted(self) -> FittedVariant:
        return self.description.preprocessing

    @property
    def target(self) -> Target:
        return self.fitted.prediction_target

    @property
    def bound(self) -> Bound | None:
        return self.description.bound

    @property
    def network(self) -> Network:
        return self.predictor.network

    @property
    def genome(self) -> Genome:
        return self.description.genome

    @property
    def preprocessing(self) -> dict[str, Any]:
        """The fitted variant, as model.json has it."""
        return as_json(self.fitted)

    def suits(self, pixel_size: float) -> bool:
        """Tell whether it takes this pixel size. Only the base model, the default, refuses any."""
        low, high = self.fitted.pixel_size_range
        return not self.description.is_base or low / 2 <= pixel_size <= high * 2

    def require_known_pixels(self, path: str, size: float) -> None:
        """Refuse a DSM whose pixel size does not suit the model."""
        if self.suits(size):
            return
        low, high = self.fitted.pixel_size_range
        cause = f"has pixels of {size:.3g} m, and the base model knows {low:g} to {high:g} m"
        warp = f"Resample it with `gdalwarp -tr {low:g} {low:g}`, or train a model on such DSMs."
        train = "Train a model on DSMs like it, with their LiDAR."
        raise InputError(path, cause, warp if size < low else train)

    def predictor_at(self, pixel_size: float) -> Predictor:
        """Give the predictor, with any `OutputShifts` for this pixel size."""
        shifts = self.description.output_shifts
        return replace(self.predictor, shifts=shifts.at(pixel_size) if shifts else None)

    def estimate(self, heights: np.ndarray, ranked: Ranked, pixel: float) -> np.ndarray:
        """Compute an `Estimate`'s layers from a stack of (DSM, y, x), which `ranked` has sorted.

        The base model learned from generated ground alone. It takes a lone DSM's hills for
        blunders, and a user's model knows better where real DSMs err. So only it is adjusted here.
        """
        is_base = self.description.is_base
        summary = StackSummary.of(heights, ranked, pixel if is_base and len(heights) == 1 else 0)
        layers = self.predictor.estimate(summary.channels)
        layers[:2] += summary.middle
        if self.description.lone_floor:
            add_lone_floor(layers, self.description.lone_floor)
        if is_base and len(heights) > 1 and pixel < _DRAWN_PIXEL_METRES:
            layers[1] = summary.drawn_to_the_dsms(layers[1])
        return layers

    def predict_chip(
        self,
        dsm: np.ndarray,
        left: np.ndarray | None = None,
        right: np.ndarray | None = None,
        water: np.ndarray | None = None,
        bands: dict[str, np.ndarray] | None = None,
    ) -> np.ndarray:
        """Predict the target for one chip of the training size. Heights are metres, voids NaN.

        `bands` has the model's other inputs, by name. `local` and `others` need more than a chip.
        """
        fitted = self.fitted
        side = fitted.window
        if fitted.context:
            raise DelemeraError(
                f"This model uses `{'` and `'.join(fitted.context)}`, which one chip cannot give. "
                "Rate the whole DSM with `delemera.predict`."
            )
        given = {HEIGHTS: dsm, "left": left, "right": right, "water": water, **(bands or {})}
        layers = {k: np.asarray(v, np.float32) for k, v in given.items() if v is not None}
        if not fitted.mask_water:
            layers["water"] = np.zeros((side, side), np.float32)
        for name in [HEIGHTS, *fitted.bands, "water"]:
            if name not in layers or layers[name].shape != (side, side):
                raise DelemeraError(f"This model needs `{name}` as a {side} x {side} array.")
        chip = Chip(layers, layers["water"] != 0, float(np.mean(fitted.pixel_size_range)))
        (prediction,) = self.predictor(self.pipeline.inputs(chip)[None])
        return np.where(self.pipeline.is_rated(chip), prediction, np.nan)


def save_model(folder: Path, description: Description, network: Network, code_folder: Path) -> None:
    """Write a model's folder, whole or not at all, with a copy of any user's code."""
    with atomic(folder) as partial:
        save(partial / MODEL_DESCRIPTION, description, FORMAT)
        save_weights(network, partial / MODEL_WEIGHTS)
        if description.preprocessing.user_code and code_folder.is_dir():
            unread = shutil.ignore_patterns("__pycache__")
            shutil.copytree(code_folder, partial / _CODE, ignore=unread)


def _refusal(folder: Path, fitted: FittedVariant) -> DelemeraError:
    files = sorted(str(file) for file in (folder / _CODE).rglob("*") if file.is_file())
    by_name = [f"`{code.use}`" for code in fitted.user_code if code.file is None]
    return DelemeraError(
        f"{folder}: this model runs its author's Python code: "
        f"{', '.join([*files, *by_name]) or 'its `code` folder is missing'}. Read it, and if you "
        "trust it, add `--trust-code` to the command, or `trust_code=True` to the call."
    )


def load_model(folder: str | PathLike[str], *, trust_code: bool = False) -> Model:
    """Load a folder such as `results/search/global/model`, on the CPU. It holds no pickle.

    `"base"` is the model that comes with delemera.
    A model with its author's own steps or network is refused, unless `trust_code` is true.
    """
    path = model_folder(folder)
    if not is_file(path / MODEL_DESCRIPTION):
        raise DelemeraError(
            f"{path}: is not a model, since it has no {MODEL_DESCRIPTION}. Name a folder such as "
            "results/search/global/model, which the `search` target makes."
        )
    description = load(Description, path / MODEL_DESCRIPTION, FORMAT, _COPY_AGAIN)
    fitted = description.preprocessing
    if fitted.user_code and not trust_code:
        raise _refusal(path, fitted)
    try:
        for code in fitted.user_code:
            if code.file and not is_file(path / _CODE / code.file):
                raise FileNotFoundError(f"it lacks {_CODE}/{code.file}")
        build = builder_of(fitted.network, path / _CODE)
        pipeline = Preprocessing(fitted, path / _CODE)
        network = build(
            description.genome, len(fitted.network_channels), fitted.prediction_target.outputs
        )
        load_weights(network, path / MODEL_WEIGHTS)
    except (FileNotFoundError, KeyError, TypeError, DamagedWeightsError) as error:
        raise DelemeraError(f"{path}: is damaged ({error}). {_COPY_AGAIN}") from error
    network.place(torch.device("cpu"))
    predictor = Predictor(network.eval(), fitted)
    return Model(description, pipeline, predictor, path.absolute() / _CODE)


@contextmanager
def ready_model(model: Model | FilePath, trust_code: bool, device: str | None) -> Iterator[Model]:
    """Put a model on `device`, by default a GPU that works, and then back where it was."""
    if not isinstance(model, Model):
        model = load_model(model, trust_code=trust_code)
    network = model.network
    home = next(network.parameters()).device
    if device is not None:
        chosen = named_device(str(device))
    else:
        chosen = gpu_or_cpu() if home.type == "cpu" else home
    if chosen.type == "cuda":
        logger.info("Predicting on %s.", torch.cuda.get_device_name(chosen))
    try:
        network.place(chosen)
        yield model
    except torch.cuda.OutOfMemoryError as error:
        raise DelemeraError(
            "The GPU has too little free memory. Add `--device cpu` to the command, or "
            '`device="cpu"` to the call.'
        ) from error
    finally:
        network.place(home)
