"""`delemera rate`: a table's DSMs in order of their expected error."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np
from scipy import special

from delemera.core.errors import InputError
from delemera.core.files import scratch_folder
from delemera.core.progress import progress_bar
from delemera.core.warnings import warn
from delemera.geodata.raster.geotiff import open_raster
from delemera.inputs.scene_table import Scene
from delemera.model.calibration import Bound
from delemera.model.folder import FilePath, Model, ready_model
from delemera.prediction.dsm_table import DsmTable, TablePredictor, row_warnings, write_rows
from delemera.prediction.maps import FORMAT_TAG
from delemera.prediction.outputs import require_free, starts_with, tagged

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
    means = np.maximum(medians + np.interp(medians, bound.predictions, bound.excesses), 0)
    return means, np.interp(medians, bound.predictions, bound.shares_within_1m)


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


def _rated(predictor: TablePredictor, scene: Scene, output: Path) -> tuple[float, Rating]:
    warnings = predictor.write_map(scene, output)
    expectation = expectation_of(predictor.model, output)
    if expectation is None:
        raise InputError(scene.dsm.path, "all of it is water", "Land is 0 in `water`.")
    return expectation.badness, Rating(scene.id, **asdict(expectation), warnings=warnings)


def map_in(folder: Path, scene: str) -> Path:
    return folder / f"{scene}.tif"


def rank_table(model: Model, table: DsmTable, folder: Path) -> list[Rating]:
    """Writes each row's map. The best comes first, and rows that cannot be read come last."""
    predictor = TablePredictor(model, table)
    rated = []
    skipped = []
    with progress_bar(f"rating {len(table.scenes):,} DSMs", len(table.scenes)) as progress:
        for scene in table.scenes:
            try:
                rated.append(_rated(predictor, scene, map_in(folder, scene.id)))
                # An earlier run's ranks must not stand beside this one's maps, if it is killed.
                (folder / RATINGS).unlink(missing_ok=True)
            except InputError as error:
                skipped.append(Rating(scene.id, status="skipped", reason=str(error)))
            progress.update()
    if not rated:
        table.give_up("rated", (f"{rating.id}: {rating.reason}" for rating in skipped))
    rated.sort(key=lambda pair: pair[0])
    return [replace(rating, rank=rank) for rank, (_, rating) in enumerate(rated, 1)] + skipped


def rate(
    model: Model | FilePath,
    table: FilePath,
    output: FilePath,
    *,
    trust_code: bool = False,
    device: str | None = None,
) -> list[Rating]:
    """Rank a scene table's DSMs, which need no `truth`, with a model or its folder.

    The folder `output` gets `{id}.tif` as `predict` writes it, and `ratings.csv`. Returns that
    file's rows, the best first. A row that cannot be read is skipped, and says why.
    """
    dsms = DsmTable(Path(table))
    folder = Path(output)
    maps = [map_in(folder, scene.id) for scene in dsms.scenes]
    require_free(maps, dsms.files, "prediction", tagged(FORMAT_TAG))
    require_free([folder / RATINGS], dsms.files, "rating", starts_with("id,rank,expected_error"))
    # Held throughout, so that two commands cannot mix their maps in one folder.
    with ready_model(model, trust_code, device) as ready, scratch_folder(folder / RATINGS):
        ratings = rank_table(ready, dsms, folder)
        for rating in ratings:
            if rating.rank is None:
                map_in(folder, rating.id).unlink(missing_ok=True)
        write_rows(folder / RATINGS, [asdict(rating) for rating in ratings])
    warn(*dsms.warnings, *row_warnings(ratings))
    return ratings
