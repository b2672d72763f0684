"""What is read from a model for each pixel of a DSM, and the bands of the file that it makes."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from torch import Tensor

from delemera.core.errors import DelemeraError
from delemera.geodata.raster.style import HEIGHT_BAND
from delemera.model.folder import Model
from delemera.stack.sources import BOUND_BAND, CORRECTED_TAG
from delemera.targets.kinds import Surface

FORMAT_TAG = "DELEMERA_FORMAT"


@dataclass(frozen=True)
class ErrorMap:
    """The map of `predict` and `rate`: the error, and its bound."""

    model: Model
    tag: ClassVar[str] = FORMAT_TAG

    @property
    def units(self) -> dict[str, str]:
        """Each band's unit, by its description."""
        return self.model.target.band_units(self.model.genome["loss"], self.model.bound)

    def read_out(self, output: Tensor) -> Tensor:
        """Turn the network's output into (chip, layer, y, x), which can be blended."""
        return self.model.target.read_out(output, self.model.fitted.largest_target)

    def bands(self, layers: np.ndarray, heights: np.ndarray, least_error: np.ndarray) -> np.ndarray:
        """Make the file's bands. `least_error` is above 0 where a height was made up."""
        self.model.target.doubt(layers, least_error)
        return self.model.target.bands(layers, self.model.bound)


@dataclass(frozen=True)
class Uncalibrated(ErrorMap):
    """The layers that a bound is applied to, so that `evaluate` can try any bound on them."""

    @property
    def units(self) -> dict[str, str]:
        return dict.fromkeys(self.model.target.uncalibrated_layers, self.model.target.unit)

    def read_out(self, output: Tensor) -> Tensor:
        return self.model.target.uncalibrated(output, self.model.fitted.largest_target)

    def bands(self, layers: np.ndarray, heights: np.ndarray, least_error: np.ndarray) -> np.ndarray:
        self.model.target.doubt(layers, least_error)
        return layers


@dataclass(frozen=True)
class Correction:
    """The likeliest heights, and their bound. Masked water keeps its height, and has no bound."""

    model: Model
    is_vote: bool = False
    tag: ClassVar[str] = CORRECTED_TAG

    def __post_init__(self) -> None:
        target = self.model.target
        if not target.is_surface:
            raise DelemeraError(
                f"`correct` needs the true surface, and this model predicts the {target.label}. "
                "Use a variant with `target: surface`, or name no model."
            )

    @property
    def units(self) -> dict[str, str]:
        return {HEIGHT_BAND: "m", BOUND_BAND: "m"}

    def read_out(self, output: Tensor) -> Tensor:
        """Read the metres to add and the network's own bound, as (chip, 2, y, x)."""
        target = self.model.target
        assert isinstance(target, Surface)
        return target.corrections(output, self.is_vote)

    def bands(self, layers: np.ndarray, heights: np.ndarray, least_error: np.ndarray) -> np.ndarray:
        """Make the corrected heights and their calibrated bound."""
        rise, own_bound = layers
        bound = self.model.description.bound
        upper = np.maximum(bound.of_corrected(own_bound) if bound else own_bound, 2 * least_error)
        return np.stack([heights + np.nan_to_num(rise), upper], dtype=np.float32)


Product = ErrorMap | Correction
