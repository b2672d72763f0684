"""Settings for training, the search and the diagnosis."""

from dataclasses import dataclass

from delemera.config.genes import GeneOverrides, GridAxes, Preset
from delemera.config.section import Section, setting, subsection
from delemera.config.variants import Strategy


@dataclass(frozen=True)
class Budget(Section):
    """The config's `training` section."""

    crop: int = setting(
        16,
        "The side of the random crops, at most a chip's. A `surface` model's are at least 64, and "
        "its batches are smaller to match",
        ge=8,
    )
    epochs: int = setting(1, "A birth's epochs. Validation follows each", ge=1)
    steps_per_epoch: int = setting(300, "The steps of an epoch", ge=1)
    max_gflops: float | None = setting(
        60.0, "Shortens the epochs of a network that would cost more. `null` for no cap", gt=0
    )
    frozen_share: float = setting(
        0.4,
        "The share of a training's steps, at its end, with [frozen normalisation]"
        "(../docs/search.md#training). The paper's have none",
        ge=0,
        lt=1,
    )
    patience: int = setting(
        2, "Stop after this many epochs without a better validation skill", ge=1
    )
    validation_chips: int | None = setting(
        128, "Fitness uses a fixed sample of this many. `null` for all", ge=1
    )


@dataclass(frozen=True)
class SearchSettings(Section):
    strategy: Strategy = setting("evolution", "`evolution`, `random` or `grid`")
    births: int = setting(
        24, "The number of evaluations, the initial population included", ge=1, le=10_000_000
    )
    fill: bool = setting(False, "In a batch job, go on past `births` until its wall time is spent")
    pool: int = setting(
        4, "How many of the best can be parents. With many workers, use about one for each", ge=1
    )
    initial_population: int | None = setting(
        None, "The births that are drawn at random", shown="the pool's size, and at least 8", ge=1
    )
    begin_in_middle: bool = setting(
        True,
        "In `evolution`, the first birth is the middle of the genes' ranges. The paper's is random",
    )
    inherit: bool = setting(
        True,
        "In `evolution`, a child [starts from its parent's weights](../docs/search.md#inheritance)."
        " The paper's do not",
    )
    stop_hopeless: bool = setting(
        False,
        "In `evolution`, [stop a birth](../docs/search.md#hopeless-births) that is too far behind "
        "to enter the pool. The paper stops none",
    )
    seed: int | None = setting(None, "Another search on the same split", shown="`seed`", ge=0)
    time_limit: float | None = setting(None, "Minutes after which no birth starts", gt=0)
    champion_factor: int = setting(64, "How many times a birth's budget the champion gets", ge=1)
    timeout: float = setting(60.0, "Minutes after which a birth counts as hung", gt=0)
    workers: int | None = setting(
        None,
        "The size of a local cluster",
        shown="[by the trainings' size](../docs/clusters.md#gpus)",
        ge=1,
    )
    ranks: int | None = setting(
        None, "Processes that train one network together", shown="by worker", ge=1
    )
    scheduler: str | None = setting(None, "The address or scheduler file of your own dask cluster")
    worker_wait: float = setting(15.0, "Minutes to wait while there is no worker", gt=0)
    preset: Preset = setting("laptop", "The gene ranges: `laptop` or `paper`")
    genes: GeneOverrides = setting(
        GeneOverrides(),
        "Ranges that replace the preset's, such as `{growth: [8, 16], optimizer: [adamw]}`",
        shown="none",
    )
    grid: GridAxes = subsection(GridAxes)

    @property
    def random_births(self) -> int:
        """The number of first births that are drawn at random."""
        return self.initial_population or max(self.pool, 8)


# With fewer, an interval over blocks cannot be trusted, and there is no verdict.
FEWEST_TEST_BLOCKS = 10


@dataclass(frozen=True)
class DiagnosisSettings(Section):
    quick: bool = setting(False, "Use a few small fixed genomes, and no search")
    margin: float = setting(
        0.05, "The least skill that counts as a signal. Fix it before you look", gt=0, lt=1
    )
    confidence: float = setting(0.95, "Of the intervals and the comparisons", ge=0.5, le=0.999)
    runs: int = setting(6, "The paired trainings of each variant", ge=2, le=1000)
    curves: bool = setting(
        True,
        "Train the [learning curves](../docs/verdict.md#what-limits-the-skill) that "
        "`limited_by` needs",
    )
    stock_steps: int = setting(
        0, "The stock Tiramisu baseline's training steps. Under 300, it is left out", ge=0
    )
    most_chips: int | None = setting(
        512,
        "Paired runs, and quick mode, score a fixed sample of this many chips of each held-out "
        "split. `null` for all",
        ge=16,
    )
