"""Single chips: what the network sees, and what it says."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from delemera.dataset.preprocessing import read_bands, run_steps
from delemera.dataset.steps import normalization_steps
from delemera.dataset.store import ChipStore
from delemera.diagnosis.records import ExampleChip, TrialOutcome
from delemera.reporting.results import Results
from delemera.reporting.style import (
    BLUE,
    HEIGHTS,
    SIZES,
    Drawn,
    limits,
    new_figure,
    nothing_to_show,
    pixel_rows,
    shortened,
    show_map,
)

_CANDIDATES = 64


def predictions(results: Results) -> Drawn:
    return _beside_predictions(results, lambda champion: champion.examples)


def suspects(results: Results) -> Drawn:
    return _beside_predictions(results, lambda champion: champion.suspects)


def _beside_predictions(
    results: Results, chosen: Callable[[TrialOutcome], list[ExampleChip]]
) -> Drawn:
    trials = results.trials.get(name := results.showcase or "")
    if not trials or not trials.champion or not (examples := chosen(trials.champion)):
        return nothing_to_show("No variant has a scored champion.")
    figure, axes = new_figure(len(examples), 3, 0.25 + 1.9 * len(examples))
    rows = []
    for (left, middle, right), example in zip(axes, examples, strict=True):
        layers = {
            key: np.array(getattr(example, key), float) for key in ("dsm", "target", "predicted")
        }
        pixel = example.pixel_size
        low, high = limits(layers["target"], tail=0.03)
        span = min(low, 0), high
        image = show_map(left, layers["dsm"], pixel, HEIGHTS, limits(layers["dsm"]))
        figure.colorbar(image, ax=left, label="height (m)", extend="both", shrink=0.9)
        show_map(middle, layers["target"], pixel, SIZES, span)
        image = show_map(right, layers["predicted"], pixel, SIZES, span)
        label = trials.fitted.goal.label
        figure.colorbar(image, ax=[middle, right], label=label, extend="max", shrink=0.9)
        left.set_title(f"{shortened(example.scene, 16)}, chip {example.chip}")
        middle.set_title("true error")
        right.set_title(f"predicted by {shortened(name, 18)}")
        labels = {"variant": name, "scene": example.scene, "chip": example.chip}
        rows += pixel_rows(labels, pixel, **layers)
    return Drawn(figure, rows)


def normalizations(results: Results) -> Drawn:
    """The fullest of the training chips with more relief than most."""
    store = ChipStore(results.layout.chips())
    chips = list(store.chips(store.sample("train", _CANDIDATES)))
    reliefs = [np.ptp(limits(chip.heights, tail=0.2)) for chip in chips]
    varied = [c for c, relief in zip(chips, reliefs, strict=True) if relief >= np.median(reliefs)]
    chip = max(varied, key=lambda one: int(np.isfinite(one.heights).sum()))
    fitted = next(iter(results.trials.values())).fitted
    fitted = replace(fitted, clahe=results.clahe, inputs=["dsm"], stepped=None)
    heights, layers = read_bands(chip, ["dsm"], fitted.mask_water), {"height_m": chip.heights}
    for method in ("clahe", "global", "centred"):
        steps = normalization_steps(replace(fitted, normalize=method))
        layers[method] = run_steps(steps, heights)["dsm"]
    figure, axes = new_figure(2, 4, 3.3, height_ratios=[2.6, 1])
    pixel = chip.pixel_size
    for (above, below), (name, values) in zip(axes.T, layers.items(), strict=True):
        is_raw, span = name == "height_m", limits(values)
        image = show_map(above, values, pixel, HEIGHTS, span)
        above.set_title({"height_m": "the DSM", "clahe": "CLAHE"}.get(name, name))
        figure.colorbar(image, ax=above, location="bottom", aspect=14, pad=0.02, extend="both")
        below.hist(values[np.isfinite(values)], 40, span, color=BLUE)
        below.set(
            xlabel="height (m)" if is_raw else "input value", ylabel="pixels" if is_raw else ""
        )
    return Drawn(figure, pixel_rows({}, pixel, **layers))
