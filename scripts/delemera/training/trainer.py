"""Train one genome until its budget is met or validation stalls, and save its state on the way."""

import copy
import json
import logging
import math
import time
from contextlib import closing
from dataclasses import astuple, dataclass, field
from pathlib import Path

import torch
from torch import Tensor

from delemera.cluster.tasks import Progress
from delemera.core.records import as_json, digest, parse
from delemera.model.predictor import Predictor
from delemera.network.base import Network
from delemera.network.weights import load_tensors, save_tensors
from delemera.scoring.chips import DivergedError, scored_chips
from delemera.scoring.scores import CONSTANT, NETWORK, Scores, Sums, skill
from delemera.training.data import VariantData
from delemera.training.ranks import Ranks
from delemera.training.stepper import Stepper, under_prefix, with_prefix
from delemera.training.tasks import (
    LOOKS,
    Checkpoints,
    Training,
    TrainingReport,
    ValidationScores,
    Yardstick,
)

logger = logging.getLogger(__name__)
# Saving is to take a hundredth of the time, so a slow file system gets fewer saves.
_SHORTEST_INTERVAL = 30.0
_LONGEST_INTERVAL = 600.0
_WORK_PER_SAVE = 100
# Ranks must agree on when to save, and asking makes each GPU wait.
_STEPS_BETWEEN_AGREEMENTS = 10


@dataclass
class History:
    """What a training has seen of its skill."""

    inherited: bool
    epochs: list[ValidationScores] = field(default_factory=list)
    looks: list[float] = field(default_factory=list)
    losses: list[tuple[int, float]] = field(default_factory=list)

    @property
    def best_epoch(self) -> int:
        return max(range(len(self.epochs)), key=lambda epoch: self.epochs[epoch].skill)


@dataclass(frozen=True)
class State:
    """All that a training needs to go on from `step`."""

    step: int
    history: History
    tensors: dict[str, Tensor]


class Checkpointer:
    """Decides when a training saves its state or pauses, and writes and reads that state."""

    def __init__(self, checkpoints: Checkpoints, order: Training, ranks: Ranks, steps: int) -> None:
        self._path = Path(checkpoints.path)
        self._pause_at = checkpoints.pause_at
        self._ranks = ranks
        self._steps = steps
        layout = ranks.count, ranks.device.type
        self._identity = digest([order.genome, as_json(order.budget), order.seed, layout])
        self._began = time.time()
        self._plan_save(_SHORTEST_INTERVAL)

    def _plan_save(self, seconds: float) -> None:
        """Only rank 0 writes, so only it knows how long that takes."""
        self._next_save = time.time() + seconds if self._ranks.rank == 0 else math.inf

    def load(self) -> State | None:
        """Read the saved state, or give None if it is missing, damaged or another training's."""
        try:
            tensors, notes = load_tensors(self._path)
            progress = parse(Progress, json.loads(notes["progress"]))
            history = parse(History, json.loads(notes["history"]))
        except (ValueError, KeyError):
            return None
        if notes.get("training") != self._identity:
            return None
        self._began -= progress.seconds
        return State(progress.step, history, tensors)

    def _has_passed(self, moment: float) -> bool:
        """On any rank's clock."""
        if self._ranks.count == 1:
            return time.time() >= moment
        return bool(self._ranks.total(torch.tensor(int(time.time() >= moment))))

    def is_due(self, step: int) -> bool:
        """Tell whether to save before this step. All ranks get the same answer."""
        may_ask = self._ranks.count == 1 or step % _STEPS_BETWEEN_AGREEMENTS == 0
        return may_ask and self._has_passed(min(self._next_save, self._pause_at))

    def is_time_to_pause(self) -> bool:
        """Tell whether the training's time is up, on any rank's clock."""
        return self._has_passed(self._pause_at)

    def save(self, state: State) -> Progress:
        """Write the state, and plan the next save. A failure to write only warns."""
        start = time.time()
        progress = Progress(state.step, self._steps, start - self._began)
        records = {"progress": as_json(progress), "history": as_json(state.history)}
        notes = {name: json.dumps(record) for name, record in records.items()}
        try:
            if self._ranks.rank == 0:
                save_tensors(state.tensors, self._path, notes | {"training": self._identity})
        except OSError as error:
            logger.warning("%s: cannot be saved, so a kill loses more: %s", self._path, error)
        interval = _WORK_PER_SAVE * (time.time() - start)
        self._plan_save(min(max(interval, _SHORTEST_INTERVAL), _LONGEST_INTERVAL))
        return progress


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
        self, order: Training, data: VariantData, ranks: Ranks, parent: Network | None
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
    order: Training, data: VariantData, ranks: Ranks, parent: Network | None = None
) -> Trained:
    """Train a genome, from its parent's weights if given, and keep its best epoch."""
    return _Trainer(order, data, ranks, parent).run()
