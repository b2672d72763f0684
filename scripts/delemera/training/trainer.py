"""Train one genome until its epoch budget is met, an error occurs, or validation stalls."""

import copy
import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from delemera.core.files import Record
from delemera.network.genome import Genome
from delemera.network.tiramisu.compiled.lean_tiramisu import fastest
from delemera.network.tiramisu.inheritance import inherit
from delemera.network.tiramisu.layers import Tiramisu
from delemera.training.data import VariantData
from delemera.training.objective import Objective
from delemera.training.optimizers import as_one_parameter, make_optimizer, rate_factor
from delemera.training.ranks import Ranks
from delemera.training.scores import error_sum, skill

_LONGEST_GRADIENT = 5.0


class DivergedError(ArithmeticError):
    """The loss or the predictions stopped being numbers."""


@dataclass(frozen=True)
class Trained:
    """The network as it was after its best epoch, and that epoch's validation scores."""

    network: Tiramisu
    report: Record


def _on_device(values: np.ndarray, device: torch.device) -> Tensor:
    return torch.from_numpy(values).to(device).contiguous(memory_format=torch.channels_last)


@torch.no_grad()
def predict(network: Tiramisu, inputs: np.ndarray, fitted: Record) -> np.ndarray:
    """(chip, channel, y, x) to (chip, y, x), in the target's unit and always in float32."""
    output = fastest(network).eval()(_on_device(inputs, network.head.weight.device))[:, 0]
    return Objective(fitted).prediction(output).cpu().numpy()


def _validate(network: Tiramisu, data: VariantData, most_chips: int, ranks: Ranks) -> Record:
    is_class, constant = data.fitted["target"] == "class", data.fitted["baselines"]["constant"]
    threshold = 0.5 if is_class else data.fitted["threshold"]
    sums = np.zeros(4)
    ranks.agree_on_buffers(network)
    for batch in data.batches("validation", most_chips, ranks.share):
        known = np.isfinite(batch.targets)
        said, targets = predict(network, batch.inputs, data.fitted)[known], batch.targets[known]
        error = error_sum(said, targets, is_class) if np.isfinite(said).all() else math.nan
        both, either = np.minimum(said, targets) > threshold, np.maximum(said, targets) > threshold
        sums += error, error_sum(constant, targets, is_class), both.sum(), either.sum()
    error, constant_error, both_count, either_count = ranks.total(torch.from_numpy(sums)).tolist()
    if not math.isfinite(error):
        raise DivergedError("the predictions on validation ground are not finite")
    iou = both_count / either_count if either_count else None
    return {"skill": skill(error, constant_error), "iou": iou}


class _Stepper:
    def __init__(
        self,
        genome: Genome,
        data: VariantData,
        budget: Record,
        seed: int,
        ranks: Ranks,
        parent: Tiramisu | None,
    ) -> None:
        self._genome, self._data, self._ranks = genome, data, ranks
        self._objective = Objective(data.fitted)
        self._crop, self._rng = min(budget["crop"], data.size), np.random.default_rng(seed)
        self._batch = math.ceil(genome["batch_size"] / ranks.count) * ranks.count
        torch.manual_seed(seed)
        self.network = Tiramisu(genome, len(data.fitted["channels"]))
        # Starting from the best constant spends no steps on finding it.
        with torch.no_grad():
            assert self.network.head.bias is not None
            self.network.head.weight.mul_(0.1)
            self.network.head.bias.fill_(self._objective.constant_output())
        if parent is not None:
            inherit(self.network, parent)
        self.network.to(ranks.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        torch.manual_seed(seed + ranks.rank)
        self._norms = [one for one in self.network.modules() if isinstance(one, nn.BatchNorm2d)]
        self._freeze_at = 1 - budget["frozen_share"]
        self.flops = self.network.training_flops(self._crop) * self._batch
        self._parameters, self._is_cpu = list(self.network.parameters()), ranks.device.type == "cpu"
        if self._is_cpu:
            self._parameters = [as_one_parameter(self._parameters)]
        self._parallel = ranks.parallel(fastest(self.network))
        self._optimizer = make_optimizer(self._parameters, genome)
        self._rate = self._optimizer.param_groups[0]["lr"]
        self._scaler = torch.amp.GradScaler(enabled=ranks.half_precision == torch.float16)

    def _freeze_statistics(self) -> None:
        """Small batches have noisy statistics. Fit the weights to those that prediction uses."""
        self._ranks.agree_on_buffers(self.network)
        for norm in self._norms:
            norm.eval()

    def step(self, progress: float) -> Tensor:
        genome, ranks = self._genome, self._ranks
        if progress >= self._freeze_at and self._norms[0].training:
            self._freeze_statistics()
        inputs, known_targets = self._data.crops(self._batch, self._crop, self._rng, ranks.share)
        targets = torch.from_numpy(known_targets).to(ranks.device)
        with ranks.autocast():
            output = self._parallel(_on_device(inputs, ranks.device))[:, 0]
        # Ranks' gradients are averaged, so this makes the mean over the whole batch's pixels.
        pixels = ranks.total(targets.isfinite().sum()).clamp(min=1) / ranks.count
        loss = self._objective.summed_loss(output.float(), targets, genome["loss"]) / pixels
        self._optimizer.param_groups[0]["lr"] = self._rate * rate_factor(
            genome["schedule"], progress
        )
        self._optimizer.zero_grad(set_to_none=not self._is_cpu)
        self._scaler.scale(loss).backward()
        self._scaler.unscale_(self._optimizer)
        torch.nn.utils.clip_grad_norm_(self._parameters, _LONGEST_GRADIENT, foreach=True)
        self._scaler.step(self._optimizer)
        self._scaler.update()
        return loss.detach()


def train(
    genome: Genome,
    data: VariantData,
    budget: Record,
    seed: int,
    ranks: Ranks,
    parent: Tiramisu | None = None,
) -> Trained:
    """`budget` is the config's `training` section."""
    stepper = _Stepper(genome, data, budget, seed, ranks, parent)
    network, epochs, steps = stepper.network, budget["epochs"], budget["steps_per_epoch"]
    if budget["max_gflops"] is not None:
        steps = max(1, min(steps, int(budget["max_gflops"] * 1e9 / stepper.flops / epochs)))
    history: list[Record] = []
    best, weights, stopped = 0, {}, "epoch_budget"
    for epoch in range(epochs):
        network.train()
        done = range(epoch * steps, (epoch + 1) * steps)
        loss = torch.stack([stepper.step(step / (epochs * steps)) for step in done]).mean()
        if not ranks.total(loss).isfinite():
            raise DivergedError(f"the loss stopped being finite in epoch {epoch + 1}")
        history.append(_validate(network, data, budget["validation_chips"], ranks))
        if epoch == 0 or history[-1]["skill"] > history[best]["skill"]:
            best, weights = epoch, copy.deepcopy(network.state_dict())
        elif epoch - best >= budget["patience"] and epoch + 1 < epochs:
            stopped = "stalled"
            break
    network.load_state_dict(weights)
    report = {
        "validation": history[best],
        "curve": [scores["skill"] for scores in history],
        "stopped": stopped,
        "inherited": parent is not None,
        "steps": steps * len(history),
        "gflops": round(steps * len(history) * stepper.flops / 1e9, 3),
        "parameters": network.parameter_count(),
    }
    return Trained(network.eval(), report)
