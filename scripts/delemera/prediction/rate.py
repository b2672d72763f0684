"""`delemera rate`: a table's DSMs in order of their expected error."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from delemera.cluster.cluster_pool import open_pool
from delemera.cluster.pool import Pool
from delemera.core.errors import InputError
from delemera.core.files import FilePath, paths_of
from delemera.core.warnings import warn
from delemera.geodata.raster.geotiff import open_raster
from delemera.geodata.raster.style import remove_style
from delemera.model.folder import Model
from delemera.prediction.dsm_table import Dsms, DsmTable, reasons_of, row_warnings, write_rows
from delemera.prediction.engine import Computed, Order, computed
from delemera.prediction.mapper import Mapper, open_mapper
from delemera.prediction.outputs import require_free, starts_with, tagged
from delemera.prediction.products import FORMAT_TAG
from delemera.prediction.ranking import Judge, contributions
from delemera.prediction.rating_page import PAGE_START, write_rating_page


@dataclass(frozen=True)
class Expectation:
    """Means over the rated pixels. What the model's target cannot tell is None."""

    mean_prediction: float
    expected_error: float | None
    share_within_1m: float | None
    pixels: int
    valid_share: float

    @property
    def badness(self) -> float:
        return self.mean_prediction if self.expected_error is None else self.expected_error


def expectation_of(
    model: Model, prediction: Path, is_calibrated: bool = True
) -> Expectation | None:
    """From a DSM's map, or else from its `Uncalibrated` layers. None if no pixel is rated."""
    target = model.fitted.prediction_target
    bound = model.description.bound
    bound = bound if target.is_height_error else None
    pixels = 0
    totals = np.zeros(3)
    with open_raster(prediction) as raster:
        area = raster.width * raster.height
        for _, window in raster.block_windows(1):
            bands = raster.read(window=window).reshape(raster.count, -1)
            bands = bands.compress(np.isfinite(bands[0]), axis=1)
            bands = bands if is_calibrated else target.bands(bands, bound)
            pixels += bands.shape[1]
            sums = [np.abs(bands[0])]
            sums += [bound.means(bands), bound.chances_within_1m(bands)] if bound else []
            totals[: len(sums)] += [values.sum(dtype=np.float64) for values in sums]
    if not pixels:
        return None
    mean, error, share = (totals / pixels).tolist()
    valid_share = pixels / area
    if bound:
        return Expectation(mean, error, share, pixels, valid_share)
    return Expectation(mean, None, target.share_within_1m(mean), pixels, valid_share)


RATINGS = "ratings.csv"
PAGE = "report.html"


@dataclass(frozen=True)
class Rating:
    """A row of ratings.csv. docs/prediction.md explains each column."""

    id: str
    rank: int | None = None
    expected_error: float | None = None
    share_within_1m: float | None = None
    mean_prediction: float | None = None
    valid_share: float | None = None
    pixels: int = 0
    status: str = "ok"
    reason: str = ""
    warnings: list[str] = field(default_factory=list)
    expected_error_low: float | None = None
    expected_error_high: float | None = None
    adds_to_fusion: bool | None = None

    @property
    def badness(self) -> float:
        return (self.mean_prediction if self.expected_error is None else self.expected_error) or 0


def rating_of(model: Model, name: str, prediction: Path, warnings: list[str]) -> Rating:
    expectation = expectation_of(model, prediction)
    if expectation is None:
        return Rating(name, status="skipped", reason="All of it is water. Land is 0 in `water`.")
    rating = Rating(name, **asdict(expectation), warnings=warnings)
    bound = model.description.bound
    error = expectation.expected_error
    if error is None or bound is None or bound.scene_factor is None:
        return rating
    factor = bound.scene_factor * bound.site_factor
    return replace(rating, expected_error_low=error / factor, expected_error_high=error * factor)


