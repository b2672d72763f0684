"""summary.json, and the same in a few words."""

from collections import Counter

from delemera.core.files import Record
from delemera.evolution.individuals import Individual


def summarize(
    individuals: list[Individual], budget: int, champion: Individual | None, scores: Record | None
) -> Record:
    summary = {
        "births": len(individuals),
        "budget": budget,
        "short_of_budget": len(individuals) < budget or scores is None,
        "statuses": dict(Counter(individual.outcome["status"] for individual in individuals)),
        "champion": None,
        "test": scores and scores["test"],
        "baselines": scores["baselines"] if scores else {},
    }
    if champion is not None:
        summary["champion"] = {
            "birth": champion.birth.number,
            "fitness": champion.fitness,
            "genome": champion.birth.genome,
            "training": scores and scores["training"],
        }
    return summary


def _scores(scores: Record) -> str:
    names = {"skill": "skill", "mae": "MAE", "iou": "IoU", "ause": "AUSE"}
    return ", ".join(
        f"{name} {'undefined' if scores[key] is None else format(scores[key], '.3f')}"
        for key, name in names.items()
    )


def describe_summary(summary: Record) -> str:
    lines = [f"{summary['variant']}: {summary['births']} of {summary['budget']} births."]
    if failed := {status: n for status, n in summary["statuses"].items() if status != "ok"}:
        lines[0] += f" Failed: {', '.join(f'{n} {status}' for status, n in failed.items())}."
    if summary["short_of_budget"]:
        lines[0] += " Time ran out; the same command continues the search."
    if summary["test"]:
        lines.append(f"  champion on test ground:  {_scores(summary['test'])}")
        lines.append(
            f"  height lookup:            {_scores(summary['baselines']['height_lookup'])}"
        )
    elif summary["champion"]:
        lines.append(
            "  The champion's longer training did not finish. If that repeats, raise "
            "`cluster.walltime` or lower `search.champion_factor`."
        )
    return "\n".join(lines)
