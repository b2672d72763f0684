"""The trainings behind the verdict's word on travel: each site is left out in turn."""

from delemera.config.settings import Settings
from delemera.core.layout import Layout
from delemera.core.records import load
from delemera.core.text import name_some
from delemera.core.warnings import warn
from delemera.dataset.fitted import FittedVariant
from delemera.dataset.folds import TravelFolds
from delemera.diagnosis.fold_trials import fit_folds, try_folds
from delemera.diagnosis.jobs import FindTravelFolds
from delemera.diagnosis.plan import Plan
from delemera.diagnosis.records import FoldOutcome
from delemera.diagnosis.runner import TrialRunner
from delemera.execution.tasks import Failure


def travel_trials(
    layout: Layout, settings: Settings, runner: TrialRunner
) -> dict[str, list[FoldOutcome]]:
    """By variant. With one site there are none."""
    plan = Plan.of(settings)
    any_variant = load(FittedVariant, layout.normalization(settings.variants[0].name))
    found = runner.result(runner.submit(any_variant, FindTravelFolds(), TravelFolds))
    if isinstance(found, Failure):
        return {}
    if found.untested:
        warn(
            f"travel is not measured to {name_some(found.untested)}. The other sites share that "
            "ground, or have too little of their own."
        )
    runner.expected += 2 * len(found.folds) * len(settings.variants)
    fits = fit_folds(layout, settings, found.folds, runner)
    return try_folds(fits, lambda one: plan.fold(one.variant), runner)
