"""`delemera evaluate`: a saved model scored against new LiDAR, and its bound fitted to it."""

import os
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
from scipy import stats

from delemera.cluster.pool import ThreadPool
from delemera.config.loading import read_config_file, resolve_settings
from delemera.config.settings import Settings
from delemera.core.errors import DelemeraError, InputError
from delemera.core.files import FilePath
from delemera.core.records import save
from delemera.core.warnings import warn
from delemera.inputs.sources import is_file
from delemera.model.calibration import refit_bound
from delemera.model.folder import Model, save_model
from delemera.prediction.dsm_table import DsmTable, row_warnings, write_rows
from delemera.prediction.engine import Options
from delemera.prediction.mapper import open_mapper
from delemera.prediction.outputs import require_free, require_writable, starts_with
from delemera.prediction.products import Uncalibrated
from delemera.prediction.site_scores import Evaluation, Recalibration, SceneScore, Scorer

SCORES = "scores.json"
_SCORES_TABLE = "scores.csv"


def _require_recalibration_possible(model: Model, folder: Path, scores: Path) -> None:
    remedy = "Name a new folder for the recalibrated model."
    if not model.target.has_bound:
        label = model.target.label
        raise DelemeraError(f"This model predicts the {label}, so it has no bound to recalibrate.")
    require_writable(folder, remedy)
    if scores.resolve().is_relative_to(folder.resolve()):
        raise InputError(folder, "is where the scores go", remedy)
    if os.path.lexists(folder) and not (folder.is_dir() and not any(folder.iterdir())):
        raise InputError(folder, "exists, and would be lost", "Remove it, or name a new folder.")


def _recalibrated(model: Model, scorer: Scorer, folder: Path) -> Recalibration:
    """Save the model with a calibration that is fitted to the scored pixels."""
    bound = refit_bound(model.target, model.bound, *scorer.sample())
    description = replace(model.description, bound=bound)
    save_model(folder.resolve(), description, model.network, model.code_folder)
    return Recalibration(str(folder), bound.pixels, bound.test_coverage)


def _settings(table: Path, config: FilePath | None) -> Settings:
    given = {} if config is None else read_config_file(Path(config))
    settings = resolve_settings({**given, "scenes": str(table)}, str(config))
    geoid = settings.reproject.geoid
    if geoid and not is_file(geoid):
        raise InputError(geoid, "no such file", "Correct `reproject.geoid`.")
    return settings


def _rank_correlation(pairs: list[tuple[float, float]], fewest: int = 3) -> float | None:
    if len(pairs) < fewest or not np.ptp(pairs, axis=0).all():
        return None
    return float(stats.spearmanr(pairs).statistic)


def _row(scene: SceneScore) -> dict[str, object]:
    rest = asdict(scene)
    low, high = scene.interval or (None, None)
    first = {column: rest.pop(column) for column in ("id", "site", "skill")}
    del rest["interval"]
    return first | {"skill_low": low, "skill_high": high} | rest


def evaluate(
    model: Model | FilePath,
    table: FilePath,
    output: FilePath,
    *,
    recalibrate: FilePath | None = None,
    config: FilePath | None = None,
    trust_code: bool = False,
    device: str | None = None,
) -> Evaluation:
    """Score a model or its folder against a scene table's `truth`, scene by scene.

    The folder `output` gets `scores.json`, whose content is returned, and `scores.csv`.
    `recalibrate` names a new folder, for a copy of the model whose bound is fitted to these scenes.
    `config` is a project's config, for its `grid`, `reproject` and `align`.
    """
    dsms = DsmTable(Path(table))
    folder = Path(output)
    if not dsms.sites:
        remedy = "Name each DSM's LiDAR there. Without LiDAR, use `rate`."
        raise InputError(dsms.path, "no row has a `truth` to score against", remedy)
    settings = _settings(dsms.path, config)
    require_free([folder / SCORES], dsms.files, "score", starts_with('{\n  "format"'))
    require_free([folder / _SCORES_TABLE], dsms.files, "score", starts_with("id,site,skill,"))
    pool = ThreadPool.of()
    options = Options(trust_code=trust_code, device=device)
    with open_mapper(model, options, pool, folder / _SCORES_TABLE, Uncalibrated) as mapper:
        ready = mapper.model
        if recalibrate is not None:
            _require_recalibration_possible(ready, Path(recalibrate), folder)
        scorer = Scorer(mapper, settings, pool)
        scorer.add_table(dsms, folder / SCORES)
    scenes = sorted(scorer.scenes, key=lambda scene: scene.id)
    if not scorer.orders:
        dsms.give_up("scored", {scene.id: scene.reason for scene in scenes})
    recalibrated = None if recalibrate is None else _recalibrated(ready, scorer, Path(recalibrate))
    evaluation = Evaluation(
        **asdict(scorer.pooled.score()),
        variant=ready.fitted.name,
        target=ready.fitted.target,
        rank_correlation=_rank_correlation(scorer.orders),
        recalibrated=recalibrated,
        sites=scorer.sites,
        scenes=scenes,
    )
    write_rows(folder / _SCORES_TABLE, [_row(scene) for scene in scenes])
    save(folder / SCORES, evaluation)
    warn(*dsms.warnings, *row_warnings(scenes))
    return evaluation
