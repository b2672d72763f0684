"""`delemera evaluate`: a saved model scored against new LiDAR, and its bound fitted to it."""

import os
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
from scipy import stats

from delemera.cluster.pool import Pool, ThreadPool
from delemera.config.loading import read_config_file, resolve_settings
from delemera.config.settings import Settings
from delemera.core.errors import DelemeraError, InputError
from delemera.core.files import FilePath, scratch_folder
from delemera.core.layout import Layout
from delemera.core.progress import progress_bar
from delemera.core.records import save
from delemera.core.warnings import silenced, warn
from delemera.geodata import skips
from delemera.inputs.scene_table import Scene
from delemera.inputs.sources import is_file
from delemera.model.calibration import LEVEL, Bound, refit_bound
from delemera.model.folder import Model, save_model
from delemera.prediction.dsm_table import DsmTable, row_warnings, write_rows
from delemera.prediction.outputs import require_free, require_writable, starts_with
from delemera.prediction.per_dsm import Mapper, open_mapper
from delemera.prediction.predict import write_map
from delemera.prediction.products import Uncalibrated
from delemera.prediction.site_scores import Evaluation, Recalibration, SceneScore, Scorer, skipped
from delemera.stack.registration import Survey


def require_recalibration_possible(model: Model, folder: Path, scores: Path) -> None:
    remedy = "Name a new folder for the recalibrated model."
    if not model.fitted.prediction_target.has_bound:
        label = model.fitted.prediction_target.label
        raise DelemeraError(f"This model predicts the {label}, so it has no bound to recalibrate.")
    require_writable(folder, remedy)
    if scores.resolve().is_relative_to(folder.resolve()):
        raise InputError(folder, "is where the scores go", remedy)
    if os.path.lexists(folder) and not (folder.is_dir() and not any(folder.iterdir())):
        raise InputError(folder, "exists, and would be lost", "Remove it, or name a new folder.")


def _coverage_elsewhere(
    old: Bound, layers: np.ndarray, targets: np.ndarray, blocks: np.ndarray
) -> float | None:
    """Each half of the blocks tests a bound that was fitted to the other half."""
    is_even = blocks % 2 == 0
    if is_even.all() or not is_even.any():
        return None
    covered = 0
    for half in (is_even, ~is_even):
        bound = refit_bound(old, layers[:, ~half], targets[~half])
        covered += int((targets[half] <= bound.of_layers(layers[:, half])).sum())
    return covered / len(targets)


def recalibrate_copy(model: Model, sample: list[np.ndarray], folder: Path) -> Recalibration:
    """Save the model with a bound that is fitted to a sample of scored pixels.

    `sample` has the targets, their blocks, the predictions and their own bounds.
    """
    targets, blocks, *read_out = sample
    layers = np.stack(read_out)
    own_factor = 1.0 if model.fitted.prediction_target.is_surface else None
    old = model.description.bound or Bound(LEVEL, [], [], 0, factor=own_factor)
    coverage = _coverage_elsewhere(old, layers, targets, blocks)
    bound = replace(refit_bound(old, layers, targets), test_coverage=coverage)
    description = replace(model.description, bound=bound)
    save_model(folder.resolve(), description, model.network, model.code_folder)
    return Recalibration(str(folder), bound.pixels, coverage)


SCORES = "scores.json"
SCORES_TABLE = "scores.csv"
_FEWEST_TO_RANK = 3


def _settings(table: Path, config: FilePath | None) -> Settings:
    given = {} if config is None else read_config_file(Path(config))
    settings = resolve_settings({**given, "scenes": str(table)}, str(config))
    geoid = settings.reproject.geoid
    if geoid and not is_file(geoid):
        raise InputError(geoid, "no such file", "Correct `reproject.geoid`.")
    return settings


def _score_sites(
    mapper: Mapper, table: DsmTable, settings: Settings, beside: Path, pool: Pool
) -> Scorer:
    everyone = table.surveyed(pool) if mapper.model.fitted.reads_others else None
    if everyone:
        everyone.registered(pool)

    def write_own_map(scene: Scene, output: Path) -> list[str]:
        warnings: list[str] = []
        survey = everyone or Survey.of([scene], pool)
        write_map(mapper, survey, scene, output, pool, warnings.append)
        return warnings

    scorer = Scorer(mapper.model, write_own_map, settings)
    count = sum(bool(scene.site) for scene in table.scenes)
    # The stages' warnings are told once, at the end.
    with progress_bar(f"scoring {count:,} DSMs", 2 * count) as progress, silenced(skips.logger):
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
    require_free([folder / SCORES_TABLE], dsms.files, "score", starts_with("id,site,skill,"))
    pool = ThreadPool.of()
    with open_mapper(
        model, trust_code, device, pool, folder / SCORES_TABLE, Uncalibrated
    ) as mapper:
        ready = mapper.model
        if recalibrate is not None:
            require_recalibration_possible(ready, Path(recalibrate), folder)
        scorer = _score_sites(mapper, dsms, settings, folder / SCORES, pool)
    without_truth = [skipped(row, "It has no `truth`.") for row in dsms.scenes if not row.site]
    scenes = sorted(scorer.scenes + without_truth, key=lambda scene: scene.id)
    if not scorer.orders:
        dsms.give_up("scored", (f"{scene.id}: {scene.reason}" for scene in scenes))
    recalibrated = None
    if recalibrate is not None:
        recalibrated = recalibrate_copy(ready, scorer.sample.layers(), Path(recalibrate))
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
