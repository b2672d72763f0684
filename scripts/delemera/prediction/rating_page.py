"""The page that `delemera rate` writes: the ranking, the maps, and where the DSMs disagree."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from rasterio.windows import Window

from delemera.core.files import write_text
from delemera.core.text import listed
from delemera.geodata.statistics import known_median
from delemera.model.folder import Model
from delemera.prediction.dsm_table import DsmTable, row_warnings
from delemera.prediction.engine import Computed
from delemera.reporting.pages import template
from delemera.reporting.pictures import map_uri, overview
from delemera.reporting.style import SIZES, limits
from delemera.stack.companions import companions_of
from delemera.stack.members import Stack

if TYPE_CHECKING:
    from delemera.prediction.rate import Rating

PAGE_START = "<!doctype html>\n<!-- delemera rate -->"
_MOST_MAPS = 48
_MOST_WARNINGS = 40
_COMPARED_SIDE = 800


def _disagreement(stack: Stack, best: str) -> tuple[str, int] | None:
    """A map over the best DSM's ground, and how many DSMs are in it."""
    member = stack.by_id.get(best)
    companions = member and companions_of(stack, member)
    if not (member and companions and companions.kept):
        return None
    sides = np.minimum(_COMPARED_SIDE, member.grid.shape[::-1])
    corner = np.minimum(member.dsm.fullest, member.grid.shape[::-1] - sides)
    window = Window(*corner.tolist(), *sides.tolist())
    heights = np.concatenate([member.dsm.read(window)[None], companions.reader().read(window)])
    distances = np.abs(heights - known_median(heights))
    count = np.isfinite(heights).sum(axis=0)
    spread = np.where(count > 1, np.nansum(distances, axis=0) / count.clip(1), np.nan)
    span = 0, limits(spread, tail=0.05)[1]
    label = "mean distance from the DSMs' median (m)"
    return map_uri(spread, max(member.dsm.pixel), SIZES, span, label), len(heights)


def write_rating_page(
    path: Path,
    model: Model,
    table: DsmTable,
    ratings: Sequence["Rating"],
    maps: dict[str, Path],
    work: Computed | None,
) -> None:
    """`maps` has each rated DSM's, the best first. With no `work`, none was rated."""
    prepared = work.prepared if work else {}
    shown = {
        name: overview(maps[name], max(prepared[name].pixel_size))
        for name in list(maps)[:_MOST_MAPS]
    }
    span = 0, limits(*(values for values, _ in shown.values()), tail=0.05)[1] if shown else 1
    label = f"predicted {model.fitted.prediction_target.label}"
    rated = [rating for rating in ratings if rating.rank]
    warnings = [*table.warnings, *row_warnings(ratings)]
    page = template("ratings.html").render(
        ratings=rated,
        best=[rating.id for rating in rated if rating.rank == 1],
        ties=Counter(rating.rank for rating in rated),
        maps={name: map_uri(*shown[name], SIZES, span, label) for name in shown},
        disagreement=_disagreement(work.stack, rated[0].id) if work and rated else None,
        model=model.description,
        is_surface=model.fitted.prediction_target.is_surface,
        warnings=listed(warnings, _MOST_WARNINGS),
    )
    write_text(path, page)
