"""One chip after each of the user's steps, above the skill that is left."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from delemera.core.files import Record
from delemera.diagnosis.records import StepPictures
from delemera.diagnosis.step_costs import StepCost
from delemera.reporting.results import Results
from delemera.reporting.style import (
    BLUE,
    HEIGHTS,
    RED,
    WIDTH_INCHES,
    Drawn,
    limits,
    nothing_to_show,
    shortened,
    show_map,
)

_SKILL_INCHES = 1.5


def _labels(costs: list[StepCost]) -> list[str]:
    return ["as read", *(shortened(step.step.rpartition(":")[2], 14) for step in costs)]


def _draw_chips(grid: Any, figure: Any, pictures: StepPictures, labels: list[str]) -> None:
    for row, band in enumerate(pictures.stages[-1]):
        for column, stage in enumerate(pictures.stages):
            if band in stage:
                axis, values = figure.add_subplot(grid[row, column]), np.array(stage[band], float)
                colours = HEIGHTS if band == "dsm" else "gray"
                low, high = limits(values)
                show_map(axis, values, pictures.pixel_size, colours, (low, high))
                title = shortened(band, 10) if row else labels[column]
                axis.set_title(f"{title}\n{low:.3g} to {high:.3g}")


def _draw_skills(axis: Any, name: str, costs: list[StepCost]) -> None:
    skills = np.array([costs[0].skill_before, *(step.skill_after for step in costs)], float)
    colours = [BLUE, *(RED if step.blamed else BLUE for step in costs)]
    bars = axis.bar(range(len(skills)), np.nan_to_num(skills), 0.5, color=colours)
    axis.bar_label(bars, [f"{one:z.2f}" if np.isfinite(one) else "not run" for one in skills])
    ticks = _labels(costs)
    for place, step in enumerate(costs, start=1):
        if cost := step.cost:
            low, high = cost.interval
            ticks[place] += f"\ncosts {cost.effect:z.2f}\n({low:z.2f} to {high:z.2f})"
    axis.set_xticks(range(len(skills)), ticks, fontsize=7)
    axis.set(xlim=(-0.5, len(skills) - 0.5), ylabel="skill")
    axis.set_title(f"The skill that is left in {shortened(name)}")
    axis.margins(y=0.2)


def _rows(name: str, costs: list[StepCost]) -> list[Record]:
    return [
        {"variant": name, "step": step.step, "skill_before": step.skill_before}
        | {"skill_after": step.skill_after, "blamed": step.blamed}
        | dict(
            zip(
                ("cost", "low", "high"),
                (step.cost.effect, *step.cost.interval) if step.cost else (None,) * 3,
                strict=True,
            )
        )
        for step in costs
    ]


def steps(results: Results) -> Drawn:
    chains = {
        name: (found.inspection.steps, costs)
        for name, found in results.trials.items()
        if found.inspection and found.inspection.steps
        if (costs := results.verdict.variants[name].step_costs)
    }
    if not chains:
        return nothing_to_show("No chain of steps could be measured.")
    heights = [
        [min(WIDTH_INCHES / len(pictures.stages), 1.8)] * len(pictures.stages[-1]) + [_SKILL_INCHES]
        for pictures, _ in chains.values()
    ]
    figure = Figure((WIDTH_INCHES, sum(map(sum, heights)) + 0.5), layout="constrained")
    parts, rows = figure.add_gridspec(len(chains), 1, height_ratios=list(map(sum, heights))), []
    for place, (name, (pictures, costs)) in enumerate(chains.items()):
        ratios = heights[place]
        grid = parts[place].subgridspec(len(ratios), len(pictures.stages), height_ratios=ratios)
        _draw_chips(grid, figure, pictures, _labels(costs))
        _draw_skills(figure.add_subplot(grid[-1, :]), name, costs)
        rows += _rows(name, costs)
    return Drawn(figure, rows)
