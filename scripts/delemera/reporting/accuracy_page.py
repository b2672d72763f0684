"""accuracy.csv and accuracy.html, from each DSM's record."""

from dataclasses import asdict, dataclass, fields

import numpy as np

from delemera.audit.accuracy import Accuracy, Figures
from delemera.core.files import Row, write_table, write_text
from delemera.core.layout import Layout, record_of
from delemera.core.records import load
from delemera.reporting.pages import template
from delemera.reporting.pictures import drawing, map_uri, overview
from delemera.reporting.style import BLUE, GREY, SIGNED

_MOST_SHOWN = 48
_FIGURES = [part.name for part in fields(Figures)]
_COLUMNS = ("id", *_FIGURES, "correlation_length", "dx", "dy", "dz", "status", "reason")
_GROUPS = {"slope": "slope (degrees)", "height": "height above the ground (m)", "class": "class"}


@dataclass(frozen=True)
class _Pictures:
    errors: str
    histogram: str
    variogram: str


def _pictures(layout: Layout, scene: Accuracy) -> _Pictures:
    reach = scene.whole.le90 or 1
    values, pixel = overview(layout.errors(scene.id), scene.pixel_size)
    errors = map_uri(values, pixel, SIGNED, (-reach, reach), "DSM minus LiDAR (m)")
    with drawing(0.7) as histogram:
        histogram.axis.stairs(
            100 * np.array(scene.histogram), scene.histogram_edges, fill=True, color=BLUE
        )
        histogram.axis.set(xlabel="DSM minus LiDAR (m)", ylabel="pixels (%)")
    with drawing(0.7) as variogram:
        axis = variogram.axis
        axis.plot(*np.reshape(scene.variogram, (-1, 2)).T, "o-", color=BLUE)
        if scene.correlation_length:
            axis.axvline(scene.correlation_length, color=GREY, linestyle="--")
        axis.set(
            xlabel="distance (m)", ylabel="spread of the error (m)", xscale="log", ylim=(0, None)
        )
        axis.xaxis.set_major_formatter("{x:g}")
    return _Pictures(errors, histogram.uri, variogram.uri)


def write_accuracy(layout: Layout, names: list[str]) -> None:
    scenes = [load(Accuracy, record_of(layout.registered(name))) for name in names]
    rows = [vars(scene) | ({} if scene.is_skipped else asdict(scene.whole)) for scene in scenes]
    write_table(layout.accuracy("csv"), _COLUMNS, rows)
    groups: list[Row] = [
        {"id": scene.id, "by": kind, "group": group, **asdict(figures)}
        for scene in scenes
        for kind, each in scene.groups.items()
        for group, figures in each.items()
    ]
    write_table(layout.accuracy("groups.csv"), ("id", "by", "group", *_FIGURES), groups)
    measured = sorted((s for s in scenes if not s.is_skipped), key=lambda s: s.whole.le90 or 0)
    page = template("accuracy.html").render(
        scenes=measured,
        skipped=[scene for scene in scenes if scene.is_skipped],
        pictures={scene.id: _pictures(layout, scene) for scene in measured[:_MOST_SHOWN]},
        headings=_GROUPS,
    )
    write_text(layout.accuracy("html"), page)
