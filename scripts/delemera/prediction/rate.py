"""`delemera rate`: a table's DSMs in order of their expected error, and their page."""

from collections import Counter
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np
from rasterio.windows import Window

from delemera.cluster.cluster_pool import open_pool
from delemera.core.files import FilePath, paths_of, write_text
from delemera.core.text import listed
from delemera.core.warnings import warn
from delemera.geodata.crs.ground import pixel_metres
from delemera.geodata.raster.style import remove_style
from delemera.geodata.statistics import known_median
from delemera.model.folder import Model
from delemera.prediction.dsm_table import Dsms, DsmTable, row_warnings, write_rows
from delemera.prediction.engine import Computed, Options, Order, computed
from delemera.prediction.mapper import Mapper, open_mapper
from delemera.prediction.outputs import require_free, starts_with, tagged
from delemera.prediction.products import FORMAT_TAG
from delemera.prediction.ranking import Judge, Rating, contributions, ranked, rating_of
from delemera.reporting.pages import template
from delemera.reporting.style import SIZES, limits, map_uri, overview
from delemera.stack.companions import companions_of
from delemera.stack.members import Stack
from delemera.stack.registration import Survey

RATINGS = "ratings.csv"
PAGE = "report.html"
_PAGE_START = "<!doctype html>\n<!-- delemera rate -->"
_MOST_MAPS = 48


def _map_in(folder: Path, name: str) -> Path:
    return folder / f"{name}.tif"


def _disagreement(stack: Stack, best: str, most_pixels: int = 800) -> tuple[str, int] | None:
    """A map over the best DSM's ground, and how many DSMs are in it."""
    member = stack.by_id.get(best)
    companions = member and companions_of(stack, member)
    if not (member and companions and companions.kept):
        return None
    sides = np.minimum(most_pixels, member.grid.shape[::-1])
    corner = np.minimum(member.dsm.fullest, member.grid.shape[::-1] - sides)
    window = Window(*corner.tolist(), *sides.tolist())
    heights = np.concatenate([member.dsm.read(window)[None], companions.reader().read(window)])
    distances = np.abs(heights - known_median(heights))
    count = np.isfinite(heights).sum(axis=0)
    spread = np.where(count > 1, np.nansum(distances, axis=0) / count.clip(1), np.nan)
    span = 0, limits(spread, tail=0.05)[1]
    label = "mean distance from the DSMs' median (m)"
    return map_uri(spread, max(member.dsm.pixel), SIZES, span, label), len(heights)


def _write_page(
    folder: Path, model: Model, table: DsmTable, ratings: list[Rating], work: Computed | None
) -> None:
    rated = [rating for rating in ratings if rating.rank]
    pixels = {name: pixel_metres(dsm.grid) for name, dsm in work.prepared.items()} if work else {}
    shown = {r.id: overview(_map_in(folder, r.id), max(pixels[r.id])) for r in rated[:_MOST_MAPS]}
    span = 0, limits(*(values for values, _ in shown.values()), tail=0.05)[1] if shown else 1
    label = f"predicted {model.target.label}"
    page = template("ratings.html").render(
        ratings=rated,
        best=[rating.id for rating in rated if rating.rank == 1],
        ties=Counter(rating.rank for rating in rated),
        maps={name: map_uri(*shown[name], SIZES, span, label) for name in shown},
        disagreement=_disagreement(work.stack, rated[0].id) if work and rated else None,
        model=model.description,
        is_surface=model.target.is_surface,
        warnings=listed([*table.warnings, *row_warnings(ratings)], most=40),
    )
    write_text(folder / PAGE, page)


def _rating_of_map(mapper: Mapper, folder: Path, name: str) -> Rating:
    return rating_of(mapper.model, name, _map_in(folder, name))


def _rate_maps(mapper: Mapper, work: Computed, folder: Path) -> list[Rating]:
    """Write each DSM's map, and rank them."""
    maps = {name: _map_in(folder, name) for name in sorted(work.map_pieces)}
    mapper.write_maps(work, maps)
    ratings = work.pool.map(partial(_rating_of_map, mapper, folder), list(maps), "ranking")
    placed = {name: (path, work.prepared[name].placed_grid) for name, path in maps.items()}
    adds = contributions(mapper, work)
    return [
        replace(
            rating,
            warnings=work.prepared[rating.id].warnings if rating.rank else [],
            adds_to_fusion=adds.get(rating.id),
        )
        for rating in ranked(ratings, Judge(mapper.model, placed).is_worse)
    ]


def write_ratings(
    mapper: Mapper, table: DsmTable, work: Computed | None, survey: Survey, folder: Path
) -> list[Rating]:
    """Write the maps, the table and the page. With no `work`, the `survey` skipped every row."""
    # An earlier run's ranks must not stand beside this one's maps, if it is killed.
    for name in (RATINGS, PAGE):
        (folder / name).unlink(missing_ok=True)
    ratings = _rate_maps(mapper, work, folder) if work else []
    for name in sorted(survey.skipped.keys() - {rating.id for rating in ratings}):
        ratings.append(Rating(name, status="skipped", reason=str(survey.skipped[name])))
        _map_in(folder, name).unlink(missing_ok=True)
        remove_style(_map_in(folder, name))
    write_rows(folder / RATINGS, [asdict(rating) for rating in ratings])
    _write_page(folder, mapper.model, table, ratings, work)
    return ratings


def rate(
    model: Model | FilePath,
    table: Dsms,
    output: FilePath,
    *,
    exclude: FilePath | None = None,
    cores: int | None = None,
    scheduler: str | None = None,
    trust_code: bool = False,
    device: str | None = None,
) -> list[Rating]:
    """Rank a scene table's DSMs, or some DSM files, with a model, its folder or `"base"`.

    The folder `output` gets `{id}.tif` as `predict` writes it, `report.html` and `ratings.csv`.
    Returns that file's rows, the best first. A row that cannot be read is skipped, and says why.
    `exclude`, `cores` and `scheduler` are as in `fuse`.
    """
    dsms = DsmTable(table)
    folder = Path(output)
    inputs = [*dsms.files, *paths_of(exclude)]
    maps = [_map_in(folder, name) for name in dsms.by_id]
    require_free(maps, inputs, "prediction", tagged(FORMAT_TAG))
    require_free([folder / RATINGS], inputs, "rating", starts_with("id,rank,expected_error"))
    require_free([folder / PAGE], inputs, "page of ratings", starts_with(_PAGE_START))
    options = Options(trust_code=trust_code, device=device)
    with (
        open_pool(cores, scheduler) as pool,
        open_mapper(model, options, pool, folder / RATINGS) as mapper,
    ):
        dsms.tell_of_unread(mapper.columns)
        survey = dsms.surveyed(pool, exclude)
        mapper.admit(survey, dsms.by_id)
        order = Order(folder / RATINGS, dsms.by_id, mapper, mapped=list(dsms.by_id))
        with computed(order, survey, pool) as work:
            if work is None:
                dsms.give_up("rated", survey.skipped)
            ratings = write_ratings(mapper, dsms, work, survey, folder)
    warn(*dsms.warnings, *row_warnings(ratings))
    return ratings
