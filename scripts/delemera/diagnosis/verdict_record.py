"""verdict.json."""

from dataclasses import dataclass, field

from delemera.audit.findings import Finding
from delemera.diagnosis.comparisons import Comparison
from delemera.diagnosis.judge import VariantVerdict
from delemera.diagnosis.travel import Travel


@dataclass(frozen=True)
class DataUsed:
    """Of the table's `scenes` with a truth, those left out gave no chip."""

    scenes: int
    scenes_left_out: list[str]
    chips: int
    chips_dropped: int


@dataclass(frozen=True)
class Verdict:
    answer: list[str]
    quick: bool
    margin: float
    confidence: float
    variants: dict[str, VariantVerdict]
    comparisons: list[Comparison]
    unranked: list[str]
    findings: list[Finding]
    data: DataUsed | None = None
    travel: dict[str, Travel] = field(default_factory=dict)
    recommended: str | None = None
