"""What the diagnosis asks of workers, and trials.json, their answers. No torch is imported."""

from dataclasses import dataclass, field
from typing import ClassVar, Generic, Self, TypeVar

from delemera.config.search import Budget
from delemera.config.variants import ClaheSettings, Variant
from delemera.dataset.fitted import FittedVariant
from delemera.dataset.splits import Split
from delemera.network.genes import Genome
from delemera.scoring.chips import Breakdown, PredictorScores
from delemera.scoring.scores import CONSTANT, NETWORK, ErrorTable, TestScores
from delemera.search.exploring import Explored
from delemera.training.tasks import Checkpoints, DataFiles, Training, ValidationScores

# By block of ground: the network's summed error, and the constant's.
BlockErrors = dict[str, tuple[float, float]]
TRAINING_CONSTANT = "training_constant"
CHAMPION = "champion"
Picture = list[list[float | None]]


@dataclass(frozen=True)
class ReliabilityBin:
    """The targets' middle, tenth and ninetieth percentile. `covered` is by the model's bound."""

    predicted: float
    observed: float
    low: float
    high: float
    covered: float | None


@dataclass(frozen=True)
class ExampleChip:
    chip: int
    scene: str
    pixel_size: float
    dsm: Picture
    target: Picture
    predicted: Picture
    truth: Picture | None = None
    ortho: Picture | None = None


@dataclass(frozen=True)
class OwnPredictions:
    """A `prediction_NAME` column as "network", beside "champion" and "constant" on its pixels."""

    tested: dict[str, PredictorScores]
    breakdown: Breakdown
    suspects: list[ExampleChip]


@dataclass(frozen=True)
class SiteErrors:
    """By block: the summed error of the network, the site's own constant, and training's constant.

    `absolute` sums the network's absolute misses.
    """

    blocks: dict[str, tuple[float, float, float]]
    absolute: float
    pixels: int

    @classmethod
    def of(cls, table: ErrorTable) -> Self:
        """Take a site's sums from a table of its three predictors."""
        network, own, training = map(table.errors, (NETWORK, CONSTANT, TRAINING_CONSTANT))
        blocks = {block: (error, own[block], training[block]) for block, error in network.items()}
        return cls(blocks, table.total(NETWORK).absolute, table.total(NETWORK).pixels)

    def table(self) -> ErrorTable:
        """Put the errors back into a table, for pooling."""
        return ErrorTable.of(
            {
                predictor: {block: errors[place] for block, errors in self.blocks.items()}
                for place, predictor in enumerate((NETWORK, CONSTANT, TRAINING_CONSTANT))
            }
        )


@dataclass(frozen=True)
class TrialOutcome:
    """`errors` is for "all" and for "dry" pixels. `test` is for "network" and each baseline.

    `references` is the same for the slower learners, on a sample of the test pixels, and
    `beside_base` for the base model. `fusions` has the summed error in each block of the fusions by
    "network", "base" and "median". A fold has each site's errors: `away` on its test ground, and
    `at_home` on its validation ground.
    """

    status: str
    error: str | None = None
    validation: ValidationScores | None = None
    steps: int | None = None
    errors: dict[str, BlockErrors] = field(default_factory=dict)
    test: dict[str, PredictorScores] = field(default_factory=dict)
    examples: list[ExampleChip] = field(default_factory=list)
    references: dict[str, PredictorScores] = field(default_factory=dict)
    breakdown: Breakdown | None = None
    reliability: list[ReliabilityBin] = field(default_factory=list)
    suspects: list[ExampleChip] = field(default_factory=list)
    away: dict[str, SiteErrors] = field(default_factory=dict)
    at_home: dict[str, SiteErrors] = field(default_factory=dict)
    beside_base: dict[str, PredictorScores] = field(default_factory=dict)
    predictions: dict[str, OwnPredictions] = field(default_factory=dict)
    losses: list[tuple[int, float]] = field(default_factory=list)
    fusions: dict[str, dict[str, float]] = field(default_factory=dict)

    @property
    def is_ok(self) -> bool:
        return self.status == "ok"


@dataclass(frozen=True)
class FoldOutcome:
    tested: tuple[str, ...]
    outcome: TrialOutcome


@dataclass(frozen=True)
class SearchProgress:
    births: int
    failed: int
    short_of_budget: bool
    best_fitness: float | None
    plateaued: bool | None
    late_gain: float | None


@dataclass(frozen=True)
class CurveRuns:
    """The champion's genome trained afresh, on a `share` of the training blocks."""

    share: float
    runs: list[TrialOutcome]


@dataclass(frozen=True)
class ChainRuns:
    """The paired runs of a variant that has only the steps at the places `kept`.

    There are none if the remaining steps cannot run without the others, and `error` says why.
    """

    kept: tuple[int, ...]
    runs: list[TrialOutcome]
    error: str | None = None


@dataclass(frozen=True)
class StepPictures:
    """One chip's DSM, and another band that a step changes: as read, and after each step."""

    scene: str
    pixel_size: float
    stages: list[dict[str, Picture]]


@dataclass(frozen=True)
class SharedGround:
    """Of the held-out chips `checked`, `shared` are in training too. `twins` pairs their scenes."""

    checked: int
    shared: int
    twins: dict[str, str]


@dataclass(frozen=True)
class Inspection:
    """What is seen of a variant without training. `likeness` is each band's to the truth."""

    likeness: dict[str, float]
    steps: StepPictures | None = None
    training_blocks: int | None = None


@dataclass(frozen=True)
class VariantTrials:
    """`genome` is the champion's. A trial that was not run is None.

    `without` has the paired runs without each of the user's `loss`, `augment` and `start`. If the
    search explored, `fitted` is its champion's pipeline, and `own_pipeline` has the paired runs of
    the user's. `asked_steps` is what a paired run takes, unless its FLOPs run out.
    """

    fitted: FittedVariant
    paired: list[TrialOutcome]
    genome: Genome | None = None
    search: SearchProgress | None = None
    champion: TrialOutcome | None = None
    stock: TrialOutcome | None = None
    fits_one_batch: TrialOutcome | None = None
    learns_planted_target: TrialOutcome | None = None
    no_skill_when_shuffled: TrialOutcome | None = None
    steps_curve: list[CurveRuns] = field(default_factory=list)
    ground_curve: list[CurveRuns] = field(default_factory=list)
    chains: list[ChainRuns] = field(default_factory=list)
    inspection: Inspection | None = None
    without: dict[str, list[TrialOutcome]] = field(default_factory=dict)
    explored: Explored | None = None
    own_pipeline: list[TrialOutcome] = field(default_factory=list)
    asked_steps: int | None = None


@dataclass(frozen=True)
class Trials:
    quick: bool
    versions: dict[str, str]
    variants: dict[str, VariantTrials]
    shared_ground: SharedGround | None = None
    travel: dict[str, list[FoldOutcome]] = field(default_factory=dict)


TASKS = "delemera.diagnosis.tasks"


@dataclass(frozen=True)
class Job:
    """With the variant and the stage's version, it decides a result. `task` is in `module`."""

    module: ClassVar[str] = TASKS
    task: ClassVar[str]

    @property
    def label(self) -> str:
        """The job's name in the log, and in its kept result's file name."""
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
        """Give the trainer's order for this trial."""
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
