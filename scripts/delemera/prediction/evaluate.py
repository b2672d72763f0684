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
from delemera.inputs.sources import is_file
from delemera.model.calibration import Sample, coverage, fit_bound
from delemera.model.folder import Model, save_model
from delemera.prediction.dsm_table import DsmTable, row_warnings, write_rows
from delemera.prediction.engine import Order, computed
from delemera.prediction.mapper import Mapper, open_mapper
from delemera.prediction.outputs import require_free, require_writable, starts_with
from delemera.prediction.products import Uncalibrated
from delemera.prediction.site_scores import (
    Evaluation,
    Mapped,
    Recalibration,
    SceneScore,
    Scorer,
    skipped,
)
from delemera.stack.registration import Survey
from delemera.targets.kinds import Target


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


def _coverage_elsewhere(target: Target, sample: Sample, blocks: np.ndarray) -> float | None:
    """Each half of the blocks tests a bound that was fitted to the other half."""
    is_even = blocks % 2 == 0
    if is_even.all() or not is_even.any():
        return None
    return sum(
        float(half.mean()) * coverage(fit_bound(target, sample.part(~half)), sample.part(half))
        for half in (is_even, ~is_even)
    )


def recalibrate_copy(
    model: Model, sample: Sample, blocks: np.ndarray, folder: Path
) -> Recalibration:
    """Save the model with a calibration that is fitted to a sample of scored pixels."""
    target = model.fitted.prediction_target
    old = model.description.bound
    bound = fit_bound(target, sample)
    bound = replace(
        bound,
        test_coverage=_coverage_elsewhere(target, sample, blocks),
        scene_factor=bound.scene_factor or (old.scene_factor if old else None),
    )
    description = replace(model.description, bound=bound)
    save_model(folder.resolve(), description, model.network, model.code_folder)
    return Recalibration(str(folder), bound.pixels, bound.test_coverage)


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


def _write_maps(
    mapper: Mapper, table: DsmTable, survey: Survey, outputs: dict[str, Path], pool: Pool
) -> Mapped:
    scenes = {name: table.by_id[name] for name in outputs}
    order = Order(next(iter(outputs.values())), scenes, mapper, list(outputs))
    with computed(order, survey, pool) as work:
        prepared = work.prepared if work else {}
        if work:
            mapper.write_maps(work, {name: outputs[name] for name in prepared}, pool)
    return {n: prepared[n].warnings if n in prepared else survey.skipped[n] for n in outputs}


def score_sites(
    mapper: Mapper,
    table: DsmTable,
    settings: Settings,
    beside: Path,
    pool: Pool,
    is_alone: bool = False,
) -> Scorer:
    """Map each row that has a truth, and score it. If it `is_alone`, it gets no companions."""
    everyone = table.surveyed(pool) if mapper.model.fitted.reads_others and not is_alone else None
    if everyone:
        everyone.registered(pool)

    def write_maps(outputs: dict[str, Path]) -> Mapped:
        if everyone:
            return _write_maps(mapper, table, replace(everyone), outputs, pool)
        mapped: Mapped = {}
        for name, output in outputs.items():
            alone = Survey.of([table.by_id[name]], pool)
            mapped |= _write_maps(mapper, table, alone, {name: output}, pool)
        return mapped

    scorer = Scorer(mapper.model, write_maps, settings)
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
        scorer = score_sites(mapper, dsms, settings, folder / SCORES, pool)
    without_truth = [skipped(row, "It has no `truth`.") for row in dsms.scenes if not row.site]
    scenes = sorted(scorer.scenes + without_truth, key=lambda scene: scene.id)
    if not scorer.orders:
        dsms.give_up("scored", (f"{scene.id}: {scene.reason}" for scene in scenes))
    recalibrated = None
    if recalibrate is not None:
        recalibrated = recalibrate_copy(ready, *scorer.sample(), Path(recalibrate))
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
