"""The trainings behind a verdict: paired runs, a champion, controls, curves, steps and travel."""

from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from delemera.cluster.connect import connect
from delemera.cluster.runner import Ticket
from delemera.cluster.tasks import Failure
from delemera.config.settings import Settings
from delemera.config.variants import Variant
from delemera.core.files import read_record
from delemera.core.layout import Layout
from delemera.core.progress import STATUS
from delemera.core.records import load, parse, save
from delemera.core.text import name_some
from delemera.core.warnings import warn
from delemera.dataset.fitted import FittedVariant
from delemera.dataset.splits import TravelFolds
from delemera.diagnosis.plan import CONTROL_NAMES, Plan, chains_of
from delemera.diagnosis.records import (
    ChainRuns,
    CurveRuns,
    FindSharedGround,
    FindTravelFolds,
    FitChain,
    FittedChain,
    FoldOutcome,
    Inspect,
    Inspection,
    SearchProgress,
    SharedGround,
    Trial,
    TrialOutcome,
    Trials,
    VariantTrials,
)
from delemera.diagnosis.runner import TrialRunner, fit_folds, outcome_of, try_folds
from delemera.evolution.journal import JournalReader
from delemera.locations import BASE, MODEL_DESCRIPTION
from delemera.search.exploring import Exploration, Explored
from delemera.search.fingerprint import longer_genome
from delemera.search.folder import JOURNAL, MODEL, SUMMARY, Summary, locked

Tickets = list[Ticket[TrialOutcome]]
_FEWEST_BIRTHS = 8
_LEAST_LATE_GAIN = 0.01


def as_searched(
    layout: Layout, settings: Settings, name: str
) -> tuple[Variant, FittedVariant, Explored | None]:
    """Give a variant and its fit, with the champion's pipeline if it explored, and what changed."""
    variant = settings.variant(name)
    fitted = load(FittedVariant, layout.normalization(name))
    if settings.diagnose.quick or not variant.explores:
        return variant, fitted, None
    summary = load(Summary, layout.search(name) / SUMMARY)
    if summary.champion is None or summary.test is None:
        return variant, fitted, None
    winner = Exploration(variant, settings.clahe, fitted).pipeline(summary.champion.genome).variant
    description = read_record(layout.search(name) / MODEL / MODEL_DESCRIPTION)
    return winner, parse(FittedVariant, description["preprocessing"]), summary.explored


def _without_own_training(variant: Variant, fitted: FittedVariant) -> dict[str, FittedVariant]:
    """By the key that is left out. The base model is a baseline already."""
    others = {
        "loss": replace(fitted, loss=None),
        "augment": replace(fitted, augment=None),
        "start": fitted if variant.start == BASE else replace(fitted, start=None),
    }
    return {key: other for key, other in others.items() if other != fitted}


def travel_trials(
    layout: Layout, settings: Settings, runner: TrialRunner
) -> dict[str, list[FoldOutcome]]:
    """Train each variant with each site left out in turn. With one site there are no folds."""
    plan = Plan.of(settings)
    # Only a `start` changes which folds suit a variant. All are compared on the same ones.
    first, *others = settings.variants
    asked = [first, *(variant for variant in others if variant.start not in (None, BASE))]
    answers = []
    for variant in asked:
        fitted = load(FittedVariant, layout.normalization(variant.name))
        answer = runner.result(runner.submit(fitted, FindTravelFolds(), TravelFolds))
        if isinstance(answer, Failure):
            return {}
        answers.append(answer)
    travel_folds = answers[0].without(
        fold for fold in answers[0].folds if any(fold not in one.folds for one in answers)
    )
    if travel_folds.untested:
        warn(
            f"travel is not measured to {name_some(travel_folds.untested)}. The other sites share "
            "that ground or have too little of their own, or a variant's `start` was trained there."
        )
    runner.expected += 2 * len(travel_folds.folds) * len(settings.variants)
    searched = [as_searched(layout, settings, variant.name)[:2] for variant in settings.variants]
    fits = fit_folds(searched, settings.clahe, travel_folds.folds, runner)
    return try_folds(fits, lambda fit: plan.fold(fit.variant), runner)