def ranked(ratings: list[Rating], is_worse: Callable[[Rating, Rating], bool]) -> list[Rating]:
    """Put the best first. One ties with the first of its rank unless it clearly `is_worse`."""
    rated = sorted((r for r in ratings if r.status == "ok"), key=lambda rating: rating.badness)
    in_order: list[Rating] = []
    first = 0
    for place, rating in enumerate(rated):
        if place and is_worse(rating, rated[first]):
            first = place
        in_order.append(replace(rating, rank=first + 1))
    return in_order + [rating for rating in ratings if rating.status != "ok"]


def map_in(folder: Path, scene: str) -> Path:
    return folder / f"{scene}.tif"


def _rating_of_map(mapper: Mapper, scene: tuple[str, Path, list[str]]) -> Rating:
    return rating_of(mapper.model, *scene)


def require_free_folder(table: DsmTable, folder: Path, others: Sequence[str] = ()) -> None:
    """`others` are more inputs, which no output may replace."""
    inputs = [*table.files, *others]
    maps = [map_in(folder, scene.id) for scene in table.scenes]
    require_free(maps, inputs, "prediction", tagged(FORMAT_TAG))
    require_free([folder / RATINGS], inputs, "rating", starts_with("id,rank,expected_error"))
    require_free([folder / PAGE], inputs, "page of ratings", starts_with(PAGE_START))


def write_ratings(
    mapper: Mapper,
    table: DsmTable,
    work: Computed | None,
    skipped: Mapping[str, InputError],
    folder: Path,
    pool: Pool,
) -> list[Rating]:
    """Write the maps, the table and the page. `skipped` says why any row has no map."""
    # An earlier run's ranks must not stand beside this one's maps, if it is killed.
    for name in (RATINGS, PAGE):
        (folder / name).unlink(missing_ok=True)
    ratings = []
    if work:
        maps = {name: map_in(folder, name) for name in sorted(work.map_pieces)}
        mapper.write_maps(work, maps, pool)
        written = [(name, path, work.prepared[name].warnings) for name, path in maps.items()]
        ratings = pool.map(partial(_rating_of_map, mapper), written, "ranking")
    rated = {rating.id for rating in ratings}
    for name in sorted(skipped.keys() - rated):
        ratings.append(Rating(name, status="skipped", reason=str(skipped[name])))
        map_in(folder, name).unlink(missing_ok=True)
        remove_style(map_in(folder, name))
    prepared = work.prepared if work else {}
    judge = Judge(
        mapper.model, {n: (map_in(folder, n), dsm.placed_grid) for n, dsm in prepared.items()}
    )
    ratings = ranked(
        ratings, lambda one, first: judge.is_worse(one.id, first.id, one.badness, first.badness)
    )
    adds = contributions(mapper, work, pool) if work else {}
    ratings = [replace(rating, adds_to_fusion=adds.get(rating.id)) for rating in ratings]
    write_rows(folder / RATINGS, [asdict(rating) for rating in ratings])
    maps = {rating.id: map_in(folder, rating.id) for rating in ratings if rating.rank}
    write_rating_page(folder / PAGE, mapper.model, table, ratings, maps, work)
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
    require_free_folder(dsms, folder, paths_of(exclude))
    with (
        open_pool(cores, scheduler) as pool,
        open_mapper(model, trust_code, device, pool, folder / RATINGS) as mapper,
    ):
        dsms.tell_of_unread(mapper.columns)
        survey = dsms.surveyed(pool, exclude)
        mapper.admit(survey, dsms.by_id)
        order = Order(folder / RATINGS, dsms.by_id, mapper, mapped=list(dsms.by_id))
        with computed(order, survey, pool) as work:
            if work is None:
                dsms.give_up("rated", reasons_of(survey.skipped))
            ratings = write_ratings(mapper, dsms, work, survey.skipped, folder, pool)
    warn(*dsms.warnings, *row_warnings(ratings))
    return ratings
