"""A network, with what turns its output into the target's unit."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from delemera.cluster.devices import true_float32
from delemera.dataset.fitted import FittedVariant
from delemera.network.families import Family
from delemera.targets.estimate import Estimate
from delemera.targets.kinds import Surface


@dataclass(frozen=True)
class Predictor:
    network: nn.Module
    family: Family
    fitted: FittedVariant
    shifts: list[float] | None = None

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    def _run(self, chips: Tensor) -> Tensor:
        with true_float32():
            output: Tensor = self.network.eval()(
                chips.contiguous(memory_format=torch.channels_last)
            )
        return output + output.new_tensor(self.shifts)[:, None, None] if self.shifts else output

    @torch.no_grad()
    def output(self, inputs: np.ndarray) -> Tensor:
        """From (chip, channel, y, x), as the target reads it. It is always in float32."""
        target = self.fitted.prediction_target
        chips = torch.from_numpy(inputs).to(self.device)
        return target.with_inputs(self._run(target.seen(chips)), chips)

    @torch.no_grad()
    def estimate(self, channels: np.ndarray) -> np.ndarray:
        """Of a model that reads a stack alone: an `Estimate`'s layers, from a summary's."""
        summary = torch.from_numpy(channels)[None].to(self.device)
        summary = summary.contiguous(memory_format=torch.channels_last)
        return Estimate.of(self._run(summary), summary).layers[0].cpu().numpy()

    def read_out(self, inputs: np.ndarray) -> np.ndarray:
        """The target's (chip, layer, y, x)."""
        target = self.fitted.prediction_target
        return target.read_out(self.output(inputs), self.fitted.largest_target).cpu().numpy()

    def uncalibrated(self, inputs: np.ndarray) -> np.ndarray:
        """What a calibration is fitted to, as (chip, layer, y, x)."""
        target = self.fitted.prediction_target
        return target.uncalibrated(self.output(inputs), self.fitted.largest_target).cpu().numpy()

    def corrections(self, inputs: np.ndarray, is_vote: bool = False) -> np.ndarray:
        """Of a `surface` model: the metres to add, and their own bound, as (chip, 2, y, x)."""
        target = self.fitted.prediction_target
        assert isinstance(target, Surface)
        return target.corrections(self.output(inputs), is_vote).cpu().numpy()

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """The predictions, as (chip, y, x)."""
        target = self.fitted.prediction_target
        return target.predictions(self.output(inputs), self.fitted.largest_target).cpu().numpy()
