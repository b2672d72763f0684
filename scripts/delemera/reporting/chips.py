"""Single chips: what the network sees after each step, and what it predicts."""

from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.gridspec import GridSpecBase

from delemera.core.files import Row
from delemera.dataset.preprocessing import read_bands, run_steps
from delemera.dataset.steps import localised, normalization_steps
from delemera.dataset.store import ChipStore
from delemera.diagnosis.comparisons import StepCost
from delemera.diagnosis.records import ExampleChip, StepPictures, TrialOutcome
from delemera.reporting.results import Results
from delemera.reporting.style import (
    BLUE,
    HEIGHTS,
    RED,
    SIZES,
    WIDTH_INCHES,
    Drawn,
    limits,
    new_figure,
    pixel_rows,
    shortened,
    show_map,
)

_CANDIDATES = 64


def _champion(results: Results) -> TrialOutcome:
    champion = results.trials[str(results.showcase)].champion
    assert champion is not None
    return champion


def predictions(results: Results) -> Drawn:
    return _beside_predictions(results, _champion(results).examples, str(results.showcase))


def suspects(results: Results) -> Drawn:
    return _beside_predictions(results, _champion(results).suspects, str(results.showcase))


def your_suspects(results: Results) -> Drawn:
    name = next(name for name, own in results.verdict.predictions.items() if own.suspect_chips)
    return _beside_predictions(results, _champion(results).predictions[name].suspects, name)


def _beside_predictions(results: Results, examples: list[ExampleChip], name: str) -> Drawn:
    label = results.trials[str(results.showcase)].fitted.prediction_target.label
    titles = {
        "ortho": "ortho",
        "truth": "LiDAR",
        "dsm": "DSM",
        "target": "true error",
        "predicted": f"by {shortened(name, 14)}",
    }
    keys = [key for key in titles if all(getattr(example, key) for example in examples)]
    figure, grid = new_figure(len(examples), len(keys), 0.25 + 5.7 / len(keys) * len(examples))
    rows = []
    for row, example in zip(grid, examples, strict=True):
        axes = dict(zip(keys, row, strict=True))
        layers = {key: np.array(getattr(example, key), float) for key in keys}
        pixel = example.pixel_size
        if "ortho" in layers:
            show_map(axes["ortho"], layers["ortho"], pixel, "gray", limits(layers["ortho"]))
        heights = [key for key in ("truth", "dsm") if key in layers]
        low, high = limits(layers["target"], tail=0.03)
        scales = (
            (heights, HEIGHTS, limits(*(layers[key] for key in heights)), "height (m)"),
            (["target", "predicted"], SIZES, (min(low, 0), high), label),
        )
        for shown, colours, span, unit in scales:
            for key in shown:
                image = show_map(axes[key], layers[key], pixel, colours, span)
            figure.colorbar(image, ax=[axes[key] for key in shown], label=unit, shrink=0.9)
        for key, axis in axes.items():
            axis.set_title(titles[key])
        row[0].set_title(f"{shortened(example.scene, 16)}\n{titles[keys[0]]}, chip {example.chip}")
        labels: Row = {"variant": name, "scene": example.scene, "chip": example.chip}
        rows += pixel_rows(labels, pixel, **layers)
    return Drawn(figure, rows)


def normalizations(results: Results) -> Drawn:
    """The fullest of the training chips with more relief than most."""
    variants = [trials.fitted for trials in results.trials.values()]
    local = next((fitted for fitted in variants if fitted.normalize == "local"), None)
    store = ChipStore(results.layout.chips(), context=["local"] if local else [])
    chips = list(store.chips(store.sample("train", _CANDIDATES)))
    reliefs = [np.ptp(limits(chip.heights, tail=0.2)) for chip in chips]
    varied = [c for c, relief in zip(chips, reliefs, strict=True) if relief >= np.median(reliefs)]
    chip = max(varied, key=lambda chip: int(np.isfinite(chip.heights).sum()))
    fitted = local or variants[0]
    fitted = replace(fitted, clahe=results.clahe, inputs=["dsm"], stepped=None)
    heights = read_bands(chip, ["dsm"], fitted.mask_water)
    layers = {"height_m": chip.heights}
    for method in ("clahe", "global", "centred"):
        steps = normalization_steps(replace(fitted, normalize=method))
        layers[method] = run_steps(steps, heights)["dsm"]
    if local:
        above_ground = localised(heights, heights, chip.context)
        layers["local"] = run_steps(normalization_steps(fitted), above_ground)["dsm"]
    figure, axes = new_figure(2, len(layers), 3.3, height_ratios=[2.6, 1])
    pixel = chip.pixel_size
    for (above, below), (name, values) in zip(axes.T, layers.items(), strict=True):
        is_raw = name == "height_m"
        span = limits(values)
        image = show_map(above, values, pixel, HEIGHTS, span)
        above.set_title({"height_m": "the DSM", "clahe": "CLAHE"}.get(name, name))
        figure.colorbar(image, ax=above, location="bottom", aspect=14, pad=0.02, extend="both")
        below.hist(values[np.isfinite(values)], 40, span, color=BLUE)
        below.set(
            xlabel="height (m)" if is_raw else "input value", ylabel="pixels" if is_raw else ""
        )
    return Drawn(figure, pixel_rows({}, pixel, **layers))


