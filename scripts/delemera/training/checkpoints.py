"""A training's saved state: one safetensors file, whose notes say how far it has come."""

import json
import logging
import math
import time
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor

from delemera.cluster.tasks import Progress
from delemera.core.records import as_json, digest, parse
from delemera.network.weights import load_tensors, save_tensors
from delemera.training.ranks import Ranks
from delemera.training.tasks import Checkpoints, Training, ValidationScores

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
