"""A network, with what turns its output into the target's unit."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from delemera.cluster.devices import true_float32
from delemera.dataset.fitted import FittedVariant
from delemera.network.base import Network
from delemera.targets.estimate import Estimate
from delemera.targets.kinds import Surface


@dataclass(frozen=True)
class Predictor:
    """A network that is ready to predict. Any `shifts` are added to its outputs."""

    network: Network
    fitted: FittedVariant
    shifts: list[float] | None = None

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    def _run(self, chips: Tensor) -> Tensor:
        chips = chips.contiguous(memory_format=torch.channels_last)
        with true_float32():
            output: Tensor = self.network.eval()(chips)
        return output + output.new_tensor(self.shifts)[:, None, None] if self.shifts else output

    @torch.no_grad()
    def output(self, inputs: np.ndarray) -> Tensor:
        """Run the network in float32 on (chip, channel, y, x), for the target to read out."""
        target = self.fitted.prediction_target
        chips = torch.from_numpy(inputs).to(self.device)
        return target.with_inputs(self._run(target.seen(chips)), chips)

    @torch.no_grad()
    def estimate(self, channels: np.ndarray) -> np.ndarray:
        """Run a network that reads a stack alone on its summary. Gives an `Estimate`'s layers."""
        summary = torch.from_numpy(channels)[None].to(self.device)
        summary = summary.contiguous(memory_format=torch.channels_last)
        return Estimate.of(self._run(summary), summary).layers[0].cpu().numpy()

    def read_out(self, inputs: np.ndarray) -> np.ndarray:
        """Predict the target's layers, as (chip, layer, y, x)."""
        target = self.fitted.prediction_target
        return target.read_out(self.output(inputs), self.fitted.largest_target).cpu().numpy()

    def uncalibrated(self, inputs: np.ndarray) -> np.ndarray:
        """Predict the layers that a calibration is fitted to, as (chip, layer, y, x)."""
        target = self.fitted.prediction_target
        return target.uncalibrated(self.output(inputs), self.fitted.largest_target).cpu().numpy()

    def corrections(self, inputs: np.ndarray, is_vote: bool = False) -> np.ndarray:
        """Predict a `surface` model's metres to add and their own bound, as (chip, 2, y, x)."""
        target = self.fitted.prediction_target
        assert isinstance(target, Surface)
        return target.corrections(self.output(inputs), is_vote).cpu().numpy()

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """Predict the target, as (chip, y, x)."""
        target = self.fitted.prediction_target
        return target.predictions(self.output(inputs), self.fitted.largest_target).cpu().numpy()