_SKILL_INCHES = 1.5


def _labels(costs: list[StepCost]) -> list[str]:
    return ["as read", *(shortened(step.step.rpartition(":")[2], 14) for step in costs)]


def _draw_chips(
    grid: GridSpecBase, figure: Figure, pictures: StepPictures, labels: list[str]
) -> None:
    for row, band in enumerate(pictures.stages[-1]):
        for column, stage in enumerate(pictures.stages):
            if band in stage:
                axis = figure.add_subplot(grid[row, column])
                values = np.array(stage[band], float)
                colours = HEIGHTS if band == "dsm" else "gray"
                low, high = limits(values)
                show_map(axis, values, pictures.pixel_size, colours, (low, high))
                title = shortened(band, 10) if row else labels[column]
                axis.set_title(f"{title}\n{low:.3g} to {high:.3g}")


def _draw_skills(axis: Axes, name: str, costs: list[StepCost]) -> None:
    skills = np.array([costs[0].skill_before, *(step.skill_after for step in costs)], float)
    colours = [BLUE, *(RED if step.blamed else BLUE for step in costs)]
    bars = axis.bar(range(len(skills)), np.nan_to_num(skills), 0.5, color=colours)
    axis.bar_label(bars, [f"{skill:z.2f}" if np.isfinite(skill) else "not run" for skill in skills])
    ticks = _labels(costs)
    for place, step in enumerate(costs, start=1):
        cost = step.cost
        if cost:
            low, high = cost.interval
            ticks[place] += f"\ncosts {cost.effect:z.2f}\n({low:z.2f} to {high:z.2f})"
    axis.set_xticks(range(len(skills)), ticks, fontsize=7)
    axis.set(xlim=(-0.5, len(skills) - 0.5), ylabel="skill")
    axis.set_title(f"The skill that is left in {shortened(name)}")
    axis.margins(y=0.2)


def _step_rows(name: str, costs: list[StepCost]) -> list[Row]:
    rows: list[Row] = []
    for step in costs:
        low, high = step.cost.interval if step.cost else (None, None)
        rows.append(
            {
                "variant": name,
                "step": step.step,
                "skill_before": step.skill_before,
                "skill_after": step.skill_after,
                "blamed": step.blamed,
                "cost": step.cost.effect if step.cost else None,
                "low": low,
                "high": high,
            }
        )
    return rows


def steps(results: Results) -> Drawn:
    chains = {
        name: (variant_trials.inspection.steps, costs)
        for name, variant_trials in results.trials.items()
        if variant_trials.inspection and variant_trials.inspection.steps
        if (costs := results.verdict.variants[name].step_costs)
    }
    heights = [
        [min(WIDTH_INCHES / len(pictures.stages), 1.8)] * len(pictures.stages[-1]) + [_SKILL_INCHES]
        for pictures, _ in chains.values()
    ]
    figure = Figure((WIDTH_INCHES, sum(map(sum, heights)) + 0.5), layout="constrained")
    parts = figure.add_gridspec(len(chains), 1, height_ratios=list(map(sum, heights)))
    rows = []
    for place, (name, (pictures, costs)) in enumerate(chains.items()):
        ratios = heights[place]
        grid = parts[place].subgridspec(len(ratios), len(pictures.stages), height_ratios=ratios)
        _draw_chips(grid, figure, pictures, _labels(costs))
        _draw_skills(figure.add_subplot(grid[-1, :]), name, costs)
        rows += _step_rows(name, costs)
    return Drawn(figure, rows)
