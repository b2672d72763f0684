"""`delemera.rate`: a table's DSMs in order of their expected error."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from delemera.core.errors import InputError
from delemera.core.progress import progress_bar
from delemera.core.warnings import warn
from delemera.inputs.scene_table import Scene
from delemera.model.folder import Model
from delemera.prediction.device import FilePath, ready_model
from delemera.prediction.dsm_table import DsmTable, TablePredictor
from delemera.prediction.expectation import expectation_of
from delemera.prediction.outputs import has_tag, require_free, starts_with
from delemera.prediction.rate import FORMAT_TAG
from delemera.prediction.rows import row_warnings, write_rows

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
    if (found := expectation_of(predictor.model, output)) is None:
        raise InputError(scene.dsm.path, "all of it is water", "Land is 0 in `water`.")
    return found.badness, Rating(scene.id, **asdict(found), warnings=warnings)


def map_in(folder: Path, scene: str) -> Path:
    return folder / f"{scene}.tif"


def rank_table(model: Model, table: DsmTable, folder: Path) -> list[Rating]:
    """Writes each row's map. The best comes first, and rows that cannot be read come last."""
    predictor, rated, skipped = TablePredictor(model, table), [], []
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
    dsms, folder = DsmTable(Path(table)), Path(output)
    maps = [map_in(folder, scene.id) for scene in dsms.scenes]
    require_free(maps, dsms.files, "prediction", has_tag(FORMAT_TAG))
    require_free([folder / RATINGS], dsms.files, "rating", starts_with("id,rank,expected_error"))
    with ready_model(model, trust_code, device) as ready:
        ratings = rank_table(ready, dsms, folder)
    for rating in ratings:
        if rating.rank is None:
            map_in(folder, rating.id).unlink(missing_ok=True)
    write_rows(folder / RATINGS, [asdict(rating) for rating in ratings])
    warn(*dsms.warnings, *row_warnings(ratings))
    return ratings