def late_gain(fitnesses: list[float]) -> float | None:
    """Give what the second half of the births added to the best skill, if there are enough."""
    if len(fitnesses) < _FEWEST_BIRTHS:
        return None
    return max(fitnesses) - max(fitnesses[: len(fitnesses) // 2])


def search_progress(folder: Path) -> SearchProgress:
    """Tell whether a search has stopped improving: the paper's evidence, which decides nothing."""
    summary = load(Summary, folder / SUMMARY)
    births = JournalReader(folder / JOURNAL).evaluated(summary.budget)
    fitnesses = [birth.fitness for birth in births if birth.is_viable]
    gain = late_gain(fitnesses)
    return SearchProgress(
        births=len(births),
        failed=len(births) - len(fitnesses),
        short_of_budget=summary.short_of_budget,
        best_fitness=max(fitnesses, default=None),
        plateaued=None if gain is None else gain < _LEAST_LATE_GAIN,
        late_gain=gain,
    )


def _searched_champion(plan: Plan, layout: Layout, variant: str) -> Trial | None:
    folder = layout.search(variant)
    summary = load(Summary, folder / SUMMARY)
    champion = summary.champion
    if champion is None or champion.training is None or summary.test is None:
        return None
    model = str((folder / MODEL).relative_to(layout.root))
    return plan.searched_champion(champion.genome, model, summary.test, champion.training.steps)


def _quick_champion(plan: Plan, variant: str, paired: list[TrialOutcome]) -> Trial | None:
    finished = [
        (outcome.validation.skill, genome)
        for genome, outcome in zip(plan.genomes[variant], paired, strict=True)
        if outcome.validation
    ]
    if not finished:
        return None
    _, genome = max(finished, key=lambda pair: pair[0])
    return plan.quick_champion(genome)


class _VariantRun:
    """One variant's jobs, in rounds, so that those of all variants can run at once."""

    def __init__(self, settings: Settings, layout: Layout, name: str, runner: TrialRunner) -> None:
        self._settings = settings
        self._layout = layout
        self._name = name
        self._runner = runner
        self._variant, self.fitted, self._explored = as_searched(layout, settings, name)
        self._plan = Plan.of(settings).for_variant(self._variant)
        self._champion: Trial | None = None
        # Each role here is a field of `VariantTrials`.
        self._by_role: dict[str, Ticket[TrialOutcome]] = {}
        self._curves: dict[str, list[tuple[float, Tickets]]] = {"steps": [], "ground": []}
        self._chains: list[tuple[tuple[int, ...], Tickets, str | None]] = []
        self._fits = {kept: self._fit(kept) for kept in chains_of(len(self.fitted.steps))}
        self._paired = self._train(self._plan.paired(name))
        self._without = {
            key: self._train(self._plan.paired(name), fitted)
            for key, fitted in _without_own_training(self._variant, self.fitted).items()
        }
        own = load(FittedVariant, layout.normalization(name))
        self._own_pipeline = [] if own == self.fitted else self._train(self._plan.paired(name), own)
        self._inspection = runner.submit(self.fitted, Inspect(), Inspection)
        if self._plan.stock_steps:
            tiramisu = replace(self.fitted, network=None, start=None, loss=None, augment=None)
            (self._by_role["stock"],) = self._train([self._plan.stock()], tiramisu)

    @property
    def job_count(self) -> int:
        plan = self._plan
        refitted = sum(ticket is not None for ticket in self._fits.values())
        curves = sum(map(len, [*plan.steps_curve({}), *plan.ground_curve({})]))
        paired = [self._paired, self._own_pipeline, *self._without.values()]
        first = sum(map(len, paired)) + len(self._by_role) + 1
        return first + refitted * (1 + len(self._paired)) + 1 + len(CONTROL_NAMES) + curves

    def _fit(self, kept: tuple[int, ...]) -> Ticket[FittedChain] | None:
        """None for the variant as it is. A chain is always scaled, so no step's scale matters."""
        variant = self._variant
        if variant.normalize == "none":
            variant = replace(variant, normalize="global")
        elif len(kept) == len(variant.steps):
            return None
        job = FitChain(variant, self._settings.clahe, kept)
        return self._runner.submit(self.fitted, job, FittedChain)

    def _train(self, trials: list[Trial], fitted: FittedVariant | None = None) -> Tickets:
        return [self._runner.submit(fitted or self.fitted, trial, TrialOutcome) for trial in trials]

    def _outcomes(self, tickets: Tickets) -> list[TrialOutcome]:
        return [outcome_of(self._runner, ticket) for ticket in tickets]

    def start_champion(self) -> None:
        plan = self._plan
        if plan.quick:
            self._champion = _quick_champion(plan, self._name, self._outcomes(self._paired))
        else:
            self._champion = _searched_champion(plan, self._layout, self._name)
        champion = self._champion
        if champion is None:
            return
        search = self._settings.search_of(self._settings.variant(self._name))
        genome = champion.genome if plan.quick else longer_genome(champion.genome, search)
        trials = [champion, *plan.controls(genome)]
        self._by_role |= zip([trial.role for trial in trials], self._train(trials), strict=True)
        for name, curve in (("steps", plan.steps_curve), ("ground", plan.ground_curve)):
            self._curves[name] = [(runs[0].share, self._train(runs)) for runs in curve(genome)]

    def start_chains(self) -> None:
        for kept, ticket in self._fits.items():
            if ticket is None:
                self._chains.append((kept, self._paired, None))
            elif isinstance(chain := self._runner.result(ticket), Failure) or chain.fitted is None:
                self._chains.append((kept, [], chain.error))
            else:
                runs = self._train(self._plan.paired(self._name), chain.fitted)
                self._chains.append((kept, runs, None))

    def finish(self) -> VariantTrials:
        inspection = self._runner.result(self._inspection)
        by_role: dict[str, Any] = {r: outcome_of(self._runner, t) for r, t in self._by_role.items()}
        curves = {
            name: [CurveRuns(share, self._outcomes(runs)) for share, runs in points]
            for name, points in self._curves.items()
        }
        return VariantTrials(
            fitted=self.fitted,
            paired=self._outcomes(self._paired),
            genome=self._champion.genome if self._champion else None,
            search=None if self._plan.quick else search_progress(self._layout.search(self._name)),
            **by_role,
            steps_curve=curves["steps"],
            ground_curve=curves["ground"],
            chains=[ChainRuns(kept, self._outcomes(runs), why) for kept, runs, why in self._chains],
            inspection=None if isinstance(inspection, Failure) else inspection,
            without={key: self._outcomes(runs) for key, runs in self._without.items()},
            explored=self._explored,
            own_pipeline=self._outcomes(self._own_pipeline),
            asked_steps=self._plan.budget.steps_per_epoch,
        )


def gather_trials(layout: Layout, settings: Settings, runner: TrialRunner) -> Trials:
    """Run every variant's trainings, apart from those for travel, and collect their outcomes."""
    runs = {v.name: _VariantRun(settings, layout, v.name, runner) for v in settings.variants}
    ticket = runner.submit(next(iter(runs.values())).fitted, FindSharedGround(), SharedGround)
    # The search for shared ground, and that for folds of sites.
    runner.expected = 2 + sum(run.job_count for run in runs.values())
    for run in runs.values():
        run.start_champion()
    for run in runs.values():
        run.start_chains()
    variants = {name: run.finish() for name, run in runs.items()}
    shared = runner.result(ticket)
    versions = {package: version(package) for package in ("torch", "distributed", "lightgbm")}
    return Trials(
        settings.diagnose.quick, versions, variants, None if isinstance(shared, Failure) else shared
    )


def run_trials(
    settings: Settings, site: str | None, cores: int | None, deadline: float | None
) -> None:
    """Run all of the diagnosis's trainings, and write trials.json."""
    layout = Layout(Path(settings.results).absolute())
    folder = layout.diagnosis()
    with locked(folder), ExitStack() as stack:
        (folder / STATUS).unlink(missing_ok=True)
        cluster = cache(lambda: stack.enter_context(connect(folder, settings, site, cores)))
        runner = TrialRunner(layout, settings.search, stack, cluster, deadline)
        trials = gather_trials(layout, settings, runner)
        save(layout.trials(), replace(trials, travel=travel_trials(layout, settings, runner)))
