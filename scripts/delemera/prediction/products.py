"""What is read from a model for each pixel of a DSM, and the bands of the file that it makes."""

from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np
from torch import Tensor

from delemera.core.errors import DelemeraError
from delemera.geodata.raster.style import HEIGHT_BAND
from delemera.model.folder import Model
from delemera.stack.sources import BOUND_BAND, CORRECTED_TAG
from delemera.targets.kinds import Surface

FORMAT_TAG = "DELEMERA_FORMAT"


class Product(Protocol):
    tag: ClassVar[str]

    @property
    def units(self) -> dict[str, str]:
        """By band description."""

    def read_out(self, output: Tensor) -> Tensor:
        """From the network's output to (chip, layer, y, x), which may be blended between chips."""

    def bands(self, layers: np.ndarray, heights: np.ndarray, least_error: np.ndarray) -> np.ndarray:
        """`least_error` is above 0 where a height is known to be made up."""


@dataclass(frozen=True)
class ErrorMap:
    model: Model
    tag: ClassVar[str] = FORMAT_TAG

    @property
    def units(self) -> dict[str, str]:
        model = self.model
        target = model.fitted.prediction_target
        return target.band_units(model.genome["loss"], model.description.bound)

    def read_out(self, output: Tensor) -> Tensor:
        fitted = self.model.fitted
        return fitted.prediction_target.read_out(output, fitted.largest_target)

    def bands(self, layers: np.ndarray, heights: np.ndarray, least_error: np.ndarray) -> np.ndarray:
        target = self.model.fitted.prediction_target
        target.doubt(layers, least_error)
        return target.bands(layers, self.model.description.bound)


@dataclass(frozen=True)
class Uncalibrated(ErrorMap):
    """The layers that a bound is applied to, so that `evaluate` can try any bound on them."""

    @property
    def units(self) -> dict[str, str]:
        target = self.model.fitted.prediction_target
        return dict.fromkeys(target.uncalibrated_layers, target.unit)

    def read_out(self, output: Tensor) -> Tensor:
        fitted = self.model.fitted
        return fitted.prediction_target.uncalibrated(output, fitted.largest_target)

    def bands(self, layers: np.ndarray, heights: np.ndarray, least_error: np.ndarray) -> np.ndarray:
        self.model.fitted.prediction_target.doubt(layers, least_error)
        return layers


@dataclass(frozen=True)
class Correction:
    """Masked water keeps its height, and has no bound."""

    model: Model
    is_vote: bool = False
    tag: ClassVar[str] = CORRECTED_TAG

    def __post_init__(self) -> None:
        target = self.model.fitted.prediction_target
        if not target.is_surface:
            raise DelemeraError(
                f"`correct` needs the true surface, and this model predicts the {target.label}. "
                "Use a variant with `target: surface`, or name no model."
            )

    @property
    def units(self) -> dict[str, str]:
        return {HEIGHT_BAND: "m", BOUND_BAND: "m"}

    def read_out(self, output: Tensor) -> Tensor:
        target = self.model.fitted.prediction_target
        assert isinstance(target, Surface)
        return target.corrections(output, self.is_vote)

    def bands(self, layers: np.ndarray, heights: np.ndarray, least_error: np.ndarray) -> np.ndarray:
        rise, own_bound = layers
        bound = self.model.description.bound
        upper = np.maximum(bound.of_corrected(own_bound) if bound else own_bound, 2 * least_error)
        return np.stack([heights + np.nan_to_num(rise), upper], dtype=np.float32)
