"""Train one genome until its epoch budget is met, an error occurs, or validation stalls."""

import copy
import math
from contextlib import closing
from dataclasses import astuple, dataclass

import torch
from torch import Tensor, nn

from delemera.cluster.tasks import Progress
from delemera.model.predictor import Predictor
from delemera.scoring.chips import DivergedError, scored_chips
from delemera.scoring.scores import CONSTANT, NETWORK, Scores, Sums, skill
from delemera.training.checkpoints import Checkpointer, History, State
from delemera.training.data import VariantData
from delemera.training.ranks import Ranks
from delemera.training.stepper import Stepper, under_prefix, with_prefix
from delemera.training.tasks import LOOKS, Training, TrainingReport, ValidationScores, Yardstick

_CHIPS_OF_A_LOOK = 16
_POINTS_OF_A_LOSS_CURVE = 20


class PausedError(Exception):
    """The training's time is up and its state is saved. The same order continues it."""

    def __init__(self, progress: Progress) -> None:
        self.progress = progress


@dataclass(frozen=True)
class Trained:
    """The network as it was after its best epoch, and that epoch's validation scores."""

    predictor: Predictor
    report: TrainingReport

    @property
    def skill(self) -> float:
        return self.report.validation.skill


def _validate(
    predictor: Predictor,
    data: VariantData,
    most_chips: int | None,
    ranks: Ranks,
    yardstick: Yardstick,
) -> ValidationScores:
    ranks.agree_on_buffers(predictor.network)
    scores = Scores(data.fitted.prediction_target)
    constant = {CONSTANT: yardstick.constant}
    indices = data.store.sample("validation", most_chips)[ranks.share]
    try:
        for chip in scored_chips(data, indices, predictor):
            targets = data.chip(chip.index).dry(chip.targets) if yardstick.is_dry else chip.targets
            scores.add("validation", targets, {**chip.predictions, **constant})
    except DivergedError:
        # The other ranks wait for this one's sums, and must all end alike.
        scores.add_sums(NETWORK, "validation", Sums(error=math.nan))
    own = [astuple(scores.total(predictor)) for predictor in (NETWORK, CONSTANT)]
    totals = ranks.total(torch.tensor(own, dtype=torch.float64)).tolist()
    network, baseline = (Sums(*sums) for sums in totals)
    if not math.isfinite(network.error):
        raise DivergedError("the predictions on validation ground are not finite")
    validation_skill = skill(network.error, baseline.error)
    return ValidationScores(validation_skill, network.iou, network.iou_always_yes)


class _Trainer:
    def __init__(
        self, order: Training, data: VariantData, ranks: Ranks, parent: nn.Module | None
    ) -> None:
        self._data = data
        self._ranks = ranks
        budget = order.budget
        self._budget = budget
        self._yardstick = order.yardstick or Yardstick(data.fitted.baselines.constant, False)
        self._stepper = Stepper(order, data, ranks, parent)
        self._per_epoch = budget.steps_per_epoch
        if budget.max_gflops is not None:
            affordable = int(budget.max_gflops * 1e9 / self._stepper.flops / budget.epochs)
            self._per_epoch = max(1, min(self._per_epoch, affordable))
        self._total = self._per_epoch * budget.epochs
        looks = (int(share * self._total) for share in LOOKS)
        self._bars = dict(zip(looks, order.bars, strict=False))
        self._step = 0
        self._history = History(inherited=parent is not None)
        self._best_weights: dict[str, Tensor] = {}
        self._checkpointer: Checkpointer | None = None
        if order.checkpoints:
            self._checkpointer = Checkpointer(order.checkpoints, order, ranks, self._total)
            state = self._checkpointer.load()
            if state:
                self._step = state.step
                self._history = state.history
                self._best_weights = under_prefix("best", state.tensors)
                self._stepper.restore(state.tensors, state.step)
        self._first_step = self._step

    def _note_loss(self, step: int) -> None:
        losses = self._history.losses
        steps = step - (losses[-1][0] if losses else 0)
        if not steps:
            return
        mean = self._stepper.take_loss() / steps
        if not math.isfinite(mean):
            epoch = len(self._history.epochs) + 1
            raise DivergedError(f"the loss stopped being finite in epoch {epoch}")
        losses.append((step, float(f"{mean:.4g}")))

    def _save_if_due(self, step: int) -> None:
        """Never before the first step, so that every start gains something."""
        checkpointer = self._checkpointer
        if checkpointer and step > self._first_step and checkpointer.is_due(step):
            tensors = self._stepper.state() | with_prefix("best", self._best_weights)
            progress = checkpointer.save(State(step, self._history, tensors))
            if checkpointer.is_time_to_pause():
                raise PausedError(progress)

    def _train_until(self, end: int) -> None:
        stride = math.ceil(self._total / _POINTS_OF_A_LOSS_CURVE)
        with closing(self._stepper.steps(range(self._step, end), self._total)) as steps:
            for step in steps:
                if step % stride == 0:
                    self._note_loss(step)
                self._save_if_due(step)
        self._step = end
        self._note_loss(end)

    def _scores(self, most_chips: int | None) -> ValidationScores:
        predictor = self._stepper.predictor
        return _validate(predictor, self._data, most_chips, self._ranks, self._yardstick)

    def _looks_hopeless(self) -> bool:
        chips = min(_CHIPS_OF_A_LOOK, self._budget.validation_chips or _CHIPS_OF_A_LOOK)
        self._history.looks.append(self._scores(chips).skill)
        return self._history.looks[-1] < self._bars[self._step]

    def _end_epoch(self) -> int:
        """Returns how many epochs have passed since the best."""
        self._history.epochs.append(self._scores(self._budget.validation_chips))
        since_best = len(self._history.epochs) - 1 - self._history.best_epoch
        if since_best == 0:
            self._best_weights = copy.deepcopy(self._stepper.network.state_dict())
        return since_best

    def _train(self) -> str:
        """Returns why it stopped."""
        epoch_ends = range(self._per_epoch, self._total + 1, self._per_epoch)
        for end in sorted(step for step in {*epoch_ends, *self._bars} if step > self._step):
            self._train_until(end)
            if end in self._bars and self._looks_hopeless():
                self._end_epoch()
                return "hopeless"
            has_stalled = end in epoch_ends and self._end_epoch() >= self._budget.patience
            if has_stalled and end < self._total:
                return "stalled"
        return "epoch_budget"

    def run(self) -> Trained:
        stopped = self._train()
        network = self._stepper.network
        history = self._history
        network.load_state_dict(self._best_weights)
        network.eval()
        report = TrainingReport(
            validation=history.epochs[history.best_epoch],
            curve=[scores.skill for scores in history.epochs],
            stopped=stopped,
            inherited=history.inherited,
            steps=self._step,
            gflops=round(self._step * self._stepper.flops / 1e9, 3),
            parameters=sum(parameter.numel() for parameter in network.parameters()),
            looks=history.looks,
            losses=history.losses,
        )
        return Trained(self._stepper.predictor, report)


def train(
    order: Training, data: VariantData, ranks: Ranks, parent: nn.Module | None = None
) -> Trained:
    """Train a genome, from its parent's weights if given, and keep its best epoch."""
    return _Trainer(order, data, ranks, parent).run()
