"""Train one genome until its epoch budget is met, an error occurs, or validation stalls."""

import copy
import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from delemera.config.search import Budget
from delemera.model.predictor import Predictor, on_device
from delemera.network.genes import Genome, TrainerGenes
from delemera.training.data import VariantData
from delemera.training.optimizers import as_one_parameter, make_optimizer, rate_factor
from delemera.training.ranks import Ranks
from delemera.training.scores import skill
from delemera.training.tasks import TrainingReport, ValidationScores

_LONGEST_GRADIENT = 5.0


class DivergedError(ArithmeticError):
    """The loss or the predictions stopped being numbers."""


@dataclass(frozen=True)
class Trained:
    """The network as it was after its best epoch, and that epoch's validation scores."""

    predictor: Predictor
    report: TrainingReport

    @property
    def skill(self) -> float:
        return self.report.validation.skill


def _validate(
    predictor: Predictor, data: VariantData, most_chips: int | None, ranks: Ranks
) -> ValidationScores:
    goal, constant = data.fitted.goal, data.fitted.baselines.constant
    sums = np.zeros(4)
    ranks.agree_on_buffers(predictor.network)
    for batch in data.batches("validation", most_chips, ranks.share):
        known = np.isfinite(batch.targets)
        said, targets = predictor(batch.inputs)[known], batch.targets[known]
        error = goal.error_sum(said, targets) if np.isfinite(said).all() else math.nan
        both, either = (
            np.minimum(said, targets) > goal.large,
            np.maximum(said, targets) > goal.large,
        )
        sums += error, goal.error_sum(constant, targets), both.sum(), either.sum()
    error, constant_error, both_count, either_count = ranks.total(torch.from_numpy(sums)).tolist()
    if not math.isfinite(error):
        raise DivergedError("the predictions on validation ground are not finite")
    iou = both_count / either_count if either_count else None
    return ValidationScores(skill(error, constant_error), iou)


class _Stepper:
    def __init__(
        self,
        genome: Genome,
        data: VariantData,
        budget: Budget,
        seed: int,
        ranks: Ranks,
        parent: nn.Module | None,
    ) -> None:
        self._genes, self._data, self._ranks = TrainerGenes.of(genome), data, ranks
        self._crop, self._rng = min(budget.crop, data.size), np.random.default_rng(seed)
        self._batch = math.ceil(self._genes.batch_size / ranks.count) * ranks.count
        torch.manual_seed(seed)
        family = data.family
        self.network: nn.Module = family.build(genome, len(data.fitted.channels))
        self.predictor = data.predictor(self.network)
        self._link = self.predictor.link
        family.start_from(self.network, self._link.output_for(data.fitted.baselines.constant))
        if parent is not None:
            family.inherit(self.network, parent)
        family.place(self.network, ranks.device)
        self.flops = family.training_flops(self.network, self._crop) * self._batch
        torch.manual_seed(seed + ranks.rank)
        self._norms = [one for one in self.network.modules() if isinstance(one, nn.BatchNorm2d)]
        self._freeze_at = 1 - budget.frozen_share
        self._parameters = [one for one in self.network.parameters() if one.requires_grad]
        self._is_cpu = ranks.device.type == "cpu"
        if self._is_cpu:
            self._parameters = [as_one_parameter(self._parameters)]
        self._parallel = ranks.parallel(family.fastest(self.network))
        self._optimizer = make_optimizer(self._parameters, self._genes)
        self._rate = self._optimizer.param_groups[0]["lr"]
        self._scaler = torch.amp.GradScaler(enabled=ranks.half_precision == torch.float16)

    def _freeze_statistics(self) -> None:
        """Small batches have noisy statistics. Fit the weights to those that prediction uses."""
        self._ranks.agree_on_buffers(self.network)
        for norm in self._norms:
            norm.eval()

    def step(self, progress: float) -> Tensor:
        genes, ranks = self._genes, self._ranks
        if progress >= self._freeze_at and self._norms and self._norms[0].training:
            self._freeze_statistics()
        inputs, known_targets = self._data.crops(self._batch, self._crop, self._rng, ranks.share)
        targets = torch.from_numpy(known_targets).to(ranks.device)
        with ranks.autocast():
            output = self._parallel(on_device(inputs, ranks.device))[:, 0]
        # Ranks' gradients are averaged, so this makes the mean over the whole batch's pixels.
        pixels = ranks.total(targets.isfinite().sum()).clamp(min=1) / ranks.count
        losses = self._link.losses(output.float(), targets.nan_to_num(), genes.loss)
        loss = (losses * targets.isfinite()).sum() / pixels
        self._optimizer.param_groups[0]["lr"] = self._rate * rate_factor(genes.schedule, progress)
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
    budget: Budget,
    seed: int,
    ranks: Ranks,
    parent: nn.Module | None = None,
) -> Trained:
    stepper = _Stepper(genome, data, budget, seed, ranks, parent)
    network, epochs, steps = stepper.network, budget.epochs, budget.steps_per_epoch
    if budget.max_gflops is not None:
        steps = max(1, min(steps, int(budget.max_gflops * 1e9 / stepper.flops / epochs)))
    history: list[ValidationScores] = []
    best, weights, stopped = 0, {}, "epoch_budget"
    for epoch in range(epochs):
        network.train()
        done = range(epoch * steps, (epoch + 1) * steps)
        loss = torch.stack([stepper.step(step / (epochs * steps)) for step in done]).mean()
        if not ranks.total(loss).isfinite():
            raise DivergedError(f"the loss stopped being finite in epoch {epoch + 1}")
        history.append(_validate(stepper.predictor, data, budget.validation_chips, ranks))
        if epoch == 0 or history[-1].skill > history[best].skill:
            best, weights = epoch, copy.deepcopy(network.state_dict())
        elif epoch - best >= budget.patience and epoch + 1 < epochs:
            stopped = "stalled"
            break
    network.load_state_dict(weights)
    network.eval()
    report = TrainingReport(
        validation=history[best],
        curve=[scores.skill for scores in history],
        stopped=stopped,
        inherited=parent is not None,
        steps=steps * len(history),
        gflops=round(steps * len(history) * stepper.flops / 1e9, 3),
        parameters=sum(parameter.numel() for parameter in network.parameters()),
    )
    return Trained(stepper.predictor, report)
