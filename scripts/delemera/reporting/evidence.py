"""The figures behind the verdict: a champion's skill, what limits it, and where it fails."""

from typing import Any, TypedDict

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullLocator

from delemera.core.files import Row
from delemera.diagnosis.evidence import BASELINE_NAMES, BaselineScores, Curve, Evidence
from delemera.diagnosis.judge import PredictionVerdict
from delemera.model.calibration import LEVEL
from delemera.reporting.results import Results
from delemera.reporting.style import (
    BLUE,
    COLOURS,
    GREY,
    RED,
    SKY,
    Drawn,
    new_figure,
    panels,
    row_of,
    shortened,
)
from delemera.scoring.chips import GroupScores

_LINES = ("-", "--", "-.", (0, (1, 1)))


def skills(results: Results) -> Drawn:
    """Draw the skill of each champion, baseline and user's model, with its interval."""
    figure, axes = panels(len(results.scored), 3, 2.4, sharex=True)
    rows = []
    margin = results.verdict.margin
    variants = [results.verdict.variants[name] for name in results.scored]
    shown = [b for b in BASELINE_NAMES if any(b in variant.quotable for variant in variants)]
    predictors = ["champion", *(baseline for baseline in shown if baseline != "constant")]
    judged = results.verdict.predictions.items()
    own = {f"your {name}": one for name, one in judged if one.skill is not None}
    predictors += own
    for index, (axis, name, variant) in enumerate(zip(axes, results.scored, variants, strict=True)):
        for place, predictor in enumerate(predictors):
            scores: Evidence | BaselineScores | PredictionVerdict | None
            scores = variant if predictor == "champion" else variant.baselines.get(predictor)
            if predictor in own and own[predictor].variant == name:
                scores = own[predictor]
            if not scores:
                continue
            colour = BLUE if predictor == "champion" else GREY
            axis.plot(np.array(scores.interval or (None, None), float), [place] * 2, color=colour)
            axis.plot(np.array(scores.skill, float), place, "o", color=colour)
            row = {"variant": name, "predictor": predictor} | row_of(scores, "skill", "interval")
            rows.append(row | {"test_blocks": variant.test_blocks})
        labels = [BASELINE_NAMES.get(predictor, predictor) for predictor in predictors]
        axis.set_yticks(range(len(labels)), labels)
        axis.tick_params(labelleft=index % 3 == 0, labelbottom=True)
        axis.axvline(0, color="black", linewidth=0.6)
        axis.axvline(margin, color=RED, linewidth=0.8, linestyle="--")
        axis.set(ylim=(len(labels) - 0.5, -0.5), xlabel=f"skill (dashed: margin of {margin:g})")
        axis.set_title(f"{shortened(name, 20)}: {variant.verdict.replace('_', ' ')}")
    return Drawn(figure, rows)


def comparisons(results: Results) -> Drawn:
    """Draw the paired differences between variants."""
    pairs = results.verdict.comparisons
    figure, ((axis,),) = new_figure(1, 1, 0.8 + 0.4 * len(pairs))
    rows = []
    for place, pair in enumerate(pairs):
        runs = pair.run_effects
        axis.plot(runs, np.full(len(runs), place + 0.22), "|", color=GREY)
        axis.plot(pair.interval, [place, place], color=BLUE)
        fill = BLUE if pair.significant else "white"
        axis.plot(pair.effect, place, "o", color=BLUE, markerfacecolor=fill, markersize=6)
        kept = "better", "worse", "effect", "p_holm", "significant", "blocks", "interval"
        shared = row_of(pair, *kept)
        rows += [shared | {"run": run, "run_effect": effect} for run, effect in enumerate(runs)]
    labels = [f"{shortened(pair.better)} minus {shortened(pair.worse)}" for pair in pairs]
    axis.set_yticks(range(len(pairs)), labels)
    axis.axvline(0, color="black", linewidth=0.6)
    interval = f"{results.verdict.confidence * 100:g}% interval"
    axis.set(ylim=(len(pairs) - 0.4, -0.5), xlabel=f"difference in skill, with its {interval}")
    return Drawn(figure, rows)


