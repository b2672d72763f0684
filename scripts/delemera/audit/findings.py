"""What is wrong, where it went wrong, how much it matters, and what to do."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from delemera.audit.remedies import Patch
from delemera.core import records


@dataclass(frozen=True)
class Finding:
    """`remedy` and `patch` are a Remedy's sentence and data.

    A finding about scenes has its `evidence` by scene. One about a variant has no scenes.
    """

    kind: str
    stage: str
    scenes: tuple[str, ...]
    summary: str
    evidence: Mapping[str, object]
    remedy: str
    impact: float
    corrupts_scores: bool
    patch: Patch | None = None
    variant: str | None = None
    step: str | None = None


@dataclass(frozen=True)
class Audit:
    """audit.json. `scenes` counts those that were audited."""

    scenes: int
    findings: tuple[Finding, ...]

    @classmethod
    def load(cls, path: Path) -> Self:
        return records.load(cls, path, remedy="Run the target `audit`.")


def ranked(findings: Iterable[Finding]) -> list[Finding]:
    """Whatever makes the scores untrue comes first. The rest goes by impact."""
    return sorted(findings, key=lambda found: (not found.corrupts_scores, -found.impact))


def describe_findings(findings: Iterable[Finding]) -> list[str]:
    return [
        f"{number}. {found.kind}, at stage {found.stage}. {found.summary} {found.remedy}"
        for number, found in enumerate(findings, start=1)
    ]
