"""accuracy.csv and accuracy.html, from each DSM's record."""

import math
from collections.abc import Sequence
from dataclasses import asdict, fields

import numpy as np

from delemera.audit.figures import Accuracy, Figures
from delemera.core.files import Row, write_table, write_text
from delemera.core.layout import Layout, record_of
from delemera.core.records import load
from delemera.core.text import listed
from delemera.reporting.pages import template
from delemera.reporting.style import (
    BLUE,
    GREY,
    SIGNED,
    map_uri,
    overview,
    small_axis,
    styled,
    uri_of,
)

_MOST_SHOWN = 48
PAGE_START = "<!doctype html>\n<!-- delemera accuracy -->"
_FIGURES = [part.name for part in fields(Figures) if part.name != "p95"]
_DELIVERED = {f"delivered_{name}": name for name in ("bias", "rmse", "le90", "p95")}
_COLUMNS = ("id", *_FIGURES, "correlation_length", "dx", "dy", "dz", "status", "reason")
_GROUPS = {"slope": "slope (degrees)", "height": "height above the ground (m)", "class": "class"}


def _errors_at_places(scene: Accuracy, reach: float, label: str) -> str:
    east, north, errors = np.transpose(scene.places)
    axis = small_axis(1.1)
    size = np.clip(3000 / len(errors), 4, 40)
    dots = axis.scatter(east, north, size, errors, cmap=SIGNED, vmin=-reach, vmax=reach, lw=0)
    axis.set(xlabel="east (m)", ylabel="north (m)", facecolor="0.75")
    axis.set_aspect("equal", "datalim")
    axis.figure.colorbar(dots, label=label, location="bottom", extend="both", shrink=0.8)
    return uri_of(axis)


def _variogram(scene: Accuracy) -> str:
    axis = small_axis(0.7)
    axis.plot(*np.reshape(scene.variogram, (-1, 2)).T, "o-", color=BLUE)
    if scene.correlation_length:
        axis.axvline(scene.correlation_length, color=GREY, linestyle="--")
    axis.set(xlabel="distance (m)", ylabel="spread of the error (m)", xscale="log", ylim=(0, None))
    axis.xaxis.set_major_formatter("{x:g}")
    return uri_of(axis)


@styled()
def _pictures(layout: Layout, scene: Accuracy) -> dict[str, str]:
    reach = scene.whole.le90 or 1
    label = "aligned DSM minus truth (m)"
    axis = small_axis(0.7)
    axis.stairs(100 * np.array(scene.histogram), scene.histogram_edges, fill=True, color=BLUE)
    axis.set(xlabel=label, ylabel="share (%)")
    if scene.places:
        return {"errors": _errors_at_places(scene, reach, label), "histogram": uri_of(axis)}
    values, pixel = overview(layout.errors(scene.id), scene.pixel_size)
    errors = map_uri(values, pixel, SIGNED, (-reach, reach), label)
    return {"errors": errors, "histogram": uri_of(axis), "variogram": _variogram(scene)}


def _best_first(scenes: Sequence[Accuracy]) -> list[Accuracy]:
    measured = [scene for scene in scenes if not scene.is_skipped]
    return sorted(measured, key=lambda scene: scene.delivered.le90 or math.inf)


def headline(scenes: Sequence[Accuracy]) -> str:
    """Say how accurate the best DSM is: first as its file stands, and then once it is aligned."""
    measured = _best_first(scenes)
    if not measured:
        return "No DSM could be measured."
    best = measured[0]
    count = best.delivered.pixels
    truth = "the LiDAR" if best.truth == "LiDAR" else f"the truth's {count:,} {best.truth}"
    heights = "mean heights" if best.truth == "cells" else "heights"
    sentences = [
        f"As delivered, nine tenths of the {heights} of {best.id} are within "
        f"{best.delivered.le90:.2f} m of {truth}."
        if count
        else f"As delivered, {best.id} has no height where its truth has one.",
        f"Once it is aligned, nine tenths are within {best.whole.le90:.2f} m.",
    ]
    if len(measured) > 1:
        sentences.append(f"As delivered, it is the best of {len(measured)} DSMs.")
    return " ".join(sentences)


def _row(scene: Accuracy) -> Row:
    delivered = {column: getattr(scene.delivered, name) for column, name in _DELIVERED.items()}
    return vars(scene) | ({} if scene.is_skipped else asdict(scene.whole) | delivered)


def write_accuracy(
    layout: Layout, names: Sequence[str], without_truth: Sequence[str] = ()
) -> list[Accuracy]:
    """Write the tables and the page, from the records of `names`. Returns each row's record."""
    scenes = [load(Accuracy, record_of(layout.registered(name))) for name in names]
    reason = "Its row has no `truth`."
    scenes += [Accuracy(id=name, status="skipped", reason=reason) for name in without_truth]
    write_table(layout.accuracy("csv"), (*_COLUMNS, *_DELIVERED), map(_row, scenes))
    groups: list[Row] = [
        {"id": scene.id, "by": kind, "group": group, **asdict(figures)}
        for scene in scenes
        for kind, each in scene.groups.items()
        for group, figures in each.items()
    ]
    layout.accuracy("groups.csv").unlink(missing_ok=True)
    if groups:
        write_table(layout.accuracy("groups.csv"), ("id", "by", "group", *_FIGURES), groups)
    measured = _best_first(scenes)
    page = template("accuracy.html").render(
        headline=headline(scenes),
        scenes=measured,
        skipped=[scene for scene in scenes if scene.is_skipped],
        warnings=listed(list(dict.fromkeys(w for scene in measured for w in scene.warnings))),
        pictures={scene.id: _pictures(layout, scene) for scene in measured[:_MOST_SHOWN]},
        headings=_GROUPS,
    )
    write_text(layout.accuracy("html"), page)
    return scenes
