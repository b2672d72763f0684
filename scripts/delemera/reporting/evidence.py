"""The figures behind the verdict."""

from typing import Any

import numpy as np

from delemera.diagnosis.evidence import BASELINE_NAMES
from delemera.reporting.results import Results
from delemera.reporting.style import (
    BLUE,
    COLOURS,
    GREY,
    RED,
    Drawn,
    new_figure,
    nothing_to_show,
    panels,
    shortened,
)

_UNSCORED = "No variant has a scored champion."
_LINES = ("-", "--", "-.", (0, (1, 1)))


def skills(results: Results) -> Drawn:
    if not results.scored:
        return nothing_to_show(_UNSCORED)
    figure, axes = panels(len(results.scored), 3, 2.4, sharex=True)
    rows, margin = [], results.verdict.margin
    variants = [results.verdict.variants[name] for name in results.scored]
    shown = [b for b in BASELINE_NAMES if any(b in found.quotable for found in variants)]
    predictors = ["champion", *(baseline for baseline in shown if baseline != "constant")]
    for index, (axis, name, found) in enumerate(zip(axes, results.scored, variants, strict=True)):
        for place, predictor in enumerate(predictors):
            if not (scores := found if predictor == "champion" else found.baselines.get(predictor)):
                continue
            low, high = scores.interval or (None, None)
            colour = BLUE if predictor == "champion" else GREY
            axis.plot([low, high], [place, place], color=colour)
            axis.plot(scores.skill, place, "o", color=colour)
            rows.append(
                {"variant": name, "predictor": predictor, "skill": scores.skill, "low": low}
                | {"high": high, "test_blocks": found.test_blocks}
            )
        labels = [BASELINE_NAMES.get(predictor, predictor) for predictor in predictors]
        axis.set_yticks(range(len(labels)), labels)
        axis.tick_params(labelleft=index % 3 == 0, labelbottom=True)
        axis.axvline(0, color="black", linewidth=0.6)
        axis.axvline(margin, color=RED, linewidth=0.8, linestyle="--")
        axis.set(ylim=(len(labels) - 0.5, -0.5), xlabel=f"skill (dashed: margin of {margin:g})")
        axis.set_title(f"{shortened(name, 20)}: {found.verdict.replace('_', ' ')}")
    return Drawn(figure, rows)


def comparisons(results: Results) -> Drawn:
    if not (pairs := results.verdict.comparisons):
        return nothing_to_show("No two variants could be compared.")
    figure, ((axis,),) = new_figure(1, 1, 0.8 + 0.4 * len(pairs))
    rows = []
    for place, pair in enumerate(pairs):
        runs, (low, high) = pair.run_effects, pair.interval
        axis.plot(runs, np.full(len(runs), place + 0.22), "|", color=GREY)
        axis.plot([low, high], [place, place], color=BLUE)
        fill = BLUE if pair.significant else "white"
        axis.plot(pair.effect, place, "o", color=BLUE, markerfacecolor=fill, markersize=6)
        kept = ("better", "worse", "effect", "p_holm", "significant", "blocks")
        shared = {key: getattr(pair, key) for key in kept} | {"low": low, "high": high}
        rows += [shared | {"run": run, "run_effect": effect} for run, effect in enumerate(runs)]
    labels = [f"{shortened(pair.better)} minus {shortened(pair.worse)}" for pair in pairs]
    axis.set_yticks(range(len(pairs)), labels)
    axis.axvline(0, color="black", linewidth=0.6)
    interval = f"{results.verdict.confidence * 100:g}% interval"
    axis.set(ylim=(len(pairs) - 0.4, -0.5), xlabel=f"difference in skill, with its {interval}")
    return Drawn(figure, rows)


def sparsification(results: Results) -> Drawn:
    if not results.scored:
        return nothing_to_show(_UNSCORED)
    figure, axes = panels(len(results.scored), 2, 3.1)
    rows = []
    for axis, name in zip(axes, results.scored, strict=True):
        trials = results.trials[name]
        assert trials.champion is not None
        tested = dict(trials.champion.test)
        if trials.stock and "stock_tiramisu" in results.verdict.variants[name].quotable:
            tested["stock_tiramisu"] = trials.stock.test["network"]
        curves = {predictor: found.curves for predictor, found in tested.items()}
        removed = 100 * np.array(curves["network"]["removed"])
        lines = {n: c["ranked"] for n, c in curves.items()} | {
            "oracle": curves["network"]["oracle"]
        }
        for predictor, values in lines.items():
            label = predictor
            look: dict[str, Any] = {"color": "black", "linestyle": ":"}
            if predictor == "network":
                label, look = "champion", {"color": BLUE, "linewidth": 2, "zorder": 3}
            elif predictor in BASELINE_NAMES:
                label, order = BASELINE_NAMES[predictor], list(BASELINE_NAMES).index(predictor)
                colour = (GREY, *COLOURS[1:6], "black")[order % 7]
                look = {"color": colour, "linestyle": _LINES[order % 3], "linewidth": 1}
            ause = tested[predictor].scores.ause if predictor in tested else None
            axis.plot(removed, values, label=f"{label} {ause:.2f}" if ause else label, **look)
            rows += [
                {"variant": name, "ranking": label, "removed_percent": round(x, 2), "mean_left": y}
                for x, y in zip(removed.tolist(), values, strict=True)
            ]
        unit = trials.fitted.goal.label
        axis.set(title=shortened(name), xlabel="pixels removed (%)", ylabel=f"mean {unit}")
        # A baseline that ranks backwards would climb, and flatten the rest.
        axis.set(xlim=(0, 100), ylim=(0, max(1.2 * lines["oracle"][0], 1e-6)))
        axis.legend(ncols=2, loc="upper center", bbox_to_anchor=(0.5, -0.22), columnspacing=1)
    return Drawn(figure, rows)
