"""A network with its optimiser and its crops: one step of training, and the state between steps."""

import math
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing

import numpy as np
import torch
from torch import Tensor, nn, optim

from delemera.cluster.devices import true_float32
from delemera.dataset.bands import HEIGHTS
from delemera.dataset.fitted import FittedVariant
from delemera.network.base import Network
from delemera.network.genes import TrainerGenes
from delemera.training.data import TrainingData, prefetched, ready_to_send
from delemera.training.ranks import Ranks, WholeBatchNorm
from delemera.training.start import start_network
from delemera.training.tasks import Training

_WARM_UP_SHARE = 0.2


def as_one_parameter(parameters: list[nn.Parameter]) -> nn.Parameter:
    """Make these parameters, and their gradients, views of one. Clear its gradient in place.

    On a CPU, clipping and updating them one by one takes a quarter of a small network's step.
    """
    whole = nn.Parameter(
        parameters[0].new_empty(sum(parameter.numel() for parameter in parameters))
    )
    whole.grad = torch.zeros_like(whole)
    start = 0
    for parameter in parameters:
        layout = parameter.shape, parameter.stride(), start
        parameter.data = whole.data.as_strided(*layout).copy_(parameter.data)
        parameter.grad = whole.grad.as_strided(*layout)
        start += parameter.numel()
    return whole


def make_optimizer(parameters: Iterable[nn.Parameter], genes: TrainerGenes) -> optim.Optimizer:
    """Build the optimiser that the genes name."""
    rate = genes.learning_rate
    momentum = genes.momentum
    decay = genes.weight_decay
    if genes.optimizer == "adamw":
        # Fused, it saves a tenth of a small network's step. A CPU has had that since torch 2.4.
        fused = torch.__version__ >= "2.4"
        return optim.AdamW(
            parameters, rate, (momentum, 0.99), weight_decay=decay, fused=fused, foreach=not fused
        )
    if genes.optimizer == "rmsprop":
        # Momentum here sums the steps, so without the factor it would also multiply the rate.
        rate *= 1 - momentum
        return optim.RMSprop(parameters, rate, momentum=momentum, weight_decay=decay, foreach=True)
    return optim.SGD(parameters, rate, momentum, weight_decay=decay, foreach=True)


def rate_factor(schedule: str, progress: float) -> float:
    """Give the share of the learning rate to use when `progress`, 0 to 1, of the steps are done."""
    if schedule == "constant":
        return 1.0
    if schedule == "one_cycle":
        if progress < _WARM_UP_SHARE:
            return 0.04 + 0.96 * progress / _WARM_UP_SHARE
        progress = (progress - _WARM_UP_SHARE) / (1 - _WARM_UP_SHARE)
    return (1 + math.cos(math.pi * progress)) / 2


_LONGEST_GRADIENT = 5.0
_FEWEST_CROPS = 4
# A pass without gradients takes under a quarter of the memory.
_PARTS_OF_A_SURVEY = 4
_COARSEST_STEP_METRES = 0.1


def safe_precision(half: torch.dtype | None, fitted: FittedVariant) -> torch.dtype | None:
    """Give `half`, or None for float32 if it would round the heights or overflow a raw band."""
    if half is None or fitted.normalize == "none":
        return None
    if not fitted.reads_altitude:
        return half
    heights = fitted.moments[HEIGHTS]
    reach = max(abs(end - heights.mean) for end in heights.range or [math.inf])
    return half if reach * torch.finfo(half).eps <= _COARSEST_STEP_METRES else None


def with_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Name each tensor `prefix/name`, so that several sets can share a file."""
    return {f"{prefix}/{name}": value for name, value in tensors.items()}


def under_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Take back the tensors that `with_prefix` named."""
    start = f"{prefix}/"
    return {name.removeprefix(start): v for name, v in tensors.items() if name.startswith(start)}


