"""A fault as one scene shows it, and how the scenes that share it become one finding."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from delemera.audit.findings import Finding, ranked
from delemera.core.files import Record
from delemera.core.text import name_some


@dataclass(frozen=True)
class Fault:
    """One way to go wrong. Scenes that share it become one finding.

    `harm` is 1 where a scene's labels are wrong throughout, and near 0 where a stage made up for
    it. `cause` follows the scenes' names, and takes its numbers from the worst scene's evidence.
    """

    kind: str
    stage: str
    harm: float
    cause: str
    remedy: str
    corrupts_scores: bool = False


@dataclass(frozen=True)
class Sighting:
    """`extent` is the share of the scene, or of its error, that the fault touches."""

    fault: Fault
    scene: str
    evidence: Record
    extent: float = 1.0
    trains: bool = True


def _finding(fault: Fault, sightings: list[Sighting], scene_count: int) -> Finding:
    scenes, worst = sorted(s.scene for s in sightings), max(sightings, key=lambda s: s.extent)
    # A scene that was left out costs data, which is far less harm than wrong labels.
    weights = [s.extent * (fault.harm if s.trains else min(fault.harm, 0.2)) for s in sightings]
    summary = f"{name_some(scenes)}: {fault.cause.format(**worst.evidence)}"
    if len(scenes) > 1:
        summary += f" (the figures are {worst.scene}'s)"
    if left_out := sum(not s.trains for s in sightings):
        summary += ". Left out of training" + f": {left_out}" * (left_out < len(scenes))
    return Finding(
        kind=fault.kind,
        stage=fault.stage,
        scenes=tuple(scenes),
        summary=f"{summary}.",
        evidence={s.scene: s.evidence for s in sightings},
        remedy=fault.remedy,
        impact=round(sum(weights) / scene_count, 4),
        corrupts_scores=fault.corrupts_scores and any(s.trains for s in sightings),
    )


def gather(sightings: Iterable[Sighting], scene_count: int) -> list[Finding]:
    by_fault = defaultdict(list)
    for sighting in sightings:
        by_fault[sighting.fault].append(sighting)
    return ranked(_finding(fault, found, scene_count) for fault, found in by_fault.items())
