"""A network, with what turns its output into the target's unit."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from delemera.model.links import Link
from delemera.network.families import Family


def on_device(values: np.ndarray, device: torch.device) -> Tensor:
    return torch.from_numpy(values).to(device).contiguous(memory_format=torch.channels_last)


@dataclass(frozen=True)
class Predictor:
    network: nn.Module
    family: Family
    link: Link

    @torch.no_grad()
    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """(chip, channel, y, x) to (chip, y, x), always in float32."""
        device = next(self.network.parameters()).device
        output = self.family.fastest(self.network).eval()(on_device(inputs, device))[:, 0]
        return self.link.prediction(output).cpu().numpy()
