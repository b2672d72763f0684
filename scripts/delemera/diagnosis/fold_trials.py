"""Every variant in every fold: fitted afresh on the fold's training ground, trained and scored."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from delemera.config.settings import Settings
from delemera.core.layout import Layout
from delemera.core.records import load
from delemera.dataset.fitted import FittedVariant
from delemera.dataset.folds import Fold
from delemera.diagnosis.jobs import FitChain, FittedChain, Trial
from delemera.diagnosis.records import FoldOutcome, TrialOutcome
from delemera.diagnosis.runner import TrialRunner
from delemera.execution.tasks import Failure


@dataclass(frozen=True)
class FittedFold:
    """`error` says why there is no `fitted`."""

    variant: str
    fold: Fold
    fitted: FittedVariant | None
    error: str | None = None


def fit_folds(
    layout: Layout, settings: Settings, folds: Iterable[Fold], runner: TrialRunner
) -> list[FittedFold]:
    tickets, found = [], []
    for variant in settings.variants:
        whole = load(FittedVariant, layout.normalization(variant.name))
        for fold in folds:
            job = FitChain(variant, settings.clahe, tuple(range(len(variant.steps))), fold.split)
            tickets.append((variant.name, fold, runner.submit(whole, job, FittedChain)))
    for name, fold, ticket in tickets:
        result = runner.result(ticket)
        fitted = None if isinstance(result, Failure) else result.fitted
        found.append(FittedFold(name, fold, fitted, result.error))
    return found


def try_folds(
    fits: list[FittedFold], trial_of: Callable[[FittedFold], Trial], runner: TrialRunner
) -> dict[str, list[FoldOutcome]]:
    """By variant."""
    tickets = [
        runner.submit(one.fitted, trial_of(one), TrialOutcome) if one.fitted else None
        for one in fits
    ]
    outcomes: dict[str, list[FoldOutcome]] = {}
    for one, ticket in zip(fits, tickets, strict=True):
        result = runner.result(ticket) if ticket else TrialOutcome("error", one.error)
        outcome = (
            TrialOutcome(result.status, result.error) if isinstance(result, Failure) else result
        )
        outcomes.setdefault(one.variant, []).append(FoldOutcome(one.fold.tested, outcome))
    return outcomes
