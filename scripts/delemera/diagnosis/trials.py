"""The trainings behind a verdict: paired runs, a champion, its controls and the stock network."""

from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path

from delemera.core.files import Record, read_record, write_record
from delemera.core.layout import Layout
from delemera.diagnosis.plan import Plan, trial_settings
from delemera.diagnosis.plateau import search_progress
from delemera.diagnosis.runner import TrialRunner
from delemera.execution.connect import connect
from delemera.search.continuation import continued_genome
from delemera.search.folder import MODEL, SUMMARY, locked


def _searched_champion(layout: Layout, variant: str) -> tuple[Record, Record] | None:
    """The champion's genome, and the trial that scores it."""
    folder = layout.search(variant)
    summary = read_record(folder / SUMMARY)
    if not summary["test"]:
        return None
    model = str((folder / MODEL).relative_to(layout.root))
    # The scores tell this champion from any other that has had its place.
    trial = {"role": "champion", "model": model, "most_chips": None, "scores": summary["test"]}
    return summary["champion"]["genome"], trial


def _quick_champion(plan: Plan, outcomes: list[Record]) -> tuple[Record, Record] | None:
    finished = [
        (outcome["validation"]["skill"], trial["genome"])
        for trial, outcome in zip(plan.paired(), outcomes, strict=True)
        if outcome["status"] == "ok"
    ]
    if not finished:
        return None
    _, genome = max(finished, key=lambda pair: pair[0])
    return genome, plan.quick_champion(genome)


def gather_trials(layout: Layout, config: Record, runner: TrialRunner) -> Record:
    settings, names = trial_settings(config), [variant["name"] for variant in config["variants"]]
    plan = Plan(settings)
    stock = plan.stock()
    paired = {name: [runner.submit(name, trial) for trial in plan.paired()] for name in names}
    tickets = {name: {"stock": runner.submit(name, stock)} if stock else {} for name in names}
    variants: Record = {}
    for name in names:
        fitted = read_record(layout.normalization(name))
        found = variants[name] = {"fitted": fitted, "genome": None, "search": None}
        found["paired"] = [runner.outcome(ticket) for ticket in paired[name]]
        if settings["quick"]:
            champion = _quick_champion(plan, found["paired"])
        else:
            champion = _searched_champion(layout, name)
            found["search"] = search_progress(layout.search(name))
        if champion:
            found["genome"], trial = champion
            trained = found["genome"]
            if not settings["quick"]:
                trained = continued_genome(trained, config["search"])
            trials = {"champion": trial, **plan.controls(trained)}
            tickets[name] |= {role: runner.submit(name, one) for role, one in trials.items()}
    for name in names:
        variants[name] |= {role: runner.outcome(ticket) for role, ticket in tickets[name].items()}
    versions = {package: version(package) for package in ("torch", "distributed")}
    return {"quick": settings["quick"], "versions": versions, "variants": variants}


def run_trials(config: Record, site: str | None, cores: int | None, deadline: float | None) -> None:
    layout = Layout(Path(config["results"]).absolute())
    with locked(layout.diagnosis()), ExitStack() as stack:
        runner = TrialRunner(
            layout,
            config["search"],
            stack,
            lambda: stack.enter_context(connect(layout.diagnosis(), config, site, cores)),
            deadline,
        )
        write_record(layout.trials(), gather_trials(layout, config, runner))
