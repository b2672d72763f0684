"""The trainings behind the verdict's word on travel: each site is left out in turn."""

import logging

from delemera.config.dataset import CrossValidation
from delemera.config.settings import Settings
from delemera.core.layout import Layout
from delemera.core.text import name_some
from delemera.dataset.folds import Fold, make_folds, unit_of
from delemera.dataset.store import ChipStore
from delemera.diagnosis.fold_trials import fit_folds, try_folds
from delemera.diagnosis.plan import Plan
from delemera.diagnosis.records import FoldOutcome
from delemera.diagnosis.runner import TrialRunner

logger = logging.getLogger(__name__)
_MOST_FOLDS = 4


def _folds(store: ChipStore) -> list[Fold]:
    """Sites that the user holds out answer the question themselves."""
    trained = set(store.sites[store.splits != "test"].tolist())
    if store.split.hold_out and not trained & (tested := set(store.sites[store.indices("test")])):
        folds = [Fold(1, tuple(sorted(map(str, tested))), store.split)]
    elif unit_of(store, CrossValidation()) == "site":
        folds = make_folds(store, CrossValidation("site", _MOST_FOLDS))
    else:
        return []
    usable = [fold for fold in folds if not fold.lacking(store) and not fold.shares_ground(store)]
    if untested := [site for fold in folds if fold not in usable for site in fold.tested]:
        logger.warning(
            "Warning: travel is not measured to %s. The other sites share that ground, or have "
            "too little of their own.",
            name_some(untested),
        )
    return usable


def travel_trials(
    layout: Layout, settings: Settings, runner: TrialRunner
) -> dict[str, list[FoldOutcome]]:
    """By variant. With one site there are none."""
    plan, folds = Plan.of(settings), _folds(ChipStore(layout.chips()))
    runner.expected += 2 * len(folds) * len(settings.variants)
    fits = fit_folds(layout, settings, folds, runner)
    return try_folds(fits, lambda one: plan.fold(one.variant), runner)
