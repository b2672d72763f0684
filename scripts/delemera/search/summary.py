"""summary.json, and the same in a few words."""

from dataclasses import dataclass, field

from delemera.network.genes import Genome
from delemera.scoring.scores import TestScores
from delemera.search.exploring import Explored
from delemera.training.tasks import TrainingReport


@dataclass(frozen=True)
class Champion:
    birth: int
    fitness: float
    genome: Genome
    training: TrainingReport | None


@dataclass(frozen=True)
class Summary:
    """`devices` counts the births on each. `why_new` says why no earlier search went on."""

    variant: str
    target: str
    strategy: str
    fingerprint: str
    births: int
    budget: int
    short_of_budget: bool
    statuses: dict[str, int]
    champion: Champion | None
    test: TestScores | None
    baselines: dict[str, TestScores]
    devices: dict[str, int] = field(default_factory=dict)
    why_new: str | None = None
    explored: Explored | None = None
    pool_shares: dict[str, list[float]] = field(default_factory=dict)

    @property
    def is_uneventful(self) -> bool:
        """Every birth ended well, in time, and no earlier search was set aside."""
        return set(self.statuses) <= {"ok"} and not (self.short_of_budget or self.why_new)


def _in_words(scores: TestScores) -> str:
    named = {"skill": scores.skill, "MAE": scores.mae, "IoU": scores.iou, "AUSE": scores.ause}
    return ", ".join(
        f"{name} {'undefined' if value is None else format(value, '.3f')}"
        for name, value in named.items()
    )


def describe_summary(summary: Summary) -> str:
    """Put a summary in a few lines for the terminal."""
    lines = [f"{summary.variant}: {summary.births} of {summary.budget} births."]
    failed = {status: n for status, n in summary.statuses.items() if status != "ok"}
    if failed:
        lines[0] += f" Failed: {', '.join(f'{n} {status}' for status, n in failed.items())}."
    if summary.short_of_budget:
        lines[0] += " Time ran out; the same command continues the search."
    if summary.devices:
        counts = (f"{device} ({births})" for device, births in summary.devices.items())
        lines.append(f"  births trained on:        {', '.join(counts)}")
    if summary.why_new:
        lines.append(f"  {summary.why_new}")
    if summary.explored:
        lines.append(f"  The search {summary.explored.in_words()}: see best_variant.yaml.")
    if summary.test:
        lines.append(f"  champion on test ground:  {_in_words(summary.test)}")
        if (summary.test.iou or 0) < (summary.test.iou_always_yes or 0):
            lines.append(
                f"  That IoU is below the {summary.test.iou_always_yes:.3f} of calling every error "
                "large, so it shows no skill."
            )
        lines.append(f"  height lookup:            {_in_words(summary.baselines['height_lookup'])}")
    elif summary.champion:
        lines.append(
            "  The champion's longer training did not finish. It goes on from where it paused, "
            "unless a fitter birth takes its place."
        )
    return "\n".join(lines)
