"""One variant's search: its folder, its dask workers and its published results."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path

from delemera.config.settings import Settings
from delemera.core.errors import DelemeraError
from delemera.core.layout import Layout
from delemera.core.records import load
from delemera.dataset.fitted import FittedVariant
from delemera.evolution.journal import Journal
from delemera.execution.connect import Cluster, connect
from delemera.execution.runner import TaskWorkers
from delemera.search.clock import Clock
from delemera.search.fingerprint import Conditions, Method
from delemera.search.folder import RunFolder, locked
from delemera.search.job import SearchJob
from delemera.search.summary import Summary, describe_summary, summarize
from delemera.search.watcher import NothingWorksError
from delemera.training.tasks import PRELOAD, DataFiles

logger = logging.getLogger(__name__)


def search_variant(
    layout: Layout,
    settings: Settings,
    variant: str,
    cluster: Callable[[], Cluster],
    deadline: float | None,
) -> Summary:
    """The caller holds the lock on the variant's folder. `layout` is absolute, for the workers."""
    search, method = settings.search, Method.of(settings, variant)
    conditions = Conditions(method, load(FittedVariant, layout.normalization(variant)))
    run = RunFolder(layout.search(variant), conditions)
    data, journal = DataFiles(str(layout.chips()), str(run.normalization)), Journal(run.journal)
    job = SearchJob(variant, method, search, data, journal, Clock(search, deadline), run.status)
    with ExitStack() as stack:

        @cache
        def workers() -> TaskWorkers:
            job.watcher.announce((started := cluster()).dashboard)
            return stack.enter_context(started.workers(PRELOAD, search.worker_wait))

        try:
            result = job.run(workers)
        except NothingWorksError as error:
            if any(one.is_viable for one in journal.evaluated()):
                raise
            # Once the cause is mended, these births deserve another try.
            raise DelemeraError(f"{error}\nThey are in {run.set_journal_aside()}.") from error
        crowned = result.crowned
        best, scores = (crowned.individual, crowned.scores) if crowned else (None, None)
        summary = summarize(
            conditions, result.individuals, result.budget, best, scores, result.is_final
        )
        summary = replace(summary, why_new=run.why_new)
        run.publish(summary, crowned.folder if crowned else None)
    logger.info("%s", describe_summary(summary))
    return summary


def run_search(
    variant: str, settings: Settings, site: str | None, cores: int | None, deadline: float | None
) -> Summary:
    layout = Layout(Path(settings.results))
    if not layout.normalization(variant).is_file():
        raise DelemeraError(
            f"{layout.normalization(variant)}: no such file. Check the variant's name and the "
            "working folder, or run the `normalize` target first."
        )
    with locked(folder := layout.search(variant)), ExitStack() as stack:
        # Started on first use: a search that is already finished needs no workers.
        return search_variant(
            Layout(layout.root.absolute()),
            settings,
            variant,
            lambda: stack.enter_context(connect(folder, settings, site, cores)),
            deadline,
        )
