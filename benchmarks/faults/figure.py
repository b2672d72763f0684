"""Detection against strength, a panel for each fault."""

from pathlib import Path

import matplotlib

from delemera.core.files import Record
from delemera.reporting.style import BLUE, GREY, SETTINGS, panels


def draw_detection(ladders: Record, path: Path) -> None:
    """Strengths are evenly spaced, since most ladders end with one gross fault."""
    with matplotlib.rc_context(SETTINGS):
        figure, axes = panels(len(ladders), across=5, height=1.35, sharey=True)
        for axis, (name, ladder) in zip(axes, ladders.items(), strict=True):
            rungs = ladder["strengths"]
            shares = [rung["found"] / max(rung["trials"], 1) for rung in rungs.values()]
            axis.axhline(0.9, color=GREY, linestyle=":", linewidth=0.8)
            axis.plot(range(len(rungs)), shares, "o-", color=BLUE)
            axis.set_xticks(range(len(rungs)), list(rungs) if len(rungs) > 1 else [""], fontsize=6)
            axis.set(title=name, xlabel=ladder["unit"], xlim=(-0.4, len(rungs) - 0.6))
            axis.set_ylim(-0.06, 1.06)
        figure.supylabel("share of planted faults that are found")
        figure.savefig(path, dpi=170)
