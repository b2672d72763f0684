"""Trainings as they are ordered and reported. The driver reads these, so they import no torch."""

from dataclasses import dataclass

from delemera.config.search import Budget
from delemera.network.genes import Genome

EVALUATE = "delemera.training.evaluate:evaluate"
FINISH_CHAMPION = "delemera.training.champion:finish_champion"
PRELOAD = ("delemera.training.champion", "torch._dynamo", "cv2")


@dataclass(frozen=True)
class DataFiles:
    """A chip store and a fitted variant. Workers cache by these, so neither file may change."""

    store: str
    fitted: str


@dataclass(frozen=True)
class SavedNetwork:
    genome: Genome
    weights: str


@dataclass(frozen=True)
class Training:
    """It starts from the `parent`'s weights if they are there, and leaves its own in `leave`."""

    data: DataFiles
    genome: Genome
    budget: Budget
    seed: int
    parent: SavedNetwork | None = None
    leave: str | None = None


@dataclass(frozen=True)
class ValidationScores:
    skill: float
    iou: float | None = None


@dataclass(frozen=True)
class TrainingReport:
    """`validation` is the best epoch's, and `curve` has each epoch's skill."""

    validation: ValidationScores
    curve: list[float]
    stopped: str
    inherited: bool
    steps: int
    gflops: float
    parameters: int


@dataclass(frozen=True)
class TestScores:
    """A score that has no meaning on the pixels is None."""

    skill: float | None = None
    mae: float | None = None
    iou: float | None = None
    iou_always_yes: float | None = None
    ause: float | None = None
    pixels: int = 0


@dataclass(frozen=True)
class ChampionTraining:
    """`longer` is tried first. `as_born` has the birth's own weights, if it left any."""

    birth: Training
    report: TrainingReport
    as_born: SavedNetwork | None
    longer: Training
    model: str


@dataclass(frozen=True)
class ChampionScores:
    training: TrainingReport
    test: TestScores
    baselines: dict[str, TestScores]