def _crop_and_batch(crop: int, batch: int, data: TrainingData) -> tuple[int, int]:
    """A target that needs larger crops gets fewer of them."""
    asked = min(crop, data.size)
    side = min(max(crop, data.fitted.prediction_target.least_crop), data.size)
    return side, max(batch * asked**2 // side**2, min(batch, _FEWEST_CROPS))


class Stepper:
    """Takes a training's steps. Their random numbers follow from the seed, so none are saved."""

    def __init__(
        self, order: Training, data: TrainingData, ranks: Ranks, parent: Network | None
    ) -> None:
        self._genes = TrainerGenes.of(order.genome)
        self._data = data
        self._loss_choice = data.own_training.loss or self._genes.loss
        self._ranks = ranks
        self._seed = order.seed
        self._rng = np.random.default_rng(order.seed)
        self._crop, self._batch = _crop_and_batch(order.budget.crop, self._genes.batch_size, data)
        # With more ranks than crops, the rest go through the motions with a crop of no weight.
        self._weight = float(ranks.rank < self._batch)
        self._share = ranks.share if self._weight else slice(1)
        torch.manual_seed(order.seed)
        self.network = data.new_network(order.genome)
        self.predictor = data.predictor(self.network)
        self._target = data.fitted.prediction_target
        self.network.start_at(self._target.outputs_for(data.fitted.baselines.constant))
        if parent is None:
            parent = start_network(data, order.genome)
        # A search that explores `network` may breed a U-Net from a Tiramisu.
        if isinstance(parent, type(self.network)):
            self.network.inherit(parent)
        self.network.place(ranks.device)
        with true_float32():
            self.flops = self.network.training_flops(self._crop) * self._batch
        self._norms = [
            module for module in self.network.modules() if isinstance(module, nn.BatchNorm2d)
        ]
        self._freeze_at = 1 - order.budget.frozen_share
        self._parameters = [
            parameter for parameter in self.network.parameters() if parameter.requires_grad
        ]
        self._is_cpu = ranks.device.type == "cpu"
        if self._is_cpu:
            self._parameters = [as_one_parameter(self._parameters)]
        self._half = safe_precision(ranks.half_precision, data.fitted)
        self._parallel: nn.Module = self.network
        if ranks.count > 1 or ranks.parts > 1:
            self._whole_batch = WholeBatchNorm(self.network, ranks.count > 1, self._weight)
        if ranks.count > 1:
            self._parallel = ranks.parallel(self.network, data.fitted.network is not None)
        self._optimizer = make_optimizer(self._parameters, self._genes)
        self._rate = self._optimizer.param_groups[0]["lr"]
        self._scaler = torch.amp.GradScaler(enabled=self._half == torch.float16)
        self._loss_sum = torch.zeros((), device=ranks.device)

    def state(self) -> dict[str, Tensor]:
        """Gather the tensors of the network, the optimiser and the gradient scaler."""
        tensors = with_prefix("network", self.network.state_dict()) | {"loss": self._loss_sum}
        for index, moments in self._optimizer.state_dict()["state"].items():
            known = {name: value for name, value in moments.items() if value is not None}
            tensors |= with_prefix(f"optimizer/{index}", known)
        for name, number in self._scaler.state_dict().items():
            tensors[f"scaler/{name}"] = torch.from_numpy(np.array(number))
        return tensors

    def restore(self, tensors: Mapping[str, Tensor], steps_taken: int) -> None:
        """Go back to a saved `state`, and skip the crops that its steps have drawn."""
        self.network.load_state_dict(under_prefix("network", tensors))
        self._loss_sum.copy_(tensors["loss"])
        moments = {
            index: {
                # A fused optimiser needs each moment laid out as its parameter is.
                name: value if name == "step" else torch.empty_like(parameter).copy_(value)
                for name, value in under_prefix(f"optimizer/{index}", tensors).items()
            }
            for index, parameter in enumerate(self._parameters)
        }
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": moments})
        scaler = under_prefix("scaler", tensors)
        if scaler:
            self._scaler.load_state_dict({name: value.item() for name, value in scaler.items()})
        for _ in range(steps_taken):
            self._data.crops(self._batch, self._crop, self._rng, slice(0))

    def take_loss(self) -> float:
        """Give the loss summed over the steps since the last call."""
        total = float(self._ranks.total(self._loss_sum)) / self._ranks.count
        self._loss_sum.zero_()
        return total

    def _batches(self, count: int) -> Iterator[list[Tensor]]:
        for _ in range(count):
            crops = self._data.crops(self._batch, self._crop, self._rng, self._share)
            yield [ready_to_send(values, self._ranks.device) for values in crops]

    def _freeze_statistics(self) -> None:
        """Small batches have noisy statistics. Fit the weights to those that prediction uses."""
        self._ranks.agree_on_buffers(self.network)
        for norm in self._norms:
            norm.eval()

    def _forward(self, network: nn.Module, inputs: Tensor) -> Tensor:
        with torch.autocast(inputs.device.type, self._half, enabled=self._half is not None):
            seen = self._target.seen(inputs)
            output: Tensor = network(seen.contiguous(memory_format=torch.channels_last))
        return output.float()

    def _loss(self, inputs: Tensor, targets: Tensor) -> Tensor:
        """Summed over the known pixels."""
        output = self._target.with_inputs(self._forward(self._parallel, inputs), inputs)
        losses = self._target.losses(output, targets.nan_to_num(), self._loss_choice)
        return (losses * targets.isfinite()).sum()

    def _passes(self, inputs: Tensor) -> list[tuple[slice, float]]:
        """The crops of each, and their weight. All ranks must make as many."""
        ranks = self._ranks
        if ranks.parts == 1:
            return [(slice(None), self._weight)]
        most = math.ceil(self._batch / ranks.count)
        size = math.ceil(most / ranks.parts)
        if self._norms and self._norms[0].training:
            with self._whole_batch.surveying():
                self._forward(self.network, inputs[: _PARTS_OF_A_SURVEY * size])
        return [
            (slice(start, start + size), self._weight) if start < len(inputs) else (slice(1), 0)
            for start in range(0, most, size)
        ]

    def _step(self, batch: list[Tensor], progress: float) -> None:
        ranks = self._ranks
        if progress >= self._freeze_at and self._norms and self._norms[0].training:
            self._freeze_statistics()
        inputs, targets = (values.to(ranks.device, non_blocking=True) for values in batch)
        inputs, targets = self._data.own_training.augmented(inputs, targets)
        # Ranks' gradients are averaged, so this makes the mean over the whole batch's pixels.
        pixels = ranks.total(self._weight * targets.isfinite().sum()).clamp(min=1) / ranks.count
        rate = self._rate * rate_factor(self._genes.schedule, progress)
        self._optimizer.param_groups[0]["lr"] = rate
        self._optimizer.zero_grad(set_to_none=not self._is_cpu)
        for crops, weight in self._passes(inputs):
            loss = self._loss(inputs[crops], targets[crops]) * weight / pixels
            self._scaler.scale(loss).backward()
            self._loss_sum += loss.detach()
        self._scaler.unscale_(self._optimizer)
        torch.nn.utils.clip_grad_norm_(self._parameters, _LONGEST_GRADIENT, foreach=True)
        self._scaler.step(self._optimizer)
        self._scaler.update()

    def steps(self, numbers: range, total: int) -> Generator[int, None, None]:
        """Take these of a training's `total` steps, and yield each one's number before it."""
        self.network.train()
        ranks = self._ranks
        with closing(prefetched(self._batches(len(numbers)), ranks.device)) as batches:
            for number, batch in zip(numbers, batches, strict=True):
                yield number
                ranks.seed(hash((self._seed, ranks.rank, number)))
                with true_float32():
                    self._step(batch, number / total)
