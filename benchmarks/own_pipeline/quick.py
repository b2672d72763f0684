"""A quick diagnosis of a chip store in this process, and many of them side by side."""

import argparse
import logging
import shutil
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cached_property
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from delemera.audit.findings import Audit
from delemera.cluster.runner import Ticket
from delemera.cluster.tasks import Failure
from delemera.config.loading import merge, resolve_settings
from delemera.core.files import Record
from delemera.core.layout import Layout
from delemera.core.records import load, save
from delemera.dataset.fitted import FittedVariant
from delemera.dataset.normalize import fit
from delemera.dataset.splits import Split
from delemera.dataset.store import ChipStore
from delemera.dataset.variant_code import VariantCode
from delemera.diagnosis.records import FitChain, Job
from delemera.diagnosis.runner import R, TrialRunner
from delemera.diagnosis.trials import gather_trials
from delemera.diagnosis.verdict import Verdict, reach_verdict
from tests.support.inline_workers import InlineWorkers

PLANTED = Path(__file__).with_name("planted.py")
_QUICK = {"scenes": "unused", "diagnose": {"quick": True, "stock_steps": 0}}
Case = TypeVar("Case")


def _no_cluster() -> NoReturn:
    raise AssertionError("nothing runs on dask here")


class _InlineRunner(TrialRunner):
    @cached_property
    def _workers(self) -> Any:
        return InlineWorkers()


class _PairedRunner(_InlineRunner):
    """Naming a step takes only the paired runs."""

    def submit(self, fitted: FittedVariant, job: Job, kind: type[R]) -> Ticket[R]:
        if job.label in ("paired", FitChain.task):
            return super().submit(fitted, job, kind)
        return Ticket(0, result=Failure("lost", "not run"))


def copy_of(results: Path, folder: Path) -> Layout:
    """A results folder with only the other's chips and audit."""
    source = Layout(results)
    layout = Layout(folder)
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(source.chips(), layout.chips())
    layout.audit().parent.mkdir(parents=True)
    shutil.copy(source.audit(), layout.audit())
    return layout


def diagnose(layout: Layout, config: Record, only_paired: bool = False) -> Verdict:
    logging.disable(logging.WARNING)
    settings = resolve_settings(merge(_QUICK, config))
    store = ChipStore(layout.chips(), Split.of(settings))
    for variant in settings.variants:
        code = VariantCode.of(variant, copy_into=layout.root)
        save(layout.normalization(variant.name), fit(store, variant, settings.clahe, code))
    with ExitStack() as stack:
        runner_class = _PairedRunner if only_paired else _InlineRunner
        runner = runner_class(layout, settings.search, stack, _no_cluster, None)
        save(layout.trials(), trials := gather_trials(layout, settings, runner))
    section = settings.diagnose
    verdict = reach_verdict(trials, Audit.load(layout.audit()), section.margin, section.confidence)
    save(layout.verdict(), verdict)
    return verdict


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path, help="for the cases. Finished ones are kept")
    parser.add_argument("results", type=Path, nargs="+", help="each with chips and an audit")
    parser.add_argument("--first-seed", type=int, default=0, help="rules were set from 100 on")
    parser.add_argument("--jobs", type=int, default=2)
    return parser


def verdicts_of(
    run: Callable[[Case], Verdict], cases: dict[Path, Case], jobs: int
) -> Iterator[tuple[Case, Verdict]]:
    """`cases` is by the results folder that each will fill."""
    with ProcessPoolExecutor(jobs, get_context("spawn")) as pool:
        started = {
            folder: pool.submit(run, case)
            for folder, case in cases.items()
            if not Layout(folder).verdict().exists()
        }
        for folder, case in cases.items():
            if folder in started:
                started[folder].result()
            yield case, load(Verdict, Layout(folder).verdict())


def rate(outcomes: Iterable[bool]) -> str:
    found = list(outcomes)
    return f"{sum(found)} of {len(found)}"
