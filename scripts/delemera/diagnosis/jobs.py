"""What the diagnosis asks of workers. The driver reads these, so they import no torch."""

from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

from delemera.config.search import Budget
from delemera.config.variants import ClaheSettings, Variant
from delemera.dataset.fitted import FittedVariant
from delemera.dataset.splits import Split
from delemera.network.genes import Genome
from delemera.scoring.scores import TestScores
from delemera.training.tasks import Checkpoints, DataFiles, Training

TASKS = "delemera.diagnosis.tasks"


@dataclass(frozen=True)
class Job:
    """With the variant and the stage's version, it decides a result. `task` is in `module`."""

    module: ClassVar[str] = TASKS
    task: ClassVar[str]

    @property
    def label(self) -> str:
        return self.task


J = TypeVar("J", bound=Job)


@dataclass(frozen=True)
class Order(Generic[J]):
    job: J
    data: DataFiles
    checkpoints: Checkpoints | None = None


@dataclass(frozen=True)
class Trial(Job):
    """`role` is `paired`, `champion`, `curve`, `stock`, `fold` or a control's name.

    It trains on a `share` of the training blocks. With a `model`, a folder under the results, it
    trains nothing, and `scores` tell that model from any other that has had its place.
    """

    task = "run_trial"

    role: str
    genome: Genome
    budget: Budget
    seed: int
    most_chips: int | None
    share: float = 1.0
    model: str | None = None
    scores: TestScores | None = None

    @property
    def label(self) -> str:
        return self.role

    def training(self, data: DataFiles, checkpoints: Checkpoints | None) -> Training:
        return Training(data, self.genome, self.budget, self.seed, checkpoints=checkpoints)


@dataclass(frozen=True)
class FitChain(Job):
    """Fit the variant again, with only the steps at the places `kept`, or on another `split`."""

    task = "fit_chain"

    variant: Variant
    clahe: ClaheSettings
    kept: tuple[int, ...]
    split: Split | None = None


@dataclass(frozen=True)
class FittedChain:
    fitted: FittedVariant | None
    error: str | None = None


@dataclass(frozen=True)
class Inspect(Job):
    task = "inspect"


@dataclass(frozen=True)
class FindSharedGround(Job):
    task = "find_shared_ground"


@dataclass(frozen=True)
class FindTravelFolds(Job):
    task = "find_travel_folds"
