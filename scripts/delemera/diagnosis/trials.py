"""The trainings behind a verdict: paired runs, a champion, its controls and the stock network."""

from contextlib import ExitStack
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from delemera.config.search import SearchSettings
from delemera.config.settings import Settings
from delemera.core.layout import Layout
from delemera.core.records import load, save
from delemera.dataset.fitted import FittedVariant
from delemera.diagnosis.plan import Plan, Trial
from delemera.diagnosis.plateau import search_progress
from delemera.diagnosis.records import TrialOutcome, Trials, VariantTrials
from delemera.diagnosis.runner import TrialRunner
from delemera.execution.connect import connect
from delemera.search.folder import MODEL, SUMMARY, locked
from delemera.search.longer_training import longer_genome
from delemera.search.summary import Summary


def _searched_champion(plan: Plan, layout: Layout, variant: str) -> Trial | None:
    folder = layout.search(variant)
    summary = load(Summary, folder / SUMMARY)
    if summary.champion is None or summary.test is None:
        return None
    model = str((folder / MODEL).relative_to(layout.root))
    return plan.searched_champion(summary.champion.genome, model, summary.test)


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
    """One variant's trials, in three rounds so that all variants' trials can run at once."""

    def __init__(self, plan: Plan, layout: Layout, name: str, runner: TrialRunner) -> None:
        self._plan, self._layout, self._name, self._runner = plan, layout, name, runner
        self._fitted = fitted = load(FittedVariant, layout.normalization(name))
        self._paired = [runner.submit(fitted, trial) for trial in plan.paired(name)]
        self._tickets: dict[str, int] = {}
        self._champion: Trial | None = None
        if plan.stock_steps:
            self._tickets["stock"] = runner.submit(replace(fitted, network=None), plan.stock())

    def _paired_outcomes(self) -> list[TrialOutcome]:
        return [self._runner.outcome(ticket) for ticket in self._paired]

    def start_champion(self, search: SearchSettings) -> None:
        plan = self._plan
        if plan.quick:
            self._champion = _quick_champion(plan, self._name, self._paired_outcomes())
        else:
            self._champion = _searched_champion(plan, self._layout, self._name)
        if champion := self._champion:
            trained = champion.genome if plan.quick else longer_genome(champion.genome, search)
            for trial in (champion, *plan.controls(trained)):
                self._tickets[trial.role] = self._runner.submit(self._fitted, trial)

    def finish(self) -> VariantTrials:
        return VariantTrials(
            fitted=self._fitted,
            paired=self._paired_outcomes(),
            genome=self._champion.genome if self._champion else None,
            search=None if self._plan.quick else search_progress(self._layout.search(self._name)),
            **{role: self._runner.outcome(ticket) for role, ticket in self._tickets.items()},
        )


def gather_trials(layout: Layout, settings: Settings, runner: TrialRunner) -> Trials:
    plan = Plan.of(settings)
    runs = {name: _VariantRun(plan, layout, name, runner) for name in plan.genomes}
    for run in runs.values():
        run.start_champion(settings.search)
    versions = {package: version(package) for package in ("torch", "distributed")}
    return Trials(plan.quick, versions, {name: run.finish() for name, run in runs.items()})


def run_trials(
    settings: Settings, site: str | None, cores: int | None, deadline: float | None
) -> None:
    layout = Layout(Path(settings.results).absolute())
    with locked(layout.diagnosis()), ExitStack() as stack:
        runner = TrialRunner(
            layout,
            settings.search,
            stack,
            lambda: stack.enter_context(connect(layout.diagnosis(), settings, site, cores)),
            deadline,
        )
        save(layout.trials(), gather_trials(layout, settings, runner))
