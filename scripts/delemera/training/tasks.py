"""Trainings as they are ordered and reported. The driver reads these, so they import no torch."""

import math
from dataclasses import dataclass, field

from delemera.config.search import Budget
from delemera.config.variants import ClaheSettings, Variant
from delemera.dataset.splits import Split
from delemera.dataset.variant_code import VariantCode
from delemera.network.genes import Genome
from delemera.scoring.chips import Breakdown, PredictorScores
from delemera.scoring.scores import TestScores

EVALUATE = "delemera.training.birth:evaluate"
SAVE_CHAMPION = "delemera.training.champion:save_champion"
SCORE_CHAMPION = "delemera.training.champion:score_champion"
PRELOAD = ("delemera.training.champion", "torch._dynamo", "cv2")
# The shares of its steps after which a training that may be stopped takes a look at its skill.
LOOKS = (0.25, 0.5)


@dataclass(frozen=True)
class Pipeline:
    """What it takes to fit a variant."""

    variant: Variant
    clahe: ClaheSettings
    code: VariantCode
    split: Split | None


@dataclass(frozen=True)
class DataFiles:
    """A chip store and a fitted variant. Workers cache by these, so neither file may change.

    With a `pipeline`, the first worker that needs the fitted variant makes it.
    """

    store: str
    fitted: str
    pipeline: Pipeline | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Yardstick:
    """Pipelines are validated alike: beside one constant, and on dry pixels if any masks water."""

    constant: float
    is_dry: bool


@dataclass(frozen=True)
class SavedNetwork:
    """A genome, and the file of its weights."""

    genome: Genome
    weights: str


@dataclass(frozen=True)
class Checkpoints:
    """A training goes on from the state in `path`, saves it there, and pauses at `pause_at`."""

    path: str
    pause_at: float = math.inf


@dataclass(frozen=True)
class Training:
    """It starts from the `parent`'s weights if they are there, and leaves its own in `leave`.

    With `bars` it takes the `LOOKS`, and stops at one whose skill is below its bar.
    """

    data: DataFiles
    genome: Genome
    budget: Budget
    seed: int
    parent: SavedNetwork | None = None
    leave: str | None = None
    checkpoints: Checkpoints | None = None
    bars: tuple[float, ...] = ()
    yardstick: Yardstick | None = None


@dataclass(frozen=True)
class ValidationScores:
    """A network's scores on validation ground. `skill` is a birth's fitness."""

    skill: float
    iou: float | None = None
    iou_always_yes: float | None = None


@dataclass(frozen=True)
class TrainingReport:
    """`validation` is the best epoch's, and `curve` and `looks` have each one's skill.

    `losses` has a step, and the mean training loss since the last.
    """

    validation: ValidationScores
    curve: list[float]
    stopped: str
    inherited: bool
    steps: int
    gflops: float
    parameters: int
    looks: list[float] = field(default_factory=list)
    losses: list[tuple[int, float]] = field(default_factory=list)


@dataclass(frozen=True)
class ChampionSaving:
    """An order to save a champion in the folder `model`."""

    data: DataFiles
    network: SavedNetwork
    model: str


@dataclass(frozen=True)
class ChampionScoring:
    """An order to score a champion on one of `parts` equal parts of the test ground."""

    data: DataFiles
    network: SavedNetwork
    part: int = 0
    parts: int = 1


@dataclass(frozen=True)
class ChampionScores:
    """A champion's results. The diagnosis reuses `tested` and `breakdown`."""

    training: TrainingReport
    test: TestScores
    baselines: dict[str, TestScores]
    tested: PredictorScores | None = None
    breakdown: Breakdown | None = None
