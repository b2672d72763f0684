"""What the mending gained: networks trained on the old and on the mended data, in pairs.

Mended labels change the question, so each project's own skill says nothing of the other's. Here
both networks of a pair read the mended test chips, and are scored on the same pixels.
"""

from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import numpy as np

from delemera.cluster.connect import connect
from delemera.cluster.runner import Ticket
from delemera.cluster.tasks import Failure
from delemera.config.loading import Config, resolve_settings
from delemera.config.settings import Settings
from delemera.core.layout import Layout
from delemera.core.records import as_json, digest, load, save
from delemera.dataset.fitted import FittedVariant
from delemera.diagnosis.plan import Plan
from delemera.diagnosis.records import Job, Trial
from delemera.diagnosis.runner import TrialRunner
from delemera.reporting.fix_summary import Gain
from delemera.scoring.scores import CONSTANT, ErrorTable, paired_difference
from delemera.search.folder import locked
from delemera.training.tasks import DataFiles


@dataclass(frozen=True)
class ComparisonOrder:
    """What `fix` asks of the mended project's workflow. `original` is the user's whole config."""

    original: Config
    variants: list[str]


@dataclass(frozen=True)
class Gains:
    variants: dict[str, Gain]


@dataclass(frozen=True)
class SideTraining(Job):
    """`original_digest` tells the original's fitted variant from any that has had its place."""

    module = "delemera.mending.paired_trainings"
    task = "train_one_side"

    trial: Trial
    is_original: bool
    original: DataFiles
    original_digest: str
    most_chips: int | None


@dataclass(frozen=True)
class SideErrors:
    """By block of the mended test ground. `note` says why the sides cannot be compared."""

    network: dict[str, float] = field(default_factory=dict)
    constant: dict[str, float] = field(default_factory=dict)
    note: str = ""


TicketPair = tuple[Ticket[SideErrors], Ticket[SideErrors]]


def _trials(settings: Settings, variant: str) -> list[Trial]:
    """As the diagnosis's paired runs in quick mode."""
    quick = replace(settings, diagnose=replace(settings.diagnose, quick=True))
    return Plan.of(quick).paired(variant)


def _submit_pairs(
    variant: str, original: Settings, mended: Settings, runner: TrialRunner
) -> list[TicketPair]:
    before = Layout(Path(original.results).absolute())
    files = DataFiles(str(before.chips()), str(before.normalization(variant)))
    old = load(FittedVariant, before.normalization(variant))
    new = load(FittedVariant, Layout(Path(mended.results)).normalization(variant))

    def submit(trial: Trial, is_original: bool) -> Ticket[SideErrors]:
        most_chips = mended.diagnose.most_chips
        job = SideTraining(trial, is_original, files, digest(as_json(old)), most_chips)
        return runner.submit(new, job, SideErrors)

    pairs = []
    trials = zip(_trials(original, variant), _trials(mended, variant), strict=True)
    for old_trial, new_trial in trials:
        after = submit(new_trial, is_original=False)
        is_same = (old, old_trial) == (new, new_trial)
        pairs.append((after if is_same else submit(old_trial, is_original=True), after))
    return pairs


def _gain(pairs: list[TicketPair], runner: TrialRunner, confidence: float) -> Gain:
    """The interval covers both other test ground and other trainings."""
    tables = []
    for old, new in ((runner.result(old), runner.result(new)) for old, new in pairs):
        if isinstance(old, Failure) or isinstance(new, Failure):
            continue
        if new.note:
            return Gain(note=new.note)
        errors = {"old": old.network, "new": new.network, CONSTANT: new.constant}
        tables.append(ErrorTable.of(errors))
    if len(tables) < 2:
        return Gain(note="fewer than two pairs of trainings finished")
    constant = tables[0].by_block(CONSTANT)
    if len(constant) < 2 or not constant.sum():
        return Gain(note="fewer than two test blocks have an error to predict")
    gains = np.array([table.by_block("old") - table.by_block("new") for table in tables])
    difference = paired_difference(gains, constant, confidence)
    return Gain(
        before=float(np.mean([table.skill("old") for table in tables])),
        after=float(np.mean([table.skill("new") for table in tables])),
        gain=difference.effect,
        interval=difference.interval,
        runs=len(tables),
        test_blocks=len(constant),
    )


def run_comparison(
    settings: Settings, site: str | None, cores: int | None, deadline: float | None
) -> None:
    """Train in pairs on the mended project of `settings` and on its original. Save the gains."""
    layout = Layout(Path(settings.results).absolute())
    folder = layout.comparison()
    order = load(ComparisonOrder, layout.comparison_order(), remedy="Run `delemera fix`.")
    original = resolve_settings(order.original)
    with locked(folder), ExitStack() as stack:
        cluster = cache(lambda: stack.enter_context(connect(folder, settings, site, cores)))
        runner = TrialRunner(layout, settings.search, stack, cluster, deadline, folder)
        pairs = {name: _submit_pairs(name, original, settings, runner) for name in order.variants}
        confidence = settings.diagnose.confidence
        gains = {name: _gain(pairs[name], runner, confidence) for name in order.variants}
    save(layout.gains(), Gains(gains))
