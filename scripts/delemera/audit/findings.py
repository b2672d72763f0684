"""What is wrong with the data, where it went wrong, and how much it matters."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from delemera.core.files import Record

_MOST_NAMED = 4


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


def name_some(names: list[str]) -> str:
    if len(names) > _MOST_NAMED:
        return f"{', '.join(names[: _MOST_NAMED - 1])} and {len(names) - _MOST_NAMED + 1} more"
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _finding(fault: Fault, sightings: list[Sighting], scene_count: int) -> Record:
    scenes, worst = sorted(s.scene for s in sightings), max(sightings, key=lambda s: s.extent)
    # A scene that was left out costs data, which is far less harm than wrong labels.
    weights = [s.extent * (fault.harm if s.trains else min(fault.harm, 0.2)) for s in sightings]
    summary = f"{name_some(scenes)}: {fault.cause.format(**worst.evidence)}"
    if len(scenes) > 1:
        summary += f" (the figures are {worst.scene}'s)"
    if left_out := sum(not s.trains for s in sightings):
        summary += ". Left out of training" + f": {left_out}" * (left_out < len(scenes))
    return {
        "kind": fault.kind,
        "stage": fault.stage,
        "scenes": scenes,
        "summary": f"{summary}.",
        "evidence": {s.scene: s.evidence for s in sightings},
        "remedy": fault.remedy,
        "impact": round(sum(weights) / scene_count, 4),
        "corrupts_scores": fault.corrupts_scores and any(s.trains for s in sightings),
    }


def gather(sightings: Iterable[Sighting], scene_count: int) -> list[Record]:
    by_fault = defaultdict(list)
    for sighting in sightings:
        by_fault[sighting.fault].append(sighting)
    return ranked(_finding(fault, found, scene_count) for fault, found in by_fault.items())


def ranked(findings: Iterable[Record]) -> list[Record]:
    """Whatever makes the scores untrue comes first. The rest goes by impact."""
    return sorted(findings, key=lambda found: (not found["corrupts_scores"], -found["impact"]))


def describe_findings(findings: list[Record]) -> list[str]:
    return [
        f"{number}. {found['kind']}, at stage {found['stage']}. {found['summary']} "
        f"{found['remedy']}"
        for number, found in enumerate(findings, start=1)
    ]
