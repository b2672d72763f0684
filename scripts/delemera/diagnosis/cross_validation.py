"""The target `cross_validate`: every variant is fitted, trained and scored afresh in each fold."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path

from delemera.cluster.connect import Cluster, connect
from delemera.config.dataset import CrossValidation
from delemera.config.settings import Settings
from delemera.core.errors import DelemeraError
from delemera.core.layout import Layout
from delemera.core.records import load, save
from delemera.core.text import name_some
from delemera.dataset.fitted import FittedVariant
from delemera.dataset.splits import Fold, make_folds, unit_of
from delemera.dataset.store import ChipStore
from delemera.dataset.trained_blocks import StartGround
from delemera.dataset.variant_code import code_folder
from delemera.diagnosis.plan import Plan
from delemera.diagnosis.pooling import write_fold_table
from delemera.diagnosis.records import Trial
from delemera.diagnosis.runner import FittedFold, TrialRunner, fit_folds, try_folds
from delemera.search.driver import search_variant
from delemera.search.fingerprint import longer_budget
from delemera.search.folder import MODEL, locked


def _usable_folds(store: ChipStore, settings: CrossValidation) -> list[Fold]:
    for fold in (folds := make_folds(store, settings)):
        lacking = fold.lacking(store)
        if lacking:
            which = f", which tests on {name_some(list(fold.tested))}," if fold.tested else ""
            raise DelemeraError(
                f"Fold {fold.number}{which} has no chip in its {lacking[0]} split: there is too "
                "little ground. Lower `chips.size`, or change `cross_validation.folds`."
            )
        if unit_of(store, settings) == "site" and fold.shares_ground(store):
            raise DelemeraError(
                f"The site {name_some(list(fold.tested))} shares its ground with one that would "
                "train. Give them one `site`, or set `cross_validation.by` to `block`."
            )
    return folds


def _require_new_ground(store: ChipStore, fitted: FittedVariant, folds: list[Fold]) -> None:
    start = StartGround.of(fitted, code_folder(store.path.parent, fitted.code))
    spoilt = next((fold for fold in folds if start and start.spoils(fold, store)), None)
    if spoilt:
        raise DelemeraError(
            f"Variant {fitted.name} cannot be cross-validated: the model in its `start` was "
            f"trained on the ground that fold {spoilt.number} is scored on. Remove `start`, or "
            "name a model that was trained elsewhere, such as `base`."
        )


def _searched(
    layout: Layout,
    settings: Settings,
    fit: FittedFold,
    cluster: Callable[[], Cluster],
    deadline: float | None,
) -> Trial:
    """Run the fold's search, and give the trial that scores its champion."""
    assert fit.fitted is not None
    own = layout.fold(fit.fold.number)
    save(own.normalization(fit.variant), fit.fitted)
    with locked(own.search(fit.variant)):
        summary = search_variant(own, settings, fit.variant, cluster, deadline)
    is_cut_short = summary.short_of_budget and settings.search.time_limit is None
    if is_cut_short or summary.champion is None or summary.test is None:
        raise DelemeraError(
            f"Time ran out in fold {fit.fold.number} of variant {fit.variant}. What is finished is "
            "kept, and the same command continues."
        )
    model = str((own.search(fit.variant) / MODEL).relative_to(layout.root))
    genome = summary.champion.genome
    return Trial("fold", genome, settings.training, 0, None, model=model, scores=summary.test)


def _fixed(settings: Settings, variant: str) -> Trial:
    budget = longer_budget(settings.training, settings.search.champion_factor)
    return replace(Plan.of(settings).fold(variant), budget=budget, most_chips=None)


def cross_validate(
    settings: Settings, site: str | None, cores: int | None, deadline: float | None
) -> None:
    """Fit, train and score every variant in every fold, and write the table of their skills."""
    layout = Layout(Path(settings.results).absolute())
    store = ChipStore(layout.chips())
    folder = layout.cross_validation()
    folds = _usable_folds(store, settings.cross_validation)
    variants = [(v, load(FittedVariant, layout.normalization(v.name))) for v in settings.variants]
    for _, fitted in variants:
        _require_new_ground(store, fitted, folds)
    with locked(folder), ExitStack() as whole_run:
        cluster = cache(lambda: whole_run.enter_context(connect(folder, settings, site, cores)))
        # Each phase ends its training processes, so that the next has their memory.
        with ExitStack() as phase:
            runner = TrialRunner(layout, settings.search, phase, cluster, deadline, folder)
            fits = fit_folds(variants, settings.clahe, folds, runner)
        unfitted = next((fit for fit in fits if fit.fitted is None), None)
        if unfitted:
            raise DelemeraError(f"Fold {unfitted.fold.number} cannot be fitted. {unfitted.error}")
        trials = {
            (fit.variant, fit.fold): _searched(layout, settings, fit, cluster, deadline)
            if settings.searches_folds
            else _fixed(settings, fit.variant)
            for fit in fits
        }
        with ExitStack() as phase:
            runner = TrialRunner(layout, settings.search, phase, cluster, deadline, folder)
            outcomes = try_folds(fits, lambda fit: trials[fit.variant, fit.fold], runner)
    write_fold_table(layout, settings, unit_of(store, settings.cross_validation), outcomes)
