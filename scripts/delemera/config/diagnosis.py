"""Settings for the diagnosis."""

from dataclasses import dataclass

from delemera.config.section import Section, setting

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
        10, "The stock Tiramisu baseline's training steps. 0 leaves it out", ge=0
    )
    most_chips: int | None = setting(
        512,
        "Paired runs, and quick mode, score a fixed sample of this many chips of each held-out "
        "split. `null` for all",
        ge=16,
    )
