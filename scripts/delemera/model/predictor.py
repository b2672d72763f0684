"""A network, with what turns its output into the target's unit."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from delemera.dataset.fitted import FittedVariant
from delemera.network.families import Family


def on_device(values: np.ndarray, device: torch.device) -> Tensor:
    return torch.from_numpy(values).to(device).contiguous(memory_format=torch.channels_last)


@dataclass(frozen=True)
class Predictor:
    network: nn.Module
    family: Family
    fitted: FittedVariant

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    @torch.no_grad()
    def read_out(self, inputs: np.ndarray) -> np.ndarray:
        """(chip, channel, y, x) to the target's (chip, layer, y, x), always in float32."""
        output = self.family.fastest(self.network).eval()(on_device(inputs, self.device))
        return (
            self.fitted.prediction_target.read_out(output, self.fitted.largest_target).cpu().numpy()
        )

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """The predictions, as (chip, y, x)."""
        return self.read_out(inputs)[:, 0]
