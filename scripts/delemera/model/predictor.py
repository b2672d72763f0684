"""A network, with what turns its output into the target's unit."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from delemera.cluster.devices import true_float32
from delemera.dataset.fitted import FittedVariant
from delemera.network.families import Family
from delemera.targets.kinds import Surface

# A height stays unless the truth lies to one side of it with a chance of 60%.
CORRECTION_DOUBT = 0.1


def on_device(values: np.ndarray, device: torch.device) -> Tensor:
    return torch.from_numpy(values).to(device).contiguous(memory_format=torch.channels_last)


@dataclass(frozen=True)
class Predictor:
    network: nn.Module
    family: Family
    fitted: FittedVariant
    shifts: list[float] | None = None

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    @torch.no_grad()
    def output(self, inputs: np.ndarray) -> Tensor:
        """From (chip, channel, y, x), as the target reads it. It is always in float32."""
        chips = on_device(inputs, self.device)
        with true_float32():
            output = self.family.fastest(self.network).eval()(chips)
        if self.shifts:
            output = output + output.new_tensor(self.shifts)[:, None, None]
        return self.fitted.prediction_target.with_inputs(output, chips)

    def read_out(self, inputs: np.ndarray) -> np.ndarray:
        """The target's (chip, layer, y, x)."""
        target = self.fitted.prediction_target
        return target.read_out(self.output(inputs), self.fitted.largest_target).cpu().numpy()

    def corrections(self, inputs: np.ndarray, doubt: float = CORRECTION_DOUBT) -> np.ndarray:
        """Of a `surface` model: the metres to add, and their own bound, as (chip, 2, y, x)."""
        target = self.fitted.prediction_target
        assert isinstance(target, Surface)
        return target.corrections(self.output(inputs), doubt).cpu().numpy()

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """The predictions, as (chip, y, x)."""
        target = self.fitted.prediction_target
        return target.predictions(self.output(inputs), self.fitted.largest_target).cpu().numpy()
