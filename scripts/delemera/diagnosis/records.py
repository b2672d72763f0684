"""trials.json: what the diagnosis trained and measured, before anything is judged."""

from dataclasses import dataclass, field

from delemera.dataset.fitted import FittedVariant
from delemera.network.genes import Genome
from delemera.training.tasks import TestScores, ValidationScores

# By block of ground: the network's summed error, and the constant's.
BlockErrors = dict[str, tuple[float, float]]
Picture = list[list[float | None]]


@dataclass(frozen=True)
class Tested:
    """One predictor on test ground. `blocks` has its summed error in each."""

    scores: TestScores
    blocks: dict[str, float]
    curves: dict[str, list[float]] = field(default_factory=dict)


@dataclass(frozen=True)
class ExampleChip:
    chip: int
    scene: str
    pixel_size: float
    dsm: Picture
    target: Picture
    predicted: Picture


@dataclass(frozen=True)
class TrialOutcome:
    """`errors` is for "all" and for "dry" pixels. `test` is for "network" and each baseline."""

    status: str
    error: str | None = None
    validation: ValidationScores | None = None
    steps: int | None = None
    errors: dict[str, BlockErrors] = field(default_factory=dict)
    test: dict[str, Tested] = field(default_factory=dict)
    examples: list[ExampleChip] = field(default_factory=list)

    @property
    def is_ok(self) -> bool:
        return self.status == "ok"


@dataclass(frozen=True)
class SearchProgress:
    births: int
    failed: int
    short_of_budget: bool
    best_fitness: float | None
    plateaued: bool | None
    late_gain: float | None


@dataclass(frozen=True)
class VariantTrials:
    """`genome` is the champion's. A trial that was not run is None."""

    fitted: FittedVariant
    paired: list[TrialOutcome]
    genome: Genome | None = None
    search: SearchProgress | None = None
    champion: TrialOutcome | None = None
    stock: TrialOutcome | None = None
    fits_one_batch: TrialOutcome | None = None
    learns_planted_target: TrialOutcome | None = None
    no_skill_when_shuffled: TrialOutcome | None = None


@dataclass(frozen=True)
class Trials:
    quick: bool
    versions: dict[str, str]
    variants: dict[str, VariantTrials]
