"""The page that `delemera rate` writes: the ranking, the maps, and where the DSMs disagree."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from delemera.core.errors import InputError
from delemera.core.files import write_text
from delemera.core.text import listed
from delemera.dataset.companions import open_companions
from delemera.dataset.derived import known_median
from delemera.geodata.crs.ground import pixel_metres
from delemera.geodata.raster.heights import open_heights
from delemera.inputs.scene_table import Scene
from delemera.model.folder import Model
from delemera.prediction.dsm_table import DsmTable, row_warnings
from delemera.prediction.open_dsm import candidate_of
from delemera.reporting.pages import template
from delemera.reporting.pictures import map_uri, overview
from delemera.reporting.style import SIZES, limits

if TYPE_CHECKING:
    from delemera.prediction.rate import Rating

PAGE_START = "<!doctype html>\n<!-- delemera rate -->"
_MOST_MAPS = 48
_MOST_WARNINGS = 40
_COMPARED_SIDE = 800


def _disagreement(best: Scene, table: DsmTable) -> tuple[str, int] | None:
    """A map over the best DSM's ground, and how many DSMs are in it."""
    grids = table.readable_grids(glance=True)
    others = [
        candidate_of(scene.id, scene.dsm, grids[scene.id])
        for scene in table.scenes
        if scene.id in grids and scene is not best
    ]
    with (
        suppress(InputError),
        open_heights(best.dsm.path, best.dsm, glance=True) as dsm,
        open_companions(dsm, others) as companions,
    ):
        if companions.kept:
            window = dsm.fullest_window(_COMPARED_SIDE)
            heights = np.concatenate([dsm.read(window)[None], companions.read(window)])
            distances = np.abs(heights - known_median(heights))
            count = np.isfinite(heights).sum(axis=0)
            spread = np.where(count > 1, np.nansum(distances, axis=0) / count.clip(1), np.nan)
            span = 0, limits(spread, tail=0.05)[1]
            label = "mean distance from the DSMs' median (m)"
            return map_uri(spread, max(pixel_metres(dsm.grid)), SIZES, span, label), len(heights)
    return None


def write_rating_page(
    path: Path, model: Model, table: DsmTable, ratings: Sequence["Rating"], maps: dict[str, Path]
) -> None:
    """`maps` has each rated DSM's, the best first."""
    scenes = {scene.id: scene for scene in table.scenes}
    grids = table.readable_grids(glance=True)
    shown = {}
    for name in list(maps)[:_MOST_MAPS]:
        pixel = max(pixel_metres(grids[name])) if name in grids else scenes[name].pixel_size or 1
        shown[name] = overview(maps[name], pixel)
    span = 0, limits(*(values for values, _ in shown.values()), tail=0.05)[1]
    label = f"predicted {model.fitted.prediction_target.label}"
    rated = [rating for rating in ratings if rating.rank]
    warnings = [*table.warnings, *row_warnings(ratings)]
    page = template("ratings.html").render(
        ratings=rated,
        best=[rating.id for rating in rated if rating.rank == 1],
        ties=Counter(rating.rank for rating in rated),
        maps={name: map_uri(*shown[name], SIZES, span, label) for name in shown},
        disagreement=_disagreement(scenes[rated[0].id], table),
        model=model.description,
        is_surface=model.fitted.prediction_target.is_surface,
        warnings=listed(warnings, _MOST_WARNINGS),
    )
    write_text(path, page)