def sparsification(results: Results) -> Drawn:
    """Draw the error that is left as each predictor's worst-rated pixels are removed."""
    figure, axes = panels(len(results.scored), 2, 3.1)
    rows = []
    for axis, name in zip(axes, results.scored, strict=True):
        trials = results.trials[name]
        assert trials.champion is not None
        champion = trials.champion
        tested = champion.beside_base | champion.references | champion.test
        # Without preprocessing of its own, a variant's trees are the raw ones.
        if tested.get("raw_trees") == tested.get("trees"):
            tested.pop("raw_trees", None)
        if trials.stock and "stock_tiramisu" in results.verdict.variants[name].quotable:
            tested["stock_tiramisu"] = trials.stock.test["network"]
        removed = 100 * np.array(tested["network"].curves["removed"])
        lines = {predictor: scores.curves["ranked"] for predictor, scores in tested.items()}
        lines["oracle"] = tested["network"].curves["oracle"]
        for predictor, values in lines.items():
            label = predictor
            look: dict[str, Any] = {"color": "black", "linestyle": ":"}
            if predictor == "network":
                label = "champion"
                look = {"color": BLUE, "linewidth": 2, "zorder": 3}
            elif predictor in BASELINE_NAMES:
                label = BASELINE_NAMES[predictor]
                order = list(BASELINE_NAMES).index(predictor)
                colour = (GREY, *COLOURS[1:6], "black")[order % 7]
                look = {"color": colour, "linestyle": _LINES[order % 3], "linewidth": 1}
            ause = tested[predictor].scores.ause if predictor in tested else None
            axis.plot(removed, values, label=f"{label} {ause:.2f}" if ause else label, **look)
            rows += [
                {"variant": name, "ranking": label, "removed_percent": round(x, 2), "mean_left": y}
                for x, y in zip(removed.tolist(), values, strict=True)
            ]
        unit = trials.fitted.prediction_target.label
        axis.set(title=shortened(name), xlabel="pixels removed (%)", ylabel=f"mean {unit}")
        # A baseline that ranks backwards would climb, and flatten the rest.
        axis.set(xlim=(0, 100), ylim=(0, max(1.2 * lines["oracle"][0], 1e-6)))
        # From the panel's left edge: a centred legend that is wider pushes the label off the page.
        corner = {"loc": "upper left", "bbox_to_anchor": (-0.05, -0.22)}
        axis.legend(**corner, ncols=2, columnspacing=0.6, handlelength=1.5)
    return Drawn(figure, rows)


_MOST_GROUPS = 24
_LOWEST_SKILL = -1.0


class _Look(TypedDict):
    color: str
    marker: str


def _variant_look(order: int) -> _Look:
    return {"color": COLOURS[order % len(COLOURS)], "marker": "osD^v"[order % 5]}


def _plot_curve(axis: Axes, curve: Curve, name: str, order: int) -> None:
    at = [point.at for point in curve.points]
    look = _variant_look(order)
    axis.plot(at, [point.skill for point in curve.points], label=shortened(name), **look)
    lows, highs = zip(*(p.interval or (p.skill, p.skill) for p in curve.points), strict=True)
    axis.fill_between(at, lows, highs, color=look["color"], alpha=0.12, linewidth=0)


