"""`delemera rate`: a table's DSMs in order of their expected error."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np
from scipy import special

from delemera.core.errors import InputError
from delemera.core.files import FilePath, scratch_folder
from delemera.core.progress import progress_bar
from delemera.core.warnings import warn
from delemera.geodata.raster.geotiff import open_raster
from delemera.inputs.scene_table import Scene
from delemera.model.calibration import Bound
from delemera.model.folder import Model, ready_model
from delemera.prediction.dsm_table import Dsms, DsmTable, TablePredictor, row_warnings, write_rows
from delemera.prediction.outputs import require_free, starts_with, tagged
from delemera.prediction.products import FORMAT_TAG
from delemera.prediction.rating_page import PAGE_START, write_rating_page

_TINY = 1e-6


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


def _from_two_quantiles(bound: Bound, medians: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For a calibration without means: a log-normal's quantiles, weighed by Swanson's rule."""
    medians = np.maximum(medians, _TINY)
    ratio = np.maximum(bound.above(medians) / medians, 1 + _TINY)
    deviation = np.log(ratio) / special.ndtri(bound.level)
    return medians * (0.3 / ratio + 0.4 + 0.3 * ratio), special.ndtr(-np.log(medians) / deviation)


def _mean_and_share(bound: Bound, medians: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's mean error, which blunders put above its median, and its chance of 1 m."""
    if not bound.excesses:
        return _from_two_quantiles(bound, medians)
    return bound.means(medians), np.interp(medians, bound.predictions, bound.shares_within_1m)


def expectation_of(model: Model, prediction: Path) -> Expectation | None:
    """None if no pixel is rated."""
    target = model.fitted.prediction_target
    bound = model.description.bound
    bound = bound if target.is_height_error else None
    pixels = 0
    totals = np.zeros(3)
    with open_raster(prediction) as raster:
        area = raster.width * raster.height
        for _, window in raster.block_windows(1):
            predicted = raster.read(1, window=window).astype(np.float64)
            predicted = np.abs(predicted[np.isfinite(predicted)])
            pixels += predicted.size
            totals[0] += predicted.sum()
            if bound:
                totals[1:] += [values.sum() for values in _mean_and_share(bound, predicted)]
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

    @property
    def badness(self) -> float:
        return (self.mean_prediction if self.expected_error is None else self.expected_error) or 0


def rating_of(model: Model, scene: Scene, prediction: Path, warnings: list[str]) -> Rating:
    expectation = expectation_of(model, prediction)
    if expectation is None:
        raise InputError(scene.dsm.path, "all of it is water", "Land is 0 in `water`.")
    rating = Rating(scene.id, **asdict(expectation), warnings=warnings)
    bound = model.description.bound
    error = expectation.expected_error
    if error is None or bound is None or bound.scene_factor is None:
        return rating
    factor = bound.scene_factor * bound.site_factor
    return replace(rating, expected_error_low=error / factor, expected_error_high=error * factor)


def ranked(ratings: list[Rating], site_factor: float = 1.0) -> list[Rating]:
    """The best first. One within the interval of the first of its rank ties with that one.

    The interval's `site_factor` is left out of that, since it moves all DSMs alike.
    """
    rated = sorted((r for r in ratings if r.status == "ok"), key=lambda rating: rating.badness)
    in_order = []
    rank = 0
    limit = -math.inf
    for place, rating in enumerate(rated, start=1):
        if rating.badness > limit:
            rank = place
            limit = (rating.expected_error_high or 0) / site_factor or rating.badness
        in_order.append(replace(rating, rank=rank))
    return in_order + [rating for rating in ratings if rating.status != "ok"]


def map_in(folder: Path, scene: str) -> Path:
    return folder / f"{scene}.tif"


def rank_table(
    model: Model,
    table: DsmTable,
    rate_one: Callable[[Scene], Rating],
    predictor: TablePredictor | None = None,
) -> list[Rating]:
    """The best comes first, and rows that cannot be read come last."""

    def rated_or_skipped(scene: Scene) -> Rating:
        try:
            return rate_one(scene)
        except InputError as error:
            return Rating(scene.id, status="skipped", reason=str(error))

    ratings = []
    with progress_bar(f"rating {len(table.scenes):,} DSMs", len(table.scenes)) as progress:
        for rating in (predictor.each if predictor else map)(rated_or_skipped, table.scenes):
            ratings.append(rating)
            progress.update()
    if all(rating.status != "ok" for rating in ratings):
        table.give_up("rated", (f"{rating.id}: {rating.reason}" for rating in ratings))
    bound = model.description.bound
    return ranked(ratings, bound.site_factor if bound else 1.0)


def write_ratings(model: Model, table: DsmTable, ratings: list[Rating], folder: Path) -> None:
    write_rows(folder / RATINGS, [asdict(rating) for rating in ratings])
    maps = {rating.id: map_in(folder, rating.id) for rating in ratings if rating.rank}
    write_rating_page(folder / PAGE, model, table, ratings, maps)


def rate(
    model: Model | FilePath,
    table: Dsms,
    output: FilePath,
    *,
    trust_code: bool = False,
    device: str | None = None,
) -> list[Rating]:
    """Rank a scene table's DSMs, or some DSM files, with a model, its folder or `"base"`.

    The folder `output` gets `{id}.tif` as `predict` writes it, `report.html` and `ratings.csv`.
    Returns that file's rows, the best first. A row that cannot be read is skipped, and says why.
    """
    dsms = DsmTable(table)
    folder = Path(output)
    maps = [map_in(folder, scene.id) for scene in dsms.scenes]
    require_free(maps, dsms.files, "prediction", tagged(FORMAT_TAG))
    require_free([folder / RATINGS], dsms.files, "rating", starts_with("id,rank,expected_error"))
    require_free([folder / PAGE], dsms.files, "page of ratings", starts_with(PAGE_START))
    # Held throughout, so that two commands cannot mix their maps in one folder.
    with ready_model(model, trust_code, device) as ready, scratch_folder(folder / RATINGS):
        predictor = TablePredictor(ready, dsms)

        def rate_one(scene: Scene) -> Rating:
            prediction = map_in(folder, scene.id)
            warnings = predictor.write_map(scene, prediction)
            # An earlier run's ranks must not stand beside this one's maps, if it is killed.
            for name in (RATINGS, PAGE):
                (folder / name).unlink(missing_ok=True)
            return rating_of(ready, scene, prediction, warnings)

        ratings = rank_table(ready, dsms, rate_one, predictor)
        for rating in ratings:
            if rating.rank is None:
                map_in(folder, rating.id).unlink(missing_ok=True)
        write_ratings(ready, dsms, ratings, folder)
    warn(*dsms.warnings, *row_warnings(ratings))
    return ratings
