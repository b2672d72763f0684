"""`delemera.evaluate`."""

from dataclasses import asdict
from pathlib import Path

import numpy as np
from scipy import stats

from delemera.config.loading import read_config_file, resolve_settings
from delemera.config.settings import Settings
from delemera.core.errors import InputError
from delemera.core.files import scratch_folder
from delemera.core.layout import Layout
from delemera.core.progress import progress_bar
from delemera.core.records import save
from delemera.core.warnings import silenced, warn
from delemera.geodata import stage
from delemera.inputs.sources import is_file
from delemera.model.folder import Model
from delemera.prediction.device import FilePath, ready_model
from delemera.prediction.dsm_table import DsmTable, TablePredictor
from delemera.prediction.evaluation import recalibration
from delemera.prediction.evaluation.records import Evaluation, SceneScore
from delemera.prediction.evaluation.sites import Scorer, skipped
from delemera.prediction.outputs import require_free, starts_with
from delemera.prediction.rows import row_warnings, write_rows

SCORES, SCORES_TABLE = "scores.json", "scores.csv"
_FEWEST_TO_RANK = 3


def _settings(table: Path, config: FilePath | None) -> Settings:
    given = {} if config is None else read_config_file(Path(config))
    settings = resolve_settings({**given, "scenes": str(table)}, str(config))
    if (geoid := settings.reproject.geoid) and not is_file(geoid):
        raise InputError(geoid, "no such file", "Correct `reproject.geoid`.")
    return settings


def _score_sites(model: Model, table: DsmTable, settings: Settings, beside: Path) -> Scorer:
    scorer = Scorer(TablePredictor(model, table), settings)
    count = sum(bool(scene.site) for scene in table.scenes)
    # The stages' warnings are told once, at the end.
    with progress_bar(f"scoring {count:,} DSMs", 2 * count) as progress, silenced(stage.logger):
        for site, truth in sorted(table.sites.items()):
            scenes = [scene for scene in table.scenes if scene.site == site]
            with scratch_folder(beside) as scratch:
                scorer.add_site(Layout(scratch), truth, scenes, progress.update)
    return scorer


def _rank_correlation(pairs: list[tuple[float, float]]) -> float | None:
    if len(pairs) < _FEWEST_TO_RANK or not np.ptp(pairs, axis=0).all():
        return None
    return float(stats.spearmanr(pairs).statistic)


def _row(scene: SceneScore) -> dict[str, object]:
    rest, (low, high) = asdict(scene), scene.interval or (None, None)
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
    dsms, folder = DsmTable(Path(table)), Path(output)
    if not dsms.sites:
        remedy = "Name each DSM's LiDAR there. Without LiDAR, use `rate`."
        raise InputError(dsms.path, "no row has a `truth` to score against", remedy)
    settings = _settings(dsms.path, config)
    require_free([folder / SCORES], dsms.files, "score", starts_with('{\n  "format"'))
    require_free([folder / SCORES_TABLE], dsms.files, "score", starts_with("id,site,skill,"))
    with ready_model(model, trust_code, device) as ready:
        if recalibrate is not None:
            recalibration.require_recalibration_possible(ready, Path(recalibrate), folder)
        scorer = _score_sites(ready, dsms, settings, folder / SCORES)
    without_truth = [skipped(row, "It has no `truth`.") for row in dsms.scenes if not row.site]
    scenes = sorted(scorer.scenes + without_truth, key=lambda scene: scene.id)
    if not scorer.orders:
        dsms.give_up("scored", (f"{scene.id}: {scene.reason}" for scene in scenes))
    recalibrated = None
    if recalibrate is not None:
        recalibrated = recalibration.recalibrate(ready, scorer.sample.layers(), Path(recalibrate))
    evaluation = Evaluation(
        **asdict(scorer.pooled.score()),
        variant=ready.fitted.name,
        target=ready.fitted.target,
        rank_correlation=_rank_correlation(scorer.orders),
        recalibrated=recalibrated,
        sites=scorer.sites,
        scenes=scenes,
    )
    write_rows(folder / SCORES_TABLE, [_row(scene) for scene in scenes])
    save(folder / SCORES, evaluation)
    warn(*dsms.warnings, *row_warnings(scenes))
    return evaluation