def curves(results: Results) -> Drawn:
    """Draw skill against training steps, and against training ground."""
    figure, ((steps, ground),) = new_figure(1, 2, 2.8, sharey=True)
    rows: list[Row] = []
    kept = "at", "runs", "skill", "interval"
    for order, (name, variant) in enumerate(results.verdict.variants.items()):
        both = ((steps, "steps", variant.steps_curve), (ground, "ground", variant.ground_curve))
        for axis, over, curve in both:
            if curve:
                _plot_curve(axis, curve, name, order)
                labels: Row = {"variant": name, "over": over}
                rows += [labels | row_of(point, *kept) for point in curve.points]
    steps.set(title="Longer training", xlabel="training steps", ylabel="skill", xscale="log")
    steps.xaxis.set_major_formatter("{x:,.0f}")
    steps.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    steps.xaxis.set_minor_locator(NullLocator())
    ground.set(title="More ground", xlabel="share of the training blocks", xticks=[0.5, 1])
    figure.legend(*steps.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return Drawn(figure, rows)


def _extremes(groups: dict[str, GroupScores]) -> list[str]:
    ordered = sorted(groups, key=lambda group: -groups[group].skill)
    half = _MOST_GROUPS // 2
    return ordered if len(ordered) <= _MOST_GROUPS else ordered[:half] + ordered[-half:]


def _plot_groups(axis: Axes, shown: list[str], variants: dict[str, dict[str, GroupScores]]) -> None:
    for order, (name, groups) in enumerate(variants.items()):
        places = [place for place, group in enumerate(shown) if group in groups]
        skills = [max(groups[shown[place]].skill, _LOWEST_SKILL) for place in places]
        axis.plot(skills, places, label=shortened(name), ls="", **_variant_look(order))
    axis.set_yticks(range(len(shown)), [shortened(group, 20) for group in shown])
    axis.axvline(0, color="black", linewidth=0.6)
    axis.grid(axis="y", color="#EEEEEE")
    axis.set(ylim=(len(shown) - 0.5, -0.5), xlabel="skill")


def breakdown(results: Results) -> Drawn:
    """Draw skill by scene, by site and by size of error."""
    breakdowns = {n: v.breakdown for n, v in results.verdict.variants.items() if v.breakdown}
    own = results.verdict.predictions.items()
    breakdowns |= {f"your {name}": judged.breakdown for name, judged in own if judged.breakdown}
    parts = {
        "scene": {name: breakdown.by_scene for name, breakdown in breakdowns.items()},
        "site": {name: breakdown.by_site for name, breakdown in breakdowns.items()},
        "true error (m)": {name: breakdown.by_size for name, breakdown in breakdowns.items()},
    }
    first = breakdowns[results.showcase.fitted.name]
    groups = [_extremes(first.by_scene), _extremes(first.by_site), list(first.by_size)]
    shown = {by: names for by, names in zip(parts, groups, strict=True) if len(names) > 1}
    shown = shown or {"scene": groups[0]}
    figure, (axes,) = new_figure(1, len(shown), 1.3 + 0.16 * max(map(len, shown.values())))
    for axis, (by, names) in zip(axes, shown.items(), strict=True):
        _plot_groups(axis, names, parts[by])
        axis.set_title(f"By {by}")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    rows = [
        {"variant": name, "by": by, "group": group} | vars(scores)
        for by, variants in parts.items()
        for name, groups in variants.items()
        for group, scores in groups.items()
    ]
    return Drawn(figure, rows)


def calibration(results: Results) -> Drawn:
    """Draw true against predicted values, and how often the model's bound holds."""
    fitted = results.showcase.fitted
    bins = results.champion.reliability
    target = fitted.prediction_target
    predicted = [bin_.predicted for bin_ in bins]
    has_bound = bins[0].covered is not None
    figure, (axes,) = new_figure(1, 1 + has_bound, 3.0)
    values = axes[0]
    ends = [min(predicted), max(predicted)]
    if target.has_bound:
        lows = [bin_.low for bin_ in bins]
        highs = [bin_.high for bin_ in bins]
        values.fill_between(predicted, lows, highs, color=SKY, alpha=0.3, lw=0, label="10 to 90%")
    values.set(xscale=target.axis_scale, yscale=target.axis_scale)
    values.plot(ends, ends, color=GREY, linestyle="--", label="as predicted")
    middle = target.best_constant_name
    values.plot(predicted, [bin_.observed for bin_ in bins], "o-", color=BLUE, label=middle)
    values.set(xlabel=f"predicted {target.label}", ylabel=f"true {target.label}")
    values.set_title(f"Predictions of {shortened(fitted.name)}")
    values.legend()
    if has_bound:
        axes[1].plot(predicted, [100 * (bin_.covered or 0) for bin_ in bins], "o-", color=BLUE)
        axes[1].axhline(100 * LEVEL, color=RED, linestyle="--", linewidth=0.8)
        axes[1].set(xlabel=f"predicted {target.label}", ylabel="pixels within it (%)")
        axes[1].set(xscale=target.axis_scale, title=f"Its {LEVEL:.0%} bound", ylim=(None, 100))
    for axis in axes if target.axis_scale == "log" else ():
        axis.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.xaxis.set_major_formatter("{x:g}")
        axis.xaxis.set_minor_formatter("")
    values.yaxis.set_major_formatter("{x:g}")
    return Drawn(figure, [{"variant": fitted.name} | vars(bin_) for bin_ in bins])
